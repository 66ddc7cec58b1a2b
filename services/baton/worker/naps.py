"""Letting go of a hop while it waits for a model, in a worker that holds very many.

A hop that has done nothing but prepare a model call can be performed again at no loss. So once the
call is sent, it is dropped, and only its baton's receipt and its place in line are kept. When the
answer comes it starts over from the ledger, makes the same call, and finds that answered. That
costs a read and the preparing once more, so only the hops past `AWAKE_HOPS` do it, each once.
"""

import time
from contextvars import ContextVar

from baton.broker.calls import Posted


class Napping(BaseException):
    """Unwinds a hop. It is no error, so nothing between the call and the worker may catch it."""


class Nap:
    """One hop's leave to nap, and then the call that it waits for."""

    __slots__ = ("_began", "hop", "key", "posted")

    def __init__(self, key: str, hop: bytes) -> None:
        self.key, self.hop = key, hop
        self.posted: Posted | None = None
        self._began = 0.0

    def begin(self, posted: Posted) -> Napping:
        self.posted, self._began = posted, time.monotonic()
        return Napping()

    def stop(self) -> None:
        """Give up the call, which also ends the nap."""
        if self.posted and not self.posted.reply.done():
            self.posted.reply.set_result(None)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began


current_nap: ContextVar[Nap | None] = ContextVar("current_nap", default=None)
"""That of the leg that is running, if its first hop may have one or has had one."""
