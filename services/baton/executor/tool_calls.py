"""Calling a tool. Every call, whether a step's or a model's, passes the one gate here."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, nullcontext
from typing import NamedTuple

from baton.core import ids, jsonvalue, limits
from baton.core.chats import parse_arguments
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.engine.outcomes import Asked, Failed, Intends, Outcome, Returned
from baton.engine.tree import ROOT
from baton.engine.values import is_set
from baton.executor.host import HopHost
from baton.executor.metrics import count_tool_call
from baton.executor.places import Places
from baton.sandbox import Sandbox
from baton.steps.shared import questions
from baton.steps.shared.conversation import log_entry
from baton.steps.shared.performing import Lookup, Variables
from baton.tools import policy, versions
from baton.tools.builtin import NEVER_REUSED
from baton.tools.tool import ToolContext
from baton.tools.toolbox import Toolbox
from baton.v1.delta_pb2 import Delta
from baton.v1.event_pb2 import Event
from baton.v1.task_pb2 import (
    QUESTION_KIND_APPROVAL,
    QUESTION_KIND_OUTCOME_UNKNOWN,
    Error,
    Question,
)
from baton.worker.context import HopContext
from baton.worker.labels import label_of

_ANSWERS = frozenset({Code.TOOL_FAILED, Code.TIMEOUT, Code.DENIED})
"""The errors that came from a tool or a person, and that a later run of the row may reuse."""
_ANNOUNCED_BYTES = 64 * limits.KIB


class _Call(NamedTuple):
    name: str
    args: Json
    arguments_json: str
    """As it was written, which by a model need not be JSON."""
    by_model: bool = False


class NotYet(Exception):
    """The call needs a person's word or a claim before it can have a result."""

    def __init__(self, outcome: Asked | Intends) -> None:
        self.outcome = outcome


class ToolCaller:
    """Performs the call hops of one pool."""

    def __init__(self, toolbox: Toolbox, sandbox: Sandbox) -> None:
        self._toolbox = toolbox
        self._sandbox = sandbox
        self._places = Places(toolbox.workers)

    def readiness(self, tool: str, branches: int) -> bool | None:
        """See `leg.Readiness`."""
        spec = self._toolbox.specs.get(tool)
        if spec is None or not spec.side_effects:
            return None
        may_wait = self._toolbox.needs_worker(tool) and not self._places.are_plenty(branches)
        return None if may_wait else not spec.idempotent

    async def for_step(
        self, ctx: HopContext, args: Json, variables: Variables
    ) -> tuple[Json, BatonError | None]:
        """A call that the workflow itself makes. Gives its entry for the log, and its error."""
        return await self._call(ctx, _Call(ctx.hop.tool, args, jsonvalue.dumps(args)), variables)

    async def for_model(self, ctx: HopContext, variables: Variables) -> Outcome:
        """A call that a model asked for. An error goes back to the model, unless it is a crash."""
        asked = (await ctx.load(ctx.node.attempt.transcript))["pending"][ctx.hop.call]
        call = _Call(asked["name"], parse_arguments(asked["arguments"]), asked["arguments"], True)
        logged, error = await self._call(ctx, call, variables)
        if error and error.code is Code.CRASHED:  # The model would make the call again, blindly.
            return Failed.of(error)
        return Returned(ctx.store_transcript(logged))

    async def _call(
        self, ctx: HopContext, call: _Call, variables: Variables
    ) -> tuple[Json, BatonError | None]:
        """The call's entry for the tool log, and its error."""
        name, began, event = call.name, time.monotonic(), Event()
        called = event.tool_called
        result = failure = None
        known, lookup = name if name in self._toolbox.specs else None, Lookup()
        try:
            call = self._convert(ctx, call)
            lookup = await self._look_up(ctx, call)
            if lookup.earlier:
                result = self._reuse(ctx, lookup, lookup.earlier.tool_called.error)
            else:
                result = await self._result(ctx, call, variables)
                count_tool_call(known, None, time.monotonic() - began)
        except BatonError as error:
            if not lookup.earlier:
                count_tool_call(known, error.code, time.monotonic() - began)
            if error.code in (Code.BUDGET_EXCEEDED, Code.WOULD_REPEAT):
                raise
            if error.code is Code.OUTCOME_UNKNOWN:
                raise NotYet(Asked(_doubt(call, error.message))) from None
            failure = error
            called.error.CopyFrom(
                Error(code=error.code, message=error.message, traceback=error.traceback)
            )
        called.tool, called.arguments_json = name, call.arguments_json
        event.duration_s = time.monotonic() - began
        if not failure or failure.code in _ANSWERS:
            models = map(ids.model_callee, sorted(set(ctx.models_asked)))
            lookup.marking(event, ids.tool_callee(name), *models, usable=not failure)
        ctx.note(event, None if failure else ctx.store(result, "the tool's result"))
        return log_entry(name, call.args, result, failure.message if failure else None), failure

    def _convert(self, ctx: HopContext, call: _Call) -> _Call:
        """The call as the policy, a person, the tool and the trail will all see it."""
        name, given, written, by_model = call
        if name != ctx.hop.tool:
            raise BatonError(Code.TOOL_FAILED, f"there is no tool named {name} for this step")
        if ctx.hop.answer.HasField("value_json"):
            return call
        args = self._toolbox.convert(name, given, written if by_model else None)
        return _Call(name, args, written if args == given else jsonvalue.dumps(args))

    async def _look_up(self, ctx: HopContext, call: _Call) -> Lookup:
        """Besides its arguments, a call is known by whatever else Baton can see that it reads."""
        header, name = ctx.header, call.name
        if not header.HasField("kept") or name in NEVER_REUSED:
            return Lookup()
        if (
            policy.decide(ctx.mesh.settings.policy, name, call.args, header.tenant).verdict
            == "deny"
        ):
            return Lookup()
        texts = set(_texts_in(call.args))
        pictures = await ctx.load(header.images) if is_set(header.images) else {}
        asked = [name, call.args, [url for path, url in pictures.items() if path in texts]]
        if self._toolbox.takes_context(name):
            memory = header.memory.SerializeToString().hex()
            asked += await ctx.input(), pictures, header.model, memory
        if self._toolbox.specs[name].side_effects:
            return await ctx.look_up(asked)
        return await ctx.earlier_runs.look_up(ctx, [*asked, versions.of_files(texts)], reads=True)

    def _reuse(self, ctx: HopContext, lookup: Lookup, error: Error) -> Json:
        if error.code:
            raise BatonError(Code.parse(error.code), error.message, traceback=error.traceback)
        ctx.acted = self._toolbox.specs[ctx.hop.tool].side_effects
        return lookup.value

    async def _result(self, ctx: HopContext, call: _Call, variables: Variables) -> Json:
        name = call.name
        answer = ctx.hop.answer
        questions.raise_if_refused(answer, f"the call to {name}")
        if answer.HasField("value_json"):  # A person has found out how an earlier call went.
            ctx.acted = True
            return jsonvalue.loads(answer.value_json)
        decision = policy.decide(ctx.mesh.settings.policy, name, call.args, ctx.header.tenant)
        if decision.verdict != "permit":  # Nobody is asked about a call that cannot be made.
            await self._toolbox.check(name, call.args)
        spec = self._toolbox.specs[name]
        if spec.side_effects and decision.verdict != "deny":
            await ctx.earlier_runs.refuse_to_repeat(ctx, name, call.arguments_json)
        _obey(ctx, call, decision)
        needs_place = self._toolbox.needs_worker(name)
        if spec.side_effects and not ctx.claimed:
            if needs_place and not ctx.hop.claim:
                await self._places.reserve(ctx)
            cause = f"a worker stopped while it was calling {name}"
            raise NotYet(Intends(None if spec.idempotent else _doubt(call, cause)))
        async with self._places.holding(ctx) if needs_place else nullcontext():
            is_watched = ctx.header.key in ctx.mesh.audience
            async with _announced(ctx, call) if is_watched else nullcontext():
                result = await self._make(ctx, call, variables)
        ctx.acted = spec.side_effects
        return result

    async def _make(self, ctx: HopContext, call: _Call, variables: Variables) -> Json:
        if not self._toolbox.takes_context(call.name):
            return await self._toolbox.call(call.name, call.args, None)
        host = HopHost(ctx, self._sandbox)
        context = await _context(ctx, variables, host)
        try:
            return await self._toolbox.call(call.name, call.args, context)
        finally:
            await host.settle()


@asynccontextmanager
async def _announced(ctx: HopContext, call: _Call) -> AsyncIterator[None]:
    """Tell the task's watchers that the tool is at work, for the length of a block."""
    is_small = len(call.arguments_json.encode()) <= _ANNOUNCED_BYTES
    about = Delta(tool=call.name, arguments_json=call.arguments_json if is_small else "")
    async with ctx.mesh.audience.outlet(ctx.header.key, label_of(ctx, 0, about)) as outlet:
        await outlet.begin()
        yield
        await outlet.finish()


async def _context(ctx: HopContext, variables: Variables, host: HopHost) -> ToolContext:
    return ToolContext(
        idempotency_key=(ctx.hop.origin or ctx.hop.id).hex(),
        task_id=ctx.header.task_id,
        tenant=ctx.header.tenant,
        input=variables["input"] if "input" in variables else await ctx.input(),
        step=ctx.node.step if ctx.node.scope == ROOT else ctx.path,
        item=variables.get("item"),
        sample=variables.get("sample", 0),
        _host=host,
    )


def _texts_in(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(each)


def _obey(ctx: HopContext, call: _Call, decision: policy.Decision) -> None:
    name = call.name
    if decision.verdict == "ask" and ctx.hop.answer.approve:
        return
    event = Event()
    decided = event.policy_decided
    decided.tool, decided.call_hash = name, decision.call_hash
    decided.decision, decided.rule = decision.verdict, decision.rule
    ctx.note(event)
    if decision.verdict == "deny":
        raise BatonError(Code.DENIED, f"the policy denies this call to {name} ({decision.rule})")
    if decision.verdict == "ask":
        question = Question(
            kind=QUESTION_KIND_APPROVAL,
            text=f"May {name} be called? ({decision.rule})",
            tool=name,
            arguments_json=call.arguments_json,
        )
        raise NotYet(questions.asking(question, decision.timeout_s))


def _doubt(call: _Call, cause: str) -> Question:
    return Question(
        kind=QUESTION_KIND_OUTCOME_UNKNOWN,
        text=f"outcome unknown: {cause}",
        tool=call.name,
        arguments_json=call.arguments_json,
    )
