"""Opening, cancelling, retrying and rescoring batches."""

import os
import time
from collections.abc import Collection

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.batches.bases import Basis, changes_under, sort_rows
from baton.batches.budget import set_budget
from baton.batches.columns import match_columns
from baton.batches.identity import (
    asks_models,
    batch_id_of,
    fingerprint_of,
    is_same_work,
    models_asked,
)
from baton.batches.pace import Pace
from baton.batches.queries import read_assignment, read_fingerprint
from baton.batches.release.reach import write_reach
from baton.batches.release.releaser import cancel_tasks
from baton.batches.repeats import check_renamed, check_source, repeat_in, storable_name
from baton.batches.reuse.forecast import Forecast, Work
from baton.batches.reuse.relatives import Family
from baton.batches.scoring import rubric_for, score_by
from baton.batches.sifting import sieve_for, sift_by, unsift
from baton.batches.tally import Tally, changing, find_tally
from baton.batches.uploads import HAS_TASK, cancel_queued, copy_rows, cut_at, requeue
from baton.broker.deadline import api_deadline
from baton.broker.mesh import Mesh
from baton.core import limits
from baton.core.errors import UNLUCKY, BatonError, Code
from baton.core.ids import DEFAULT_MODEL
from baton.core.problems import suggest
from baton.core.targets import check_target
from baton.engine.values import Blobs
from baton.records.database import Database
from baton.records.tables.batches import STALE, RowState, batch_rows, batches
from baton.records.times import timestamp
from baton.scores.rubric import read_rubric
from baton.steps import program_of
from baton.tools.catalogue import ToolCatalogue
from baton.v1.batch_service_pb2 import (
    BATCH_STATE_CANCELLED,
    BATCH_STATE_FINISHED,
    BATCH_STATE_PAUSED,
    BATCH_STATE_RUNNING,
    AddRowsRequest,
    Batch,
    BatchBudget,
    CreateBatchRequest,
    CreateBatchResponse,
)
from baton.workflows.program import encode_plan
from baton.workflows.submission import Assignment

_state = batch_rows.c.state
_IS_STALE = batch_rows.c.position == STALE
_UNLUCKY = (_state == RowState.CANCELLED) | (
    (_state == RowState.FAILED) & batch_rows.c.error_code.in_(UNLUCKY)
)
"""Rows whose end says nothing about the row or the work."""


class Lifecycle:
    """The changes that reach many of a batch's rows at once."""

    def __init__(self, mesh: Mesh, database: Database, tools: ToolCatalogue) -> None:
        self._mesh = mesh
        self._database = database
        self._tools = tools

    async def open(
        self, tenant: str, request: CreateBatchRequest, assignment: Assignment
    ) -> CreateBatchResponse:
        """Begin an upload. No side effect is caused again unasked."""
        if request.trials > limits.MAX_TRIALS:
            message = f"a row has at most {limits.MAX_TRIALS:,} trials (MAX_TRIALS)"
            raise BatonError(Code.LIMIT_EXCEEDED, message)
        request.trials = request.trials or 1
        if request.target:
            check_target(request.target, has_limit=request.HasField("limit"), trials=request.trials)
        async with api_deadline():
            basis = await Basis.of(assignment, self._mesh.settings, self._tools)
            specs, models = await self._tools.specs(), self._mesh.settings.models
        sieve = await sieve_for(assignment, self._mesh, tenant)
        work = Work(assignment, basis, models, specs, request.keep_results)
        async with self._database.begin() as connection:
            tally = await self._find_or_create(connection, tenant, request.name, assignment)
            # Refused now, before anything has been forgotten.
            self._set_budget(tally, request.budget, assignment, self._rubric(assignment))
            forecast = Forecast(None if request.fresh else await Family.of(connection, tally), work)
            if not request.fresh:
                _check_limit(tally.batch, request)
                await check_source(connection, tally, work, self._tools, forecast)
                await check_renamed(connection, tally, basis.acting, assignment)
        if request.fresh:
            await self.cancel(*tally.name, to_reopen=True)
        async with changing(self._database, *tally.name) as (connection, tally):
            tally.acts, changed = bool(basis.acting), []
            tally.batch.ClearField("changed")
            await sift_by(connection, tally, sieve, request.target)
            if request.fresh:
                await self._forget(connection, tally)
            else:
                changed = await _revise(
                    connection, tally, basis, forecast, keep=request.keep_results
                )
            await _update(connection, tally, keeps_results=request.keep_results)
            await score_by(connection, tally, self._rubric(assignment))
            self._set_budget(tally, request.budget, assignment, tally.rubric)
            if request.trials != tally.batch.trials:  # Every row is about to move.
                await cut_at(connection, tally, 0)
                tally.batch.trials = request.trials
            tally.upload_id, tally.confirmed, tally.batch.sealed = os.urandom(8).hex(), 0, False
            tally.last_task_id = ""
            tally.run()
            stale = sa.select(batch_rows.c.task_id).where(tally.owns, _IS_STALE, HAS_TASK)
            unwanted = list(await connection.scalars(stale)) if changed else []
        await cancel_tasks(self._mesh, tenant, unwanted)
        reuse = forecast.for_user(rows_are_stale=bool(changed))
        return CreateBatchResponse(
            batch=tally.batch, upload_id=tally.upload_id, changed=changed, reuse=reuse
        )

    async def check_first_rows(
        self, tenant: str, request: AddRowsRequest, digests: Collection[bytes]
    ) -> None:
        """Cancel the batch, if it would only repeat another's side effects."""
        async with self._database.connect() as connection:
            tally = await find_tally(connection, tenant, request.batch_id)
            tally.check_upload(request.upload_id)
            refusal = await repeat_in(connection, tally, digests)
        if refusal:
            await self.cancel(*tally.name)
            raise refusal

    async def _forget(self, connection: AsyncConnection, tally: Tally) -> None:
        await connection.execute(batch_rows.delete().where(tally.owns))
        await unsift(connection, tally, 0)
        await tally.recount(connection)
        tally.batch.ClearField("usage")
        tally.batch.ClearField("scoring_usage")
        tally.batch.create_time.GetCurrentTime()
        tally.batch.fresh, tally.bases, tally.reach, tally.pace = True, {}, 0, Pace()
        await _update(connection, tally, source=batches.c.name, fresh_at_s=time.time())
        await write_reach(self._mesh.bus, tally, afresh=True)

    async def resume(self, tenant: str, batch_id: str, budget: BatchBudget | None) -> Batch:
        async with changing(self._database, tenant, batch_id) as (connection, tally):
            assignment = await read_assignment(connection, tally)
            if budget is not None:
                self._set_budget(tally, budget, assignment, tally.rubric)
            if tally.batch.state == BATCH_STATE_PAUSED:
                tally.run()
            if tally.batch.state == BATCH_STATE_RUNNING:
                await self._note_changes(connection, tally, assignment)
        return tally.batch

    async def cancel(self, tenant: str, batch_id: str, *, to_reopen: bool = False) -> Batch:
        async with changing(self._database, tenant, batch_id) as (connection, tally):
            if tally.batch.state != BATCH_STATE_FINISHED:
                tally.batch.state, tally.batch.pause_reason = BATCH_STATE_CANCELLED, ""
                tally.batch.sealed = True
                await cut_at(connection, tally, tally.confirmed)
            if to_reopen:  # That is no end, for webhooks to hear of.
                tally.announced = tally.batch.state
            task_ids = await cancel_queued(connection, tally)
        await cancel_tasks(self._mesh, tenant, task_ids)
        return tally.batch

    async def retry(
        self, tenant: str, batch_id: str, assignment: Assignment | None, model: str
    ) -> Batch:
        other_work = assignment is not None
        sieve = await sieve_for(assignment, self._mesh, tenant) if assignment else ""
        async with changing(self._database, tenant, batch_id) as (connection, tally):
            if tally.has_met_target:  # Others have taken the failed rows' places.
                return tally.batch
            own = await read_assignment(connection, tally)
            sieve = sieve if assignment else tally.sieve
            rubric = self._rubric(assignment) if assignment else tally.rubric
            assignment = assignment or own
            if own.header.model and not assignment.header.model:
                assignment = assignment.with_header(model=own.header.model)
            if model:
                assignment = self._with_model(assignment, model)
            fingerprint, models = (
                await read_fingerprint(connection, tally),
                self._mesh.settings.models,
            )
            is_own = self._fingerprint(assignment) == self._fingerprint(own)
            if not (is_own and is_same_work(fingerprint, own, models)):
                tally = await self._copy(connection, tally, assignment, other_work=other_work)
            failed = _state.in_([RowState.FAILED, RowState.CANCELLED])
            await requeue(connection, tally, failed, retried=True)
            await sift_by(connection, tally, sieve, tally.batch.target)
            await score_by(connection, tally, rubric)
            tally.batch.fresh = True
            tally.acts = bool(await self._tools.acting(program_of(assignment.encoded_plan).plan))
            await self._note_changes(connection, tally, assignment)
            tally.run()
            await tally.save(connection)
        return tally.batch

    async def score(self, tenant: str, batch_id: str, assignment: Assignment) -> Batch:
        async with changing(self._database, tenant, batch_id) as (connection, tally):
            await score_by(connection, tally, self._rubric(assignment))
            if tally.batch.unscored and tally.batch.state != BATCH_STATE_PAUSED:
                if tally.batch.state == BATCH_STATE_CANCELLED:  # It must make no more rows.
                    tally.batch.target = min(tally.batch.target, tally.batch.rows.succeeded)
                tally.run()
        return tally.batch

    async def _note_changes(
        self, connection: AsyncConnection, tally: Tally, assignment: Assignment
    ) -> None:
        """For a batch that goes on with whatever code and models there now are."""
        basis = await Basis.of(assignment, self._mesh.settings, self._tools)
        tally.batch.changed[:] = await changes_under(connection, tally, basis)

    async def _copy(
        self,
        connection: AsyncConnection,
        source: Tally,
        assignment: Assignment,
        *,
        other_work: bool,
    ) -> Tally:
        """The original must not hold other work's results, or a rerun would be given them."""
        batch = source.batch
        if batch.state == BATCH_STATE_RUNNING or batch.rows.running or not batch.sealed:
            raise BatonError(
                Code.CONFLICT,
                f"batch {batch.batch_id} has rows under way or still to arrive. To retry it with "
                "other work or models, let it finish or cancel it first",
            )
        name = f"retry of {batch.batch_id} ({source.upload_id})"
        copy = await self._find_or_create(connection, source.tenant, name, assignment)
        if not copy.batch.sealed:
            await copy_rows(connection, source, copy)
            self._set_budget(copy, batch.budget, assignment, source.rubric)
            inherited = sa.select(batches.c.source).where(batches.c.id == source.id)
            await _update(connection, copy, source=await connection.scalar(inherited))
            if other_work:
                await match_columns(connection, copy, program_of(assignment.encoded_plan))
            await requeue(connection, copy, _state <= RowState.RUNNING, retried=True)
        return copy

    def _with_model(self, assignment: Assignment, model: str) -> Assignment:
        models = self._mesh.settings.models
        if model not in models:
            message = f"no model named {model!r} is configured{suggest(model, models)}"
            raise BatonError(Code.INVALID_INPUT, message)
        plan, blobs = program_of(assignment.encoded_plan).plan, Blobs()
        if not any(any(step.own_models()) for step in plan.all_steps()):
            message = "the work has no prompt or dialogue step; change the default model instead"
            raise BatonError(Code.INVALID_INPUT, message)
        if model == DEFAULT_MODEL:
            assignment = assignment.with_header(model="")
        return Assignment(assignment.header, blobs.wrap(encode_plan(plan.with_model(model))), blobs)

    def _set_budget(
        self, tally: Tally, budget: BatchBudget, assignment: Assignment, rubric: str
    ) -> None:
        models = self._mesh.settings.models
        judges = {score.judge.model for score, _ in read_rubric(rubric).values() if score.judge}
        asked = models_asked(assignment, models) | {n: models[n] for n in judges & models.keys()}
        set_budget(tally.batch, budget, asked)

    def _rubric(self, assignment: Assignment) -> str:
        return rubric_for(assignment, self._mesh.settings.models)

    def _fingerprint(self, assignment: Assignment) -> str:
        return fingerprint_of(assignment, self._mesh.settings.models)

    async def _find_or_create(
        self, connection: AsyncConnection, tenant: str, name: str, assignment: Assignment
    ) -> Tally:
        fingerprint, now = self._fingerprint(assignment), time.time()
        batch = Batch(
            batch_id=batch_id_of(name or os.urandom(16).hex(), fingerprint),
            name=name[-limits.MAX_TITLE_CHARS :],
            title=assignment.header.title,
            state=BATCH_STATE_RUNNING,
            create_time=timestamp(now),
        )
        if name and name == batch.name and not asks_models(assignment):
            alike = sa.select(batches.c.batch_id).where(
                batches.c.tenant == tenant,
                batches.c.name == storable_name(batch.name),
                batches.c.header == assignment.header.SerializeToString(),
                batches.c.plan == assignment.encoded_plan,
            )
            latest = await connection.scalar(alike.order_by(batches.c.id.desc()).limit(1))
            batch.batch_id = latest or batch.batch_id
        await connection.execute(
            self._database.insert(batches).on_conflict_do_nothing(),
            {
                "tenant": tenant,
                "batch_id": batch.batch_id,
                "created_at_s": now,
                "state": batch.state,
                "summary": batch.SerializeToString(),
                "upload_id": "",
                "confirmed": 0,
                "strikes": 0,
                "name": storable_name(batch.name),
                "source": storable_name(batch.name),
                "fingerprint": fingerprint,
                "header": assignment.header.SerializeToString(),
                "plan": assignment.encoded_plan,
            },
        )
        return await find_tally(connection, tenant, batch.batch_id, lock=True)


async def _update(connection: AsyncConnection, tally: Tally, **columns: object) -> None:
    """Set columns of the batch that its tally does not hold."""
    await connection.execute(batches.update().where(batches.c.id == tally.id).values(columns))


def _check_limit(batch: Batch, request: CreateBatchRequest) -> None:
    rows = batch.rows.total // batch.trials
    fewer_rows = request.HasField("limit") and request.limit < rows
    if (fewer_rows or request.trials < batch.trials) and batch.state == BATCH_STATE_RUNNING:
        raise BatonError(
            Code.CONFLICT,
            f"batch {batch.batch_id} is running over {rows:,} of these rows, and "
            f"{'a limit' if fewer_rows else 'fewer trials'} would cut it short. Pause it first, "
            "or read its results so far",
        )


async def _revise(
    connection: AsyncConnection, tally: Tally, basis: Basis, forecast: Forecast, *, keep: bool
) -> list[str]:
    """Decide which results still stand. Returns the changes for which some do not."""
    changed = [] if keep else await changes_under(connection, tally, basis)
    if changed and basis.acting - forecast.spared(within_batch=True):
        raise BatonError(
            Code.CONFLICT,
            f"{' and '.join(changed)} changed after rows of batch {tally.batch.batch_id} had run, "
            "and its work has side effects. To run every row again, give --fresh. To keep those "
            "results and run only the rest, give --keep-results. In Python, those are fresh=True "
            "and keep_results=True",
        )
    if not (tally.acts or tally.has_met_target):
        await requeue(connection, tally, _UNLUCKY)
    await sort_rows(connection, tally, basis, keep=keep)
    return changed
