"""What a client validates for itself, knowing no models or tools."""

from collections.abc import Mapping
from functools import lru_cache

from pydantic import ValidationError

from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.core.problems import problems_of
from baton.formats.linking import Linked
from baton.formats.tabular.row import Fields
from baton.steps import Plan, Program
from baton.v1 import task_pb2
from baton.v1.task_service_pb2 import Work
from baton.workflows.options import Budget
from baton.workflows.submission import budget_message, plan_of_goal
from baton.workflows.validation import Catalogue


def plan_of(work: Work, linked: Linked | None) -> Plan:
    """That of a goal or of a workflow that was read, and otherwise an empty one."""
    if linked:
        return _plan_of_workflow(linked)
    if work.HasField("goal"):
        return _plan_of_goal(work.SerializeToString())
    return Plan.model_construct(steps={})


def fields_of(plan: Plan) -> Fields:
    program = Program.of(plan)
    return Fields(program.input_fields, program.optional_fields)


def budget_of(limits: Mapping[str, Json]) -> task_pb2.Budget:
    try:
        return budget_message(Budget.model_validate(limits))
    except ValidationError as error:
        causes = "; ".join(map(str, problems_of(error, Budget)))
        raise BatonError(Code.INVALID_INPUT, f"budget: {causes}") from None


@lru_cache(maxsize=32)
def _plan_of_workflow(linked: Linked) -> Plan:
    return linked.plan(Catalogue())


@lru_cache(maxsize=32)
def _plan_of_goal(serialized: bytes) -> Plan:
    return plan_of_goal(Work.FromString(serialized), Catalogue())
