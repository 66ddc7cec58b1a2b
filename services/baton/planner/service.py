"""The planner: takes a goal, finds or writes a plan for it, and hands on."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, nullcontext

import structlog

from baton.broker.bus import background
from baton.broker.mesh import Mesh
from baton.config.models import PLANNER_MODEL
from baton.core import ids, jsonvalue, limits
from baton.core.errors import BatonError, Code
from baton.core.ids import DEFAULT_MODEL
from baton.engine.outcomes import Devised, Outcome
from baton.engine.routing.scopes import DONE
from baton.engine.tree import ROOT, is_planned, lineage
from baton.engine.values import is_set
from baton.mesh.v1.inference_pb2 import GenerateRequest
from baton.planner import prompts, recall
from baton.planner.brief import Brief, Goal, PriorFailure
from baton.planner.compiler import CODE_TOOL, compile_draft
from baton.planner.draft import BadDraft, read_draft, schema_for
from baton.steps import check_plan
from baton.steps.goal import GoalStep
from baton.steps.shared.performing import Lookup
from baton.tools.catalogue import ToolCatalogue
from baton.tools.index import ToolIndex, all_fit
from baton.tools.tool import ToolSpec
from baton.v1.event_pb2 import Event, Planned
from baton.worker.context import HopContext
from baton.worker.worker import working
from baton.workflows import templates
from baton.workflows.program import encode_plan

log = structlog.get_logger()

_SIMPLE_PARAMS = jsonvalue.dumps({"temperature": 0, "max_tokens": 256})


@asynccontextmanager
async def serve(mesh: Mesh) -> AsyncIterator[None]:
    """Run a planner for the length of a block."""
    memory = recall.Memory()
    async with mesh.vital(memory.watch()), working(mesh, "planner", _Planner(mesh, memory).perform):
        yield


class _Planner:
    def __init__(self, mesh: Mesh, memory: recall.Memory) -> None:
        self._models = mesh.settings.models
        self._model = PLANNER_MODEL if PLANNER_MODEL in self._models else DEFAULT_MODEL
        self._catalogue = ToolCatalogue(mesh)
        self._index = ToolIndex()
        self._memory = memory

    async def perform(self, ctx: HopContext) -> Outcome:
        text, brief = await self._read_goal(ctx)
        lookup = await self._look_up(ctx, brief)
        if lookup.earlier:
            plan_json, reused = lookup.earlier.value_json, False
        else:
            plan_json, reused = await self._obtain(ctx, brief)
        plan = ctx.store_bytes(plan_json.encode())
        planned = Planned(
            goal=brief.goal.text,
            revision=ctx.node.run.revision,
            reused=reused,
            fingerprint=brief.fingerprint,
        )
        models = map(ids.model_callee, self._models_of(ctx))
        ctx.note(lookup.marking(Event(planned=planned), *models, usable=not brief.finished), plan)
        return Devised(plan, ctx.store(text, "the goal"))

    async def _read_goal(self, ctx: HopContext) -> tuple[str, Brief]:
        """The goal as its steps will see it, and as the planner does."""
        if ctx.model_for(DEFAULT_MODEL) not in self._models:
            message = f"a goal's steps run on the model {DEFAULT_MODEL}; add one under `models`"
            raise BatonError(Code.PLANNING_FAILED, message)
        step, variables = ctx.step, await ctx.variables()
        assert isinstance(step, GoalStep)
        # A plan that is only to be shown may have no input to render its goal with.
        text = step.goal if ctx.header.plan_only else templates.render_text(step.goal, variables)
        if not text.strip():
            raise BatonError(Code.PLANNING_FAILED, "the goal is empty")
        is_task = ctx.header.bare_goal and ctx.node.scope == ROOT and is_set(ctx.header.input)
        goal = Goal.of(step.goal, variables, await ctx.load(ctx.header.input) if is_task else None)
        prior_failure = await _prior_failure(ctx)
        simple = self._models[ctx.model_for(self._model)].planning == "simple"
        small_worker = self._models[ctx.model_for(DEFAULT_MODEL)].planning == "simple"
        depth = sum(is_planned(node) for _, node in lineage(ctx.state, ctx.hop.node))
        tools = {} if simple else await self._catalogue.specs()
        return text, Brief(
            goal,
            step,
            simple=simple,
            # A second try, or a sample, is of use only if it can come out differently.
            greedy=small_worker and prior_failure is None and step.samples == 1,
            may_delegate=not simple and depth < limits.MAX_GOAL_DEPTH,
            tools={name: spec for name, spec in tools.items() if name != CODE_TOOL},
            prior_failure=prior_failure,
            standalone=ctx.header.plan_only,
        )

    def _models_of(self, ctx: HopContext) -> list[str]:
        """The one that plans, and the one that the plan is written for."""
        return [ctx.model_for(self._model), ctx.model_for(DEFAULT_MODEL)]

    async def _look_up(self, ctx: HopContext, brief: Brief) -> Lookup:
        """The plan is reused whole, since memory's hints make each request for one another."""
        if not ctx.header.HasField("kept"):
            return Lookup()
        tools = {name: [spec.description, spec.parameters] for name, spec in brief.tools.items()}
        gist = [
            [brief.goal.text, brief.goal.shapes, brief.step.output_schema, sorted(tools.items())],
            [self._models_of(ctx), ctx.header.memory.SerializeToString().hex()],
        ]
        reason = brief.prior_failure and brief.prior_failure.reason
        lookup = await ctx.look_up([gist, reason, brief.finished], gist)
        is_invalid = lookup.earlier and not await self._is_valid(lookup.earlier.value_json)
        return Lookup(lookup.identity) if is_invalid else lookup

    async def _obtain(self, ctx: HopContext, brief: Brief) -> tuple[str, bool]:
        """A valid plan as JSON, and whether it came from memory."""
        recalled = await self._memory.recall(ctx, brief)
        if recalled.HasField("reusable") and await self._is_valid(recalled.reusable.plan_json):
            recall.record(ctx, [recall.hint_of(recalled.reusable)])
            return recalled.reusable.plan_json, True
        hints = recall.hints_in(recalled, brief)
        recall.record(ctx, hints)
        plan_json = ""
        try:
            async with (
                background(self._memory.keep_lease(ctx, brief))
                if recalled.you_plan
                else nullcontext()
            ):
                plan_json = await self._write(ctx, brief, hints)
        finally:
            if recalled.you_plan:
                await self._memory.share(ctx, brief, plan_json)
        return plan_json, False

    async def _is_valid(self, plan_json: str) -> bool:
        catalogue = await self._catalogue.names()
        try:
            check_plan(jsonvalue.loads(plan_json), catalogue, planned=True)
        except (BatonError, ValueError) as error:
            log.warning("a remembered plan is no longer valid", reason=str(error))
            return False
        return True

    async def _write(self, ctx: HopContext, brief: Brief, hints: Sequence[recall.Hint]) -> str:
        """Shows the model every tool, unless they turn out to be too much for it."""
        tools = list(brief.tools.values())
        if all_fit(tools, self._models[self._model].known_context_tokens):
            try:
                return await self._draft(ctx, brief, tools, hints)
            except BatonError as error:
                if error.code is not Code.CONTEXT_OVERFLOW or len(tools) <= limits.TOOLS_SHOWN:
                    raise
        about = brief.goal.text
        tools = await self._index.most_relevant(tools, about, limits.TOOLS_SHOWN, ctx.embed)
        return await self._draft(ctx, brief, tools, hints)

    async def _draft(
        self, ctx: HopContext, brief: Brief, tools: Sequence[ToolSpec], hints: Sequence[recall.Hint]
    ) -> str:
        schema = schema_for(brief, [tool.name for tool in tools])
        opening = prompts.opening(brief, tools, hints)
        request = GenerateRequest(
            model=self._model,
            messages=opening,
            schema_json=jsonvalue.dumps(schema),
            params_json=_SIMPLE_PARAMS if brief.simple else "",
        )
        for repairs in range(1 + limits.MAX_PLAN_REPAIRS):
            response = await ctx.generate(request, "plan")
            try:
                if response.flaw:
                    raise BadDraft(response.flaw)
                draft = read_draft(response.message.content, schema, brief)
                plan = compile_draft(draft, brief, await self._catalogue.names())
                return encode_plan(plan).decode()
            except BadDraft as error:
                problems = str(error)
            del request.messages[len(opening) :]
            request.messages.extend(prompts.repair(response.message.content, problems))
            request.repeats = repairs
        raise BatonError(
            Code.PLANNING_FAILED,
            f"the model {self._model} gave no valid plan after {limits.MAX_PLAN_REPAIRS} repairs "
            f"(MAX_PLAN_REPAIRS); use a stronger model, or write a workflow. Last: {problems}",
        )


async def _prior_failure(ctx: HopContext) -> PriorFailure | None:
    scope, attempt = ctx.node.run, ctx.state.nodes[ctx.node.parent].attempt
    if scope.HasField("failure"):
        program = ctx.program_in(ctx.node)
        finished = {
            name: await ctx.load(scope.outputs[name])
            for name, mark in zip(program.order, scope.marks, strict=True)
            if mark in DONE
        }
        return PriorFailure(
            f"{scope.failure.step}: {scope.failure.message}", program.plan, finished
        )
    if attempt.HasField("feedback"):  # Its message quotes the rejected output.
        return PriorFailure(attempt.feedback.message)
    return None
