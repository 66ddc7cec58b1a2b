"""Clearing recorded tasks from the broker, while the next entries are being recorded.

Each erasure has a sync of the broker's disk to itself. No result should wait for those.
"""

import asyncio

from baton.broker.jetstream.consumer import Consumer, Delivered
from baton.broker.mesh import Mesh
from baton.core import limits
from baton.engine import lifetime
from baton.mesh.v1.baton_pb2 import State
from baton.recorder.learning_queue import queue_for_learning

_AT_ONCE = 64
"""Enough to share the write of their tombstones. More would hold up the broker's other requests."""


class Retirer:
    """Holds each task's last entry until the task has gone, so that a crash brings it back."""

    def __init__(self, mesh: Mesh, consumer: Consumer) -> None:
        self._mesh = mesh
        self._consumer = consumer
        self._whole = asyncio.Queue[tuple[Delivered, State]](limits.RECORDER_BATCH_ENTRIES)

    async def take(self, last_entry: Delivered, state: State) -> None:
        """Waits only if retiring has fallen far behind."""
        await self._whole.put((last_entry, state))

    async def run(self) -> None:
        whole = self._whole
        while True:
            some = [await whole.get()]
            some += (whole.get_nowait() for _ in range(min(whole.qsize(), _AT_ONCE - 1)))
            self._mesh.ledgers.unrecorded = self._consumer.backlog
            await asyncio.gather(*(self._retire(*each) for each in some))

    async def _retire(self, last_entry: Delivered, state: State) -> None:
        if state.planned:
            await queue_for_learning(self._mesh, state.header)
        await self._mesh.ledgers.run(lifetime.retire(state.header, last_entry.sequence))
        await self._consumer.ack(last_entry)
