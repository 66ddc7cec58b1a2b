"""Putting a goal or workflow, and its pictures, in the form that the API takes."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from os import PathLike, fspath
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, Unpack

from pydantic import ValidationError

from baton.client.images import data_url, image_paths, shows_images
from baton.core import ids
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.core.problems import problems_of, suggest
from baton.engine import values
from baton.formats.linking import Linked, WorkflowText
from baton.formats.workflow import read_workflow_text, text_of
from baton.functions.context import reference_to
from baton.steps import Plan
from baton.v1 import task_pb2
from baton.v1.batch_service_pb2 import BatchBudget
from baton.v1.task_service_pb2 import Work
from baton.workflows.options import Budget
from baton.workflows.submission import budget_message, plan_of_goal
from baton.workflows.validation import Catalogue

Workflow: TypeAlias = str | PathLike[str] | Mapping[str, Json] | Callable[..., Any]
"""A file's path, or what the file would hold. Or a Python workflow, itself or as FILE.py:NAME."""


class WorkOptions(TypedDict, total=False):
    """Keyword arguments that say what to do, besides a goal."""

    workflow: Workflow | WorkflowText | None
    """In place of a goal: a path, a dict, or a Python workflow."""
    workflow_name: str | None
    """In place of either: a registered workflow, as "triage" or "triage@2"."""
    checks: Sequence[Mapping[str, Json]] | None
    """With a goal: checks on the answer, as in a workflow. The planner cannot remove them."""
    schema: Mapping[str, Json] | None
    """With a goal: a JSON Schema of the answer."""
    budget: Mapping[str, Json] | None
    """As in a workflow, whose own limits it overrides."""
    model: str | None
    """A configured model that stands in for `default`."""
    namespace: str
    """Which of the tenant's memories to use."""
    read_memory: bool
    """False plans without recalling plans or lessons."""
    write_memory: bool
    """False leaves none behind."""


@dataclass(frozen=True)
class Prepared:
    """Work that is valid as far as a client can tell: it knows no models or tools."""

    work: Work
    plan: Plan = field(default_factory=lambda: Plan.model_construct(steps={}))
    """Empty if only the server reads it."""
    linked: Linked | None = None
    """For a workflow that the client has read."""

    @property
    def name(self) -> str:
        """What stays the same when a workflow is edited. A goal has nothing but its words."""
        work = self.work
        if work.HasField("goal"):
            return f"goal {ids.digest(work.goal.encode(), size=6).hex()}"
        if work.HasField("workflow_name"):
            return work.workflow_name.partition("@")[0]
        if name := self.plan.name:  # A Python workflow's is its function's, less the module.
            return min((f for f in self.plan.functions if f.endswith(f".{name}")), default=name)
        return str(Path(work.source_name).resolve()) if work.source_name else "workflow"

    @property
    def modules(self) -> set[str]:
        """The files and modules of the Python workflows that it names."""
        return self.linked.modules if self.linked else set()

    @property
    def names_registered(self) -> bool:
        """Whether it has sub-workflows that only the server can read."""
        return bool(self.linked and self.linked.unresolved)

    @property
    def may_show_images(self) -> bool:
        is_unseen = self.work.HasField("workflow_name") or self.names_registered or self.modules
        return bool(is_unseen) or any(map(shows_images, self.plan.steps.values()))

    def images_for(self, task_input: Json, at_hand: Collection[str] = ()) -> dict[str, str]:
        """The files that steps' `images` name, as data: URLs by path, but for those `at_hand`."""
        paths = self.image_paths(task_input, at_hand)
        return {name: data_url(name, path) for name, path in paths.items()}

    def image_paths(self, task_input: Json, at_hand: Collection[str] = ()) -> dict[str, Path]:
        if (linked := self.linked) is None:
            return {}
        return image_paths(
            self.plan, task_input, lambda at: Path(linked.document_at(at)[0].name).parent, at_hand
        )


def prepare(goal: str | None, **options: Unpack[WorkOptions]) -> Prepared:
    """Check and pack what a caller asks for."""
    for name in options.keys() - WorkOptions.__optional_keys__:
        raise TypeError(
            f"unexpected argument {name!r}{suggest(name, WorkOptions.__optional_keys__)}"
        )
    workflow, registered = options.get("workflow"), options.get("workflow_name")
    if (given := sum(each is not None for each in (goal, workflow, registered))) != 1:
        message = "give a goal or a workflow" + (", and only one" if given else "")
        raise BatonError(Code.INVALID_INPUT, message)
    if not isinstance(goal, str | None):
        raise TypeError("a goal is text; give a workflow as workflow=")
    work = Work(
        checks_json=to_json(checks, "checks") if (checks := options.get("checks")) else "",
        schema_json=to_json(schema, "the schema") if (schema := options.get("schema")) else "",
        model=options.get("model") or "",
        budget=_budget(options.get("budget") or {}),
        memory=task_pb2.MemoryOptions(
            namespace=options.get("namespace", ""),
            skip_read=not options.get("read_memory", True),
            skip_write=not options.get("write_memory", True),
        ),
    )
    if registered is not None:
        work.workflow_name = registered
        return Prepared(work)
    if goal is not None:
        work.goal = goal
        return Prepared(work, _plan_of_goal(work.SerializeToString()))
    if isinstance(workflow, Mapping):
        work.workflow = to_json(workflow, "the workflow")
    elif isinstance(workflow, WorkflowText):
        work.source_name, work.workflow = workflow
    elif callable(workflow):
        work.source_name, work.workflow = WorkflowText.naming(reference_to(workflow))
    elif workflow is not None:
        work.source_name, work.workflow = text_of(fspath(workflow))
    linked, plan = _linked_as_files_stand(WorkflowText.of(work))
    work.workflow_files.update(linked.files)
    return Prepared(work, plan, linked)


def to_json(value: Json, what: str) -> str:
    return values.encode(value, what, Code.INVALID_INPUT).decode()


@lru_cache(maxsize=32)
def _plan_of_goal(serialized: bytes) -> Plan:
    return plan_of_goal(Work.FromString(serialized), Catalogue())


@lru_cache(maxsize=32)
def _linked(top: WorkflowText) -> tuple[Linked, Plan]:
    linked = Linked(top, read_workflow_text, {})
    return linked, linked.plan(Catalogue())


def _linked_as_files_stand(top: WorkflowText) -> tuple[Linked, Plan]:
    """Parsing costs far more than reading, so it is done again only after a file has changed."""
    linked, plan = _linked(top)
    with suppress(BatonError):
        if all(read_workflow_text(path) == text for path, text in linked.files.items()):
            return linked, plan
    _linked.cache_clear()
    return _linked(top)


def batch_budget_of(limits: Mapping[str, Json] | None) -> BatchBudget | None:
    if limits is None:
        return None
    keys = BatchBudget.DESCRIPTOR.fields_by_name
    for key in limits.keys() - keys:
        message = f"a batch's budget limits {', '.join(keys)}, and not {key!r}"
        raise BatonError(Code.INVALID_INPUT, message)
    checked = _budget(limits)
    return BatchBudget(**{key: getattr(checked, key) for key in keys})


def _budget(limits: Mapping[str, Json]) -> task_pb2.Budget:
    try:
        return budget_message(Budget.model_validate(limits))
    except ValidationError as error:
        causes = "; ".join(map(str, problems_of(error, Budget)))
        raise BatonError(Code.INVALID_INPUT, f"budget: {causes}") from None
