"""Working off one webhook's part of the outbox.

An event is deleted only after its receiver has taken it, so a death repeats the requests that were
in flight and loses none. One recorder sends at a time. If two do briefly, some events go twice.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

import sqlalchemy as sa
import structlog
from cachetools import TTLCache
from sqlalchemy.exc import SQLAlchemyError

from baton.broker.bus import retrying
from baton.broker.mesh import Mesh
from baton.core import limits
from baton.recorder.webhooks.metrics import Meter
from baton.recorder.webhooks.pacing import Throttle, next_attempt_at
from baton.recorder.webhooks.receiver import Receiver, Reply, Verdict, open_receiver
from baton.records.database import Database
from baton.records.outbox import withdraw
from baton.records.tables.webhooks import outbox
from baton.system.waiting import wait_at_most

log = structlog.get_logger()

_POLL_S = 0.5
_COUNTED_PER_S = 50_000
"""Counting reads an index of the whole backlog, so a long one is counted less often."""
_COMPLAINT_S = 60


class _Waiting(NamedTuple):
    event_id: str
    body: bytes
    failing_since_s: float | None


@asynccontextmanager
async def sending(mesh: Mesh, database: Database, name: str) -> AsyncIterator[Callable[[], None]]:
    """Send for the length of a block. Gives a function to call when there may be new events."""
    async with open_receiver(name, database.webhooks[name]) as receiver:
        sender = Sender(name, database, receiver, partial(mesh.leads, "recorder"))
        async with mesh.vital(sender.run()):
            try:
                yield sender.wake
            finally:
                await sender.catch_up()


class Sender:
    """Posts several events at once, those that are due first before the others."""

    def __init__(
        self, name: str, database: Database, receiver: Receiver, is_on_duty: Callable[[], bool]
    ) -> None:
        self._name = name
        self._database = database
        self._receiver = receiver
        self._is_on_duty = is_on_duty
        self._own = outbox.c.webhook == name
        self._tenants = database.webhooks[name].tenants
        self._throttle, self._meter = Throttle(), Meter(name)
        self._posts: dict[_Waiting, asyncio.Task[Reply]] = {}
        self._woken, self._idle = asyncio.Event(), asyncio.Event()
        self._survey_at = 0.0
        self._complaints: TTLCache[str, bool] = TTLCache(64, _COMPLAINT_S)

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        try:
            while True:
                self._woken.clear()
                try:
                    await retrying(self._advance)
                except SQLAlchemyError:  # It must not take recording down with it.
                    log.exception("a webhook's events could not be read", webhook=self._name)
                if not (self._posts or self._woken.is_set()):
                    self._idle.set()
                await wait_at_most(self._woken, _POLL_S)
        finally:
            self._meter.show_backlog(0, 0)
            for post in self._posts.values():
                post.cancel()

    async def catch_up(self) -> None:
        """Send what is due, if that is quick. A command's last events would otherwise wait."""
        self._idle.clear()
        self.wake()
        await wait_at_most(self._idle, limits.RECORDER_CATCH_UP_S)

    async def _advance(self) -> None:
        await self._settle([event for event, post in self._posts.items() if post.done()])
        if not self._is_on_duty():
            self._meter.show_backlog(0, 0)
            return
        if time.monotonic() >= self._survey_at:
            await self._survey()
        if (room := self._throttle.places(time.time()) - len(self._posts)) > 0:
            for event in await self._due(room):
                self._posts[event] = asyncio.create_task(self._post(event))

    async def _due(self, count: int) -> Sequence[_Waiting]:
        under_way = [event.event_id for event in self._posts]
        query = sa.select(*outbox.c[_Waiting._fields]).where(
            self._own, outbox.c.due_at_s <= time.time(), outbox.c.event_id.not_in(under_way)
        )
        if self._tenants:  # They may have been narrowed since an event was queued.
            query = query.where(outbox.c.tenant.in_(self._tenants))
        async with self._database.connect() as connection:
            found = await connection.execute(query.order_by(outbox.c.due_at_s).limit(count))
        return [_Waiting(*row) for row in found]

    async def _post(self, event: _Waiting) -> Reply:
        reply = await self._receiver.post(event.event_id, event.body)
        self._throttle.note(reply, time.time())
        (self._meter.delivered if reply.verdict is Verdict.TAKEN else self._meter.failed).inc()
        if reply.cause and reply.cause not in self._complaints:
            self._complaints[reply.cause] = True
            log.warning("a webhook's receiver took no event", webhook=self._name, cause=reply.cause)
        self.wake()
        return reply

    async def _settle(self, answered: Collection[_Waiting]) -> None:
        if not answered:
            return
        now, expired = time.time(), 0
        async with self._database.begin() as connection:
            for event in answered:
                reply, since = self._posts[event].result(), event.failing_since_s or now
                this = self._own & (outbox.c.event_id == event.event_id)
                failed = reply.verdict is not Verdict.TAKEN
                if failed and (due := next_attempt_at(now, since, reply)):
                    later = outbox.update().values(due_at_s=due, failing_since_s=since)
                    await connection.execute(later.where(this))
                else:
                    await connection.execute(outbox.delete().where(this))
                    expired += failed
        for event in answered:
            del self._posts[event]
        self._note_expired(expired)

    async def _survey(self) -> None:
        """Drop what will never be sent, and tell Prometheus of the rest."""
        now = time.time()
        if self._tenants and not self._survey_at:
            await withdraw(self._database, self._own, outbox.c.tenant.not_in(self._tenants))
        if self._throttle.is_hopeless(now):
            is_old = outbox.c.queued_at_s < now - limits.WEBHOOK_RETRY_S
            self._note_expired(await withdraw(self._database, self._own, is_old))
        backlog = sa.select(sa.func.count(), sa.func.min(outbox.c.queued_at_s)).where(self._own)
        async with self._database.connect() as connection:
            events, oldest_at_s = (await connection.execute(backlog)).one()
        self._meter.show_backlog(events, max(now - (oldest_at_s or now), 0))
        self._survey_at = time.monotonic() + max(events / _COUNTED_PER_S, _POLL_S)

    def _note_expired(self, events: int) -> None:
        if events:
            self._meter.expired.inc(events)
            log.error("a webhook's events were given up", webhook=self._name, events=events)
