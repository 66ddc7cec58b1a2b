"""Releasing batches' rows as tasks, a window at a time.

Every gateway does this. One takes a short lease on a batch while it marks the next rows as
running, submits them, and gives the lease back. A lease that expires shows that its holder died
in between, so the next gateway submits all the running rows again, which creates only the missing.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import sqlalchemy as sa
import structlog
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.batches.bases import Basis
from baton.batches.identity import is_same_work
from baton.batches.outcomes import lose_rows
from baton.batches.queries import read_assignment, read_fingerprint, within_page
from baton.batches.release import targets
from baton.batches.release.pausing import Pausing
from baton.batches.release.reach import read_reach, write_reach
from baton.batches.release.submitter import Submitter
from baton.batches.release.window import is_failing, room_in, shares_of
from baton.batches.reuse.cohorts import start_within_budget
from baton.batches.reuse.forecast import Work
from baton.batches.reuse.kept import Keeper
from baton.batches.reuse.relatives import Family
from baton.batches.tally import STANDING, StoredRow, Tally, changing
from baton.broker.bus import note_wait
from baton.broker.intake import Watermark
from baton.broker.jetstream.checkpoints import read_checkpoint
from baton.broker.mesh import Mesh
from baton.core import ids, limits
from baton.core.errors import BatonError
from baton.core.sources import series_of
from baton.engine import lifetime
from baton.records.database import Database
from baton.records.losses import SQL_LOST
from baton.records.tables.batches import RowState, batch_rows, batches
from baton.records.tables.tasks import checkpoints
from baton.tools.catalogue import ToolCatalogue
from baton.v1.batch_service_pb2 import BATCH_STATE_CANCELLED, BATCH_STATE_RUNNING

log = structlog.get_logger()

_BUSY_POLL_S = 0.1
_IDLE_POLL_S = 1.0
_OTHER_MODELS = (
    "its models are now configured differently. Restore them and resume it, or cancel and retry it"
)
_ROWS_AT_ONCE = 512
_RERUN_AT_ONCE = 32
"""Such a row comes with several trails."""
_OUTLINE = sa.select(*batch_rows.c["task_id", "position", "size_bytes"])


class Releaser:
    """Keeps every running batch's window full."""

    def __init__(
        self,
        mesh: Mesh,
        database: Database,
        tools: ToolCatalogue,
        admit: Callable[[str, int], Awaitable[int]],
    ) -> None:
        """`admit` says how many of so many new rows a tenant may have."""
        self._admit = admit
        self.pausing = Pausing(mesh, database)
        self._tools = tools
        self._mesh = mesh
        self._database = database
        self._watermark = Watermark(mesh)
        self._woken = asyncio.Event()

    def wake(self) -> None:
        """Look now, because this process has just changed a batch."""
        self._woken.set()

    async def run(self) -> None:
        well_at = time.monotonic()
        while True:
            woken = self._woken.is_set()
            self._woken.clear()
            try:
                await self.pausing.tend(now=woken)
                pause_s, well_at = await self._round(), time.monotonic()
            except BatonError as error:
                note_wait(error, well_at)
                pause_s = _IDLE_POLL_S
            except Exception:  # The edge of a loop, which must not take the API down with it.
                log.exception("releasing rows failed")
                pause_s = _IDLE_POLL_S
            with suppress(TimeoutError):
                async with asyncio.timeout(pause_s):
                    await self._woken.wait()

    async def _round(self) -> float:
        """Give each batch a turn. Returns how long to pause before the next round."""
        slots = self._mesh.settings.workers.slots * self._mesh.peers("executor")
        if not slots:
            return _IDLE_POLL_S
        live = (batches.c.state == BATCH_STATE_RUNNING) | (batches.c.leased_until_s > 0)
        async with self._database.connect() as connection:
            tallies = list(map(Tally.of, await connection.execute(STANDING.where(live))))
        hungry = any(tally.has_rows_to_start for tally in tallies)
        released, now = 0, time.time()
        for tally, share in zip(tallies, shares_of(tallies, slots), strict=True):
            if tally.leased_until_s is None and targets.has_rows_to_spare(tally):
                await self._wind_up(tally)
                continue
            if tally.leased_until_s is None:
                is_stuck = is_failing(tally) or targets.has_run_dry(tally)
                due = is_stuck or room_in(tally, share, now) > 0
            else:
                due = tally.leased_until_s < now
            if due:
                released = max(released, await self._release(tally, share))
        if released == _ROWS_AT_ONCE:
            return 0
        return _BUSY_POLL_S if hungry else _IDLE_POLL_S

    async def _wind_up(self, seen: Tally) -> None:
        async with changing(self._database, *seen.name) as (connection, tally):
            is_due = targets.has_rows_to_spare(tally)
            task_ids = await targets.wind_up(connection, tally) if is_due else []
        await cancel_tasks(self._mesh, tally.tenant, task_ids)

    async def _release(self, seen: Tally, slots: int) -> int:
        await self._mesh.continuity.require()
        if await self._awaits_recovery():
            return 0
        await self._watermark.admit(0)
        async with changing(self._database, *seen.name) as (connection, tally):
            assignment = await read_assignment(connection, tally)
            fingerprint = await read_fingerprint(connection, tally)
            changed = not is_same_work(fingerprint, assignment, self._mesh.settings.models)
            is_repeat = tally.leased_until_s is not None
            if changed and not is_repeat:
                tally.pause(_OTHER_MODELS)
                return 0
            more = min(room_in(tally, slots, time.time()), _ROWS_AT_ONCE) - tally.batch.rows.queued
            if more > 0 and (more := await self._admit(tally.tenant, more)):
                await targets.add_rows(connection, tally, more)
            outline = await _claim(connection, tally, slots)
            if not outline:
                return 0
            basis = await Basis.of(assignment, self._mesh.settings, self._tools)
            await self._stamp(connection, tally, basis, outline)
        if tally.acts:
            await write_reach(self._mesh.bus, tally)
        lease, task_ids = tally.leased_until_s, [row.task_id for row in outline]
        async with self._database.connect() as connection:
            family = await Family.of(connection, tally)
        keeper = None
        if family:
            models, specs = self._mesh.settings.models, await self._tools.specs()
            work = Work(assignment, basis, models, specs, family.keeps_results)
            keeper = Keeper(tally, family, work, self._tools)
            assignment = assignment.with_header(series=series_of(family.source))
        submission = Submitter(self._mesh.ledgers, tally, assignment, keeper, is_repeat=is_repeat)
        at_once = _RERUN_AT_ONCE if keeper and keeper.has_relatives else _ROWS_AT_ONCE
        while outline:
            page = [row.task_id for row in within_page(outline[:at_once])]
            outline = outline[len(page) :]
            await submission.submit(self._database, page)
        async with changing(self._database, *seen.name) as (connection, tally):
            await submission.note_findings(connection, tally)
            if tally.leased_until_s == lease:
                tally.leased_until_s = None
        if tally.batch.state == BATCH_STATE_CANCELLED:  # Perhaps before these tasks existed.
            await cancel_tasks(self._mesh, tally.tenant, task_ids)
        return len(task_ids)

    async def _awaits_recovery(self) -> bool:
        """Whether the database is a backup, which no recorder has yet compared with the broker."""
        held, _ = await read_checkpoint(self._mesh.bus)
        async with self._database.connect() as connection:
            return held.number > (await connection.scalar(sa.select(checkpoints.c.high)) or 0)

    async def _stamp(
        self,
        connection: AsyncConnection,
        tally: Tally,
        basis: Basis,
        rows: Sequence[StoredRow],
    ) -> None:
        """Note what the rows start on, and end any that ran without the database's knowledge."""
        tally.stand_on(basis.id, basis.stored)
        unstamped = tally.rows_of(row.task_id for row in rows) & (batch_rows.c.basis == "")
        await connection.execute(batch_rows.update().where(unstamped).values(basis=basis.id))
        positions = {row.task_id: row.position or 0 for row in rows}
        if tally.acts:
            unknown = range(tally.reach, await read_reach(self._mesh.bus, tally))
            ran = [task_id for task_id, position in positions.items() if position in unknown]
            read = self._mesh.ledgers.read
            gone = [each for each in ran if not await read(ids.task_key(tally.tenant, each))]
            await lose_rows(connection, tally, gone, SQL_LOST)
        tally.reach = max(tally.reach, max(positions.values()) + 1)


async def _claim(connection: AsyncConnection, tally: Tally, slots: int) -> Sequence[StoredRow]:
    """The rows to submit. If there are any, the lease has been taken."""
    now, state, position = time.time(), batch_rows.c.state, batch_rows.c.position
    rows: Sequence[StoredRow]
    if tally.leased_until_s is not None:
        if tally.leased_until_s > now:
            return []
        rows = (
            await connection.execute(_OUTLINE.where(tally.owns, state == RowState.RUNNING))
        ).all()
    elif is_failing(tally):
        tally.pause(_why_failing(tally))
        return []
    elif targets.has_run_dry(tally):
        tally.pause(await targets.why_dry(connection, tally))
        return []
    else:
        query = _OUTLINE.where(
            tally.owns, state == RowState.QUEUED, position.between(0, tally.confirmed - 1)
        )
        count = min(max(room_in(tally, slots, now), 0), _ROWS_AT_ONCE)
        found = await connection.execute(query.order_by(position).limit(count))
        rows = await start_within_budget(connection, tally, list(within_page(found.all())))
        chosen = tally.rows_of([row.task_id for row in rows])
        await connection.execute(batch_rows.update().where(chosen).values(state=RowState.RUNNING))
        tally.move(RowState.QUEUED, RowState.RUNNING, len(rows))
    tally.leased_until_s = now + limits.BATCH_LEASE_S if rows else None
    return rows


def _why_failing(tally: Tally) -> str:
    failures = [cause for cause in tally.batch.causes if cause.code]
    if not failures:
        return "nearly every row fails"
    worst = max(failures, key=lambda cause: cause.rows)
    return f"nearly every row fails, most with {worst.code}: {worst.example}"


async def cancel_tasks(mesh: Mesh, tenant: str, task_ids: Sequence[str]) -> None:
    for start in range(0, len(task_ids), _ROWS_AT_ONCE):
        keys = (ids.task_key(tenant, each) for each in task_ids[start : start + _ROWS_AT_ONCE])
        await asyncio.gather(*(mesh.ledgers.run(lifetime.cancel(k, time.time())) for k in keys))
