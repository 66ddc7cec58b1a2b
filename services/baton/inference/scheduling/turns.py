"""A call as admission sees it: who asks, and which earlier call it continues."""

import asyncio
import heapq
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from baton.core.shares import Shares
from baton.inference.backend import Prompt
from baton.inference.tokens import estimate_input

Family = tuple[str, ...]
"""A task and an item of it, at whatever depth. The calls of one may wait for each other."""


@dataclass(frozen=True, slots=True)
class Requester:
    """The task on whose behalf a call is made."""

    tenant: str = ""
    task_key: str = ""
    batch: bool = False
    submitted_at: float = 0.0
    waiting: Callable[[], AbstractAsyncContextManager[None]] = nullcontext
    """Goes around each wait for a place, which it may interrupt to withdraw the call."""
    batch_id: str = ""
    position: str = ""
    """As in `GenerateRequest`."""


class Preamble(NamedTuple):
    """The system prompt and the tools, which a server caches once for all that share them."""

    fingerprint: int
    tokens: int


_NO_PREAMBLE = Preamble(0, 0)


def _preamble_of(prompt: Prompt) -> Preamble:
    system = [each for each in prompt.messages[:1] if each.role in ("system", "developer")]
    if not (system or prompt.tools):
        return _NO_PREAMBLE
    parts = *(each.content for each in system), *(each.name for each in prompt.tools)
    return Preamble(hash(parts), estimate_input(Prompt(system, prompt.tools)))


class Turn:
    """One attempt at a call. It continues the call whose messages precede its last answer.

    So no caller has to name its conversations, and another framework's loop is known like any.
    """

    __slots__ = (
        "continues",
        "family",
        "fingerprint",
        "has_tools",
        "is_retry",
        "preamble",
        "read",
        "requester",
        "tokens",
    )

    def __init__(
        self, prompt: Prompt, requester: Requester, written: float, *, is_retry: bool = False
    ) -> None:
        self.requester = requester
        self.is_retry = is_retry
        self.read = estimate_input(prompt)
        self.tokens = self.read + written
        """Expected, in all."""
        self.has_tools = bool(prompt.tools)
        self.preamble = _preamble_of(prompt)
        self.fingerprint = hash(requester.task_key)
        self.continues: int | None = None
        for message in prompt.messages:
            if message.role == "assistant":
                self.continues = self.fingerprint
            self.fingerprint = hash((self.fingerprint, message.content))
        items = (each for each in requester.position.split(".")[1:] if each != "0")
        self.family: Family = requester.task_key, *items


class Waiter(NamedTuple):
    batch: bool
    submitted_at: float
    arrival: int
    tenant: str
    turn: Turn
    admitted: asyncio.Future[Any]
    """Gives its endpoint."""


class Queue:
    """Waiting calls: a heap for each tenant that has any."""

    def __init__(self, shares: Shares) -> None:
        self._shares = shares
        self._heaps: dict[str, list[Waiter]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._heaps.values()))

    def __iter__(self) -> Iterator[Waiter]:
        """The calls that are still wanted, in no order."""
        heaps = self._heaps.values()
        return (waiter for heap in heaps for waiter in heap if not waiter.admitted.cancelled())

    def push(self, waiter: Waiter) -> None:
        heapq.heappush(self._heaps.setdefault(waiter.tenant, []), waiter)

    def head(self) -> Waiter | None:
        """The call that is next."""
        while self._heaps:
            waiter = self._heaps[min(self._heaps, key=self._shares.rank)][0]
            if not waiter.admitted.cancelled():
                return waiter
            self.pop(waiter.tenant)
        return None

    def pop(self, tenant: str) -> None:
        heapq.heappop(self._heaps[tenant])
        if not self._heaps[tenant]:
            del self._heaps[tenant]

    def take_all(self) -> list[Waiter]:
        """Empty the queue. Gives the calls that are still wanted."""
        wanted, self._heaps = list(self), {}
        return wanted

    def remove(self, unwanted: Waiter) -> None:
        for waiter in self.take_all():
            if waiter is not unwanted:
                self.push(waiter)

    def sweep(self) -> None:
        """Drop cancelled calls, which otherwise stay until they reach the top."""
        for waiter in self.take_all():
            self.push(waiter)
