"""Users: they keep tasks in flight, repeat requests that fail, and settle unknown outcomes."""

import asyncio
import itertools
import time
from collections import Counter
from contextlib import asynccontextmanager, suppress

import sqlalchemy as sa

from baton.broker.bus import background, retrying
from baton.core.errors import BatonError
from baton.records.database import open_database
from baton.records.tables.tasks import tasks
from tests.chaos import work
from tests.chaos.audit import audit
from tests.chaos.bank import read_book

WINDOW = 100
"""Tasks in flight at once."""
_POLL_S = 0.2
_RESUBMIT_EVERY = 10


class Load:
    def __init__(self, client, database, book):
        self.released = []
        """The numbers of the tasks released so far."""
        self.numbers = itertools.count()
        """Those of the next ones. A task's number decides its kind."""
        self.first_seen = {}
        self.approvals = Counter()
        self.doubts = set()
        self._client = client
        self._database = database
        self._book = book
        self._window = asyncio.Semaphore(WINDOW)
        self._awaited = {}

    def release(self, count):
        """Start on that many more tasks. Gives a future of the moment when all are recorded."""
        numbers = list(itertools.islice(self.numbers, count))
        self.released += numbers
        return asyncio.gather(*map(self._see_through, numbers))

    @property
    def count(self):
        return len(self.released)

    @property
    def in_flight(self):
        return set(self._awaited)

    async def until_recorded(self, task_ids, stall_s):
        """Whether they all get a result. Gives up once none has for `stall_s`."""
        left, deadline = set(task_ids), time.monotonic() + stall_s
        while left and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_S / 4)
            if done := left & self.first_seen.keys():
                left, deadline = left - done, time.monotonic() + stall_s
        return not left

    async def audit(self):
        book = read_book(self._book)
        return await audit(self._database, self.released, self.first_seen, book, self.approvals)

    async def _see_through(self, number):
        async with self._window:
            ended = self._awaited[str(number)] = asyncio.Event()
            await retrying(work.submit, self._client, number, self._book)
            await ended.wait()
            if number % _RESUBMIT_EVERY == 0:  # Just now, it races with the task's retirement.
                await retrying(work.submit, self._client, number, self._book)

    async def watch(self):
        columns = (tasks.c.task_id, tasks.c.run, tasks.c.output_json)
        while True:
            await asyncio.sleep(_POLL_S)
            query = sa.select(*columns).where(
                tasks.c.task_id.in_(self.in_flight), tasks.c.ended_at_s.is_not(None)
            )
            async with self._database.connect() as connection:
                for task_id, run, output_json in await connection.execute(query):
                    self.first_seen[task_id] = run, output_json
                    self._awaited.pop(task_id).set()

    async def settle_doubts(self):
        """Do as a person would: look in the book, and approve a call only if it is not there."""
        while True:
            await asyncio.sleep(5 * _POLL_S)
            with suppress(BatonError):
                if questions := [question async for question in self._client.pending()]:
                    paid = {e["task"] for e in read_book(self._book) if e["tool"] == "pay"}
                    await asyncio.gather(*(self._settle(q, q.task_id in paid) for q in questions))

    async def _settle(self, question, paid):
        is_new = question.question_id not in self.doubts
        self.doubts.add(question.question_id)
        with suppress(BatonError):  # It is still listed if the answer did not arrive.
            if paid:
                value = question.arguments["value"]
                await self._client.answer(question.question_id, value)
            else:
                self.approvals[question.task_id] += is_new
                await self._client.approve(question.question_id)


@asynccontextmanager
async def users(deployment, settings=None):
    """A Load on a deployment. It reads the database that `settings` name, if not the same way."""
    async with open_database(settings or deployment.settings) as database:
        load = Load(deployment.client, database, deployment.folder / "book.jsonl")
        async with background(load.watch()), background(load.settle_doubts()):
            yield load
