"""The executor: takes a baton, does one piece of a step, and hands on."""

from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from baton.broker.mesh import Mesh
from baton.broker.tasks.timers import fire_timers
from baton.config.tools import DEFAULT_POOL
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.problems import suggest
from baton.engine.outcomes import Entered, Intends, Outcome, Produced, Skipped
from baton.engine.tree import is_whole_step
from baton.executor.equipment import HopEquipment
from baton.executor.functions.service import running_functions
from baton.executor.tool_calls import NotYet, ToolCaller
from baton.mesh.v1.baton_pb2 import HOP_KIND_CALL, HOP_KIND_ENTER, HOP_KIND_FINISH, HOP_KIND_GATHER
from baton.sandbox import Sandbox
from baton.steps.shared.assessment import quote
from baton.steps.shared.gathering import gather
from baton.steps.shared.performing import PerformedStep, Variables
from baton.steps.shared.rounds import review
from baton.tools.catalogue import ToolCatalogue, publish_pool
from baton.tools.index import ToolIndex
from baton.tools.policy import require_targets
from baton.tools.toolbox import Toolbox, open_toolbox
from baton.worker.context import HopContext
from baton.worker.worker import working
from baton.workflows import templates


@asynccontextmanager
async def serve(mesh: Mesh, pools: Collection[str] = ()) -> AsyncIterator[None]:
    """Run an executor for those pools, or for all of them, for the length of a block."""
    tools = mesh.settings.tools
    known = {DEFAULT_POOL, *tools.pools}
    for pool in set(pools) - known:
        raise BatonError(Code.INVALID_CONFIG, f"tools.pools has no {pool!r}{suggest(pool, known)}")
    async with AsyncExitStack() as stack:
        toolbox = await stack.enter_async_context(open_toolbox(mesh.settings, pools or known))
        require_targets(mesh.settings, pools or known, toolbox.seen)
        catalogue = ToolCatalogue(mesh)
        executor = _Executor(toolbox, catalogue)
        offered = [*toolbox.specs.values(), *toolbox.functions.values()]
        for pool in pools or known:
            specs = (spec for spec in offered if tools.pool_of(spec.name) == pool)
            await publish_pool(mesh, pool, specs)
        worker = working(
            mesh, "executor", executor.perform, pools or known, executor.tools.readiness
        )
        await stack.enter_async_context(worker)
        functions = running_functions(mesh, pools or known, toolbox, catalogue, executor.perform)
        await stack.enter_async_context(functions)
        await stack.enter_async_context(mesh.vital(fire_timers(mesh.bus, mesh.partitions)))
        yield


class _Executor:
    def __init__(self, toolbox: Toolbox, catalogue: ToolCatalogue) -> None:
        sandbox = Sandbox()
        self.tools = ToolCaller(toolbox, sandbox)
        self._equip = partial(HopEquipment, sandbox, self.tools, catalogue, ToolIndex())

    async def perform(self, ctx: HopContext) -> Outcome | Intends:
        kind, node = ctx.hop.kind, ctx.node
        if kind == HOP_KIND_FINISH:
            return await _finish(ctx)
        if kind == HOP_KIND_GATHER:
            return await (review(ctx) if node.HasField("loop") else gather(ctx))
        step, variables = ctx.step, await ctx.variables()
        is_start = is_whole_step(node) and not node.attempt.turns
        if step.when is not None and is_start and not templates.holds(step.when, variables):
            return Skipped()
        if kind == HOP_KIND_ENTER:
            return _enter(ctx, variables)
        try:
            if kind == HOP_KIND_CALL and node.attempt.calls:
                return await self.tools.for_model(ctx, variables)
            assert isinstance(step, PerformedStep)
            return await step.perform(ctx, variables, self._equip(ctx))
        except NotYet as pause:
            return pause.outcome


def _enter(ctx: HopContext, variables: Variables) -> Entered:
    if ctx.step.each is None:
        return Entered()
    items = templates.evaluate(ctx.step.each, variables)
    if not isinstance(items, list):
        raise BatonError(Code.TEMPLATE_FAILED, f"`each` must give a list, and gave {quote(items)}")
    if len(items) > limits.MAX_ITEMS:
        message = f"`each` gave {len(items):,} items; the limit is {limits.MAX_ITEMS:,} (MAX_ITEMS)"
        raise BatonError(Code.LIMIT_EXCEEDED, message)
    return Entered(ctx.store(items, "the list of `each`"), len(items))


async def _finish(ctx: HopContext) -> Produced:
    program = ctx.program_in(ctx.node)
    variables = await ctx.variables_in(ctx.node, program.output_reads)
    output = templates.render(program.plan.output, variables, "output")
    return Produced(ctx.store(output, "the workflow's output"))
