"""The calls that inference and memory answer."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from google.protobuf.message import Message

from baton.mesh.v1 import inference_pb2

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)


@dataclass(frozen=True)
class Method(Generic[Request, Response]):
    """One kind of call, and the messages that it takes and gives."""

    service: str
    name: str
    request: type[Request]
    response: type[Response]


GENERATE = Method(
    "inference", "generate", inference_pb2.GenerateRequest, inference_pb2.GenerateResponse
)
EMBED = Method("inference", "embed", inference_pb2.EmbedRequest, inference_pb2.EmbedResponse)
