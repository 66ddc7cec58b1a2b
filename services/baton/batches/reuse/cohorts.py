"""Keeping to a budget when some rows can reuse more than others.

What rows that reuse their calls have cost says nothing of a row that has never run. So rows are
taken in *cohorts*, by the batches that have run them, and each cohort earns its own window.
"""

from collections import Counter
from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.batches.budget import rows_affordable
from baton.batches.reuse.relatives import Family
from baton.batches.reuse.twins import EARLIER, WENT_WELL, Page
from baton.batches.tally import StoredRow, Tally
from baton.core import limits
from baton.core.lists import batched
from baton.records.tables.batches import RowState, batch_rows

_ROWS_AT_ONCE = 256


async def start_within_budget(
    connection: AsyncConnection, tally: Tally, rows: Sequence[StoredRow]
) -> Sequence[StoredRow]:
    """The first of these queued rows, as far as their cohorts allow. They count as started."""
    batch, started = tally.batch, tally.pace.started
    may_differ = rows and batch.HasField("budget") and batch.usage.reused_calls
    if not (may_differ and (family := await Family.of(connection, tally))):
        return rows
    is_running = (batch_rows.c.state == RowState.RUNNING) & (batch_rows.c.position >= 0)
    running = [
        *await connection.scalars(sa.select(batch_rows.c.task_id).where(tally.owns, is_running))
    ]
    cohorts = await _cohorts(connection, tally, family, running + [row.task_id for row in rows])
    under_way = Counter(cohorts[task_id] for task_id in running)
    for count, row in enumerate(rows):
        cohort = cohorts[row.task_id]
        known = max(started.get(cohort, 0) - under_way[cohort] - batch.rows.unsifted, 0)
        if under_way[cohort] >= rows_affordable(batch, known):
            return rows[:count]
        under_way[cohort] += 1
        started[cohort] = started.get(cohort, 0) + 1
    return rows


async def _cohorts(
    connection: AsyncConnection, tally: Tally, family: Family, task_ids: Sequence[str]
) -> dict[str, str]:
    """By task id."""
    earlier = {task_id: set[tuple[int, str]]() for task_id in task_ids}
    runs = sa.select(batch_rows.c.task_id, *EARLIER.c["batch", "state"])
    for some in batched(task_ids, _ROWS_AT_ONCE):
        page = await Page.of(connection, tally, some)
        for link in page.twins, page.replaced:
            for task_id, batch, state in await connection.execute(runs.where(link(family.members))):
                if state in WENT_WELL:
                    earlier[task_id].add((batch, link.__name__))
    return {task_id: str(sorted(each)[-limits.REUSED_RUNS :]) for task_id, each in earlier.items()}
