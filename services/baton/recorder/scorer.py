"""Having verifiers score the tasks that have been recorded.

Scoring needs no ledger, since it changes nothing and can be repeated. SQL says which tasks are due,
in the transaction that records their ends, and they stay due until their marks are saved. So a
death loses only the calls in flight, and an edited score is computed just as a new result is.

One recorder does this at a time. If two do for a moment, they merely repeat some calls.
Verifiers run users' code, and this way they need no access to the database.
"""

import asyncio
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache

import sqlalchemy as sa
import structlog
from sqlalchemy.exc import SQLAlchemyError

from baton.batches.tally import STANDING, StoredRow, Tally
from baton.broker.bus import retrying
from baton.broker.mesh import Mesh
from baton.broker.methods import SCORE
from baton.core import ids, jsonvalue, limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.mesh.v1.call_pb2 import Origin
from baton.mesh.v1.scoring_pb2 import ScoreRequest
from baton.recorder.unscored import BatchRows, Scored, SingleTasks, Unscored
from baton.records.database import Database
from baton.records.tables.batches import batches
from baton.records.tables.tasks import UNSCORED, tasks
from baton.records.task_queries import StoredTrail, stored_trails
from baton.scores.cards import Card, Mark, read_card, still_to_mark
from baton.scores.history import history_of, read_by, readers_of_history
from baton.scores.rubric import Rubric, read_rubric, write_rubric
from baton.system.waiting import wait_at_most
from baton.v1.batch_service_pb2 import BATCH_STATE_RUNNING
from baton.v1.chat_pb2 import Usage

log = structlog.get_logger()

_BUSY_POLL_S = 0.2
_IDLE_POLL_S = 1.0
_TRAIL_WAIT_S = 60
_SCORED_BATCHES = STANDING.where(batches.c.state == BATCH_STATE_RUNNING, batches.c.rubric != "")
_TENANTS_DUE = sa.select(tasks.c.tenant).distinct().where(UNSCORED)


class _TooSoon(Exception):
    """Another recorder has yet to write some of the trail that a score reads."""


class Scorer:
    """Each batch, and each tenant's single tasks, are worked off apart from the others."""

    def __init__(self, mesh: Mesh, database: Database) -> None:
        self._mesh = mesh
        self._database = database
        self._woken = asyncio.Event()

    def wake(self) -> None:
        """Look now, because somebody may be waiting for a task that has just been recorded."""
        self._woken.set()

    async def run(self) -> None:
        working: dict[Unscored, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                self._woken.clear()
                working = {source: task for source, task in working.items() if not task.done()}
                sources, pause_s = await self._survey()
                for source in sources - working.keys():
                    working[source] = group.create_task(self._work_off(source))
                await wait_at_most(self._woken, pause_s)

    @property
    def _is_on_duty(self) -> bool:
        return self._mesh.leads("recorder") and self._mesh.peers("verifier") > 0

    async def _survey(self) -> tuple[set[Unscored], float]:
        """Where scores are due, and how soon to look again."""
        if not self._is_on_duty:
            return set(), _IDLE_POLL_S
        try:
            async with self._database.connect() as connection:
                tallies = list(map(Tally.of, await connection.execute(_SCORED_BATCHES)))
                sources: set[Unscored] = {*map(SingleTasks, await connection.scalars(_TENANTS_DUE))}
        except (BatonError, SQLAlchemyError):  # Recording meets the same, and says so.
            return set(), _IDLE_POLL_S
        sources |= {BatchRows(*tally.name) for tally in tallies if tally.batch.unscored}
        return sources, _BUSY_POLL_S if tallies or sources else _IDLE_POLL_S

    async def _work_off(self, source: Unscored) -> None:
        calls: dict[str, asyncio.Task[Scored | None]] = {}
        try:
            while await self._start_calls(source, calls):
                await asyncio.wait(calls.values(), timeout=_BUSY_POLL_S)
                done = [task_id for task_id, call in calls.items() if call.done()]
                if scored := {name: each for name in done if (each := calls.pop(name).result())}:
                    await retrying(self._save, source, scored)
        except Exception:  # The edge of a loop, which must not take recording down with it.
            log.exception("scoring failed")
            await asyncio.sleep(_IDLE_POLL_S)
        finally:
            for call in calls.values():
                call.cancel()

    async def _start_calls(
        self, source: Unscored, calls: dict[str, asyncio.Task[Scored | None]]
    ) -> bool:
        """Returns whether there are any to wait for."""
        room = limits.SCORING_AT_ONCE - len(calls) if self._is_on_duty else 0
        rows = await retrying(self._due, source, list(calls), room)
        if rows is None:
            return False
        keyed = {ids.task_key(source.tenant, row.task_id): row for row in rows}
        readers = [key for key, row in keyed.items() if _reads_history(row.rubric)]
        trails = await retrying(stored_trails, self._database, readers) if readers else {}
        earlier = await retrying(self._earlier_marks, source, rows)
        for key, row in keyed.items():
            scoring = self._score(source, row, trails.get(key), earlier.get(row.task_id, {}))
            calls[row.task_id] = asyncio.create_task(scoring)
        return bool(calls)

    async def _due(
        self, source: Unscored, but: list[str], count: int
    ) -> Sequence[StoredRow] | None:
        async with self._database.connect() as connection:
            return await source.due(connection, but, count)

    async def _earlier_marks(
        self, source: Unscored, rows: Sequence[StoredRow]
    ) -> Mapping[str, Card]:
        if not (rows and isinstance(source, BatchRows)):
            return {}
        async with self._database.connect() as connection:
            return await source.earlier_marks(connection, [row.task_id for row in rows])

    async def _save(self, source: Unscored, scored: dict[str, Scored]) -> None:
        async with self._database.begin() as connection:
            await source.save(connection, scored)

    async def _score(
        self, source: Unscored, row: StoredRow, trail: StoredTrail | None, earlier: Card
    ) -> Scored | None:
        """None leaves it due."""
        rubric, card = read_rubric(row.rubric), read_card(row.card)
        reused = {name: earlier[name] for name in still_to_mark(rubric, card) if name in earlier}
        card, usage = card | reused, Usage(reused_calls=len(reused))
        key, due = ids.task_key(source.tenant, row.task_id), still_to_mark(rubric, card)
        try:
            history = _history(trail, due)
        except _TooSoon:
            await asyncio.sleep(_BUSY_POLL_S)
            return None
        except BatonError as error:
            history, readers = {}, readers_of_history(due)
            card |= _failed(readers, error)
            due = {name: each for name, each in due.items() if name not in readers}
        if not due:
            return Scored(card, rubric, usage)
        request = ScoreRequest(
            rubric_json=write_rubric(due),
            input_json=row.input_json,
            output_json=row.output_json,
            history_json=jsonvalue.dumps(history),
            decimal_marks_json=row.decimal_marks_json,
        )
        origin = Origin(
            tenant=source.tenant,
            task_key=key,
            task_id=row.task_id,
            batch=isinstance(source, BatchRows),
            submitted_at=time.time(),
        )
        try:
            response = await self._mesh.call(SCORE, request, origin, key=key.encode())
        except BatonError as error:
            return Scored(card | _failed(due, error), rubric, usage)
        usage.MergeFrom(response.usage)
        return Scored(card | read_card(response.card_json), rubric, usage)


@lru_cache(maxsize=256)
def _reads_history(rubric: str) -> bool:
    return bool(readers_of_history(read_rubric(rubric)))


def _history(trail: StoredTrail | None, rubric: Rubric) -> Json:
    if not (wanted := read_by(rubric, "steps", "trail")):
        return {}
    if trail is None:
        raise BatonError(Code.NOT_FOUND, "the task's trail is past database.retention_days")
    if events := trail.whole():
        return history_of(events, wanted)
    if time.time() < trail.ended_at_s + _TRAIL_WAIT_S:
        raise _TooSoon
    raise BatonError(Code.UNAVAILABLE, "some of the task's trail has not been recorded")


def _failed(rubric: Rubric, error: BatonError) -> Card:
    return {name: Mark.of_failure(error)._replace(key=key) for name, (_, key) in rubric.items()}
