"""The costly part of accepting work. It may run in the offloader's child, so it imports little."""

import os
import time
from typing import NamedTuple

from baton.core import jsonvalue
from baton.core.errors import BatonError, Code
from baton.core.long_numbers import rounding_marks
from baton.engine.values import Blobs
from baton.formats.linking import Linked, Registered, WorkflowText
from baton.formats.plan_text import write_workflow
from baton.formats.yaml_file import parse_yaml
from baton.mesh.v1.baton_pb2 import Header
from baton.scores.rubric import rubric_of, write_rubric
from baton.steps import program_of
from baton.v1.task_service_pb2 import SubmitTaskRequest, Work
from baton.workflows.submission import Assignment, compact_input, parse_json, plan_of_goal
from baton.workflows.validation import Catalogue


class Outline(NamedTuple):
    """A valid workflow's own name, and the fields of the input that it reads."""

    name: str
    required_fields: list[str]
    optional_fields: list[str]
    tools: list[str]
    """The names and globs of those that it may call."""


class Unresolved(NamedTuple):
    """Registered workflows that must be looked up before the work can be validated."""

    names: frozenset[str]


def assignment_of(
    work: Work, registered: Registered, catalogue: Catalogue
) -> Assignment | Unresolved:
    if work.model:
        catalogue = catalogue.with_default(work.model)
    if work.goal.strip():
        return Assignment.of(work, plan_of_goal(work, catalogue))
    if not work.HasField("workflow"):
        raise BatonError(Code.INVALID_INPUT, "give a goal, a workflow or a workflow's name")
    linked = _linked(work, registered)
    if linked.unresolved:
        return Unresolved(frozenset(linked.unresolved))
    return Assignment.of(work, linked.plan(catalogue))


def outline_of(assignment: Assignment) -> Outline:
    program = program_of(assignment.encoded_plan)
    fields = sorted(program.input_fields), sorted(program.optional_fields)
    return Outline(program.plan.name, *fields, sorted(program.plan.tools))


def standalone_text(work: Work) -> str:
    """A valid workflow's text, in need of no file. Registered names stay as they are."""
    linked = _linked(work, {})
    if not linked.files:
        return work.workflow
    text = write_workflow(linked.plan(Catalogue()))
    parse_yaml(text, "the workflow with its files", Code.INVALID_WORKFLOW)  # It may be too large.
    return text


def task_of(
    assignment: Assignment, tenant: str, request: SubmitTaskRequest
) -> tuple[Header, Blobs]:
    input_json = compact_input(request.input_json).decode()
    marks = rounding_marks(request.input_json)
    header, blobs = assignment.task(
        tenant,
        request.task_id or os.urandom(16).hex(),
        input_json,
        request.images,
        at=time.time(),
        entropy=os.urandom(9),
        decimal_marks_json=jsonvalue.dumps(marks) if marks else "",
    )
    if assignment.scores:
        header.rubric.CopyFrom(blobs.wrap(write_rubric(rubric_of(assignment.scores)).encode()))
    return header, blobs


def is_same_input(one_json: str, other_json: str) -> bool:
    """Whatever their spacing, and the order of their keys."""
    one, other = (parse_json(text or "{}", "input_json") for text in (one_json, other_json))
    return bool(one == other)


def _linked(work: Work, registered: Registered) -> Linked:
    def sent_file(path: str) -> str:
        if path not in work.workflow_files:
            advice = "send its text in workflow_files, or register it and give its name"
            message = f"the file {path} did not come with the workflow; {advice}"
            raise BatonError(Code.INVALID_WORKFLOW, message)
        return work.workflow_files[path]

    return Linked(WorkflowText.of(work), sent_file, registered)
