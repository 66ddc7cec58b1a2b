"""A task as it now stands: from its ledger while it has one, and afterwards from SQL.

A ledger is erased only once SQL has all of it, so looking in that order misses nothing.
"""

import asyncio
import itertools
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress

from baton.broker.tasks.ledgers import Ledgers
from baton.core import ids
from baton.core.errors import BatonError, Code
from baton.engine.effects import Record
from baton.mesh.v1.baton_pb2 import Header
from baton.records import task_queries
from baton.records.database import Database
from baton.records.task_rows import row_of, task_of
from baton.v1.event_pb2 import Event
from baton.v1.task_pb2 import Task

_FIRST_PAUSE_S = 0.02
_FEW_EVENTS = 32
"""Reading through this many costs about what finding a way around them does."""
_DATABASE_S = 1.0


class TaskReader:
    """Reads tasks and their trails."""

    def __init__(self, ledgers: Ledgers, database: Database) -> None:
        self._ledgers = ledgers
        self._database = database

    async def live(self, key: str) -> Record | None:
        """The task's record in the broker, unless SQL is now the place to look."""
        record = await self._ledgers.read(key)
        # Past its tombstone, a ledger may be that of a repeated submission, about to be erased.
        is_past = record is None or await self._ledgers.tombstones.read(record.state.header)
        return None if is_past else record

    async def task(self, tenant: str, task_id: str, wait_s: float = 0) -> Task:
        """The task once it has ended and been scored, or as it stands after that long."""
        deadline, pause_s = time.monotonic() + wait_s, _FIRST_PAUSE_S
        task = await self.unscored(tenant, task_id, wait_s)
        while task.scoring and time.monotonic() + pause_s < deadline:
            await asyncio.sleep(pause_s)
            task, pause_s = await self.unscored(tenant, task_id, 0), min(pause_s * 1.5, 1)
        return task

    async def unscored(self, tenant: str, task_id: str, wait_s: float) -> Task:
        """Likewise, but with no wait for its scores."""
        key = ids.task_key(tenant, task_id)
        if record := await (self._once_ended(key, wait_s) if wait_s > 0 else self.live(key)):
            state, run = record.state, record.state.header.run
            input_json = await self._ledgers.value(run, state.header.input)
            output_json = await self._ledgers.value(run, state.result.output)
            rubric = await self._ledgers.value(run, state.header.rubric)
            if input_json is not None and output_json is not None and rubric is not None:
                waiting = any(hop.HasField("question") for hop in state.pending)
                row = row_of(state, input_json, output_json, rubric)
                return task_of(row | {"waiting": waiting})
        return (await self._recorded(tenant, task_id))[1]

    async def _once_ended(self, key: str, wait_s: float) -> Record | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(wait_s), self._ledgers.changes(key, only_end=True) as ended:
                while (record := await self.live(key)) and not record.state.HasField("result"):
                    await ended()
                return record
        return await self.live(key)

    async def events(
        self, tenant: str, task_id: str, after: int, *, follow: bool, since: Record | None = None
    ) -> AsyncGenerator[Event]:
        """The task's events past that number, up to its end or, unless following, the present.

        `since` is a record whose trail ends at that number, if the caller has one.
        """
        key = ids.task_key(tenant, task_id)
        async with self._ledgers.changes(key) as changed:
            if record := await self.live(key):
                if since is None and record.state.events - after > _FEW_EVENTS:
                    async for event in self._recorded_so_far(record, after):
                        after = event.number
                        yield event
                revision = await self._start(since or record, after)
            while record:
                began = revision
                async for latest, entry in self._ledgers.entries(key, revision):
                    revision = latest
                    trail = await self._ledgers.trail_of(entry)
                    if trail is None or entry.state.header.run != record.state.header.run:
                        break
                    for event in trail.events:
                        if event.number == after + 1:
                            after += 1
                            yield event
                    if entry.state.HasField("result") and after >= entry.state.events:
                        return
                if after >= record.state.events and (not follow or record.state.HasField("result")):
                    return
                if revision == began:  # Nothing is new, which is also how an erased ledger looks.
                    record = await self.live(key)
                if record and record.revision <= revision:
                    await changed()
        run, _ = await self._recorded(tenant, task_id)
        async for event in task_queries.read_trail(self._database, run, after):
            yield event

    async def _start(self, record: Record, after: int) -> int:
        is_near_start = after < min(_FEW_EVENTS, record.state.events)
        return await self._ledgers.revision_before(record, 0 if is_near_start else after)

    async def _recorded_so_far(self, record: Record, after: int) -> AsyncIterator[Event]:
        """SQL gives a long trail in a few reads, where the ledger takes one for each commit."""
        trail = task_queries.read_trail(self._database, record.state.header.run, after)
        with suppress(BatonError, TimeoutError):  # Tasks are watched while the database is away.
            for number in itertools.count(after + 1):
                async with asyncio.timeout(_DATABASE_S):
                    event = await anext(trail, None)
                if event is None or event.number != number:
                    return
                yield event

    async def _recorded(self, tenant: str, task_id: str) -> tuple[str, Task]:
        name = Header(key=ids.task_key(tenant, task_id), tenant=tenant, task_id=task_id)
        found = await task_queries.find_task(self._database, name.key)
        if found is None and await self._ledgers.tombstones.read(name):
            message = (
                f"task {task_id!r} has ended, but its record is no longer in the database: it has "
                "passed its retention, or the database was restored from an older copy"
            )
            raise BatonError(Code.NOT_FOUND, message)
        if found is None:
            raise BatonError(Code.NOT_FOUND, f"there is no task {task_id!r}")
        return found
