"""Sifting the rows that have ended, in batches that have a `distinct` or a target.

Rows are compared outside any transaction. The verdicts are then saved only if the batch's count of
`siftings` has not moved, so a death, or a second recorder, costs at most some repeated work.
"""

import asyncio
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import sqlalchemy as sa
import structlog
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.batches.queries import within_page
from baton.batches.release.window import is_held_back
from baton.batches.sifting import Objection, Rule, record_verdicts
from baton.batches.tally import STANDING, StoredRow, Tally, changing
from baton.broker.bus import retrying
from baton.broker.mesh import Mesh
from baton.broker.methods import EMBED
from baton.core import jsonvalue, limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.core.numbers import known_marks
from baton.mesh.v1.call_pb2 import Origin
from baton.mesh.v1.inference_pb2 import EmbedRequest
from baton.records.database import Database
from baton.records.tables.batches import UNSIFTED, RowState, batch_rows, batches
from baton.v1.batch_service_pb2 import BATCH_STATE_CANCELLED, BATCH_STATE_RUNNING
from baton.workflows import templates

if TYPE_CHECKING:
    from baton.batches.distinct.sieve import Sieve, Sketch

log = structlog.get_logger()

_BUSY_POLL_S = 0.1
_IDLE_POLL_S = 0.5
_ROWS_AT_ONCE = 128
_position = batch_rows.c.position
_HAS_UNSIFTED = sa.exists().where(UNSIFTED, batch_rows.c.batch == batches.c.id, _position >= 0)
_LIVE = (batches.c.siftings > 0) & (
    (batches.c.state == BATCH_STATE_RUNNING)
    | ((batches.c.state == BATCH_STATE_CANCELLED) & _HAS_UNSIFTED)
)
_WHOLE = sa.select(
    *batch_rows.c["task_id", "position", "state", "filtered_by", "duplicate_of"],
    *batch_rows.c["error_code", "error_step", "error_message", "error_traceback"],
    *batch_rows.c["input_json", "output_json", "decimal_marks_json"],
)


async def sift_batches(mesh: Mesh, database: Database) -> None:
    """One recorder does this at a time. Each batch is sifted apart from the others."""
    working: dict[int, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as group:
        while True:
            working = {batch: task for batch, task in working.items() if not task.done()}
            for batch in await _survey(mesh, database) - working.keys():
                working[batch] = group.create_task(Sifter(mesh, database, batch).run())
            await asyncio.sleep(_IDLE_POLL_S)


async def _survey(mesh: Mesh, database: Database) -> set[int]:
    if not mesh.leads("recorder"):
        return set()
    try:
        async with database.connect() as connection:
            return set(await connection.scalars(sa.select(batches.c.id).where(_LIVE)))
    except (BatonError, SQLAlchemyError):  # Recording meets the same, and says so.
        return set()


class Sifter:
    """Stays with one batch for as long as that runs."""

    def __init__(self, mesh: Mesh, database: Database, batch: int) -> None:
        self._mesh = mesh
        self._database = database
        self._standing = STANDING.where(batches.c.id == batch, _LIVE)
        self._sieve: Sieve | None = None
        self._siftings = 0
        """The count at which the sieve is right."""

    async def run(self) -> None:
        try:
            while self._mesh.leads("recorder") and (found := await retrying(self._next)):
                tally, rows = found
                await (retrying(self._sift, tally, rows) if rows else asyncio.sleep(_BUSY_POLL_S))
        except Exception:  # The edge of a loop, which must not take recording down with it.
            log.exception("sifting failed")

    async def _next(self) -> tuple[Tally, Sequence[StoredRow]] | None:
        async with self._database.connect() as connection:
            for tally in map(Tally.of, await connection.execute(self._standing)):
                return tally, await _rows_in_turn(connection, tally)
        return None

    async def _sift(self, seen: Tally, rows: Sequence[StoredRow]) -> None:
        sieve, sketches, objections = None, list["Sketch"](), dict[int, Objection]()
        if seen.sieve and not seen.has_met_target:
            sieve = await self._sieve_of(seen)
            sketches, objections = await self._sketch(seen, sieve, rows)
            objections |= await sieve.compare(self._database, sketches)
        async with changing(self._database, *seen.name) as (connection, tally):
            if tally.siftings != seen.siftings:
                return
            positions = await record_verdicts(connection, tally, rows, objections)
            kept = [each for each in sketches if each.position in positions]
            if sieve:
                await sieve.store(connection, kept)
        if sieve:
            await sieve.remember(kept)
            self._siftings = tally.siftings

    async def _sieve_of(self, tally: Tally) -> "Sieve":
        """Its libraries are imported here, by a recorder that needs them."""
        from baton.batches.distinct.sieve import Sieve

        if self._sieve is None or self._siftings != tally.siftings:
            self._sieve = await Sieve.load(
                self._database, tally.id, Rule.read(tally.sieve).distinct
            )
            self._siftings = tally.siftings
        return self._sieve

    async def _sketch(
        self, tally: Tally, sieve: "Sieve", rows: Sequence[StoredRow]
    ) -> tuple[list["Sketch"], dict[int, Objection]]:
        """Those of the rows that succeeded, and why any has none."""
        rule = Rule.read(tally.sieve)
        texts, errors = await asyncio.to_thread(_texts_of, rows, rule.distinct.by)
        columns: list[Sequence[object]] = [[*texts], [*texts.values()]]
        if rule.embedder and texts:
            try:
                columns.append(await self._embed(tally, rule.embedder, [*texts.values()]))
            except BatonError as error:
                await self._pause(tally, f"meanings cannot be compared: {error.message}")
                return [], errors | dict.fromkeys(texts, error)
        return await asyncio.to_thread(list, map(sieve.sketch, *columns)), errors

    async def _pause(self, seen: Tally, reason: str) -> None:
        """This voids the verdicts in hand, unless the batch is cancelled and so cannot wait."""
        async with changing(self._database, *seen.name) as (_, tally):
            if tally.batch.state != BATCH_STATE_CANCELLED:
                tally.pause(reason)
                tally.siftings += 1

    async def _embed(self, tally: Tally, embedder: str, texts: list[str]) -> Sequence[bytes]:
        origin = Origin(tenant=tally.tenant, batch=True, submitted_at=time.time())
        response = await self._mesh.call(EMBED, EmbedRequest(texts=texts), origin)
        if response.model != embedder:
            message = f"the embedding model is no longer {embedder}. Run the same command again"
            raise BatonError(Code.INVALID_CONFIG, message)
        return response.vectors


async def _rows_in_turn(connection: AsyncConnection, tally: Tally) -> Sequence[StoredRow]:
    """The next that no earlier row has yet to end before. One that waits for a person is passed."""
    rows = tally.batch.rows
    is_in_doubt = tally.has_met_target and tally.confirmed < rows.total
    if not rows.unsifted or is_in_doubt:
        return []
    awaited = [RowState.RUNNING, RowState.QUEUED]
    if tally.has_met_target or (is_held_back(tally) and not rows.running):
        awaited = []
    outline = sa.select(*batch_rows.c["task_id", "size_bytes"]).where(
        UNSIFTED, tally.owns, _position.between(0, tally.confirmed - 1)
    )
    for state in awaited:
        those = batch_rows.alias()
        first = sa.select(sa.func.min(those.c.position)).where(
            those.c.batch == tally.id, those.c.state == state, those.c.position >= 0
        )
        outline = outline.where(
            _position < sa.func.coalesce(first.scalar_subquery(), limits.MAX_BATCH_ROWS)
        )
    found = await connection.execute(outline.order_by(_position).limit(_ROWS_AT_ONCE))
    chosen = tally.rows_of([row.task_id for row in within_page(found.all())])
    return (await connection.execute(_WHOLE.where(chosen).order_by(_position))).all()


def _texts_of(rows: Sequence[StoredRow], by: str) -> tuple[dict[int, str], dict[int, Objection]]:
    texts, errors = dict[int, str](), dict[int, Objection]()
    for row in rows:
        if row.state != RowState.SUCCEEDED:
            continue
        variables = {
            "input": jsonvalue.loads(row.input_json),
            "output": jsonvalue.loads(row.output_json),
        }
        try:
            with known_marks(jsonvalue.loads(row.decimal_marks_json or "{}")):
                value = templates.evaluate(by, variables)
            if value is None:
                raise BatonError(Code.TEMPLATE_FAILED, f"{by} is null, so it cannot be compared")
        except BatonError as error:
            errors[row.position] = error
        else:
            texts[row.position] = "\n".join(_leaves(value))
    return texts, errors


def _leaves(value: Json) -> Iterator[str]:
    """An object's keys are left out, since every row has the same."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list):
        for part in value:
            yield from _leaves(part)
    else:
        yield jsonvalue.as_text(value)
