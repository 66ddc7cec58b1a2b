"""A worker's slots, and the line of hops that wait for one."""

import asyncio
from collections import deque
from collections.abc import Callable

from baton.core import limits
from baton.core.lanes import Lane


class Slot:
    """A place in the line, and then a slot."""

    __slots__ = ("granted", "lane", "taken")

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self.taken = False
        self.granted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Cancelled if the worker stops first."""


class Slots:
    """Free slots go to the lanes in order. Rows of batches may not take the last few."""

    def __init__(self, count: int, on_release: Callable[[], None]) -> None:
        self.free = count
        self.closed = False
        self._free_for_rows = count - int(count * limits.SINGLE_TASK_SHARE)
        self._lines = {lane: deque[Slot]() for lane in Lane}
        self._on_release = on_release

    def room(self, lane: Lane) -> int:
        """How many more hops of that lane could start now."""
        return min(self.free, self._free_for_rows) if lane.is_batch else self.free

    def request(self, lane: Lane) -> Slot:
        slot = Slot(lane)
        if self.closed:
            slot.granted.cancel()
        elif self.room(lane):
            self._grant(slot)
        else:
            self._lines[lane].append(slot)
        return slot

    def release(self, slot: Slot) -> None:
        """Give a slot to the next in line. Repeating this is harmless."""
        if not slot.taken:
            return
        slot.taken = False
        self.free += 1
        self._free_for_rows += slot.lane.is_batch
        for lane, line in self._lines.items():
            while line and self.room(lane):
                self._grant(line.popleft())
        self._on_release()

    def close(self) -> None:
        """Turn away those in line, and any that come later."""
        self.closed = True
        for line in self._lines.values():
            while line:
                line.popleft().granted.cancel()

    def _grant(self, slot: Slot) -> None:
        if not slot.granted.cancelled():
            slot.taken = True
            self.free -= 1
            self._free_for_rows -= slot.lane.is_batch
            slot.granted.set_result(None)
