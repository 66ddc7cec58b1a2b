"""The queues that one worker takes batons from, and how many it asks of each.

It pulls only for slots that it has room in, so that what it cannot start stays available to other
replicas. Those go to the tenants in turn and to each one's lanes in order, as far as each queue is
known to have a backlog. One with none keeps a small standing pull, so that a new baton is taken at
once.

The default tenant's queues are always pulled from. Another's are only while they are in use, so an
idle tenant costs nothing. Senders announce a queue that they begin to use, and a survey of the
stream finds any whose announcement was missed.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from baton.broker.bus import Msg, retrying
from baton.broker.jetstream.consumer import TICK_S, Consumer, Delivered
from baton.broker.jetstream.listings import count_across
from baton.broker.jetstream.streams import HOPS
from baton.broker.mesh import Mesh
from baton.broker.tasks.queues import ANNOUNCED_EVERY_S, ANNOUNCEMENTS
from baton.engine.lanes import Lane
from baton.worker.slots import Slots

_LARGEST_PULL = 16
"""A process whose core is full then finishes tasks as it starts them, rather than all in step."""
_SURVEY_S = 1.0
_IN_USE_S = 6 * ANNOUNCED_EVERY_S
_CONSUMER_LIFE_S = 24 * 3600
"""The broker forgets the consumer of a tenant's queue that nobody has pulled from for this long."""


@dataclass(slots=True, eq=False)
class QueueReader:
    """One queue, as a worker takes from it."""

    tenant: str
    """As the queue's subject has it."""
    lane: Lane
    consumer: Consumer
    in_use_until: float = math.inf


class Feed:
    """Hands `receive` the batons of one service and pool, as its slots have room for them."""

    def __init__(
        self,
        mesh: Mesh,
        station: tuple[str, str],
        slots: Slots,
        permits: Slots,
        receive: Callable[[QueueReader, Delivered], None],
    ) -> None:
        self._mesh = mesh
        self._station = station
        self._slots = slots
        self._permits = permits
        self._receive = receive
        self._standing_pull = max(mesh.settings.workers.slots // 16, 1)
        self._sources: dict[tuple[str, str], QueueReader] = {}
        """By lane and tenant."""
        self._in_use: dict[str, list[QueueReader]] = {}
        """By tenant, and in the order of their lanes."""
        self._announced = asyncio.Queue[str]()
        self._changed = asyncio.Event()
        self._heartbeating, self._delivering = AsyncExitStack(), AsyncExitStack()
        slots.on_release = permits.on_release = self._changed.set

    @property
    def is_shared(self) -> bool:
        """Whether more than one tenant may have batons queued."""
        return len(self._in_use) > 1

    @property
    def has_backlog(self) -> bool:
        return any(each.consumer.backlog for lanes in self._in_use.values() for each in lanes)

    def heartbeating(self) -> AsyncExitStack:
        """Keep hold of unsettled batons for the length of a block, which `delivering` is within."""
        return self._heartbeating

    @asynccontextmanager
    async def delivering(self) -> AsyncIterator[None]:
        """Take batons for the length of a block."""
        mesh = self._mesh
        async with self._delivering:
            for lane in Lane:
                await self._open(lane)
            self._list_in_use()
            async with (
                mesh.bus.listen(".".join((ANNOUNCEMENTS, *self._station, "*.*")), self._hear),
                mesh.vital(self._follow_tenants()),
                mesh.vital(self._keep_pulling()),
            ):
                yield

    async def _keep_pulling(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self._changed.clear()
            await self._pull()
            tick = loop.call_later(TICK_S, self._changed.set)
            await self._changed.wait()
            tick.cancel()

    async def _pull(self) -> None:
        promised, in_use = 0, self._in_use
        for tenant in sorted(in_use, key=self._slots.rank):
            for source in in_use[tenant]:
                room, consumer = self._slots.room(tenant, source.lane, promised), source.consumer
                if source.lane is Lane.BATCH_NEW and self._permits.is_awaited(tenant, Lane.BATCH):
                    room = 0  # More rows could only join that line.
                await consumer.want(
                    min(room, max(consumer.backlog, self._standing_pull), _LARGEST_PULL)
                )
                promised += min(room, consumer.backlog)

    async def _hear(self, announcement: Msg) -> None:
        self._announced.put_nowait(announcement.subject)

    async def _follow_tenants(self) -> None:
        bus, theirs = self._mesh.bus, (*self._station, "*.*")
        while True:
            for subject in await retrying(
                count_across, bus, self._mesh.partitions.of(HOPS), *theirs
            ):
                await self._use(subject)
            self._list_in_use()
            survey_at = asyncio.get_running_loop().time() + _SURVEY_S
            with suppress(TimeoutError):
                while True:
                    async with asyncio.timeout_at(survey_at):
                        subject = await self._announced.get()
                    await self._use(subject)

    async def _use(self, subject: str) -> None:
        """Pull from a tenant's queue for a while longer."""
        lane, tenant = subject.split(".")[-2:]
        source = self._sources.get((lane, tenant))
        if source is None:
            if lane not in list(Lane):  # A later release's.
                return
            source = await self._open(Lane(lane), tenant)
        elif source.in_use_until < time.monotonic() + _IN_USE_S / 2:
            await source.consumer.declare()  # The broker may have forgotten it.
        else:
            return
        source.in_use_until = time.monotonic() + _IN_USE_S
        self._list_in_use()

    async def _open(self, lane: Lane, tenant: str = "") -> QueueReader:
        ending = (lane, tenant) if tenant else (lane,)
        consumer = Consumer(
            self._mesh.bus,
            HOPS,
            "_".join((*self._station, *ending)),
            self._mesh.settings.nats.ack_wait_s,
            ".".join((*self._station, *ending)),
            partitions=self._mesh.partitions,
            life_s=_CONSUMER_LIFE_S if tenant else 0,
        )
        source = self._sources[lane, tenant] = QueueReader(tenant, lane, consumer)
        await self._heartbeating.enter_async_context(consumer.heartbeating())
        await self._delivering.enter_async_context(
            consumer.delivering(partial(self._deliver, source))
        )
        return source

    def _deliver(self, source: QueueReader, delivered: Delivered) -> None:
        self._receive(source, delivered)
        self._changed.set()

    def _list_in_use(self) -> None:
        now, self._in_use = time.monotonic(), {}
        for source in sorted(self._sources.values(), key=lambda source: source.lane.order):
            if source.in_use_until > now:
                self._in_use.setdefault(source.tenant, []).append(source)
        self._changed.set()
