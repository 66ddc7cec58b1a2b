"""The part of an executor that takes functions' hops."""

from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager

from baton.broker.mesh import Mesh
from baton.core.errors import BatonError, Code
from baton.engine.lanes import FUNCTIONS
from baton.engine.outcomes import Outcome
from baton.tools.catalogue import ToolCatalogue
from baton.tools.toolbox import Toolbox
from baton.worker.active import Performer
from baton.worker.context import HopContext
from baton.worker.worker import working


@asynccontextmanager
async def running_functions(
    mesh: Mesh, pools: Collection[str], toolbox: Toolbox, catalogue: ToolCatalogue, steps: Performer
) -> AsyncIterator[None]:
    """Run the toolbox's functions for the length of a block. `steps` performs a step's hop."""

    async def perform(ctx: HopContext) -> Outcome:
        if (name := ctx.hop.tool) not in toolbox.functions:
            message = (
                f"{name} is not loaded here: name it with -w, or list its module in tools.python"
            )
            raise BatonError(Code.INVALID_CONFIG, message)
        return await Execution(ctx, facilities).outcome()

    async with AsyncExitStack() as stack:
        if toolbox.functions:  # An HTTP server is slow to import.
            from baton.executor.functions.execution import Execution
            from baton.executor.functions.facilities import open_facilities

            opened = open_facilities(mesh, pools, toolbox, catalogue, steps)
            facilities = await stack.enter_async_context(opened)
        await stack.enter_async_context(working(mesh, FUNCTIONS, perform, pools))
        if toolbox.functions:
            stack.callback(facilities.closing.set)
        yield
