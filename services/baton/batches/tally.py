"""A batch's counts, and the one way to change them.

Whoever changes a batch's rows first locks the batch, and adjusts its counts in the same
transaction. So the counts are exact, reading them costs one row, and writers cannot deadlock.
"""

import json
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, Self, TypeAlias

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.batches.budget import why_out_of_budget
from baton.batches.pace import Pace
from baton.broker.tasks.pauses import BatchName
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.formats.webhooks import WebhookEvent
from baton.records.database import Database
from baton.records.outbox import announce
from baton.records.tables.batches import (
    UNINDEXED_BATCH,
    USAGE,
    RowState,
    Scoring,
    Sifting,
    batch_rows,
    batches,
)
from baton.v1.batch_service_pb2 import (
    BATCH_STATE_DELETING,
    BATCH_STATE_FINISHED,
    BATCH_STATE_PAUSED,
    BATCH_STATE_RUNNING,
    Batch,
    Cause,
)
from baton.v1.chat_pb2 import Usage

StoredRow: TypeAlias = sa.Row[*tuple[Any, ...]]

_MUTABLE = (
    "upload_id",
    "confirmed",
    "strikes",
    "leased_until_s",
    "acts",
    "reach",
    "rubric",
    "sieve",
    "siftings",
    "cycle",
    "last_task_id",
)
STANDING = sa.select(*batches.c["id", "tenant", "summary", "bases", "pace", *_MUTABLE])
UPDATE_ROW = batch_rows.update().where(
    batch_rows.c.task_id == sa.bindparam("task"), sa.bindparam("of") == UNINDEXED_BATCH
)
_GROUP = ("state", "error_code", "error_step", "filtered_by", "scoring", "sifting")
_GROUPS_AT_ONCE = 1000
_EXAMPLE_CHARS = 500
_TRACEBACKS = 5
"""How many causes keep one. The summary is rewritten whenever a row ends."""


def stored_batch(summary: bytes) -> Batch:
    batch = Batch.FromString(summary)
    batch.trials = batch.trials or 1
    return batch


def unfinished_rows(batch: Batch) -> int:
    return batch.rows.queued + batch.rows.running + batch.rows.waiting + batch.rows.unsifted


@dataclass
class Tally:
    """How a batch stands. The fields are those of its table."""

    id: int
    tenant: str
    batch: Batch
    upload_id: str
    confirmed: int
    strikes: int
    leased_until_s: float | None
    acts: bool
    reach: int
    rubric: str
    sieve: str
    siftings: int
    cycle: int | None
    last_task_id: str
    bases: dict[str, Mapping[str, str]]
    pace: Pace
    announced: int = field(init=False)
    """The state that webhooks have heard of. Saving it in another makes an event."""

    def __post_init__(self) -> None:
        self.announced = self.batch.state

    @classmethod
    def of(cls, row: StoredRow) -> Self:
        mutable = {name: getattr(row, name) for name in _MUTABLE}
        batch, bases = stored_batch(row.summary), json.loads(row.bases)
        return cls(
            row.id, row.tenant, batch, bases=bases, pace=Pace(**json.loads(row.pace)), **mutable
        )

    @property
    def name(self) -> BatchName:
        return BatchName(self.tenant, self.batch.batch_id)

    @property
    def owns(self) -> sa.ColumnElement[bool]:
        """Picks the batch's rows, spares included."""
        return batch_rows.c.batch == self.id

    @property
    def is_sifted(self) -> bool:
        return bool(self.sieve or self.batch.target)

    @property
    def lacking(self) -> int:
        """How many more rows must succeed for it to meet a target."""
        return max(self.batch.target - self.batch.rows.succeeded, 0)

    @property
    def has_met_target(self) -> bool:
        return bool(self.batch.target) and not self.lacking

    @property
    def has_rows_to_start(self) -> bool:
        return bool(self.lacking if self.batch.target else self.batch.rows.queued)

    def rows_of(self, task_ids: Iterable[str]) -> sa.ColumnElement[bool]:
        """Picks the batch's rows that have those tasks."""
        return batch_rows.c.task_id.in_(task_ids) & (sa.literal(self.id) == UNINDEXED_BATCH)

    def check_upload(self, upload_id: str) -> None:
        if upload_id != self.upload_id:
            message = f"batch {self.batch.batch_id} has been opened again, by another command"
            raise BatonError(Code.CONFLICT, message)

    def move(self, old: RowState | None, new: RowState | None, rows: int = 1) -> None:
        """Count rows as having changed state. None is outside the batch."""
        counts = self.batch.rows
        for state, change in ((old, -rows), (new, rows)):
            if state is not None:
                setattr(counts, state.name.lower(), getattr(counts, state.name.lower()) + change)
        counts.total += rows * ((old is None) - (new is None))

    def spend(self, usage: Usage, counted: Usage) -> None:
        """Count the rest of a task's usage, which stays spent whatever becomes of its row."""
        for name in USAGE:
            more = max(getattr(usage, name) - getattr(counted, name), 0)
            setattr(self.batch.usage, name, getattr(self.batch.usage, name) + more)

    def add(self, outcome: Mapping[Any, Any], rows: int = 1) -> None:
        """Count rows that are alike. `outcome` has the table's columns."""
        if outcome.get("sifting") == Sifting.DUE:
            self.batch.rows.unsifted += rows
            self.batch.rows.total += rows
            return
        state = RowState(outcome["state"])
        self.move(None, state, rows)
        if outcome.get("scoring") == Scoring.DUE:
            self.batch.unscored += rows
        if state not in (RowState.FAILED, RowState.FILTERED):
            return
        code, step = outcome["error_code"], outcome["error_step"] or outcome["filtered_by"]
        for cause in self.batch.causes:
            if (cause.code, cause.step) == (code, step):
                cause.rows += rows
                return
        if len(self.batch.causes) < limits.MAX_BATCH_CAUSES:
            example = outcome["error_message"][:_EXAMPLE_CHARS]
            has_room = sum(bool(cause.traceback) for cause in self.batch.causes) < _TRACEBACKS
            traceback = outcome["error_traceback"] if has_room else ""
            self.batch.causes.append(
                Cause(code=code, step=step, example=example, traceback=traceback, rows=rows)
            )

    async def add_stored(self, connection: AsyncConnection, which: sa.ColumnElement[bool]) -> None:
        """Count rows that are in the table."""
        sizes = sa.select(sa.func.min(batch_rows.c.task_id), sa.func.count())
        groups = (await connection.execute(sizes.where(self.owns, which).group_by(*_GROUP))).all()
        examples = sa.select(*batch_rows.c["task_id", "error_message", "error_traceback", *_GROUP])
        for start in range(0, len(groups), _GROUPS_AT_ONCE):
            rows = dict(groups[start : start + _GROUPS_AT_ONCE])
            for example in await connection.execute(examples.where(self.rows_of(rows))):
                self.add(example._mapping, rows[example.task_id])

    async def recount(self, connection: AsyncConnection) -> None:
        """Count from nothing. This reads every row, so it is for changes to many at once."""
        for name in ("rows", "causes", "unscored"):
            self.batch.ClearField(name)
        await self.add_stored(connection, batch_rows.c.position >= 0)

    def stand_on(self, basis_id: str, versions: Mapping[str, str]) -> None:
        """Note a basis, as the latest."""
        self.bases.pop(basis_id, None)
        self.bases[basis_id] = versions

    def run(self) -> None:
        """Let the batch go on, with a clean slate."""
        self.batch.state, self.batch.pause_reason, self.strikes = BATCH_STATE_RUNNING, "", 0
        self.announced = BATCH_STATE_RUNNING  # Even if it stops again at once, that is news.
        self.pace.misses = 0

    def pause(self, reason: str) -> None:
        if self.batch.state == BATCH_STATE_RUNNING:
            self.batch.state, self.batch.pause_reason = BATCH_STATE_PAUSED, reason

    async def save(self, connection: AsyncConnection) -> None:
        batch = self.batch
        is_open = batch.state in (BATCH_STATE_RUNNING, BATCH_STATE_PAUSED)
        is_done = not (unfinished_rows(batch) or batch.unscored or self.lacking)
        if is_open and batch.sealed and is_done:
            batch.state, batch.pause_reason = BATCH_STATE_FINISHED, ""
        has_more = self.confirmed > batch.rows.total - unfinished_rows(batch)
        has_more = (bool(self.lacking) if batch.target else has_more) and not batch.rows.unsifted
        if reason := why_out_of_budget(batch, has_more=has_more):
            self.pause(reason)
        values = {name: getattr(self, name) for name in _MUTABLE}
        values |= {"state": batch.state, "summary": batch.SerializeToString()}
        values |= {"bases": json.dumps(self.bases), "pace": json.dumps(asdict(self.pace))}
        await connection.execute(batches.update().where(batches.c.id == self.id), values)
        if batch.state != self.announced:
            self.announced = batch.state
            await announce(connection, [WebhookEvent.of_batch(self.tenant, batch, time.time())])


def named(tenant: str, batch_id: str) -> sa.ColumnElement[bool]:
    return (batches.c.tenant == tenant) & (batches.c.batch_id == batch_id)


async def find_tally(
    connection: AsyncConnection,
    tenant: str,
    batch_id: str,
    *,
    lock: bool = False,
    deleting: bool = False,
) -> Tally:
    query = STANDING.where(named(tenant, batch_id))
    row = None
    if batch_id.isprintable():
        row = (await connection.execute(query.with_for_update() if lock else query)).first()
    if row is None:
        raise BatonError(Code.NOT_FOUND, f"there is no batch {batch_id!r}")
    tally = Tally.of(row)
    if tally.batch.state == BATCH_STATE_DELETING and not deleting:
        message = f"batch {batch_id} is being deleted. If that was interrupted, delete it again"
        raise BatonError(Code.CONFLICT, message)
    return tally


@asynccontextmanager
async def changing(
    database: Database, tenant: str, batch_id: str
) -> AsyncIterator[tuple[AsyncConnection, Tally]]:
    """A transaction that has the batch to itself, and saves its tally at the end."""
    async with database.begin() as connection:
        tally = await find_tally(connection, tenant, batch_id, lock=True)
        yield connection, tally
        await tally.save(connection)
