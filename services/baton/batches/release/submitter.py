"""Making tasks of the rows that have been released, or waking the tasks that they have."""

import asyncio
import os
import time
from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.batches.outcomes import lose_rows, note_waiting
from baton.batches.reuse.kept import Keeper
from baton.batches.tally import StoredRow, Tally
from baton.broker.tasks.ledgers import Ledgers
from baton.core import jsonvalue
from baton.engine import batons, lifetime
from baton.records.database import Database
from baton.records.losses import SQL_LOST
from baton.records.tables.batches import RowState, batch_rows
from baton.records.tables.tasks import tasks
from baton.steps import program_of
from baton.workflows.submission import Assignment

_WHOLE = sa.select(
    *batch_rows.c["task_id", "position", "state", "stranded", "input_json", "images_json"],
    *batch_rows.c["decimal_marks_json", "trial", "occurrence"],
)


class Submitter:
    """One release's rows."""

    def __init__(
        self,
        ledgers: Ledgers,
        tally: Tally,
        assignment: Assignment,
        keeper: Keeper | None,
        *,
        is_repeat: bool,
    ) -> None:
        """It `is_repeat` if another gateway died midway, so that some rows are at work already."""
        self._ledgers = ledgers
        self._tally = tally
        self._assignment = assignment
        self._keeper = keeper
        self._is_repeat = is_repeat
        self._woken: dict[str, str] = {}
        """Runs by task id."""
        self._cleared: list[str] = []
        self._taken: list[str] = []
        """The keys of those whose ledgers were there already."""

    async def submit(self, database: Database, task_ids: Sequence[str]) -> None:
        kept = {}
        async with database.connect() as connection:
            if self._keeper and self._keeper.has_relatives:
                kept = await self._keeper.read(connection, task_ids)
            found = await connection.execute(_WHOLE.where(self._tally.rows_of(task_ids)))
        rows = [row for row in found if not RowState(row.state).ended]
        rows.sort(key=lambda row: row.position or 0)
        await asyncio.gather(*(self._start(row, kept.get(row.task_id, b"")) for row in rows))

    async def note_findings(self, connection: AsyncConnection, tally: Tally) -> None:
        if self._woken:
            woken = batch_rows.update().where(tally.rows_of(self._woken))
            await connection.execute(woken.values(stranded=False))
            await note_waiting(connection, tally, self._woken)
        # A task is recorded as ended, and then cleared from the broker, only with its row's end.
        if self._taken:
            ended = tasks.c.key.in_(self._taken) & tasks.c.ended_at_s.is_not(None)
            self._cleared += await connection.scalars(sa.select(tasks.c.task_id).where(ended))
        await lose_rows(connection, tally, self._cleared, SQL_LOST)

    async def _start(self, row: StoredRow, kept: bytes) -> None:
        tally, ledgers = self._tally, self._ledgers
        images = jsonvalue.loads(row.images_json) if row.images_json else {}
        header, blobs = self._assignment.task(
            tally.tenant,
            row.task_id,
            row.input_json,
            images,
            at=time.time(),
            entropy=os.urandom(9),
            decimal_marks_json=row.decimal_marks_json,
        )
        ledgers.place(header)
        batch = tally.batch
        header.batch_id, header.row = batch.batch_id, max(row.position or 0, 0) // batch.trials
        header.trial, header.has_trials, header.fresh = row.trial, batch.trials > 1, batch.fresh
        header.occurrence = header.row if row.occurrence is None else row.occurrence
        if self._keeper:
            header.kept.CopyFrom(blobs.wrap(kept))
        record = await ledgers.read(header.key) if row.stranded else None
        if not record and await ledgers.run(
            lifetime.submit(header, self._assignment.task_plan, blobs, program_of)
        ):
            if row.stranded:
                self._woken[row.task_id] = header.run
            return
        if await ledgers.tombstones.read(header):
            self._cleared.append(row.task_id)
            return
        self._taken.append(header.key)
        stands_still = row.stranded or not self._is_repeat
        if stands_still and (record := record or await ledgers.read(header.key)):
            await ledgers.queues.send_again(batons.pending_batons(record))
            self._woken[row.task_id] = record.state.header.run
