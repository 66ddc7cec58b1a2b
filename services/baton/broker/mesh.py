"""A process's place among the services: everything that a service is handed."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Coroutine
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from prometheus_client import Metric

from baton.broker.bus import Bus, background, connect, retrying
from baton.broker.calls import CallClient, Handlers, answering
from baton.broker.jetstream.checkpoints import Continuity
from baton.broker.jetstream.partitions import Partitions
from baton.broker.jetstream.store import Store
from baton.broker.jetstream.streams import HELD, declare_streams
from baton.broker.live.audience import Audience
from baton.broker.presence import Peers
from baton.broker.tasks.ledgers import Ledgers
from baton.broker.tasks.pauses import Pauses
from baton.config.settings import Settings
from baton.config.tools import DEFAULT_POOL
from baton.core import limits

if TYPE_CHECKING:
    from baton.telemetry.tracing.tracer import Tracer


class Mesh:
    """One connection to NATS, shared by the services of a process."""

    def __init__(
        self, bus: Bus, settings: Settings, calls: CallClient, peers: Peers, tracer: "Tracer | None"
    ) -> None:
        self.bus = bus
        self.settings = settings
        self.call, self.post = calls.call, calls.post
        self.peers = peers.count
        self.leads = peers.leads
        self.troubles = peers.troubles
        self.report_troubles = peers.reporters.append
        self._replica = peers.replica
        self.values = Store(bus, HELD, limits.VALUE_CACHE_BYTES)
        self.partitions = Partitions(bus, settings.nats, peers)
        self.ledgers = Ledgers(bus, self.partitions, self.values, settings.tools.pool_of)
        self.pauses = Pauses(bus)
        self.audience = Audience(bus)
        self.continuity = Continuity(bus)
        self.tracer = tracer
        self.children: list[Callable[[], Awaitable[list[Metric]]]] = []
        """A way to ask each child process for its counts."""
        self.ledgers.on_commit = tracer.committed if tracer else None

    async def ask_children(self) -> list[Metric]:
        """Every child's counts. Raises TimeoutError if one is stuck."""
        async with asyncio.timeout(limits.CHILD_TIMEOUT_S):
            answers = await asyncio.gather(*(ask() for ask in self.children))
        return [family for families in answers for family in families]

    @asynccontextmanager
    async def vital(self, loop: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
        """Run a loop for the length of a block. If it dies, the block ends with its error."""
        owner = asyncio.current_task()

        def on_end(task: asyncio.Task[None]) -> None:
            if owner and not task.cancelled() and task.exception():
                owner.cancel()

        async with background(loop) as task:
            task.add_done_callback(on_end)
            yield

    def answer(self, handlers: Handlers) -> AbstractAsyncContextManager[None]:
        """Answer a service's calls for the length of a block."""
        if tracer := self.tracer:
            handlers = {
                method: tracer.calls(method.service, method.name, each)
                for method, each in handlers.items()
            }
        return answering(self.bus, self._replica, handlers, self.settings.workers.drain_s)


@asynccontextmanager
async def join_mesh(
    url: str, settings: Settings, services: Collection[str], pools: Collection[str] = ()
) -> AsyncIterator[Mesh]:
    """Connect to NATS as a process that runs those services, and those pools or all."""
    if "executor" in services:
        pools = pools or (DEFAULT_POOL, *settings.tools.pools)
        services = [*services, *(f"pool {pool}" for pool in pools)]
    async with connect(url, settings) as bus:
        await declare_streams(bus, settings.nats)
        peers = Peers(bus, services)
        calls = CallClient(bus, peers)
        async with calls.running(), peers.running(), _tracing(settings) as tracer:
            mesh = Mesh(bus, settings, calls, peers, tracer)
            await retrying(mesh.partitions.open)
            async with (
                mesh.vital(mesh.partitions.run()),
                mesh.pauses.running(),
                mesh.audience.running(),
                mesh.vital(mesh.continuity.watch()),
            ):
                yield mesh


def _tracing(settings: Settings) -> "AbstractAsyncContextManager[Tracer | None]":
    if settings.tracing.url is None:
        return nullcontext()
    from baton.telemetry.tracing.tracer import open_tracer

    return open_tracer(settings.tracing.url, settings)
