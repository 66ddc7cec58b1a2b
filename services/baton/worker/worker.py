"""A service's worker: takes each baton through its leg, and settles it whatever goes wrong."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import structlog
from google.protobuf.message import DecodeError

from baton.broker.jetstream.consumer import Consumer, Delivered
from baton.broker.mesh import Mesh
from baton.broker.tasks.dead_letters import Quarantine, is_suspect
from baton.broker.tasks.ledgers import STOP_SUBJECT
from baton.config.tools import DEFAULT_POOL
from baton.core import limits
from baton.core.errors import BatonError
from baton.engine import batons
from baton.engine.lanes import Lane
from baton.mesh.v1.baton_pb2 import Baton, Hop
from baton.telemetry import metrics, trace_context
from baton.worker.active import Performer
from baton.worker.feed import Feed, QueueReader
from baton.worker.leg import Leg, Readiness
from baton.worker.naps import Nap, Napping, current_nap
from baton.worker.permits import permit_places
from baton.worker.runner import HopRunner
from baton.worker.slots import SharingIfSlow, Slot, Slots

log = structlog.get_logger()

_RETRY_S = 1.0
_NEWER_FORMAT_RETRY_S = 10.0


class _HopWorker:
    """One service's worker for one pool."""

    def __init__(
        self, mesh: Mesh, service: str, pool: str, perform: Performer, readiness: Readiness
    ) -> None:
        self.mesh = mesh
        self._station = service, pool
        self.readiness = readiness
        self.hop_runner = HopRunner(mesh, perform, metrics.HOP_SECONDS.labels(service, pool))
        count = mesh.settings.workers.slots
        self.slots = Slots(count, int(count * limits.SPARE_SLOT_SHARE))
        self.permits = permit_places()
        self.feed = Feed(mesh, self._station, self.slots, self.permits, self._receive)
        self._quarantine = Quarantine(mesh.bus)
        self._legs: set[asyncio.Task[None]] = set()
        self._asleep = 0
        self._returns: list[asyncio.Task[None]] = []
        self._queued_s = {lane: metrics.QUEUE_SECONDS.labels(service, pool, lane) for lane in Lane}
        self._redeliveries = metrics.REDELIVERIES.labels(service, pool)

    def _receive(self, source: QueueReader, delivered: Delivered) -> None:
        slot = self.slots.request(source.tenant, source.lane)
        leg = asyncio.create_task(self._work(source.consumer, delivered, slot))
        leg.add_done_callback(partial(self._on_end, source.consumer, delivered))
        self._legs.add(leg)

    def would_run_locally(self, tenant: str, lane: Lane, hops: Sequence[Hop]) -> bool:
        station_of = self.mesh.ledgers.queues.station_of
        for hop in hops:
            if station_of(hop) != self._station:
                return False
        # A worker with no room is not pulling, so it cannot tell that it is nobody else's turn.
        slots = self.slots
        outranked = (lane.is_batch and slots.full) or (self.feed.is_shared and slots.exhausted)
        if outranked or slots.closed or len(hops) > limits.MAX_LOCAL_HOPS:
            return False
        if self._asleep:  # Only a hop with a baton of its own can nap.
            return False
        # While batons are queued, no other replica is idle either.
        return len(hops) <= slots.room(tenant, lane) + 1 or self.feed.has_backlog

    async def drain(self, timeout_s: float) -> None:
        """Hand back what has not started or claimed, and what does not finish in time."""
        self.slots.close()
        self.permits.close()
        if self._legs:
            await asyncio.wait(self._legs, timeout=timeout_s)
        for leg in self._legs:
            leg.cancel()
        await asyncio.gather(*self._legs, return_exceptions=True)
        await asyncio.gather(*self._returns)

    async def _work(self, consumer: Consumer, delivered: Delivered, slot: Slot) -> None:
        nap = None
        try:
            await slot.granted
            if delivered.deliveries > 1:
                self._redeliveries.inc()
            else:
                self._queued_s[slot.lane].observe(max(time.time() - delivered.stored_at, 0))
            if self.mesh.tracer:
                trace_context.follow(delivered.headers)
            current_nap.set(nap := self._leave_to_nap(delivered))
            with suppress(Napping):
                return await self._settle(consumer, delivered, slot)
            assert nap is not None
            delivered.data, slot = _stateless(delivered), self.slots.request(slot.tenant, slot.lane)
            self._asleep += 1
            try:
                await slot.granted
                with SharingIfSlow():
                    await self.hop_runner.sleep(nap)
            finally:
                self._asleep -= 1
            await self._settle(consumer, delivered, slot)
        finally:
            self.slots.release(slot)
            if nap:
                nap.stop()

    def _leave_to_nap(self, delivered: Delivered) -> Nap | None:
        """A traced hop would show twice, and a suspect must stay under its mark."""
        is_crowded = len(self._legs) - self._asleep > limits.AWAKE_HOPS
        if is_crowded and not (self.mesh.tracer or is_suspect(delivered)):
            with suppress(DecodeError):
                baton = Baton.FromString(delivered.data)
                return Nap(baton.key, baton.hop)
        return None

    async def _settle(self, consumer: Consumer, delivered: Delivered, slot: Slot) -> None:
        """Acknowledge a message, have it come again, or set it aside."""
        try:
            baton = Baton.FromString(delivered.data)
            if not (baton.format and baton.key.isalnum() and baton.key.isascii()):
                raise DecodeError("it is not a baton")
            if baton.format > batons.FORMAT:  # Mid-upgrade: a newer replica will take it.
                await consumer.nak(delivered, _NEWER_FORMAT_RETRY_S)
                return
            leg = Leg(self, baton, delivered, slot)
            await self._quarantine.run(delivered, leg.run)
        except DecodeError as error:
            await self._quarantine.set_aside(delivered, f"cannot be decoded: {error}")
        except Exception as error:
            log.exception("a hop could not be committed", subject=delivered.subject)
            cause = f"{type(error).__name__}: {error}"
            await self._quarantine.retry(consumer, delivered, cause, _RETRY_S)
            return
        await consumer.ack(delivered)

    def _on_end(self, consumer: Consumer, delivered: Delivered, leg: asyncio.Task[None]) -> None:
        self._legs.remove(leg)
        if leg.cancelled():
            self._returns.append(asyncio.create_task(self._hand_back(consumer, delivered)))

    async def _hand_back(self, consumer: Consumer, delivered: Delivered) -> None:
        """Queue a copy, since the broker would count a nak as one more failed delivery."""
        try:
            await self.mesh.bus.append(delivered.subject, _stateless(delivered))
        except (BatonError, DecodeError):
            await consumer.nak(delivered)
        else:
            await consumer.ack(delivered)


def _stateless(delivered: Delivered) -> bytes:
    """Its baton, for a hop that may commit or claim before that is next taken up."""
    baton = Baton.FromString(delivered.data)
    baton.ClearField("state")
    return baton.SerializeToString()


@asynccontextmanager
async def working(
    mesh: Mesh,
    service: str,
    perform: Performer,
    pools: Collection[str] = (DEFAULT_POOL,),
    readiness: Readiness = lambda *_: None,
) -> AsyncIterator[None]:
    """Perform a service's hops for the length of a block. Each pool has slots of its own.

    On the way out: stop pulling, let the hops under way finish, and hand back the rest.
    """
    perform = mesh.tracer.hops(service, perform) if mesh.tracer else perform
    workers = [_HopWorker(mesh, service, pool, perform, readiness) for pool in pools]

    async def drain() -> None:
        await asyncio.gather(*(worker.drain(mesh.settings.workers.drain_s) for worker in workers))

    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        for worker in workers:
            await enter(mesh.bus.listen(STOP_SUBJECT, worker.hop_runner.hear_stop))
            await enter(worker.hop_runner.claimant.answering())
            await enter(worker.feed.heartbeating())
        stack.push_async_callback(drain)
        for worker in workers:
            await enter(worker.feed.delivering())
        yield
