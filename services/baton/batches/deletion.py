"""Deleting a batch, with all that it stored.

First its tasks are ended and cleared from the broker, since the recorder would otherwise write them
back. Then it is marked, so that nobody reads or reopens what is left of it. It goes last itself, so
an interrupted deletion can be repeated.

A copy that a retry made has rows whose tasks are the original's. Those pass to the copy.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Sequence

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.batches.lifecycle import Lifecycle
from baton.batches.release.reach import forget_reach
from baton.batches.reuse.relatives import Family, hand_on_fresh_start
from baton.batches.tally import StoredRow, Tally, find_tally
from baton.broker.mesh import Mesh
from baton.broker.methods import FORGET
from baton.broker.tasks import remains
from baton.core import ids, limits
from baton.core.errors import BatonError, Code
from baton.core.lists import batched
from baton.mesh.v1.call_pb2 import Origin
from baton.records.database import Database
from baton.records.outbox import withdraw
from baton.records.removal import CHUNK, delete_rows, delete_runs
from baton.records.tables.batches import UNINDEXED_BATCH, RowState, batch_rows, batches
from baton.records.tables.memory import drafts, entries, learned_tasks, shelves
from baton.records.tables.tasks import tasks
from baton.records.tables.webhooks import outbox
from baton.steps import program_of
from baton.v1.batch_service_pb2 import (
    BATCH_STATE_DELETING,
    BATCH_STATE_PAUSED,
    BATCH_STATE_RUNNING,
)
from baton.v1.memory_service_pb2 import ENTRY_KIND_NOTE, ForgetRequest

_POLL_S = 0.1
_KEY_CHARS = len(ids.task_key("", ""))
_IS_STARTED = batch_rows.c.state.in_([RowState.RUNNING, RowState.WAITING])


class Deletion:
    """Deletes batches."""

    def __init__(self, mesh: Mesh, database: Database, lifecycle: Lifecycle) -> None:
        self._mesh = mesh
        self._database = database
        self._lifecycle = lifecycle

    async def delete(self, tenant: str, batch_id: str) -> None:
        async with self._database.connect() as connection:
            tally = await find_tally(connection, tenant, batch_id, deleting=True)
            if tally.batch.state == BATCH_STATE_RUNNING:
                raise _running(batch_id)
            if tally.batch.state != BATCH_STATE_DELETING:
                await _require_unneeded(connection, tally)
        if tally.batch.state != BATCH_STATE_DELETING:
            await self._lifecycle.cancel(tenant, batch_id)
            await self._await_recording(tally)
            await self._mark(tally)
        await remains.drop_batons(self._mesh.bus, tally.name)
        await self._forget_what_it_taught(tally)
        await self._delete_tasks(tally)
        await delete_rows(self._database, tally.id)
        await withdraw(self._database, outbox.c.tenant == tenant, outbox.c.batch_id == batch_id)
        await forget_reach(self._mesh.bus, tally)
        async with self._database.begin() as connection:
            await hand_on_fresh_start(connection, tally)
            await connection.execute(batches.delete().where(batches.c.id == tally.id))
        await self._database.scrub()

    async def _await_recording(self, tally: Tally) -> None:
        """Return once no task of the batch has a ledger, and none is about to be given one."""
        mesh, deadline = self._mesh, time.monotonic() + limits.API_TIMEOUT_S
        started = sa.select(batch_rows.c.task_id).where(
            tally.owns, _IS_STARTED | batch_rows.c.stranded
        )
        while True:
            async with self._database.connect() as connection:
                lease = (await find_tally(connection, *tally.name)).leased_until_s
                keys = {ids.task_key(tally.tenant, i) for i in await connection.scalars(started)}
            live = await remains.keys_with_ledgers(mesh.bus)
            keys = (keys & live) | await self._own_keys(tally, live)
            if not (keys or (lease or 0) > time.time()):
                return
            await remains.retire_unrecordable(mesh.bus, mesh.ledgers, keys)
            if time.monotonic() > deadline:
                message = (
                    f"batch {tally.batch.batch_id} is cancelled, but cannot be deleted until a "
                    "recorder has caught up with its tasks; repeat the request"
                )
                raise BatonError(Code.UNAVAILABLE, message)
            await asyncio.sleep(_POLL_S)

    async def _mark(self, seen: Tally) -> None:
        async with self._database.begin() as connection:
            tally = await find_tally(connection, *seen.name, lock=True, deleting=True)
            if tally.batch.state in (BATCH_STATE_RUNNING, BATCH_STATE_PAUSED):  # Taken up again.
                raise _running(tally.batch.batch_id)
            ended = batch_rows.update().values(state=RowState.CANCELLED)
            await connection.execute(ended.where(tally.owns, _IS_STARTED))
            tally.batch.state, tally.leased_until_s = BATCH_STATE_DELETING, None
            await tally.save(connection)

    async def _forget_what_it_taught(self, tally: Tally) -> None:
        """Plans and lessons quote its rows. Notes are what its work set out to save, and stay."""
        await self._withdraw_unlearned(tally)
        is_own = entries.c.source.startswith(f"{tally.batch.batch_id}-") | sa.exists().where(
            tally.owns, batch_rows.c.task_id == entries.c.source
        )
        taught = sa.select(shelves.c.namespace, entries.c.id).where(
            shelves.c.tenant == tally.tenant,
            shelves.c.kind != ENTRY_KIND_NOTE,
            entries.c.shelf_id == shelves.c.id,
            is_own,
            _heir(tally, entries.c.source).is_(None),
        )
        found = defaultdict[str, list[str]](list)
        author = sa.func.substr(drafts.c.author, 1, _KEY_CHARS)
        async with self._database.begin() as connection:
            for namespace, entry_id in await connection.execute(taught):
                found[namespace].append(str(entry_id))
            by_own = sa.exists().where(tasks.c.key == author, _is_task_of(tally))
            await connection.execute(drafts.delete().where(by_own))
        origin = Origin(tenant=tally.tenant, submitted_at=time.time())
        for namespace, entry_ids in found.items():
            for some in batched(entry_ids, limits.MAX_ENTRIES_PER_CALL):
                request = ForgetRequest(namespace=namespace, ids=some)
                await self._mesh.call(FORGET, request, origin, wait_for_ready=False)

    async def _withdraw_unlearned(self, tally: Tally) -> None:
        """Memory may be about to hear of these tasks. It ignores those that it has heard of."""
        expires_at_s = time.time() + limits.LEARNED_TASK_RETENTION_S
        heard = [
            {"tenant": tally.tenant, "task_id": task_id, "expires_at_s": expires_at_s}
            async for task_id in remains.unlearned_tasks(self._mesh.bus, tally.name)
        ]
        if heard:
            async with self._database.begin() as connection:
                insert = self._database.insert(learned_tasks).on_conflict_do_nothing()
                await connection.execute(insert, heard)

    async def _delete_tasks(self, tally: Tally) -> None:
        heir = _heir(tally, tasks.c.task_id).label("heir")
        some = sa.select(tasks.c.key, tasks.c.run, heir).where(_is_task_of(tally)).limit(CHUNK)
        while True:
            async with self._database.begin() as connection:
                if not (found := (await connection.execute(some)).all()):
                    return
                await _pass_on(connection, [task for task in found if task.heir])
                await delete_runs(connection, [task for task in found if not task.heir])

    async def _own_keys(self, tally: Tally, among: Collection[str]) -> set[str]:
        keys, own = list(among), set[str]()
        query = sa.select(tasks.c.key, tasks.c.tenant, tasks.c.batch_id)
        async with self._database.connect() as connection:
            for chunk in batched(keys, CHUNK):
                some = query.where(tasks.c.key.in_(chunk))
                found = await connection.execute(some)
                own |= {key for key, *name in found if tuple(name) == tally.name}
        return own


def _running(batch_id: str) -> BatonError:
    return BatonError(Code.CONFLICT, f"batch {batch_id} is running: pause or cancel it first")


async def _require_unneeded(connection: AsyncConnection, tally: Tally) -> None:
    """Rows that have yet to reuse its calls would pay for them, or repeat their side effects."""
    family = await Family.of(connection, tally)
    if not (family and family.own.reach):
        return
    state, steps = batches.c.state, family.own.program.plan.steps.keys()
    unfinished = sa.select(*batches.c["batch_id", "acts", "plan"]).where(
        batches.c.tenant == tally.tenant,
        batches.c.source == family.source,
        batches.c.id != tally.id,
        (state == BATCH_STATE_RUNNING) | ((state == BATCH_STATE_PAUSED) & batches.c.acts),
    )
    for other, acts, plan in await connection.execute(unfinished):
        if (acts and tally.acts) or steps & program_of(plan).plan.steps.keys():
            raise BatonError(
                Code.CONFLICT,
                f"batch {other} is of the same rows, and may still reuse the calls of batch "
                f"{tally.batch.batch_id}: let it finish, or cancel it, first",
            )


def _is_task_of(tally: Tally) -> sa.ColumnElement[bool]:
    return (tasks.c.tenant == tally.tenant) & (tasks.c.batch_id == tally.batch.batch_id)


def _heir(tally: Tally, task_id: sa.ColumnElement[str]) -> sa.ScalarSelect[str]:
    """The id of another batch that has this task as a row, or null."""
    heirs = sa.select(batches.c.batch_id).where(
        batch_rows.c.task_id == task_id,
        batches.c.id == UNINDEXED_BATCH,
        batches.c.id != tally.id,
        batches.c.tenant == tally.tenant,
        batches.c.state != BATCH_STATE_DELETING,
    )
    return heirs.limit(1).scalar_subquery()


async def _pass_on(connection: AsyncConnection, inherited: Sequence[StoredRow]) -> None:
    if inherited:
        await connection.execute(
            tasks.update().where(tasks.c.key == sa.bindparam("task")),
            [{"task": task.key, "batch_id": task.heir} for task in inherited],
        )
