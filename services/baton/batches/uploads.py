"""Storing a batch's rows, and storing them again.

A row is known by its content, so a result is kept if its row is sent again at any position, and
never otherwise. At the first row that differs, it and all later ones become spares. Each row
that follows takes a spare with the same content, or else is new.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.batches.sifting import KEPT, unsift
from baton.batches.tally import Tally
from baton.core import ids, jsonvalue, limits
from baton.core.errors import BatonError, Code
from baton.core.long_numbers import rounding_marks
from baton.core.numbers import UNKNOWN_MARK, usual_mark
from baton.engine import values
from baton.formats.tabular.row import folded
from baton.records.tables.batches import (
    NO_OUTCOME,
    NO_RESULT,
    STALE,
    UNINDEXED_BATCH,
    RowState,
    Scoring,
    Sifting,
    batch_rows,
    batches,
)
from baton.v1.batch_service_pb2 import AddRowsRequest, Row
from baton.workflows.submission import compact_input

_position = batch_rows.c.position
_state = batch_rows.c.state
HAS_TASK = _state.in_([RowState.RUNNING, RowState.WAITING]) | (
    (_state == RowState.QUEUED) & batch_rows.c.stranded
)
_SPARE = batch_rows.alias("spare")
_TAKE_SPARE = (
    batch_rows.update()
    .where(
        sa.bindparam("of") == UNINDEXED_BATCH,
        batch_rows.c.task_id
        == sa.select(_SPARE.c.task_id)
        .where(
            _SPARE.c.batch == sa.bindparam("of"),
            _SPARE.c.position.is_(None),
            _SPARE.c.digest == sa.bindparam("content"),
        )
        .limit(1)
        .scalar_subquery(),
    )
    .values(position=sa.bindparam("at"), place=sa.bindparam("index"))
)
_NEXT_OCCURRENCE = (
    sa.select(_SPARE.c.occurrence + 1)
    .where(
        _SPARE.c.batch == sa.bindparam("of"),
        _SPARE.c.likeness == sa.bindparam("like"),
        _SPARE.c.position.is_distinct_from(STALE),
    )
    .order_by(_SPARE.c.occurrence.desc())
    .limit(1)
)
_ADD_ROW = batch_rows.insert().values(
    batch=sa.bindparam("of"),
    occurrence=sa.func.coalesce(_NEXT_OCCURRENCE.scalar_subquery(), 0),
)
_PROBLEM_CHARS = 2_000


def columns_of(request: AddRowsRequest) -> list[dict[str, Any]]:
    """The columns of each of its rows."""
    return [columns_of_row(row) for row in request.rows]


def columns_of_row(row: Row) -> dict[str, Any]:
    """A new row's columns, but for those that place it. One that cannot run has already failed."""
    problem, images_json, marks = row.problem, "", dict(row.decimal_marks)
    try:
        encoded = compact_input(row.input_json)
        marks |= rounding_marks(row.input_json)
    except BatonError as error:
        problem, encoded = error.message, jsonvalue.dumps(row.input_json[: limits.KIB]).encode()
    if row.images:
        try:
            images_json = values.encode(dict(sorted(row.images.items())), "the images").decode()
        except BatonError as error:
            problem = error.message
    marks_json = jsonvalue.dumps(dict(sorted(marks.items()))) if marks else ""
    if len(marks_json) > limits.MAX_VALUE_BYTES:
        problem, marks_json = "its decimal marks are larger than MAX_VALUE_BYTES", ""
    columns = NO_OUTCOME | {
        "digest": ids.digest(encoded, images_json.encode(), problem.encode()),
        "likeness": _likeness(encoded),
        "state": RowState.FAILED if problem else RowState.QUEUED,
        "malformed": bool(problem),
        "stranded": False,
        "size_bytes": len(encoded) + len(images_json) + len(marks_json),
        "input_json": encoded.decode(),
        "images_json": images_json,
        "decimal_marks_json": marks_json,
    }
    if problem:
        message = problem[:_PROBLEM_CHARS].replace("\0", " ")
        columns |= {"error_code": Code.INVALID_INPUT.value, "error_message": message}
    return columns


def _likeness(encoded: bytes) -> bytes:
    """The workflow decides how a file's columns are spelled, and which pictures are sent."""
    if isinstance(row := jsonvalue.loads(encoded), dict):
        fields = [(folded(name), value) for name, value in row.items()]
        return ids.digest(jsonvalue.dumps(fields).encode(), b"fields")
    return ids.digest(encoded)


def in_trials(rows: Sequence[Mapping[str, Any]], trials: int) -> list[dict[str, Any]]:
    """Each row once for each trial. A trial is part of what a row is known by."""
    return [
        {**row, "trial": trial}
        | {name: _digest_of_trial(row[name], trial) for name in ("digest", "likeness")}
        for row in rows
        for trial in range(trials)
    ]


def _digest_of_trial(digest: bytes, trial: int) -> bytes:
    return ids.digest(digest, str(trial).encode()) if trial else digest


async def store_rows(
    connection: AsyncConnection, tally: Tally, start: int, rows: Sequence[Mapping[str, Any]]
) -> None:
    """Make these the batch's rows from that position on. Takes what `in_trials` gives."""
    end = start + len(rows)
    stored = sa.select(_position, batch_rows.c.digest).where(tally.owns, _within(start, end))
    digests = {position: digest for position, digest in await connection.execute(stored)}  # noqa: C416
    changed = (at for at, row in enumerate(rows, start) if digests.get(at) != row["digest"])
    first = next(changed, end)
    if first < end:
        await cut_at(connection, tally, first)
        await _append(connection, tally, dict(enumerate(rows[first - start :], first)))
    await _refresh_marks(connection, tally, dict(enumerate(rows, start)))
    tally.confirmed = max(tally.confirmed, end)


async def note_sent(connection: AsyncConnection, tally: Tally, end: int, *, last: bool) -> None:
    """The rows up to there have been sent. If they are as before, so are those made from them."""
    if last and tally.batch.target and end == tally.cycle:
        tally.confirmed = tally.batch.rows.total
    elif last:
        await cut_at(connection, tally, end)
    if last:
        tally.batch.sealed, tally.cycle = True, end
    elif end > (tally.cycle or 0):
        tally.cycle = None


async def cut_at(connection: AsyncConnection, tally: Tally, position: int) -> None:
    """Make spares of the rows from that position on."""
    if position < tally.batch.rows.total:
        await connection.execute(
            batch_rows.update().where(tally.owns, _position >= position).values(position=None)
        )
        tally.confirmed = min(tally.confirmed, position)
        await unsift(connection, tally, position)
        await tally.recount(connection)


async def cancel_queued(connection: AsyncConnection, tally: Tally) -> list[str]:
    """Returns the ids of the batch's tasks, which are for the caller to cancel."""
    started = sa.select(batch_rows.c.task_id).where(tally.owns, HAS_TASK)
    task_ids = list(await connection.scalars(started))
    cancelled = batch_rows.update().values(state=RowState.CANCELLED)
    # A spare that never started would come back as cancelled, and so not run.
    is_reached = (_position >= 0) | batch_rows.c.stranded
    await connection.execute(cancelled.where(tally.owns, _state == RowState.QUEUED, is_reached))
    tally.move(RowState.QUEUED, RowState.CANCELLED, tally.batch.rows.queued)
    return task_ids


def queued_anew(tally: Tally) -> sa.Update:
    """Gives rows a new task each. What their earlier ones spent is kept."""
    task_id = sa.literal(_task_prefix(tally)) + sa.cast(_position, sa.Text)
    return batch_rows.update().values(
        task_id=task_id,
        state=RowState.QUEUED,
        stranded=False,
        basis="",
        running_usage=None,
        scoring=Scoring.DONE,
        sifting=Sifting.DONE,
        duplicate_of=None,
        **NO_RESULT,
    )


async def requeue(
    connection: AsyncConnection,
    tally: Tally,
    which: sa.ColumnElement[bool],
    *,
    retried: bool = False,
) -> None:
    """Have rows that have ended run again. If they are `retried`, they reuse nothing."""
    update = queued_anew(tally).values(retried=True) if retried else queued_anew(tally)
    chosen = sa.and_(tally.owns, _position >= 0, ~batch_rows.c.malformed, which)
    if tally.is_sifted:
        first = sa.func.coalesce(sa.func.min(_position), limits.MAX_BATCH_ROWS)
        kept = await connection.execute(sa.select(first).where(chosen, KEPT))
        await unsift(connection, tally, kept.scalar_one())
    if (await connection.execute(update.where(chosen))).rowcount:
        await tally.recount(connection)


async def copy_rows(connection: AsyncConnection, source: Tally, copy: Tally) -> None:
    """Fill an empty batch with another's rows, results included."""
    columns = [column for column in batch_rows.c if column.name != "batch"]
    rows = sa.select(sa.literal(copy.id, batches.c.id.type), *columns)
    rows = rows.where(source.owns, _position >= 0)
    await connection.execute(batch_rows.insert().from_select(["batch", *columns], rows))
    copy.batch.sealed, copy.confirmed = True, source.confirmed
    copy.batch.trials = source.batch.trials
    copy.bases, copy.reach, copy.rubric = source.bases, source.reach, source.rubric
    copy.batch.target, copy.cycle = source.batch.target, source.cycle
    copy.sieve, copy.siftings = source.sieve, source.siftings
    await unsift(connection, copy, 0)
    copy.batch.usage.CopyFrom(source.batch.usage)
    copy.batch.scoring_usage.CopyFrom(source.batch.scoring_usage)
    await copy.recount(connection)


async def _append(
    connection: AsyncConnection, tally: Tally, rows: dict[int, Mapping[str, Any]]
) -> None:
    trials = tally.batch.trials
    spare = sa.select(batch_rows.c.digest).where(tally.owns, _position.is_(None)).limit(1)
    if await connection.scalar(spare):
        # One that never started would keep an occurrence from the row that takes its place.
        unused = (batch_rows.c.state == RowState.QUEUED) & (batch_rows.c.model_calls == 0)
        unused &= _position.is_(None) & ~batch_rows.c.stranded & ~batch_rows.c.retried
        await connection.execute(batch_rows.delete().where(tally.owns, unused))
        wanted = [
            {"of": tally.id, "at": at, "index": at // trials, "content": row["digest"]}
            for at, row in rows.items()
        ]
        await connection.execute(_TAKE_SPARE, wanted)
        here = _within(min(rows), max(rows) + 1)
        await tally.add_stored(connection, here)
        for position in await connection.scalars(sa.select(_position).where(tally.owns, here)):
            del rows[position]
    if not rows:
        return
    prefix = _continued_prefix(tally, min(rows))
    tally.last_task_id = f"{prefix}{max(rows)}"
    new = [
        {**row, "of": tally.id, "like": row["likeness"], "task_id": f"{prefix}{at}", "position": at}
        | {"place": at // trials}
        for at, row in rows.items()
    ]
    await connection.execute(_ADD_ROW, new)
    for row in new:
        tally.add(row)


async def _refresh_marks(
    connection: AsyncConnection, tally: Tally, rows: Mapping[int, Mapping[str, Any]]
) -> None:
    """Marks come from a row's neighbours, so they can change while it stays the same row."""
    if not rows:
        return
    column = batch_rows.c.decimal_marks_json
    here = _within(min(rows), max(rows) + 1)
    marked = sa.select(_position, column).where(tally.owns, here, column != "")
    stored = dict((await connection.execute(marked)).all())
    changed = [
        {"at": at, "marks": row[column.name]}
        for at, row in rows.items()
        if row[column.name] != stored.get(at, "")
    ]
    if changed:
        outdated = [
            e["at"] for e in changed if _reads_otherwise(stored.get(e["at"], ""), e["marks"])
        ]
        await _run_again(connection, tally, outdated)
        update = batch_rows.update().where(tally.owns, _position == sa.bindparam("at"))
        await connection.execute(update.values({column: sa.bindparam("marks")}), changed)


def _reads_otherwise(earlier_json: str, marks_json: str) -> bool:
    """Whether a spelling that was taken for one number no longer is."""
    earlier, marks = (jsonvalue.loads(text or "{}") for text in (earlier_json, marks_json))
    return any(
        earlier.get(text, usual_mark(text)) not in (UNKNOWN_MARK, marks.get(text, usual_mark(text)))
        for text in {*earlier, *marks}
    )


async def _run_again(connection: AsyncConnection, tally: Tally, positions: Sequence[int]) -> None:
    """Of these rows, those that have started with numbers that now read otherwise."""
    # Written into the statement, as there may be more than the database takes as parameters.
    started = _position.in_(sa.bindparam("outdated", positions, literal_execute=True)) & (
        batch_rows.c.basis != ""
    )
    first = await connection.scalar(sa.select(sa.func.min(_position)).where(tally.owns, started))
    if first is None:
        return
    if tally.acts:
        raise BatonError(
            Code.CONFLICT,
            f"a number in row {first // tally.batch.trials} now reads otherwise than when the row "
            "ran, as when its column shows another decimal mark, and the work has side effects. "
            "Undo the edit, or give --fresh (in Python, fresh=True) to run every row again",
        )
    await requeue(connection, tally, started)


def _task_prefix(tally: Tally) -> str:
    """Random, so that a row never takes the id of a task that was once at its position."""
    return f"{tally.batch.batch_id}-{os.urandom(4).hex()}-"


def _continued_prefix(tally: Tally, position: int) -> str:
    """The last one, if it has not got so far. The broker keeps a page of bits for each prefix, and
    a target or a slow stream adds only a few rows at a time."""
    series, _, last = tally.last_task_id.rpartition("-")
    return f"{series}-" if last and int(last) < position else _task_prefix(tally)


def _within(start: int, end: int) -> sa.ColumnElement[bool]:
    return _position.between(start, end - 1)
