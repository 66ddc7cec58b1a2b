"""Starting the tasks whose gateway died after their first commit, and before sending any baton.

A client that repeats its submission mends that too, and so does the lease on a batch's rows.
"""

import asyncio
import time
from contextlib import suppress

import sqlalchemy as sa
from google.protobuf.message import DecodeError

from baton.broker.bus import Bus, retrying
from baton.broker.jetstream.listings import list_messages
from baton.broker.jetstream.partitions import read_partitions
from baton.broker.jetstream.streams import HOPS
from baton.broker.mesh import Mesh
from baton.broker.tasks.dead_letters import read_letters
from baton.core import limits
from baton.engine import lifetime
from baton.engine.lanes import Lane
from baton.mesh.v1.baton_pb2 import Baton
from baton.records.database import Database
from baton.records.paging import distinct_values
from baton.records.tables.tasks import tasks
from baton.v1.task_pb2 import TASK_STATE_RUNNING

_SENT_WITHIN_S = limits.API_TIMEOUT_S
_PAUSE_S = 30.0
_SHARE_OF_TIME = 0.01
"""A look costs a read for each task that is under way, so a long backlog gets fewer looks."""


async def start_unsent_tasks(mesh: Mesh, database: Database) -> None:
    """Look for them now and then. Any number of replicas may do so."""
    spent_s = 0.0
    while True:
        await asyncio.sleep(max(_PAUSE_S, spent_s / _SHARE_OF_TIME))
        spent_s = await retrying(_look, mesh, database)


async def _look(mesh: Mesh, database: Database) -> float:
    """Returns how long it took."""
    began = time.monotonic()
    running = sa.select(tasks.c.key).where(
        tasks.c.tenant.in_(distinct_values(tasks.c.tenant)),
        tasks.c.batch_id == "",
        tasks.c.state == TASK_STATE_RUNNING,
        tasks.c.submitted_at_s < time.time() - _SENT_WITHIN_S,
    )
    async with database.connect() as connection:
        keys = set(await connection.scalars(running))
    # A second baton would repeat a model call, or cast doubt on a side effect.
    for key in keys and keys - await _keys_with_first_batons(mesh.bus):
        await mesh.ledgers.run(lifetime.complete_submission(key))
    return time.monotonic() - began


async def _keys_with_first_batons(bus: Bus) -> set[str]:
    keys = set()
    for hops in await read_partitions(bus, HOPS):
        queues = hops.subject("*", "*", Lane.SINGLE_NEW)
        for subjects in (queues, f"{queues}.*"):
            async for stored in list_messages(bus, hops, subjects):
                with suppress(DecodeError):
                    keys.add(Baton.FromString(stored.data).key)
    return keys | {letter.key async for letter in read_letters(bus)}
