"""Bringing the database and the broker back into agreement, once one has gone back in time.

Work with no side effects carries on or runs again. Any other may have done things of which no
record is left, so it ends as `lost`, and runs again only if somebody asks. All of this may be
interrupted and repeated.
"""

import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

import sqlalchemy as sa

from baton.batches.outcomes import lose_rows
from baton.batches.tally import STANDING, StoredRow, Tally, changing, named
from baton.broker.mesh import Mesh
from baton.broker.tasks.ledgers import recorder_consumer
from baton.broker.tasks.remains import keys_with_ledgers
from baton.core import ids, limits
from baton.core.lists import batched
from baton.engine import batons, effects, lifetime
from baton.engine.effects import Record
from baton.engine.tree import ROOT
from baton.mesh.v1.baton_pb2 import Header
from baton.records.database import Database
from baton.records.losses import NATS_LOST, SQL_LOST, lose_task, lost_error
from baton.records.tables.batches import RowState, batch_rows, batches
from baton.records.tables.tasks import questions, tasks, trails
from baton.steps import program_of
from baton.tools.catalogue import ToolCatalogue
from baton.v1.batch_service_pb2 import BATCH_STATE_PAUSED, BATCH_STATE_RUNNING
from baton.v1.task_pb2 import TASK_STATE_RUNNING

_NAMES = sa.select(*tasks.c["key", "run", "tenant", "task_id"])
_STARTED = batch_rows.c.state.in_([RowState.RUNNING, RowState.WAITING])
_STRANDED = (batch_rows.c.state == RowState.QUEUED) & batch_rows.c.stranded
_MAY_HAVE_RUN = (
    "NATS has lost all its data. If the database was restored from a backup too, its queued rows "
    "may have run since. Check what their tools did before you resume it"
)


class Recovery:
    """One pass over everything that is under way."""

    def __init__(self, mesh: Mesh, database: Database) -> None:
        self._mesh = mesh
        self._ledgers = mesh.ledgers
        self._database = database
        self._tools = ToolCatalogue(mesh)

    async def from_older_database(self) -> None:
        """The ledgers are right. Whatever had been recorded and cleared away since is gone."""
        async for record in self._records():
            header = record.state.header
            if header.batch_id and await self._batch_of(header) is None:
                await self._ledgers.run(lifetime.cancel(header.key, time.time()))
        # A stranded row, or one of a leased batch, may not have been submitted. Its release tells.
        await self._end_those_without_ledgers(
            SQL_LOST, batches.c.leased_until_s.is_(None), _STARTED
        )

    async def from_older_broker(self, before_s: float) -> None:
        """Any task submitted before then may have gone further than its ledger says."""
        await self._keep_ids_taken()
        async for record in self._records():
            if record.state.header.submitted_at <= before_s:
                await self._settle_stale(record)
        await self._end_those_without_ledgers(NATS_LOST, sa.true(), _STARTED | _STRANDED)

    async def pause_side_effects(self) -> None:
        """A new broker cannot say how far a batch had got, and the database may be a backup."""
        is_open = batches.c.state.in_([BATCH_STATE_RUNNING, BATCH_STATE_PAUSED])
        for seen in map(Tally.of, await self._all(STANDING.where(is_open, batches.c.acts))):
            async with changing(self._database, *seen.name) as (_, tally):
                if tally.has_rows_to_start and tally.batch.state == seen.batch.state:
                    tally.batch.state, tally.batch.pause_reason = BATCH_STATE_PAUSED, _MAY_HAVE_RUN

    async def _records(self) -> AsyncIterator[Record]:
        """Those of all ledgers, whose entries then come to the recorders again."""
        bus = self._mesh.bus
        keys = await keys_with_ledgers(bus)
        for key in keys:
            if record := await self._ledgers.read(key):
                yield record
        if keys:
            await recorder_consumer(bus, self._mesh.settings.nats.ack_wait_s).rewind()

    async def _settle_stale(self, record: Record) -> None:
        state, header = record.state, record.state.header
        is_run = (tasks.c.key == header.key) & (tasks.c.run == header.run)
        ended = await self._scalar(sa.select(tasks.c.ended_at_s).where(is_run))
        recorded = sa.select(sa.func.max(trails.c.last)).where(trails.c.run == header.run)
        is_void = ended or not await self._ledgers.has_its_values(record)
        if not is_void and state.HasField("result"):
            return
        acts = not is_void and await self._acts(record)
        if is_void or (acts and (await self._scalar(recorded) or 0) > state.events):
            # The database's trail shows the most of what was done.
            async with self._database.begin() as connection:
                await lose_task(connection, header.key, header.run, NATS_LOST)
            while latest := await self._ledgers.read(header.key):
                await self._ledgers.run(lifetime.retire(header, latest.revision))
            return
        async with self._database.begin() as connection:
            for table in (trails, questions):
                await connection.execute(table.delete().where(table.c.run == header.run))
        if acts:
            await self._ledgers.run(lifetime.cancel(header.key, time.time(), lost_error(NATS_LOST)))
        else:
            await self._ledgers.queues.send_again(batons.pending_batons(record))
            await self._ledgers.run(batons.set_timers(record, state.pending))

    async def _acts(self, record: Record) -> bool:
        header = record.state.header
        if header.batch_id and (batch := await self._batch_of(header)):
            return bool(batch.acts)
        plan = await self._ledgers.value(header.run, record.state.nodes[ROOT].run.plan)
        return plan is None or bool(await self._tools.acting(program_of(plan).plan))

    async def _batch_of(self, header: Header) -> StoredRow | None:
        """None if the database knows of no such row."""
        query = sa.select(batches.c.acts).where(
            named(header.tenant, header.batch_id),
            batch_rows.c.batch == batches.c.id,
            batch_rows.c.task_id == header.task_id,
        )
        return next(iter(await self._all(query)), None)

    async def _end_those_without_ledgers(
        self, cause: str, which: sa.ColumnElement[bool], started: sa.ColumnElement[bool]
    ) -> None:
        running = _NAMES.where(tasks.c.state == TASK_STATE_RUNNING)
        for task in await self._all(running):
            if await self._ledgers.read(task.key) is None:
                async with self._database.begin() as connection:
                    await lose_task(connection, task.key, task.run, cause)
                await self._bury(task)
                await self._ledgers.do(effects.Discard(task.run))
        for tally in map(Tally.of, await self._all(STANDING.where(which))):
            # Asked again with its rows, since a gateway may have begun a release meanwhile.
            still = sa.exists().where(batches.c.id == tally.id, which)
            query = sa.select(batch_rows.c.task_id).where(tally.owns, started, still)
            rows = await self._all(query)
            keys = {task_id: ids.task_key(tally.tenant, task_id) for (task_id,) in rows}
            gone = [task_id for task_id, key in keys.items() if not await self._ledgers.read(key)]
            for some in batched(gone, limits.MAX_PAGE_SIZE):
                async with changing(self._database, *tally.name) as (connection, locked):
                    await lose_rows(connection, locked, some, cause)

    async def _keep_ids_taken(self) -> None:
        """Or a client that submits a recorded task's id again would have it run twice."""
        since_s, after = time.time() - self._mesh.settings.nats.id_retention_s, ""
        recent = _NAMES.where(tasks.c.batch_id == "", tasks.c.ended_at_s > since_s)
        recent = recent.order_by(tasks.c.key).limit(limits.MAX_PAGE_SIZE)
        while page := await self._all(recent.where(tasks.c.key > after)):
            for task in page:
                await self._bury(task)
            after = page[-1].key

    async def _bury(self, task: StoredRow) -> None:
        header, tombstones = Header(**task._asdict()), self._ledgers.tombstones
        if not await tombstones.read(header):
            await tombstones.write(header)

    async def _all(self, query: sa.Select[*tuple[Any, ...]]) -> Sequence[StoredRow]:
        async with self._database.connect() as connection:
            return (await connection.execute(query)).all()

    async def _scalar(self, query: sa.Select[Any]) -> Any:
        async with self._database.connect() as connection:
            return await connection.scalar(query)
