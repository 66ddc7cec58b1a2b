"""Which batches are paused, and the batons that are parked until they are resumed.

The database decides, and gateways copy its word to the broker, where every process can read it.
Each process also overhears that write, so a pause takes hold at once.
"""

import asyncio
import json
import math
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple

from baton.broker.bus import Bus, Msg, background, retrying
from baton.broker.jetstream.listings import list_messages
from baton.broker.jetstream.partitions import read_partitions
from baton.broker.jetstream.streams import FLAGS, HELD, HOPS
from baton.core import ids
from baton.engine.effects import Dispatch

_PAUSED = FLAGS.subject("paused")
_POLL_S = 1.0


class BatchName(NamedTuple):
    """A batch, among those of all tenants. A single task's `batch_id` is empty."""

    tenant: str
    batch_id: str

    @property
    def key(self) -> str:
        return ids.digest(b"batch", self.tenant.encode(), self.batch_id.encode()).hex()


class Paused(Exception):
    """The work has not begun, and must not until its batch is resumed."""


class Pauses:
    """One process's view of the paused batches that have rows under way."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._paused = frozenset[BatchName]()
        self._changed = asyncio.Event()
        self._heard_at = -math.inf
        self._waits: dict[asyncio.Timeout, BatchName] = {}

    def __contains__(self, batch: tuple[str, str]) -> bool:
        return batch in self._paused

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._bus.listen(_PAUSED, self._hear):
            await retrying(self._read)
            async with background(self._poll()):
                yield

    async def publish(self, paused: Collection[BatchName]) -> None:
        """Make these the paused batches, for every process."""
        if frozenset(paused) != self._paused:
            data = json.dumps(list(paused)).encode()
            await self._bus.append(_PAUSED, data)
            self._adopt(data)

    async def resumed(self, batch: BatchName) -> None:
        """Return once the batch is not paused."""
        while batch in self._paused:
            await self._changed.wait()

    @asynccontextmanager
    async def unless_paused(self, batch: BatchName) -> AsyncIterator[None]:
        """Interrupt the block with Paused, if the batch is paused before it ends."""
        if batch in self._paused:
            raise Paused
        wait = asyncio.timeout(None)
        try:
            async with wait:
                self._waits[wait] = batch
                yield
        except TimeoutError:
            if wait.expired():
                raise Paused from None
            raise
        finally:
            self._waits.pop(wait, None)

    async def _hear(self, message: Msg) -> None:
        self._heard_at = time.monotonic()
        self._adopt(message.data)

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(_POLL_S)
            await retrying(self._read)

    async def _read(self) -> None:
        began = time.monotonic()
        stored = await self._bus.last(FLAGS.name, _PAUSED)
        if began > self._heard_at + _POLL_S:  # A write is overheard before it can be read.
            self._adopt(stored.data if stored else b"[]")

    def _adopt(self, data: bytes) -> None:
        paused = frozenset(BatchName(*each) for each in json.loads(data))
        if paused == self._paused:
            return
        self._paused = paused
        self._changed.set()
        self._changed.clear()
        for wait, batch in self._waits.items():
            if batch in paused and not wait.expired():
                wait.reschedule(0)


async def park(bus: Bus, dispatch: Dispatch, queue: Sequence[str]) -> None:
    """Store a baton among its task's values, so that it goes when they do."""
    header = dispatch.header
    batch = BatchName(header.tenant, header.batch_id)
    held = HELD.at(ids.partition_of_run(header.run))
    subject = held.subject(header.run, "parked", batch.key, dispatch.hop.id.hex(), *queue)
    await bus.append(subject, dispatch.baton.SerializeToString())


async def unpark(bus: Bus, batch: BatchName) -> None:
    """Queue a batch's parked batons. Any number of processes may do so."""
    # Only those there are now, or this would chase the batons that a new pause parks again.
    for held in await read_partitions(bus, HELD):
        async for parked in list_messages(bus, held, held.subject("*", "parked", batch.key, ">")):
            hop, *queue = parked.subject.split(".")[5:]
            once = {"Nats-Msg-Id": f"{hop}-{parked.sequence}"}
            await bus.append(HOPS.at(held.partition).subject(*queue), parked.data, once)
            await bus.purge(held.name, parked.subject, parked.sequence)


async def drop_parked(bus: Bus) -> None:
    for held in await read_partitions(bus, HELD):
        await bus.purge(held.name, held.subject("*", "parked", ">"))
