"""The services, and the order in which a process starts and stops them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING

from baton.config.settings import Settings
from baton.core.errors import BatonError, Code
from baton.core.problems import suggest
from baton.stack.private_broker import private_broker

if TYPE_CHECKING:
    from baton.broker.mesh import Mesh

SERVICES = ("inference", "memory", "recorder", "verifier", "planner", "executor", "gateway")
"""Each starts after, and stops before, those that it calls or leaves work for."""
_WITH_DATABASE = frozenset({"memory", "recorder", "gateway"})


@dataclass(frozen=True)
class Running:
    """Services that are running in this process."""

    mesh: "Mesh"
    grpc: str | None
    """The gateway's address, if it is among them."""
    http: str
    local: str | None = field(default=None, repr=False)
    """Its address with a key, for this user's own commands."""


@asynccontextmanager
async def run_services(
    settings: Settings,
    names: Collection[str] = SERVICES,
    pools: Collection[str] = (),
    *,
    suspend: bool = False,
    with_http: bool = True,
) -> AsyncIterator[Running]:
    """Run services for the length of a block, on a private broker unless one is configured.

    With `suspend`, batches that an earlier process left unfinished stand still until resumed.
    Without `with_http`, there are no probes, metrics, console or HTTP API.
    """
    for name in set(names) - set(SERVICES):
        hint = suggest(name, SERVICES) or f"; the services are {', '.join(SERVICES)}"
        raise BatonError(Code.INVALID_INPUT, f"there is no service {name!r}{hint}")
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        async with _importing_meanwhile(names):
            url = settings.nats.url or await enter(
                private_broker(settings.data_dir / "nats", settings.nats)
            )
        from baton.broker.mesh import join_mesh
        from baton.stack.children import executors_in_children

        apart = {"executor"} if settings.workers.processes > 1 else set()
        mesh = await enter(join_mesh(url, settings, set(names) - apart, pools))
        grpc, http, local = None, "", None
        for name in (name for name in SERVICES if name in names):
            if suspend and name == "verifier":  # After any recovery, and before the first worker.
                from baton.batches.release.suspending import suspend_batches

                await suspend_batches(mesh)
            if name in apart:
                await enter(executors_in_children(mesh, url, pools))
                continue
            # Imported late, so that a process loads only the services that it runs.
            serve = import_module(f"baton.{name}.service").serve
            if name == "gateway":
                grpc, http, local = await enter(serve(mesh, with_http=with_http))
            else:
                await enter(serve(mesh, pools) if name == "executor" else serve(mesh))
        if with_http and (settings.workers.http or not http):
            from baton.health.http import serve_probes

            probed = await enter(serve_probes(mesh))
            http = http or probed
        yield Running(mesh, grpc, http, local)


@asynccontextmanager
async def _importing_meanwhile(names: Collection[str]) -> AsyncIterator[None]:
    """Load the two slowest libraries during a block that waits, and that imports nothing.

    Each has a thread, because NATS's client brings in aiohttp, which spends half of its time
    reading certificates, without the GIL. They share no package, so neither waits for the other.
    """
    imports: list[Awaitable[object]] = [asyncio.to_thread(import_module, "baton.broker.mesh")]
    if _WITH_DATABASE.intersection(names):
        imports.append(asyncio.to_thread(import_module, "sqlalchemy.ext.asyncio"))
    loading = asyncio.gather(*imports)
    try:
        yield
    finally:
        await loading
