"""Noticing that a function's model call goes on from an earlier one.

A function sends its whole conversation each time. The trail keeps only what is new, and so grows
with a conversation's length rather than with its square.
"""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import NamedTuple

from baton.core import jsonvalue
from baton.core.chats import parse_arguments
from baton.v1.chat_pb2 import Message
from baton.v1.event_pb2 import ModelCalled


class _Earlier(NamedTuple):
    call_id: str
    echo_json: str = ""


class Conversations:
    """The committed calls of one run, by a hash of their messages, with and without the reply."""

    def __init__(self) -> None:
        self._earlier: dict[bytes, _Earlier] = {}

    def remember(self, call_id: str, prompt: Sequence[Message], reply: Message) -> None:
        *_, asked, answered = _hashes([*prompt, reply])
        self._earlier.setdefault(asked, _Earlier(call_id))
        self._earlier[answered] = _Earlier(call_id, reply.echo_json)

    def restore_echoes(self, prompt: Sequence[Message]) -> None:
        """Put back what a provider wants with its own messages, and clients drop."""
        for message, digest in zip(prompt, _hashes(prompt), strict=True):
            if (earlier := self._earlier.get(digest)) and earlier.echo_json:
                message.echo_json = earlier.echo_json

    def abridge(self, called: ModelCalled) -> None:
        """Leave out the longest beginning that an earlier call has, short of the last message."""
        for count, digest in enumerate(_hashes(called.prompt[:-1]), 1):
            if earlier := self._earlier.get(digest):
                called.follows, called.shared = earlier.call_id, count
        del called.prompt[: called.shared]


def _hashes(messages: Sequence[Message]) -> Iterator[bytes]:
    """Of each beginning. Clients write a reply back in their own way, so only its gist counts."""
    hasher = blake2b(digest_size=16)
    for message in messages:
        calls = [(c.id, c.name, parse_arguments(c.arguments_json)) for c in message.tool_calls]
        gist = message.role, message.content.strip(), message.tool_call_id, [*message.images], calls
        hasher.update(jsonvalue.dumps(gist).encode())
        yield hasher.digest()
