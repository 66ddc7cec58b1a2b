"""Finding a row's earlier runs, in the other batches of its source and among its own batch's.

Its *twins* are the rows of the same content, trial and occurrence. If it was edited, it also has
*forerunners*, which stood in its place and have gone from the input. Neither is shared by two rows
of a batch, so rows that ask the same keep their own answers.

A row counts as edited if it has fields in common with the one that has gone, and either it has only
gained or lost columns, or what it kept tells it from the 16 rows on each side.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self, TypeAlias

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.batches.reuse.relatives import Family, Relative
from baton.batches.tally import StoredRow, Tally
from baton.core import ids, jsonvalue, limits
from baton.core.lists import batched
from baton.formats.tabular.row import folded
from baton.records.tables.batches import RowState, batch_rows, unindexed
from baton.records.tables.tasks import tasks

EARLIER = batch_rows.alias("earlier")
WENT_WELL = RowState.SUCCEEDED, RowState.FILTERED

_Cells: TypeAlias = set[tuple[str, str]]
_CURRENT = batch_rows.alias("present")
_RUN = sa.select(batch_rows.c.task_id.label("own"), *EARLIER.c["batch", "task_id", "basis"])
_RECORD = sa.select(*tasks.c["key", "run", "state", "submitted_at_s", "ended_at_s"])
_NEIGHBOURS = range(-16, 17)


class Run(NamedTuple):
    """A twin or a forerunner that has started."""

    relative: Relative
    basis: str
    task: StoredRow | None
    """None if it has yet to be recorded, or is past its retention."""

    @property
    def began_at_s(self) -> float:
        return float(self.task.submitted_at_s if self.task else self.relative.began_at_s)

    @property
    def span(self) -> tuple[float, float]:
        """Times between which all of the row's tasks ran. The second may be infinity."""
        ended_at_s = self.task.ended_at_s if self.task else None
        return min(self.relative.began_at_s, self.began_at_s), ended_at_s or math.inf

    @property
    def went_well(self) -> bool:
        return self.task is not None and self.task.state in WENT_WELL


class Page(NamedTuple):
    """Some of a batch's rows, and the conditions that join them to EARLIER ones.

    Any further condition on EARLIER alone can lead a database to read the whole of its batch.
    """

    tally: Tally
    rows: Sequence[StoredRow]

    @classmethod
    async def of(cls, connection: AsyncConnection, tally: Tally, task_ids: Sequence[str]) -> Self:
        """A row that is being retried is left out, as it is to have no earlier runs."""
        keys = sa.select(*batch_rows.c["task_id", "place", "retried"])
        found = await connection.execute(keys.where(tally.rows_of(task_ids)))
        return cls(tally, [row for row in found if not row.retried])

    def twins(self, relatives: Iterable[int]) -> sa.ColumnElement[bool]:
        return self._has_run(relatives) & _are_alike(EARLIER, batch_rows)

    def replaced(self, relatives: Iterable[int]) -> sa.ColumnElement[bool]:
        """Those that may be forerunners, going only by where they stood."""
        present = sa.select(sa.func.count()).where(
            _CURRENT.c.batch == self.tally.id,
            _are_alike(EARLIER, _CURRENT),
            unindexed(_CURRENT.c.position) >= 0,
        )
        return sa.and_(
            self._has_run(relatives),
            EARLIER.c.place == batch_rows.c.place,
            EARLIER.c.place.in_({row.place for row in self.rows}),
            EARLIER.c.trial == batch_rows.c.trial,
            present.scalar_subquery() == 0,
        )

    def _has_run(self, relatives: Iterable[int]) -> sa.ColumnElement[bool]:
        return sa.and_(
            self.tally.rows_of(row.task_id for row in self.rows),
            EARLIER.c.batch.in_(relatives),
            EARLIER.c.task_id != batch_rows.c.task_id,
            (EARLIER.c.basis != "") | EARLIER.c.retried,
        )


async def twins_of(
    connection: AsyncConnection, family: Family, page: Page
) -> Mapping[str, list[Run]]:
    """By the row's task id, latest first."""
    query = _RUN.where(page.twins(family.members))
    return await _runs(connection, page.tally, family, (await connection.execute(query)).all())


async def forerunners_of(
    connection: AsyncConnection, family: Family, page: Page
) -> Mapping[str, list[Run]]:
    """By the row's task id, latest first."""
    tally, most = page.tally, limits.REUSED_RUNS * len(page.rows)
    query = _RUN.add_columns(*EARLIER.c["place", "input_json"]).where(
        page.replaced(family.members), _is_comparable(EARLIER)
    )
    latest = query.order_by(unindexed(EARLIER.c.batch).desc()).limit(most)
    if not (replaced := (await connection.execute(latest)).all()):
        return {}
    around = {each.place + step for each in replaced for step in _NEIGHBOURS}
    positions = [place * tally.batch.trials for place in around if place >= 0]
    inputs = sa.select(*batch_rows.c["place", "input_json"]).where(
        tally.owns, batch_rows.c.position.in_(positions), _is_comparable(batch_rows)
    )
    rows = {place: _cells(text) for place, text in await connection.execute(inputs)}
    edited = [each for each in replaced if _was_edited(_cells(each.input_json), each.place, rows)]
    return await _runs(connection, tally, family, edited)


def _was_edited(old: _Cells, place: int, rows: Mapping[int, _Cells]) -> bool:
    """It only gained or lost columns, or what it kept tells it from the rows around it."""
    new = rows.get(place, set())
    if not (kept := old & new):
        return False
    neighbours = (rows.get(place + step, set()) for step in _NEIGHBOURS if step)
    return kept in (old, new) or not any(kept <= each for each in neighbours)


def _cells(input_json: str) -> _Cells:
    row = jsonvalue.loads(input_json)
    fields = row.items() if isinstance(row, dict) else ()
    return {(folded(name), jsonvalue.dumps(value)) for name, value in fields}


def _is_comparable(rows: sa.FromClause) -> sa.ColumnElement[bool]:
    return sa.func.length(rows.c.input_json) <= limits.MAX_EDITED_ROW_CHARS


def _are_alike(one: sa.FromClause, other: sa.FromClause) -> sa.ColumnElement[bool]:
    return (one.c.likeness == other.c.likeness) & (one.c.occurrence == other.c.occurrence)


async def _runs(
    connection: AsyncConnection, tally: Tally, family: Family, pairs: Sequence[StoredRow]
) -> Mapping[str, list[Run]]:
    keys = [ids.task_key(tally.tenant, pair.task_id) for pair in pairs]
    recorded: dict[str, StoredRow] = {}
    for some in batched(keys, limits.MAX_PAGE_SIZE):
        page = tasks.c.key.in_(some)
        records = _RECORD.where(page)
        recorded |= {task.key: task for task in await connection.execute(records)}
    runs, members = defaultdict[str, list[Run]](list), family.members
    for pair, key in zip(pairs, keys, strict=True):
        runs[pair.own].append(Run(members[pair.batch], pair.basis, recorded.get(key)))
    for own in runs.values():
        own.sort(key=lambda run: run.began_at_s, reverse=True)
    return runs
