"""What an ended task leaves behind: plans, lessons, and a record of what helped.

One report is one transaction, and calls no model.

Only a verified task adds entries, and a plan only if it ran through without being replaced. Lessons
that are near-duplicates merge, and so do such goals if their plans are identical. A plan whose
failure rate passes one half is retired: its latest reuse weighs a quarter, so three failures in a
row are enough. An outage, a timeout or a person's refusal does not count. Eviction begins with
entries that have helped no more often than they failed, the longest unused first.
"""

import time

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.config.memory import MemorySettings
from baton.core import limits
from baton.memory import inputs, plans, shelves
from baton.memory.search.retrieval import Retrieval
from baton.memory.shelves import LESSON, PLAN, MemoryScope, NewEntry, Shelf
from baton.memory.similarity import are_alike, words_of
from baton.memory.single_flight import FAILING_RATE, failure_rate_after
from baton.mesh.v1.call_pb2 import Origin
from baton.mesh.v1.memory_pb2 import GoalOutcome, LearnRequest, LearnResponse, StepRepair
from baton.records.tables.memory import entries, fingerprints, learned_tasks
from baton.records.tables.memory import shelves as shelves_table

_MERGE_CANDIDATES = 10
_LESSONS_PER_GOAL = 8
_LESSON_PART_CHARS = 300


class Learning:
    """Takes the reports of ended tasks."""

    def __init__(self, retrieval: Retrieval, settings: MemorySettings) -> None:
        self._database = retrieval.database
        self._index = retrieval.index
        self._max_learned = settings.max_learned

    async def learn(self, request: LearnRequest, origin: Origin) -> LearnResponse:
        """Count a task for or against what it recalled, and keep its work if it was verified."""
        scope, task_id = MemoryScope(origin.tenant, request.namespace), request.task_id
        inputs.check_name("task id", task_id)
        async with self._database.begin() as connection:
            if not await self._is_news(connection, origin.tenant, task_id):
                return LearnResponse()
            plan_shelf = await shelves.lock_shelf(self._database, connection, scope, PLAN)
            lesson_shelf = await shelves.lock_shelf(self._database, connection, scope, LESSON)
            for goal in request.goals:
                inputs.check_name("fingerprint", goal.fingerprint)
                await _count_outcome(connection, (plan_shelf, lesson_shelf), goal)
                await _judge_plan(connection, plan_shelf, goal)
                if not request.verified:
                    continue
                if goal.ran_through and goal.plan_json and goal.fingerprint:
                    await self._admit_plan(connection, plan_shelf, goal, task_id)
                for repair in goal.repairs[:_LESSONS_PER_GOAL]:
                    lesson = _distil(goal.goal, repair, task_id)
                    await self._admit_lesson(connection, lesson_shelf, lesson)
        return LearnResponse()

    async def _is_news(self, connection: AsyncConnection, tenant: str, task_id: str) -> bool:
        now_s = time.time()
        result = await connection.execute(
            self._database.insert(learned_tasks)
            .values(
                tenant=tenant, task_id=task_id, expires_at_s=now_s + limits.LEARNED_TASK_RETENTION_S
            )
            .on_conflict_do_nothing()
            .returning(learned_tasks.c.task_id)
        )
        is_news = result.first() is not None
        # Each report clears more expired ones than it adds, so no sweeper is needed.
        key = (learned_tasks.c.tenant, learned_tasks.c.task_id)
        expired = sa.select(*key).where(learned_tasks.c.expires_at_s < now_s).limit(8)
        await connection.execute(
            sa.delete(learned_tasks).where(
                sa.tuple_(*key).in_(expired.with_for_update(skip_locked=True))
            )
        )
        return is_news

    async def _admit_plan(
        self, connection: AsyncConnection, shelf: Shelf, goal: GoalOutcome, task_id: str
    ) -> None:
        if known := await plans.read_plan(connection, shelf, goal.fingerprint):
            if known.detail == goal.plan_json or not known.failure_rate:
                return
            # Of two verified plans, the one that has not been failing is kept.
            shelf.count(
                "retired", await shelves.discard(connection, shelf, entries.c.id == known.id)
            )
        key = shelves.derive_key(goal.fingerprint, goal.plan_json)
        plan = NewEntry(key, inputs.clip(goal.goal), task_id, detail=goal.plan_json)
        # Goals merge only if their plans are identical, so each gets what it was verified with.
        sharers = sa.select(sa.func.count()).where(fingerprints.c.entry_id == entries.c.id)
        entry_id = await self._merge_or_add(
            connection,
            shelf,
            plan,
            entries.c.detail == goal.plan_json,
            sharers.scalar_subquery() < limits.MAX_FINGERPRINTS_PER_PLAN,
        )
        await connection.execute(
            sa.insert(fingerprints).values(
                shelf_id=shelf.id, fingerprint=goal.fingerprint, entry_id=entry_id
            )
        )

    async def _admit_lesson(
        self, connection: AsyncConnection, shelf: Shelf, lesson: NewEntry
    ) -> None:
        same = sa.select(entries.c.id).where(
            entries.c.shelf_id == shelf.id, entries.c.key == lesson.key
        )
        if await connection.scalar(same) is None:
            await self._merge_or_add(connection, shelf, lesson)
        else:
            shelf.count("merged")

    async def _merge_or_add(
        self,
        connection: AsyncConnection,
        shelf: Shelf,
        new: NewEntry,
        *mergeable: sa.ColumnElement[bool],
    ) -> int:
        """The id of a near-duplicate that meets the conditions, or else of the entry, added."""
        matches = await self._index.match(connection, shelf, new.text, _MERGE_CANDIDATES)
        query = sa.select(entries.c.id, entries.c.text).where(entries.c.id.in_(matches), *mergeable)
        for entry_id, text in await connection.execute(query):
            if are_alike(text, new.text):
                shelf.count("merged")
                return int(entry_id)
        await self._make_room(connection, shelf)
        shelf.count("added")
        return (await shelves.add_entries(connection, shelf, [new]))[0]

    async def _make_room(self, connection: AsyncConnection, shelf: Shelf) -> None:
        size = sa.select(shelves_table.c.size).where(shelves_table.c.id == shelf.id)
        excess = (await connection.execute(size)).scalar_one() + 1 - self._max_learned
        if excess > 0:
            least_useful = (
                sa.select(entries.c.id)
                .where(entries.c.shelf_id == shelf.id)
                .order_by(entries.c.helped > entries.c.failed, entries.c.useful_at_s)
                .limit(excess)
            )
            evicted = await shelves.discard(connection, shelf, entries.c.id.in_(least_useful))
            shelf.count("evicted", evicted)


async def _count_outcome(
    connection: AsyncConnection, learned: tuple[Shelf, Shelf], goal: GoalOutcome
) -> None:
    if not goal.recalled_ids:
        return
    recalled = sa.update(entries).where(
        entries.c.shelf_id.in_([shelf.id for shelf in learned]),
        entries.c.id.in_([inputs.parse_id(text) for text in goal.recalled_ids if text]),
    )
    if goal.ran_through:
        await connection.execute(
            recalled.values(helped=entries.c.helped + 1, useful_at_s=time.time())
        )
    else:
        await connection.execute(recalled.values(failed=entries.c.failed + 1))


async def _judge_plan(connection: AsyncConnection, shelf: Shelf, goal: GoalOutcome) -> None:
    """Update the failure rate of the plan that was run. A hint is never blamed for a failure."""
    now_s = time.time()
    draft = await plans.read_draft(connection, shelf, goal.fingerprint, now_s)
    if draft.plan_json and draft.plan_json == goal.plan_json:
        draft = draft.tried(goal.ran_through, now_s)
        await plans.write_draft(connection, shelf, goal.fingerprint, draft, now_s)
    entry = await plans.read_plan(connection, shelf, goal.fingerprint) if goal.reused else None
    if entry is None or entry.detail != goal.plan_json:
        return
    rate = failure_rate_after(entry.failure_rate, goal.ran_through)
    if rate > FAILING_RATE:
        shelf.count("retired", await shelves.discard(connection, shelf, entries.c.id == entry.id))
    elif rate != entry.failure_rate:
        await connection.execute(
            sa.update(entries).where(entries.c.id == entry.id).values(failure_rate=rate)
        )


def _distil(goal: str, repair: StepRepair, task_id: str) -> NewEntry:
    """A lesson whose text is the situation, which recurs, and whose detail is one instance."""

    def lines(*parts: tuple[str, str]) -> str:
        return "\n".join(
            f"{label}: {inputs.clip(part, _LESSON_PART_CHARS)}" for label, part in parts
        )

    text = lines(("Goal", goal), ("Step", repair.instruction), ("Failed because", repair.reason))
    detail = lines(("What failed", repair.failed), ("What passed", repair.passed))
    return NewEntry(shelves.derive_key(*words_of(text)), text, task_id, detail)
