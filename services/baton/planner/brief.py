"""All that a plan is written from.

A goal template is planned from its own words and the shape of what it refers to. A row's values
stay out of the brief, so they cannot end up in a plan that other rows will run.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from baton.core import ids
from baton.core.jsonvalue import Json
from baton.steps import Plan
from baton.steps.goal import GoalStep
from baton.tools.tool import ToolSpec
from baton.workflows import templates
from baton.workflows.references import references_in

_RECIPE = 2
"""Raise this when plans compiled by earlier releases should no longer be reused."""

_MARKUP = re.compile(r"\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}", re.DOTALL)
_SHAPE_LEVELS = 3
_SHAPE_FIELDS = 30


@dataclass(frozen=True, slots=True)
class Goal:
    """A goal as the planner sees it."""

    text: str
    """The template, if one plan can serve all its renderings. Otherwise the rendered text."""
    shapes: Mapping[str, Json] = field(default_factory=dict)
    """What its placeholders hold, by name: "input.text", or "input" for the whole."""
    brings_input: bool = False
    """The task has an input that the text does not mention, so steps are shown all of it."""

    @classmethod
    def of(cls, template: str, variables: Mapping[str, Json], task_input: Json = None) -> "Goal":
        """`task_input` is given if this goal is the whole task."""
        references = references_in(template, "template")
        if not references and task_input not in (None, {}):
            return cls(templates.render_text(template, {}), {"input": _shape(task_input)}, True)
        if not references or not re.search(r"\w", _MARKUP.sub("", template)):
            # With no words of its own, as in "{{ item }}", each rendering is a different goal.
            return cls(templates.render_text(template, variables))
        shapes = {}
        for variable, key, _ in sorted(references, key=str):
            value = variables.get(variable)
            if key is None:
                shapes[variable] = _shape(value)
            else:
                shapes[f"{variable}.{key}"] = _shape(_field(value, key))
        return cls(template, shapes)


@dataclass(frozen=True, slots=True)
class PriorFailure:
    """Why the goal is being planned again."""

    reason: str
    plan: Plan | None = None
    """The plan that failed. None if it ran through and the caller's checks rejected its result."""
    finished: Mapping[str, Json] = field(default_factory=dict)
    """The outputs of the steps that need not run again."""


@dataclass(frozen=True, slots=True)
class Brief:
    """A goal, what its caller demands, and what its plan may use."""

    goal: Goal
    step: GoalStep
    """The `goal` step, with the caller's checks and schema."""
    simple: bool = False
    """The planner's model is small, and is offered only a short chain of prompts."""
    greedy: bool = False
    """Steps should take their model's likeliest answer."""
    may_delegate: bool = False
    tools: Mapping[str, ToolSpec] = field(default_factory=dict)
    prior_failure: PriorFailure | None = None
    standalone: bool = False
    """The plan is to be a workflow, which has no variable `goal` and must spell it out."""

    @property
    def finished(self) -> Mapping[str, Json]:
        return self.prior_failure.finished if self.prior_failure else {}

    @property
    def demands(self) -> list[str]:
        """The caller's conditions on the result, apart from its schema, in words."""
        lead = {
            "regex": "It matches the regular expression",
            "expr": "With it as `output`, this is true:",
            "python": "With it as `output`, this Python passes:",
            "judge": "A judge finds:",
        }
        demands = [f"{lead[check.kind]} {check.text}" for check in self.step.checks]
        return [f"{lead['regex']} {self.step.pattern}", *demands] if self.step.extract else demands

    @property
    def fingerprint(self) -> str:
        """Equal for briefs that one plan will serve. Empty if the plan is for this task alone."""
        if self.prior_failure or self.standalone:
            return ""
        facts = [
            _RECIPE,
            self.goal.text,
            # Only the outermost kind: rows differ in optional fields, and should share a plan.
            {name: type(shape).__name__ for name, shape in self.goal.shapes.items()},
            [self.demands, self.step.pattern, self.step.output_schema],
            [self.simple, self.greedy, self.may_delegate],
            [(name, self.tools[name].parameters) for name in sorted(self.tools)],
        ]
        return ids.digest_json(facts).hex()


def _field(value: Json, key: str) -> Json:
    return value.get(key) if isinstance(value, dict) else None


def _shape(value: Json, levels: int = _SHAPE_LEVELS) -> Json:
    """The value with the names of types in place of its data."""
    match value:
        case dict():
            fields = list(value.items())[: _SHAPE_FIELDS if levels else 0]
            return {key: _shape(part, levels - 1) for key, part in fields}
        case list():
            return [_shape(part, levels - 1) for part in value[: 1 if levels else 0]]
        case str():
            return "text"
        case bool():
            return "boolean"
        case None:
            return "null"
        case _:
            return "number"
