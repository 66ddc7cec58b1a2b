"""Slots for work that is done at once, shared among tenants, and the line that waits for one."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from contextvars import ContextVar

from baton.core import limits
from baton.core.shares import Shares
from baton.engine.lanes import Lane


class Slot:
    """A place in the line, and then a slot."""

    __slots__ = ("granted", "is_shared", "lane", "taken", "tenant")

    def __init__(self, tenant: str, lane: Lane) -> None:
        self.tenant = tenant
        self.lane = lane
        self.taken = False
        self.is_shared = False
        """Whether it is really that of a hop which waits for a model."""
        self.granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Cancelled if the worker stops first."""


class _Capacity:
    """A number of slots, and a few spare ones to lend once those are taken.

    Nothing is held back from a lone tenant, and nothing under way is interrupted, so without a loan
    a second tenant could wait as long as the first one's work lasts. A tenant may borrow while it
    holds fewer than are left to lend, which leaves some for a third and a fourth.
    """

    def __init__(self, count: int, spare: int) -> None:
        self.free = count
        """Below zero while some are lent."""
        self.spare = spare
        self.shares = Shares()

    def room(self, tenant: str, promised: int) -> int:
        free = self.free - promised
        return max(free, (self.spare + free - self.shares.held(tenant) + 1) // 2, 0)

    def take(self, tenant: str) -> None:
        self.free -= 1
        self.shares.take(tenant)

    def give_back(self, tenant: str) -> None:
        self.free += 1
        self.shares.give_back(tenant)


class Slots:
    """A free slot goes to the tenant whose turn it is, and to its lanes in order.

    Rows of batches may not take the last few. A hop that waits long for a model shares its slot
    with its tenant's started tasks, since they may be what the model is waiting for.
    """

    def __init__(self, count: int, spare: int = 0) -> None:
        self.closed = False
        self._all = _Capacity(count, spare)
        self._rows = _Capacity(count - int(count * limits.SINGLE_TASK_SHARE), spare // 2)
        self.rank = self._all.shares.rank
        self._lines: dict[tuple[str, Lane], deque[Slot]] = {}
        self._shareable = Counter[tuple[str, bool]]()
        """By tenant, and by whether they are for rows."""
        self.on_release: Callable[[], None] = lambda: None

    @property
    def full(self) -> bool:
        return self._all.free <= 0

    @property
    def exhausted(self) -> bool:
        """Whether even a tenant that holds none would have to wait."""
        return self._all.free + self._all.spare <= 0

    def room(self, tenant: str, lane: Lane, promised: int = 0) -> int:
        """How many more of the tenant's could start in that lane, after those promised others."""
        room = self._own_room(tenant, lane, promised)
        return room if lane.is_new else room + max(self._shareable[tenant, lane.is_batch], 0)

    def _own_room(self, tenant: str, lane: Lane, promised: int = 0) -> int:
        room = self._all.room(tenant, promised)
        return min(room, self._rows.room(tenant, 0)) if lane.is_batch else room

    def is_awaited(self, tenant: str, lane: Lane) -> bool:
        """Whether any of the tenant's are in line."""
        return (tenant, lane) in self._lines

    def request(self, tenant: str, lane: Lane) -> Slot:
        slot = Slot(tenant, lane)
        if self.closed:
            slot.granted.cancel()
        elif self.room(tenant, lane):
            self._grant(slot)
        else:
            self._lines.setdefault((tenant, lane), deque()).append(slot)
        return slot

    def release(self, slot: Slot) -> None:
        """Give a slot to the next in line. Repeating this is harmless."""
        if not slot.taken:
            return
        slot.taken = False
        if slot.is_shared:
            self._shareable[slot.tenant, slot.lane.is_batch] += 1
        else:
            self._all.give_back(slot.tenant)
            if slot.lane.is_batch:
                self._rows.give_back(slot.tenant)
        self._serve_line()

    def offer_share(self, slot: Slot) -> None:
        self._shareable[slot.tenant, slot.lane.is_batch] += 1
        self._serve_line()

    def withdraw_share(self, slot: Slot) -> None:
        """Nothing under way is interrupted."""
        self._shareable[slot.tenant, slot.lane.is_batch] -= 1

    def _serve_line(self) -> None:
        while ready := [line for line in self._lines if self.room(*line)]:
            first = min(ready, key=lambda line: (self.rank(line[0]), line[1].order))
            self._grant(self._lines[first].popleft())
            if not self._lines[first]:
                del self._lines[first]
        self.on_release()

    @asynccontextmanager
    async def holding(self, tenant: str) -> AsyncIterator[None]:
        """Wait for a slot, and have it for the length of a block."""
        slot = self.request(tenant, Lane.SINGLE)
        try:
            await slot.granted
            yield
        finally:
            self.release(slot)

    def close(self) -> None:
        """Turn away those in line, and any that come later."""
        self.closed = True
        while self._lines:
            for slot in self._lines.popitem()[1]:
                slot.granted.cancel()

    def _grant(self, slot: Slot) -> None:
        if not slot.granted.cancelled():
            slot.taken = True
            slot.is_shared = not self._own_room(slot.tenant, slot.lane)
            if slot.is_shared:
                self._shareable[slot.tenant, slot.lane.is_batch] -= 1
            else:
                self._all.take(slot.tenant)
                if slot.lane.is_batch:
                    self._rows.take(slot.tenant)
            slot.granted.set_result(None)


current_slot: ContextVar[tuple[Slots, Slot] | None] = ContextVar("current_slot", default=None)
"""That of the hop that is running."""


class SharingIfSlow:
    """Goes around a wait for a model. If that lasts, the hop's slot is shared until it ends."""

    __slots__ = ("_offered", "_timer")

    def __enter__(self) -> None:
        self._offered: tuple[Slots, Slot] | None = None
        self._timer = asyncio.get_running_loop().call_later(limits.SLOW_MODEL_CALL_S, self._offer)

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        if self._offered:
            Slots.withdraw_share(*self._offered)

    def _offer(self) -> None:
        held = current_slot.get()
        if held and not held[1].is_shared:  # Or there would be no bound.
            self._offered = held
            Slots.offer_share(*held)
