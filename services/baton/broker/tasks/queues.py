"""The queues of batons."""

import asyncio
from collections.abc import Callable, Sequence

from cachetools import TTLCache

from baton.broker.bus import Bus, retrying
from baton.broker.jetstream.partitions import read_partitions
from baton.broker.jetstream.streams import HOPS
from baton.broker.tasks.pauses import park
from baton.broker.tasks.timers import set_timer
from baton.config.tools import DEFAULT_POOL
from baton.core import ids
from baton.engine.effects import Dispatch
from baton.engine.lanes import Lane, lane_of, service_of
from baton.mesh.v1.baton_pb2 import Hop
from baton.telemetry import trace_context

ANNOUNCEMENTS = "baton.queues"
"""Followed by a tenant's queue, it tells the workers that batons are being put there."""
ANNOUNCED_EVERY_S = 10.0


class Queues:
    """Puts each baton where its service, pool, lane and tenant have their queue.

    That is in the partition of its task's ledger.
    """

    def __init__(self, bus: Bus, pool_of: Callable[[str], str]) -> None:
        self._bus = bus
        self._pool_of = pool_of
        self._announced: TTLCache[tuple[str, ...], bool] = TTLCache(10_000, ANNOUNCED_EVERY_S)

    def station_of(self, hop: Hop) -> tuple[str, str]:
        """The service and pool that do a hop."""
        return service_of(hop), self._pool_of(hop.tool) if hop.tool else DEFAULT_POOL

    async def send(self, dispatches: Sequence[Dispatch]) -> None:
        """Queue batons. Repeating this is harmless."""
        if len(dispatches) == 1:
            await self._send(dispatches[0])
        else:
            await asyncio.gather(*map(self._send, dispatches))

    async def clear_batch_lanes(self) -> None:
        """Drop the batons of every batch's rows, which stand still until `send_again`."""
        for hops in await retrying(read_partitions, self._bus, HOPS):
            for lane in (Lane.BATCH, Lane.BATCH_NEW):
                for queues in (hops.subject("*", "*", lane), hops.subject("*", "*", lane, "*")):
                    await retrying(self._bus.purge, hops.name, queues)

    async def send_again(self, dispatches: Sequence[Dispatch]) -> None:
        """Queue batons that the broker may remember, and would drop as copies."""
        for dispatch in dispatches:
            subject = HOPS.holding(dispatch.baton.revision).subject(*self._queue_of(dispatch))
            await retrying(self._bus.append, subject, dispatch.baton.SerializeToString())

    async def schedule(self, dispatch: Dispatch, at: int) -> None:
        """Store a baton, to be queued by whichever sweep first finds it due."""
        await set_timer(self._bus, dispatch, at, self._queue_of(dispatch))

    async def park(self, dispatch: Dispatch) -> None:
        """Store a baton, to be queued when its batch is resumed."""
        await park(self._bus, dispatch, self._queue_of(dispatch))

    async def _send(self, dispatch: Dispatch) -> None:
        baton = dispatch.baton
        data = baton.SerializeToString()
        message_id = ids.digest(data) if baton.HasField("answer") else baton.hop
        queue, headers = self._queue_of(dispatch), trace_context.stamp(_once(message_id.hex()))
        if dispatch.header.tenant != ids.DEFAULT_TENANT and queue not in self._announced:
            self._announced[queue] = True
            await self._bus.send(".".join((ANNOUNCEMENTS, *queue)))
        await self._bus.append(HOPS.holding(baton.revision).subject(*queue), data, headers)

    def _queue_of(self, dispatch: Dispatch) -> tuple[str, ...]:
        header, hop, _ = dispatch
        queue, tenant = (*self.station_of(hop), lane_of(header, hop)), ids.tenant_key(header.tenant)
        return (*queue, tenant) if tenant else queue


def _once(message_id: str) -> dict[str, str]:
    """Lets the broker drop a recent copy. That saves work; the ledger makes it correct."""
    return {"Nats-Msg-Id": message_id}
