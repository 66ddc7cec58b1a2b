"""The calls that services answer for each other."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Generic, TypeVar

from google.protobuf.message import Message

from baton.mesh.v1 import inference_pb2, memory_pb2, scoring_pb2
from baton.mesh.v1.call_pb2 import Origin
from baton.v1 import memory_service_pb2 as public
from baton.v1.workflow_service_pb2 import GetWorkflowRequest, Workflow

Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)


@dataclass(frozen=True)
class Method(Generic[Request, Response]):
    """One kind of call, and the messages that it takes and gives."""

    service: str
    name: str
    request: type[Request]
    response: type[Response]
    affinity: Callable[[Request, Origin], bytes] | None = None
    """A task's calls that agree in this go to one replica, for as long as that answers."""


def _thread(request: inference_pb2.GenerateRequest, origin: Origin) -> bytes:
    """What every turn of a conversation shares, so that one replica keeps count of it.

    A dialogue's speakers stay together, since a seat is no use to one while another waits.
    """
    if (about := origin.label.delta).speaker:
        return about.step.encode()
    opening = takewhile(lambda message: message.role != "assistant", request.messages)
    return " ".join([request.position, *(message.content for message in opening)]).encode()


GENERATE = Method(
    "inference", "generate", inference_pb2.GenerateRequest, inference_pb2.GenerateResponse, _thread
)
EMBED = Method("inference", "embed", inference_pb2.EmbedRequest, inference_pb2.EmbedResponse)
RERANK = Method("inference", "rerank", inference_pb2.RerankRequest, inference_pb2.RerankResponse)

FIND_WORKFLOW = Method("gateway", "find_workflow", GetWorkflowRequest, Workflow)

ADD_NOTES = Method("memory", "add_notes", public.AddNotesRequest, public.AddNotesResponse)
SEARCH_NOTES = Method(
    "memory", "search_notes", public.SearchNotesRequest, public.SearchNotesResponse
)
LIST_ENTRIES = Method(
    "memory", "list_entries", public.ListEntriesRequest, public.ListEntriesResponse
)
FORGET = Method("memory", "forget", public.ForgetRequest, public.ForgetResponse)
REEMBED = Method("memory", "reembed", public.ReembedRequest, public.ReembedResponse)
RECALL_PLANS = Method(
    "memory", "recall_plans", memory_pb2.RecallPlansRequest, memory_pb2.RecallPlansResponse
)
SHARE_DRAFT = Method(
    "memory", "share_draft", memory_pb2.ShareDraftRequest, memory_pb2.ShareDraftResponse
)
LEARN = Method("memory", "learn", memory_pb2.LearnRequest, memory_pb2.LearnResponse)

SCORE = Method("verifier", "score", scoring_pb2.ScoreRequest, scoring_pb2.ScoreResponse)
