"""Listening to calls while they are under way."""

import asyncio

from baton.broker.live.inbox import Inbox
from baton.broker.live.outlet import Outlet
from baton.mesh.v1.live_pb2 import Label, Piece
from baton.v1.delta_pb2 import DeltaKind

STREAMER = "llama-3"
"""A name under which even a model's first reply is streamed."""


class Wire:
    """Outlets and one watcher's inbox, with nothing between them."""

    connected = True

    def __init__(self):
        self.inbox = Inbox(self._repeat)
        self.deltas = []
        self.is_read = True
        self._begun = {}

    def outlet(self, call_id="call", after=0):
        label = Label(delta={"call_id": call_id}, after=after)
        return Outlet(self, "key", label, {"key"}, self._begun)

    async def send(self, subject, data):
        await self.inbox.receive(Piece.FromString(data))
        if self.is_read:
            self.deltas += self.inbox.take(0)

    async def _repeat(self):
        self.repeating = [asyncio.create_task(each.repeat()) for each in self._begun["key"]]


def told(deltas):
    """As (kind, text), with neighbouring pieces of text joined."""
    joined = []
    for delta in deltas:
        kind = delta.kind
        if isinstance(kind, int):
            kind = DeltaKind.Name(kind).removeprefix("DELTA_KIND_").lower()
        if joined and joined[-1][0] == kind and delta.text:
            joined[-1] = kind, joined[-1][1] + delta.text
        else:
            joined.append((kind, delta.text))
    return joined


def whole(text, reasoning=""):
    """What `told` gives for a call that went well."""
    said = [each for each in (("reasoning", reasoning), ("text", text)) if each[1]]
    return [("started", ""), *said, ("finished", "")]


class Gate:
    """A `before_word` that holds one word back until it is opened, and then gives `outcome`."""

    def __init__(self, word, outcome=None):
        self.word, self.outcome = word, outcome
        self._opened = asyncio.Event()
        self.open = self._opened.set

    async def __call__(self, word):
        if word == self.word:
            await self._opened.wait()
            return self.outcome
        return None
