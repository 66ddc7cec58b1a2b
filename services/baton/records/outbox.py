"""Queueing events for webhooks, in the very transaction that makes them true.

So an event is stored if and only if its change is, and nothing that is recorded ever waits for a
receiver. `baton.recorder.webhooks` posts them. A queue in NATS would need a second write that a
death could lose, and a dead receiver would fill the broker that tasks depend on.
"""

import time
from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.core import limits
from baton.formats.webhooks import WebhookEvent
from baton.records.database import Database, database_of
from baton.records.removal import CHUNK
from baton.records.tables.webhooks import outbox
from baton.records.task_rows import task_of
from baton.v1.task_pb2 import TaskState

_END_TYPES = {
    state: name.replace("TASK_STATE_", "task.").lower() for name, state in TaskState.items()
}


def wanted_ends(database: Database, tasks: Iterable[Mapping[Any, Any]]) -> list[WebhookEvent]:
    """The events of those rows of `tasks` whose ends some webhook wants. Others cost no JSON."""
    webhooks = database.webhooks.values()
    return [
        WebhookEvent.of_task(task["tenant"], task["run"], task_of(task))
        for task in tasks
        if any(
            each.wants(_END_TYPES[task["state"]], task["tenant"], task["batch_id"])
            for each in webhooks
        )
    ]


async def announce(connection: AsyncConnection, events: Iterable[WebhookEvent]) -> None:
    """Queue each event for the webhooks that want it."""
    database, now = database_of(connection), time.time()
    rows = [
        {
            "webhook": name,
            "event_id": event.id,
            "tenant": event.tenant,
            "batch_id": event.data["batch_id"],
            "queued_at_s": now,
            "due_at_s": now,
            "body": event.body(),
        }
        for event in events
        for name, webhook in database.webhooks.items()
        if webhook.wants(event.type, event.tenant, event.data["batch_id"])
    ]
    if rows:
        await connection.execute(database.insert(outbox).on_conflict_do_nothing(), rows)


async def withdraw(database: Database, *conditions: sa.ColumnElement[bool]) -> int:
    """Delete the events that meet the conditions, and say how many did."""
    some = sa.select(outbox.c.webhook, outbox.c.event_id).where(*conditions).limit(CHUNK)
    one = outbox.delete().where(*(each == sa.bindparam(each.name) for each in outbox.primary_key))
    total = 0
    while True:
        async with database.connect() as connection:
            found = [row._asdict() for row in await connection.execute(some)]
        if not found:
            return total
        async with database.begin() as connection:
            await connection.execute(one, found)
        total += len(found)


async def withdraw_unclaimed(database: Database) -> None:
    """Delete the old events of webhooks that are no longer configured."""
    is_old = outbox.c.queued_at_s < time.time() - limits.WEBHOOK_RETRY_S
    await withdraw(database, outbox.c.webhook.not_in(list(database.webhooks)), is_old)
