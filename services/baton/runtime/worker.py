"""The loop that feeds a service with batons.

It pulls only for free slots, so that what it cannot start stays available to other replicas.
Free slots go to the lanes in order, as far as each is known to have a backlog. A lane with none
keeps a small standing pull, so that a new baton is taken at once.
"""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial

from google.protobuf.message import DecodeError
from prometheus_client import Histogram

from baton.config.tools import DEFAULT_POOL
from baton.core import limits
from baton.core.errors import BatonError
from baton.core.lanes import Lane
from baton.mesh.v1.baton_pb2 import Baton
from baton.runtime import metrics, trace_context
from baton.runtime.carrier import Carrier, Performer
from baton.runtime.consumer import TICK_S, Consumer, Delivered
from baton.runtime.ledgers import STOP_SUBJECT
from baton.runtime.mesh import Mesh
from baton.runtime.streams import HOPS

_LARGEST_PULL = 256


@dataclass(eq=False)
class _Queue:
    is_batch: bool
    consumer: Consumer
    seconds: Histogram
    waiting: deque[Delivered] = field(default_factory=deque)
    """Delivered to a standing pull after the slots had filled."""


class _Worker:
    def __init__(self, mesh: Mesh, service: str, pool: str, carrier: Carrier) -> None:
        self._bus = mesh.bus
        self._carrier = carrier
        self._traced = mesh.tracer is not None
        self._slots = mesh.settings.workers.slots
        self._batch_slots = self._slots - int(self._slots * limits.SINGLE_TASK_SHARE)
        self._standing_pull = min(max(self._slots // 16, 1), 32)
        self.queues = [
            _Queue(
                lane.is_batch,
                Consumer(
                    mesh.bus,
                    HOPS,
                    f"{service}_{pool}_{lane}",
                    mesh.settings.nats.ack_wait_s,
                    HOPS.subject(service, pool, lane),
                ),
                metrics.QUEUE_SECONDS.labels(service, pool, lane),
            )
            for lane in Lane
        ]
        self._running: dict[asyncio.Task[None], tuple[_Queue, Delivered]] = {}
        self._running_batch = 0
        self._changed = asyncio.Event()
        self._seconds = metrics.HOP_SECONDS.labels(service, pool)
        self._redeliveries = metrics.REDELIVERIES.labels(service, pool)

    def receive(self, queue: _Queue, delivered: Delivered) -> None:
        queue.waiting.append(delivered)
        self._changed.set()

    async def feed(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self._changed.clear()
            self._start_waiting()
            await self._pull()
            tick = loop.call_later(TICK_S, self._changed.set)
            await self._changed.wait()
            tick.cancel()

    async def drain(self, timeout_s: float) -> None:
        """Hand back what has not started, and what does not finish in time."""
        held = [(queue, delivered) for queue in self.queues for delivered in queue.waiting]
        await asyncio.gather(*(self._hand_back(*each) for each in held))
        if self._running:
            await asyncio.wait(self._running, timeout=timeout_s)
        unfinished = dict(self._running)
        for task in unfinished:
            task.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
        await asyncio.gather(*(self._hand_back(*each) for each in unfinished.values()))

    def _room(self, queue: _Queue, free: int) -> int:
        return min(free, self._batch_slots - self._running_batch) if queue.is_batch else free

    def _start_waiting(self) -> None:
        for queue in self.queues:
            while queue.waiting and self._room(queue, self._slots - len(self._running)) > 0:
                delivered = queue.waiting.popleft()
                self._running_batch += queue.is_batch
                self._running[asyncio.create_task(self._work(queue, delivered))] = queue, delivered

    async def _pull(self) -> None:
        free = self._slots - len(self._running)
        for queue in self.queues:
            consumer = queue.consumer
            room = max(self._room(queue, free), 0)
            await consumer.want(
                min(room, max(consumer.backlog, self._standing_pull), _LARGEST_PULL)
            )
            free -= min(room, consumer.backlog)

    async def _work(self, queue: _Queue, delivered: Delivered) -> None:
        began = time.monotonic()
        if delivered.deliveries > 1:
            self._redeliveries.inc()
        else:
            queue.seconds.observe(max(time.time() - delivered.stored_at, 0))
        if self._traced:
            trace_context.follow(delivered.headers)
        try:
            await self._carrier.handle(queue.consumer, delivered)
            self._seconds.observe(time.monotonic() - began)
        finally:
            task = asyncio.current_task()
            assert task is not None
            del self._running[task]
            self._running_batch -= queue.is_batch
            self._changed.set()

    async def _hand_back(self, queue: _Queue, delivered: Delivered) -> None:
        """Queue a copy, since the broker would count a nak as one more failed delivery."""
        try:
            baton = Baton.FromString(delivered.data)
            baton.ClearField("state")  # The hop may have committed or claimed since.
            await self._bus.append(delivered.subject, baton.SerializeToString())
        except (BatonError, DecodeError):
            await queue.consumer.nak(delivered)
        else:
            await queue.consumer.ack(delivered)


@asynccontextmanager
async def working(
    mesh: Mesh, service: str, perform: Performer, pools: Collection[str] = (DEFAULT_POOL,)
) -> AsyncIterator[None]:
    """Perform a service's hops for the length of a block. Each pool has slots of its own.

    On the way out: stop pulling, let the hops under way finish, and hand back the rest.
    """
    carrier = Carrier(mesh, mesh.tracer.hops(service, perform) if mesh.tracer else perform)
    workers = [_Worker(mesh, service, pool, carrier) for pool in pools]
    queues = [(worker, queue) for worker in workers for queue in worker.queues]

    async def drain() -> None:
        await asyncio.gather(*(worker.drain(mesh.settings.workers.drain_s) for worker in workers))

    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        await enter(mesh.bus.listen(STOP_SUBJECT, carrier.hear_stop))
        for _, queue in queues:
            await enter(queue.consumer.vouching())
        stack.push_async_callback(drain)
        for worker, queue in queues:
            await enter(queue.consumer.delivering(partial(worker.receive, queue)))
        for worker in workers:
            await enter(mesh.vital(worker.feed()))
        yield
