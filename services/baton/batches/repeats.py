"""Refusing a new batch that would cause an earlier one's side effects again.

Other work, or rows from another source, make another batch. It may start only if the steps that
cause those effects are unchanged, and their calls can be reused.
It is refused only before its first row starts, when starting it afresh repeats none of its own.

Rows count as having come from another source if that file has run, alone or with others, or a
folder or pattern that has run could have held it. So do those of a moved file or a stream, if its
first 1,000 rows and those of one of this work's last 100 batches have half of the smaller set in
common.
"""

import math
from collections.abc import Collection

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.batches.bases import stood_on
from baton.batches.reuse.forecast import Forecast, Work
from baton.batches.tally import STANDING, Tally
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.sources import BEFORE_PATTERN, FILES_JOINED_BY, NUMBERED, fixed_start, may_overlap
from baton.records.tables.batches import RowState, batch_rows, batches
from baton.records.tables.tasks import tasks
from baton.steps import program_of
from baton.tools.catalogue import ToolCatalogue
from baton.workflows.submission import Assignment

_BATCHES_COMPARED = 100
_FRESH = "To run every row again, side effects included, give --fresh (in Python, fresh=True)"
_ONLY_THE_REST = "To run only the others, leave out those that have run"


async def check_source(
    connection: AsyncConnection, tally: Tally, work: Work, tools: ToolCatalogue, forecast: Forecast
) -> None:
    """Refuse if any of its files would go through a tool with side effects a second time."""
    name, acting = storable_name(tally.batch.name), work.basis.acting
    if tally.reach or not (acting and name):
        return
    files = set(name.split(FILES_JOINED_BY))
    parts = {BEFORE_PATTERN, *map(fixed_start, files)}
    spared = forecast.spared(within_batch=False)
    earlier = sa.select(*batches.c["id", "batch_id", "name", "plan"]).where(
        batches.c.tenant == tally.tenant,
        batches.c.reach > 0,
        sa.or_(*(batches.c.name.contains(part, autoescape=True) for part in parts)),
    )
    for batch, batch_id, source, plan in (await connection.execute(earlier)).all():
        theirs = source.split(FILES_JOINED_BY)
        common = sorted(each for each in theirs if any(may_overlap(each, file) for file in files))
        at_risk = acting - spared if forecast.is_relative(batch) else acting
        their_plan = program_of(plan).plan
        granted = common and at_risk & await tools.acting(their_plan)
        if not (shared := granted and await _within_reach(connection, batch, granted, tools)):
            continue
        called = ", ".join(sorted(shared))
        if their_plan.is_open or program_of(work.assignment.encoded_plan).plan.is_open:
            called += ". A goal or a Python workflow counts as calling every tool"
        ran, remedy = " and ".join(common), _ONLY_THE_REST
        if source == name:
            ran = "this input with other work or models"
            remedy = (
                f"To run only that batch's failed rows: baton retry {batch_id} -w WORKFLOW. Such "
                "calls are reused if no row is under way, and only the steps after them change"
            )
        if name.startswith(NUMBERED):
            remedy += ". If this is another workflow, give it a `name` of its own"
        raise BatonError(
            Code.CONFLICT,
            f"batch {batch_id} has run rows of {ran}, and may have called {called}. "
            f"{_FRESH}. {remedy}",
        )


async def _within_reach(
    connection: AsyncConnection, batch: int, granted: frozenset[str], tools: ToolCatalogue
) -> frozenset[str]:
    """Those of the tools that were loaded while any of the batch's rows ran."""
    if not (found := (await connection.execute(STANDING.where(batches.c.id == batch))).first()):
        return granted
    tally = Tally.of(found)
    if (known := stood_on(tally.bases, granted)) == granted:
        return granted
    start, end = tally.batch.create_time.ToNanoseconds() / 1e9, await _ended_at(connection, tally)
    return known | (await tools.history()).may_have_had(granted, start, end)


async def _ended_at(connection: AsyncConnection, tally: Tally) -> float:
    """When its last row did. Infinity if one is under way, or nobody knows."""
    if tally.batch.rows.running or tally.batch.rows.waiting:
        return math.inf
    ended_at = tasks.c.ended_at_s
    ends = sa.select(sa.func.count(), sa.func.count(ended_at), sa.func.max(ended_at)).where(
        tasks.c.tenant == tally.tenant, tasks.c.batch_id == tally.batch.batch_id
    )
    count, ended, last = (await connection.execute(ends)).one()
    return float(last) if count and ended == count else math.inf


async def check_renamed(
    connection: AsyncConnection, tally: Tally, acting: frozenset[str], assignment: Assignment
) -> None:
    """Refuse numbered rows that have been through the same steps under another name."""
    name = storable_name(tally.batch.name)
    if tally.reach or not (acting and name.startswith(NUMBERED)):
        return
    earlier = sa.select(*batches.c["batch_id", "name", "plan"]).where(
        batches.c.tenant == tally.tenant,
        batches.c.reach > 0,
        batches.c.name.startswith(NUMBERED),
    )
    latest = await connection.execute(
        earlier.order_by(batches.c.id.desc()).limit(_BATCHES_COMPARED)
    )
    steps = program_of(assignment.encoded_plan).plan.steps
    alike = [each for each in latest if program_of(each.plan).plan.steps == steps]
    if alike and all(each.name != name for each in alike):
        raise BatonError(
            Code.CONFLICT,
            f"batch {alike[0].batch_id} has run these steps, which have side effects, on the "
            f"{alike[0].name}. {_FRESH}. To carry on with that batch, restore its workflow's name",
        )


async def repeat_in(
    connection: AsyncConnection, tally: Tally, digests: Collection[bytes]
) -> BatonError | None:
    """The refusal, if these first rows are much the same as the same work has run before.

    That is a file which was moved or copied, or a stream whose first row has changed. Sources
    that merely have a few rows in common are different ones.
    """
    if tally.reach or tally.batch.fresh or not (tally.acts and tally.batch.name):
        return None
    plan = sa.select(batches.c.plan).where(batches.c.id == tally.id).correlate(None)
    earlier = sa.select(*batches.c["id", "batch_id", "reach"]).where(
        batches.c.tenant == tally.tenant,
        batches.c.reach > 0,
        batches.c.plan == plan.scalar_subquery(),
        batches.c.name != storable_name(tally.batch.name),  # `check_source` has seen to those.
    )
    latest = earlier.order_by(batches.c.id.desc()).limit(_BATCHES_COMPARED)
    for batch, batch_id, reach in (await connection.execute(latest)).all():
        opening = sa.select(batch_rows.c.digest).where(
            batch_rows.c.batch == batch,
            batch_rows.c.position.between(0, min(reach, limits.MAX_PAGE_SIZE) - 1),
            (batch_rows.c.state != RowState.QUEUED) | batch_rows.c.stranded,
            ~batch_rows.c.malformed,
            batch_rows.c.trial == 0,
        )
        ran = set(await connection.scalars(opening))
        common = len(ran.intersection(digests))
        if common and 2 * common >= min(len(ran), len(digests)):
            return BatonError(
                Code.CONFLICT,
                f"batch {batch_id} has run this work, which has side effects, on at least "
                f"{common:,} of these rows. {_FRESH}. {_ONLY_THE_REST}",
            )
    return None


def storable_name(name: str) -> str:
    """PostgreSQL's text cannot hold NUL."""
    return name.replace("\0", "")
