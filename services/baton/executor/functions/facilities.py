"""What all the runs of functions in one executor share."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass

from baton.broker.mesh import Mesh
from baton.executor.functions.endpoint import Endpoint, open_endpoint
from baton.executor.functions.hosting import Host
from baton.executor.functions.requests import Compiler
from baton.executor.functions.workers import Workers
from baton.functions.threads import in_this_process
from baton.tools.catalogue import ToolCatalogue
from baton.tools.secrets import Secrets
from baton.tools.toolbox import Toolbox
from baton.tools.workers.pool import Source
from baton.worker.active import Performer


@dataclass(frozen=True)
class Facilities:
    workers: Workers
    endpoint: Endpoint
    compiler: Compiler
    host: Host
    secrets: Secrets
    closing: asyncio.Event
    """Set when runs are to hand over to another executor."""


@asynccontextmanager
async def open_facilities(
    mesh: Mesh, pools: Collection[str], toolbox: Toolbox, catalogue: ToolCatalogue, steps: Performer
) -> AsyncIterator[Facilities]:
    async with AsyncExitStack() as stack:
        sources: dict[str, Source] = dict(toolbox.forked_functions)
        if local := toolbox.local:
            sources |= dict.fromkeys(local.workflows, stack.enter_context(in_this_process(local)))
        workers = await stack.enter_async_context(aclosing(Workers(sources)))
        endpoint = await stack.enter_async_context(open_endpoint())
        host = Host(mesh, pools, steps)
        yield Facilities(
            workers, endpoint, Compiler(catalogue), host, toolbox.secrets, asyncio.Event()
        )
