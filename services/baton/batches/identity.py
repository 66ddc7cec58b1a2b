"""What makes two batches the same one: the same rows' source, work and models."""

from collections.abc import Mapping

from baton.config.models import PLANNER_MODEL, ModelSettings
from baton.core import ids, jsonvalue
from baton.core.ids import DEFAULT_MODEL
from baton.mesh.v1.baton_pb2 import Header
from baton.steps import program_of
from baton.workflows.submission import Assignment

DECIDES_ANSWERS = {"backend", "model", "path", "tokenizer", "params", "planning"}
"""A stored format, as batches' ids are made from it. The rest is in each row's basis."""


def asks_models(assignment: Assignment) -> bool:
    """If not, only its tools might, so it is the same work whatever the models are."""
    steps = program_of(assignment.encoded_plan).plan.all_steps()
    return any(step.is_open or any(step.named_models()) for step in steps)


def is_same_work(
    fingerprint: str, assignment: Assignment, models: Mapping[str, ModelSettings]
) -> bool:
    """Whether a batch's own work is still what it was when it had that fingerprint."""
    return not asks_models(assignment) or fingerprint == fingerprint_of(assignment, models)


def models_asked(
    assignment: Assignment, models: Mapping[str, ModelSettings]
) -> dict[str, ModelSettings]:
    """Those that the work may ask, in order of name."""
    plan, default = assignment.encoded_plan, assignment.header.model or DEFAULT_MODEL
    implied: tuple[str, ...] = (default, PLANNER_MODEL) if b'"goal":' in plan else (default,)
    if program_of(plan).plan.functions:  # Any of them.
        implied = tuple(models)
    return {
        name: model
        for name, model in sorted(models.items())
        if name in implied or jsonvalue.dumps(name).encode() in plan
    }


def fingerprint_of(assignment: Assignment, models: Mapping[str, ModelSettings]) -> str:
    """A hash of the plan, its options, and the models that it may ask."""
    plan, header = assignment.encoded_plan, Header()
    header.CopyFrom(assignment.header)
    header.ClearField("title")
    asked = [
        f"{name}={model.model_dump_json(include=DECIDES_ANSWERS, exclude_defaults=True)}".encode()
        for name, model in models_asked(assignment, models).items()
    ]
    return ids.digest(plan, header.SerializeToString(deterministic=True), *asked).hex()


def batch_id_of(name: str, fingerprint: str) -> str:
    return "b" + ids.digest(name.encode(), fingerprint.encode(), size=8).hex()
