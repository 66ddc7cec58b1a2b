"""Noticing that the database or the broker has been lost, or restored from an older copy.

Both hold a number that only grows. It moves in three steps: the database's `high`, the broker's,
then the database's `low`. So the broker's lies between those two whoever dies meanwhile, and if it
does not, one of the stores has gone back in time.
"""

import asyncio
import operator
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import sqlalchemy as sa
import structlog

from baton.batches.tally import StoredRow
from baton.broker.bus import background, retrying
from baton.broker.jetstream.checkpoints import (
    Checkpoint,
    latest_server_mark,
    reaches,
    read_checkpoint,
    read_extent,
    write_checkpoint,
)
from baton.broker.jetstream.consumer import rewind_if_ahead
from baton.broker.jetstream.listings import list_consumers
from baton.broker.jetstream.streams import HOPS, LEDGERS
from baton.broker.mesh import Mesh
from baton.core import limits
from baton.core.errors import BatonError
from baton.recorder.recovery import Recovery
from baton.records.database import Database
from baton.records.tables.tasks import checkpoints

log = structlog.get_logger()

_POLL_S = 1.0
_LEASE_S = 10.0


@asynccontextmanager
async def checkpointing(mesh: Mesh, database: Database) -> AsyncIterator[None]:
    """Keep comparing the stores. If the database is there, they agree before the block begins."""
    checkpointer = _Checkpointer(mesh, database)
    with suppress(BatonError):
        await checkpointer.check()
    async with mesh.vital(checkpointer.run()):
        yield
    with suppress(BatonError, TimeoutError):
        async with asyncio.timeout(limits.RECORDER_CATCH_UP_S):
            await checkpointer.check()


class _Checkpointer:
    def __init__(self, mesh: Mesh, database: Database) -> None:
        self._mesh = mesh
        self._bus = mesh.bus
        self._database = database
        self._has_checked = False

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_POLL_S)
            await retrying(self.check)

    async def check(self) -> None:
        """Recover if the stores disagree, and make a checkpoint if anything has happened."""
        await self._mesh.continuity.mark_server()
        while not await self._try_check():
            await asyncio.sleep(_POLL_S / 10)

    async def _try_check(self) -> bool:
        # The order of these reads keeps another recorder's checkpoint from looking like a gap.
        before = await self._read()
        servers = await latest_server_mark(self._bus)
        held, revision = await read_checkpoint(self._bus)
        extent = await read_extent(self._bus, (await self._mesh.partitions.layout()).partitions)
        # A lone server's answer is never stale, so it also shows a loss since the last checkpoint.
        is_short = self._mesh.settings.nats.replicas == 1 and (
            not reaches(extent, before.recorded_through)
            or any(map(operator.lt, extent, held.extent))
        )
        is_new = held.began_after(before.low) and held.began_after((await self._read()).high)
        broker_behind = held.number < before.low or is_short or (is_new and before.low > 0)
        database_behind = held.number > before.high and held.number > (await self._read()).high
        fresh = held._replace(servers=servers, extent=extent)
        is_due = not self._has_checked or extent != held.extent or servers > held.servers
        if broker_behind or database_behind or not held.number or await self._was_cut_off(before):
            async with self._lease() as is_ours:
                # Writing it back proves that the read was not stale.
                confirmed = is_ours and await write_checkpoint(self._bus, held, revision)
                if not confirmed:
                    return False
                if broker_behind:
                    fresh = fresh._replace(forgotten=(held.number, before.high + 1))
                    await self._outdate(held)
                if is_new:
                    await Recovery(self._mesh, self._database).pause_side_effects()
                await self._recover(before, broker_behind, database_behind)
                await self._advance(fresh, confirmed)
        elif is_due and not await self._advance(fresh, revision):
            return False
        self._has_checked = True
        return True

    async def _was_cut_off(self, known: StoredRow) -> bool:
        """Whether a private broker's last recorder died at work, ahead of any checkpoint."""
        if self._mesh.settings.nats.url or self._has_checked:
            return False
        consumers = await list_consumers(self._bus, LEDGERS)
        return any(each["delivered"]["stream_seq"] > known.recorded_through for each in consumers)

    async def _outdate(self, held: Checkpoint) -> None:
        """Recovery lengthens the streams. If it is interrupted, this shows that it is still due."""
        current = checkpoints.update().where(checkpoints.c.low <= held.number)
        await self._update(current.values(low=held.number + 1))

    async def _recover(self, known: StoredRow, broker_behind: bool, database_behind: bool) -> None:
        recovery = Recovery(self._mesh, self._database)
        if broker_behind:
            log.warning("NATS is older than the database: it has lost data, or was restored")
            # Before recovery adds to them, which would hide it.
            for stream in (*self._mesh.partitions.of(HOPS), *self._mesh.partitions.of(LEDGERS)):
                for consumer in await list_consumers(self._bus, stream):
                    await rewind_if_ahead(self._bus, consumer)
            await recovery.from_older_broker(before_s=known.recorded_at_s)
            await self._update(checkpoints.update().values(recorded_through=0))
        if database_behind:
            log.warning("the database is older than NATS: it has lost data, or was restored")
        if database_behind or not broker_behind:
            await recovery.from_older_database()

    async def _advance(self, held: Checkpoint, revision: int) -> bool:
        low, high = checkpoints.c.low, checkpoints.c.high
        number = max(time.time_ns() // 1000, held.number + 1, (await self._read()).high + 1)
        raised = checkpoints.update().where(high < number)
        await self._update(raised.values(high=number, recorded_at_s=time.time()))
        fresh = held._replace(number=number, first=held.first if held.number else number)
        if not await write_checkpoint(self._bus, fresh, revision):
            return False
        await self._update(checkpoints.update().where(low < number).values(low=number))
        return True

    @asynccontextmanager
    async def _lease(self) -> AsyncIterator[bool]:
        """One recorder recovers, and new work starts only when it is done."""

        async def renew() -> None:
            while True:
                await asyncio.sleep(_LEASE_S / 4)
                await self._update(checkpoints.update().values(leased_until_s=_lease_end()))

        free = checkpoints.update().where(checkpoints.c.leased_until_s < time.time())
        if not await self._update(free.values(leased_until_s=_lease_end())):
            yield False
            return
        try:
            async with background(renew()):
                yield True
        finally:
            await self._update(checkpoints.update().values(leased_until_s=0))

    async def _read(self) -> StoredRow:
        async with self._database.connect() as connection:
            return (await connection.execute(sa.select(checkpoints))).one()

    async def _update(self, statement: sa.Update) -> bool:
        async with self._database.begin() as connection:
            return bool((await connection.execute(statement)).rowcount)


def _lease_end() -> float:
    return time.time() + _LEASE_S
