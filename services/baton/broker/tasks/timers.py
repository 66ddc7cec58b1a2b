"""Batons that are stored now, and queued when they fall due.

A timer's subject holds its time and its queue. A sweeper lists them all now and then, and keeps
those that are soon due. In between it reads only the new ones, so a timer costs next to nothing
while it waits.
"""

import asyncio
import heapq
import time
from collections.abc import Sequence

from baton.broker.bus import Bus, retrying
from baton.broker.jetstream.listings import count_by_subject, last_sequence
from baton.broker.jetstream.partitions import Partitions
from baton.broker.jetstream.streams import HELD, HOPS, Stream
from baton.core import ids
from baton.engine.effects import Dispatch

_SWEEP_S = 1.0
_LISTING_S = 60.0
_HORIZON_S = 3 * _LISTING_S
"""A listing can miss a timer while others are being removed, so each is in view of several."""
_NEW_PER_SWEEP = 1_000


async def set_timer(bus: Bus, dispatch: Dispatch, at: int, queue: Sequence[str]) -> None:
    """Store a baton, to be queued by whichever sweeper first finds it due."""
    held = HELD.at(ids.partition_of_run(dispatch.header.run))
    subject = held.subject(dispatch.header.run, "timer", str(at), dispatch.hop.id.hex(), *queue)
    await bus.append(subject, dispatch.baton.SerializeToString())


async def fire_timers(bus: Bus, partitions: Partitions) -> None:
    """Queue the batons that fall due. Any number of processes may do so."""
    sweepers: list[_Sweeper] = []
    while True:
        sweepers += (_Sweeper(bus, held) for held in partitions.of(HELD)[len(sweepers) :])
        await asyncio.gather(*(retrying(each.sweep) for each in sweepers))
        await asyncio.sleep(_SWEEP_S)


class _Sweeper:
    """Of one partition."""

    def __init__(self, bus: Bus, held: Stream) -> None:
        self._bus = bus
        self._held = held
        self._timers = held.subject("*", "timer", ">")
        self._soon: list[tuple[int, str]] = []
        """A heap of times and subjects."""
        self._read_through = 0
        self._listing_due = 0.0

    async def sweep(self) -> None:
        await (self._list_all() if time.monotonic() >= self._listing_due else self._read_new())
        while self._soon and self._soon[0][0] <= time.time():
            await self._fire(self._soon[0][1])
            heapq.heappop(self._soon)

    async def _list_all(self) -> None:
        last = await last_sequence(self._bus, self._held)
        subjects = await count_by_subject(self._bus, self._held, self._timers)
        self._soon, self._read_through = [], last
        self._listing_due = time.monotonic() + _LISTING_S
        for subject in subjects:
            self._note(subject)

    async def _read_new(self) -> None:
        for _ in range(_NEW_PER_SWEEP):
            timer = await self._bus.following(self._held.name, self._timers, self._read_through)
            if timer is None:
                return
            self._read_through = timer.sequence
            self._note(timer.subject)

    def _note(self, subject: str) -> None:
        at = int(subject.split(".")[4])
        if at <= time.time() + _HORIZON_S:
            heapq.heappush(self._soon, (at, subject))

    async def _fire(self, subject: str) -> None:
        if timer := await self._bus.last(self._held.name, subject):
            hop, *queue = subject.split(".")[5:]
            once = {"Nats-Msg-Id": f"{hop}-timer"}
            await self._bus.append(HOPS.at(self._held.partition).subject(*queue), timer.data, once)
            await self._bus.purge(self._held.name, subject)
