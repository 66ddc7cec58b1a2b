"""From what a caller asks for to a task's header and plan."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from baton.core import ids, jsonvalue, limits, long_numbers
from baton.core.errors import BatonError, Code
from baton.core.json_size import check_json_size
from baton.core.jsonvalue import Json
from baton.core.numbers import read_float
from baton.engine import values
from baton.engine.values import Blobs
from baton.mesh.v1.baton_pb2 import Header, Value
from baton.v1.task_pb2 import Budget
from baton.v1.task_service_pb2 import Work
from baton.workflows import options
from baton.workflows.plan import Plan
from baton.workflows.program import encode_plan
from baton.workflows.router import Router
from baton.workflows.validation import Catalogue, InvalidPlan, check_plan

GOAL_STEP = "goal"
_CHECKED_GOAL_ATTEMPTS = 2
_WORKFLOW_DEFAULTS = Budget(
    tokens=limits.DEFAULT_BUDGET_TOKENS,
    model_calls=limits.DEFAULT_BUDGET_MODEL_CALLS,
    steps=limits.DEFAULT_BUDGET_STEPS,
)
_GOAL_DEFAULTS = Budget(
    tokens=limits.GOAL_BUDGET_TOKENS,
    model_calls=limits.GOAL_BUDGET_MODEL_CALLS,
    steps=limits.GOAL_BUDGET_STEPS,
)


def budget_message(written: options.Budget) -> Budget:
    """A workflow's budget in the form that tasks carry."""
    return Budget(time_s=written.time or 0, **written.model_dump(exclude={"time"}))


def _settle_budget(requested: Budget, written: options.Budget | None, *, bare_goal: bool) -> Budget:
    """Each limit as the task asks for it, or else as its workflow does, or else the default."""
    budget = Budget()
    budget.MergeFrom(_GOAL_DEFAULTS if bare_goal else _WORKFLOW_DEFAULTS)
    if written:
        budget.MergeFrom(budget_message(written))
    budget.MergeFrom(requested)
    return budget


def parse_json(text: str, field: str, read_long: Callable[[str], Json] = read_float) -> Json:
    """The value of one of a request's JSON fields. `read_long` reads numbers, if any is long."""
    check_json_size(text, field)
    try:
        value = jsonvalue.loads(text)
        return json.loads(text, parse_float=read_long) if long_numbers.may_be_in(text) else value
    except ValueError as error:
        raise BatonError(Code.INVALID_INPUT, f"{field} is not JSON: {error}") from None


def compact_input(input_json: str) -> bytes:
    """A task's input as it is stored, if it is JSON within the limits."""
    data = parse_json(input_json or "{}", "input_json")
    return values.encode(data, "the input", Code.INVALID_INPUT)


def check_name(name: str, field: str) -> None:
    """Refuse an id or a namespace that could not be stored or shown as it is."""
    if len(name) > limits.MAX_ID_CHARS or not name.isprintable():
        message = f"{field} must be at most {limits.MAX_ID_CHARS} printable characters"
        raise BatonError(Code.INVALID_INPUT, message)


def teaches_memory(header: Header) -> bool:
    """Whether a task leaves plans and lessons. A trial must not pass its own to the others."""
    return not (header.memory.skip_write or header.has_trials)


def plan_of_goal(work: Work, catalogue: Catalogue) -> Plan:
    """A goal as a workflow of one step. The caller's checks are that step's, not the planner's."""
    step: dict[str, Json] = {"goal": work.goal}
    if work.checks_json:
        step["checks"] = parse_json(work.checks_json, "checks_json")
    if work.schema_json:
        step["schema"] = parse_json(work.schema_json, "schema_json")
    if len(step) > 1:
        step["attempts"] = _CHECKED_GOAL_ATTEMPTS
    try:
        return check_plan({"steps": {GOAL_STEP: step}}, catalogue)
    except InvalidPlan as invalid:
        message = invalid.message.replace(f"steps.{GOAL_STEP}.", "")
        raise BatonError(Code.INVALID_WORKFLOW, message) from None


class _ForTasks(NamedTuple):
    plan: Value
    blobs: Blobs
    router: Router | None


@dataclass(frozen=True)
class Assignment:
    """Valid work, from which any number of tasks can be made."""

    header: Header
    """The fields that those tasks share."""
    plan: Value
    blobs: Blobs
    scores: Mapping[str, options.Score] = field(default_factory=dict)
    distinct: options.Distinct | None = None

    @classmethod
    def of(cls, work: Work, plan: Plan) -> Self:
        bare_goal = work.HasField("goal")
        if not bare_goal and (work.checks_json or work.schema_json or work.plan_only):
            message = "checks, a schema and plan_only go with a goal; a workflow has its own"
            raise BatonError(Code.INVALID_INPUT, message)
        if not (work.budget.cost >= 0 and work.budget.time_s >= 0):
            raise BatonError(Code.INVALID_INPUT, "a budget's limits must not be negative")
        check_name(work.memory.namespace, "the memory namespace")
        header = Header(
            title=(work.goal or plan.name or work.source_name)[: limits.MAX_TITLE_CHARS],
            budget=_settle_budget(work.budget, plan.budget, bare_goal=bare_goal),
            memory=work.memory,
            bare_goal=bare_goal,
            plan_only=work.plan_only,
            model="" if work.model == ids.DEFAULT_MODEL else work.model,
        )
        blobs = Blobs()
        encoded = blobs.wrap(encode_plan(plan.as_run()))
        return cls(header, encoded, blobs, plan.scores, plan.distinct)

    @property
    def encoded_plan(self) -> bytes:
        return self.plan.data or self.blobs[self.plan.digest]

    @property
    def task_plan(self) -> Value:
        """What each task carries. Its model is chosen as it is made, so it needs no `route`."""
        return self._for_tasks.plan

    @cached_property
    def _for_tasks(self) -> _ForTasks:
        may_route = b'"route":' in self.encoded_plan
        if not may_route or "route" not in (plan := jsonvalue.loads(self.encoded_plan)):
            return _ForTasks(self.plan, self.blobs, None)
        router, blobs = Router(**plan.pop("route")), Blobs()
        return _ForTasks(blobs.wrap(jsonvalue.dumps(plan).encode()), blobs, router)

    def with_header(self, **fields: Any) -> Self:
        kept = {each.name: value for each, value in self.header.ListFields()}
        return replace(self, header=Header(**kept | fields))

    def task(
        self,
        tenant: str,
        task_id: str,
        input_json: str,
        images: Mapping[str, str],
        *,
        at: float,
        entropy: bytes,
        decimal_marks_json: str = "",
    ) -> tuple[Header, Blobs]:
        """One task's header, and the large values that it and the plan refer to.

        The input is not parsed again: it must have been through `compact_input`.
        """
        check_name(task_id, "a task's id")
        blobs = Blobs(self._for_tasks.blobs)
        header = Header()
        header.CopyFrom(self.header)
        header.key, header.run = ids.task_key(tenant, task_id), ids.run_id(at, entropy)
        header.tenant, header.task_id, header.submitted_at = tenant, task_id, at
        header.input.CopyFrom(blobs.wrap(input_json.encode()))
        if (router := self._for_tasks.router) and not header.model:
            header.model = router.model_for(jsonvalue.loads(input_json))
        if images:
            header.images.CopyFrom(blobs.wrap_json(dict(images), "the images"))
        if decimal_marks_json:
            header.decimal_marks.CopyFrom(blobs.wrap(decimal_marks_json.encode()))
        return header, blobs
