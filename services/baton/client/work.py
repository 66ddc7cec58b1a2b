"""Putting a goal or workflow, and its pictures, in the form that the API takes.

The workflow language takes as long to import as all the rest of a client. So what needs it is in
`plans` and `images`, which are imported on first use.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, Unpack

from baton.core import ids
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.core.problems import suggest
from baton.engine import values
from baton.formats.linking import Linked, WorkflowText
from baton.formats.tabular.row import Fields
from baton.formats.workflow import read_workflow_text, text_of
from baton.functions.context import reference_to
from baton.v1 import task_pb2
from baton.v1.batch_service_pb2 import BatchBudget
from baton.v1.task_service_pb2 import Work

if TYPE_CHECKING:
    from baton.client.images import Images
    from baton.steps import Plan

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
    linked: Linked | None = None
    """For a workflow that the client has read."""
    is_checked: bool = True
    """False if it is left to the server to validate it, and to say which fields it reads."""

    @cached_property
    def plan(self) -> "Plan":
        """Empty if only the server reads it."""
        from baton.client.plans import plan_of

        return plan_of(self.work, self.linked)

    @property
    def name(self) -> str:
        """What stays the same when a workflow is edited. A goal has nothing but its words."""
        work = self.work
        if work.HasField("goal"):
            return f"goal {ids.digest(work.goal.encode(), size=6).hex()}"
        if work.HasField("workflow_name"):
            return work.workflow_name.partition("@")[0]
        if self.linked and (name := self.linked.name):
            # A Python workflow's is its function's, less the module.
            functions = self.plan.functions if "function" in self.linked.keys else ()
            return min((f for f in functions if f.endswith(f".{name}")), default=name)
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
    def awaits_server(self) -> bool:
        """Whether the server must say which fields of the input it reads."""
        return self.work.HasField("workflow_name") or self.names_registered or not self.is_checked

    @property
    def fields(self) -> Fields:
        """Those of the input that it reads, as far as the client can tell."""
        from baton.client.plans import fields_of

        return fields_of(self.plan)

    @property
    def may_show_images(self) -> bool:
        is_unseen = self.work.HasField("workflow_name") or self.names_registered or self.modules
        return bool(is_unseen or self._images)

    def images_for(self, task_input: Json, at_hand: Collection[str] = ()) -> dict[str, str]:
        """The files that steps' `images` name, as data: URLs by path, but for those `at_hand`."""
        return self._images.urls(task_input, at_hand) if self._images else {}

    def image_paths(self, task_input: Json, at_hand: Collection[str] = ()) -> dict[str, Path]:
        return self._images.paths(task_input, at_hand) if self._images else {}

    @cached_property
    def _images(self) -> "Images | None":
        if not (self.linked and "images" in self.linked.keys):
            return None
        from baton.client.images import Images

        return Images.of(self.plan, self.linked)


def prepare(goal: str | None, **options: Unpack[WorkOptions]) -> Prepared:
    """Check and pack what a caller asks for."""
    return _checked(_packed(goal, options))


def prepare_for_server(goal: str | None, **options: Unpack[WorkOptions]) -> Prepared:
    """Sooner than `prepare`, for a batch: only the server validates a workflow.

    It must be of this release: earlier ones cannot be asked which fields a workflow reads.
    """
    packed = _packed(goal, options)
    if packed.linked and packed.linked.is_whole:
        return replace(packed, is_checked=False)
    return _checked(packed)


def _checked(packed: Prepared) -> Prepared:
    if packed.linked or packed.work.HasField("goal"):
        _ = packed.plan
    return packed


def _packed(goal: str | None, options: WorkOptions) -> Prepared:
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
        return Prepared(work)
    if isinstance(workflow, Mapping):
        work.workflow = to_json(workflow, "the workflow")
    elif isinstance(workflow, WorkflowText):
        work.source_name, work.workflow = workflow
    elif callable(workflow):
        work.source_name, work.workflow = WorkflowText.naming(reference_to(workflow))
    elif workflow is not None:
        work.source_name, work.workflow = text_of(fspath(workflow))
    linked = _linked_as_files_stand(WorkflowText.of(work))
    work.workflow_files.update(linked.files)
    return Prepared(work, linked)


def to_json(value: Json, what: str) -> str:
    return values.encode(value, what, Code.INVALID_INPUT).decode()


@lru_cache(maxsize=32)
def _linked(top: WorkflowText) -> Linked:
    return Linked(top, read_workflow_text, {})


def _linked_as_files_stand(top: WorkflowText) -> Linked:
    """Parsing costs far more than reading, so it is done again only after a file has changed."""
    linked = _linked(top)
    with suppress(BatonError):
        texts = linked.files.items()
        if linked.is_whole and all(read_workflow_text(path) == text for path, text in texts):
            return linked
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
    if not limits:
        return task_pb2.Budget()
    from baton.client.plans import budget_of

    return budget_of(limits)
