"""A plan: the graph of steps that a person or the planner writes.

`Step` holds what every step can have. Each kind of step is a subclass in `baton.steps`, which adds
its own keys and answers the questions at the end of the class. What needs the whole plan or the
configuration (references, cycles, tool names) is in `validation`.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    ModelWrapValidatorHandler,
    SerializeAsAny,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)
from pydantic_core import InitErrorDetails

from baton.core.durations import Seconds
from baton.core.jsonvalue import Json
from baton.core.problems import KeyPath
from baton.engine.flow import Start
from baton.workflows.options import (
    Budget,
    Check,
    Count,
    DistinctOrExpression,
    Extract,
    Judge,
    JudgedSelection,
    LastMatch,
    Names,
    Part,
    Repeat,
    ScoreName,
    ScoreOrExpression,
    Select,
    Selection,
    StepName,
    Text,
    at_most,
    one_of,
)
from baton.workflows.references import Language
from baton.workflows.router import Router
from baton.workflows.sources import Source, Visible, sources_in

Named = Iterator[tuple[KeyPath, str]]
"""Names that a step uses, each with where it does so."""

_ANY_JUDGE = Judge(criteria="It is correct, complete and clear.")
_CHECK_LANGUAGES: dict[str, Language] = {
    "expr": "expression",
    "python": "python",
    "judge": "template",
}
JUDGING_KEYS = frozenset({"extract", "checks", "attempts", "on_fail", "keep", "timeout"})
"""These decide what becomes of a step's output, and not what is first asked for."""
_WHOLE_STEP = re.compile(r"\{\{\s*steps\.(\w+)\s*\}\}\s*")
_LEADING_KEYS = ("when", "needs", "each", "concurrency", "repeat")


class Step(Part):
    """One piece of work. Give exactly one of the keys that say what kind of step it is."""

    kinds: ClassVar[dict[str, type["Step"]]] = {}
    """Filled in by `baton.steps`."""
    kind: ClassVar[str]
    """The key that makes a step one of this kind."""
    refuses: ClassVar[frozenset[str]] = frozenset()
    """Those of the keys below that make no sense for this kind."""

    when: Text | None = None
    """An expression. If it is false the step is skipped, and its output is null.

    A step whose dependencies were all skipped is skipped too.
    """
    needs: Names = ()
    """Steps to wait for, besides those that this one refers to."""
    each: Text | None = None
    """An expression giving a list. The step runs for every `item`; its output is the list.

    Checks, `attempts`, `samples` and `on_fail` apply to each item, and `when` and `keep` to the
    whole.
    """
    concurrency: Count | None = None
    """The most items of `each` in progress at once. By default, 32."""
    repeat: Repeat | None = None
    """Runs the step in rounds: {max, until, best}."""

    output_schema: dict[str, Json] | None = Field(default=None, alias="schema")
    """The output is JSON of this JSON Schema.

    It constrains decoding, but most servers do not show it to the model. With `extract`, it only
    validates what was extracted. `format` is enforced, and a `$ref` can only point inside it. A
    keyword that would have no effect, such as `nullable`, is an error; `x-` keys are yours.
    """
    extract: Extract | None = None
    """A regular expression, or {last: one}.

    The output is the first group of its first match, or the whole match if it has no group. No
    match fails the attempt.
    """
    checks: Annotated[tuple[Check, ...], at_most("MAX_CHECKS")] = ()
    """Conditions that the output must meet.

    `regex` and `expr` run first, and the first failure ends the attempt.
    """
    attempts: Annotated[Count, at_most("MAX_ATTEMPTS")] | None = None
    """Tries in all. A model's retry sees its last output and why it failed.

    By default 3 for `prompt` and `ask` with `checks`, `schema` or `extract`, 2 for other prompts,
    and otherwise 1. Never fewer than the names in `model`.
    """
    on_fail: Literal["fail", "skip", "accept"] = "fail"
    """When attempts run out: fail the task, skip the step, or accept the last output unverified.

    It never hides `template_failed`, `budget_exceeded`, `outcome_unknown`, `would_repeat`,
    `invalid_config` or `internal`.
    """
    keep: Text | None = None
    """An expression on `output`. If false, the task ends as filtered before later steps start."""
    samples: Annotated[Count, at_most("MAX_SAMPLES")] = 1
    """How many independent tries to run, 32 at once. The step fails if all of them do."""
    select: Select = "vote"
    """Which passing sample is the output: vote, first, judge, all, or {judge: criteria}.

    `vote` takes the most common answer, and of equals the lowest sample's. `first` stops the rest.
    `all` gives a list, in which a failed sample is null, or with `on_fail: accept` its last output.
    """
    timeout: Seconds | None = None
    """Working time for each attempt; for `ask`, how long to wait. Seconds, or 30s, 5m, 2h, 3d.

    Time in a queue or waiting for a person does not count. On `code`, where it is 30 s by default,
    it is the time for the code, and again for each `python` check, up to 30 s.
    """

    @classmethod
    @cache
    def defaults(cls) -> dict[str, Json]:
        """The keys that this kind takes, with their defaults."""
        defaults = {field.alias or name: field.default for name, field in cls.model_fields.items()}
        return {key: default for key, default in defaults.items() if key not in cls.refuses}

    @model_validator(mode="wrap")
    @classmethod
    def _as_its_kind(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> "Step":
        return _of_its_kind(data) if cls is Step and isinstance(data, dict) else handler(data)

    @model_validator(mode="after")
    def _options_suit_each_other(self) -> Self:
        if self.concurrency is not None and self.each is None:
            raise _refusal({"concurrency": "applies only together with each"})
        if self.select != "vote" and self.samples == 1:
            raise _refusal({"select": "applies only when samples is 2 or more"})
        return self

    @model_serializer(mode="wrap")
    def _in_reading_order(self, handler: SerializerFunctionWrapHandler) -> dict[str, Json]:
        """This order is a stored format, since a batch's id is a hash of its plan."""
        data, shared = handler(self), Step.defaults()
        order = sorted(data, key=lambda key: (key not in _LEADING_KEYS, key in shared))
        return {key: data[key] for key in order}

    @property
    def pattern(self) -> str | None:
        """The regular expression of `extract`."""
        return self.extract.last if isinstance(self.extract, LastMatch) else self.extract

    @property
    def is_constrained(self) -> bool:
        """Whether an output can be rejected."""
        return bool(self.checks or self.extract or self.output_schema is not None)

    @property
    def selection(self) -> Selection:
        """How the output is chosen from the samples."""
        return "judge" if isinstance(self.select, JudgedSelection) else self.select

    @property
    def selection_judge(self) -> Judge | None:
        """Who picks the best sample, if `selection` is "judge"."""
        if isinstance(self.select, JudgedSelection):
            return self.select.judge
        return _ANY_JUDGE if self.select == "judge" else None

    def inner_variables(self, around: Visible) -> Visible:
        """What the step's own work sees, given what everything in its plan does."""
        own = {"item": self.each, "sample": self.samples > 1}
        own |= dict.fromkeys(("round", "previous"), self.repeat is not None)
        return around | {name for name, is_defined in own.items() if is_defined}

    def sources(self, around: Visible) -> Iterator[Source]:
        """Everything that the step evaluates, but for its body."""
        inner = self.inner_variables(around)
        yield from sources_in({"when": self.when, "each": self.each}, around, "expression")
        yield from sources_in({"keep": self.keep}, around | {"output"}, "expression")
        yield from self.own_sources(inner)
        if self.repeat:
            review = {"repeat": {"until": self.repeat.until, "best": self.repeat.best}}
            yield from sources_in(review, inner | {"output"}, "expression")
        if judge := self.selection_judge:
            per_item = around | {"item"} if self.each else around
            yield Source(("select", "judge"), judge.criteria, "template", per_item)
        for index, check in enumerate(self.checks):
            if language := _CHECK_LANGUAGES.get(check.kind):
                path = "checks", index, check.kind
                yield Source(path, check.text, language, inner | {"output"})

    def named_models(self) -> Named:
        yield from self.own_models()
        if self.selection_judge:
            yield ("select", "judge", "model"), self.selection_judge.model
        for index, check in enumerate(self.checks):
            if check.judge:
                yield ("checks", index, "judge", "model"), check.judge.model

    # What a kind of step says for itself.

    answers_in_text: ClassVar[bool] = False
    """Whether a `schema` is met by the JSON that its output spells out."""
    keeps_own_time: ClassVar[bool] = False
    """Whether the kind applies `timeout` itself."""
    is_planned: ClassVar[bool] = False
    """Whether a planner writes its body."""
    is_open: ClassVar[bool] = False
    """Whether it may ask models and call tools that the plan does not name."""
    body_sees_around: ClassVar[bool] = False
    """Whether its body sees the steps and variables around it."""
    body_path: ClassVar[KeyPath] = ()
    template_paths: ClassVar[tuple[KeyPath, ...]] = ()
    """Where its own templates are, with * for any key. A Python workflow gives data there."""

    @property
    def start(self) -> Start:
        return Start()

    @property
    def tries(self) -> int:
        """Attempts in all."""
        return self.attempts or 1

    @property
    def speaks_its_output(self) -> bool:
        """Whether all that its model says is its output, word for word."""
        return False

    @property
    def body(self) -> "Plan | None":
        """The steps that are written inside it."""
        return None

    @property
    def body_input(self) -> Json:
        """The template of its body's input, if the body does not see around it."""
        return None

    def own_sources(self, variables: Visible) -> Iterator[Source]:
        return iter(())

    def own_models(self) -> Named:
        return iter(())

    def named_tools(self) -> Named:
        """Names or globs."""
        return iter(())

    def named_images(self) -> Sequence[str]:
        """Templates, which give paths or data: URLs."""
        return ()

    def named_functions(self) -> Named:
        return iter(())

    def with_model(self, model: str) -> Self:
        """The same step, with that model wherever the kind itself asks one."""
        return self


Steps = Annotated[
    dict[StepName, SerializeAsAny[Step]], Field(min_length=1), at_most("MAX_PLAN_STEPS")
]


class Plan(Part):
    """A Baton workflow: steps that run as soon as those they refer to have finished."""

    name: str = ""
    """What to call it."""
    description: str = ""
    """What it is for."""
    steps: Steps
    """The steps, by name: up to 64 letters, digits and underscores, with no digit first."""
    output: Json = None
    """The task's result. Strings in it are templates. By default, the last step's output."""
    budget: Budget | None = None
    """The most that one task may spend. A budget given at submission overrides it, key by key."""
    scores: Annotated[dict[ScoreName, ScoreOrExpression], at_most("MAX_SCORES")] = {}  # noqa: RUF012
    """Measures of the result, by name: an expression, {python: …} or {judge: …}.

    A score is null if it could not be computed or is no number, and if the task was filtered or
    cancelled. A sub-workflow's are not computed.
    """
    distinct: DistinctOrExpression | None = None
    """Filters a batch's near-duplicates: an expression, or {by, similarity, meaning}."""
    route: Router | None = None
    """Chooses each task's `default` model from two. `baton tune --models` writes it."""

    def as_run(self) -> Self:
        """What only looks at results is kept apart, so that editing it changes no work."""
        return self.model_copy(update={"scores": {}, "distinct": None})

    def all_steps(self) -> Iterator[Step]:
        """Its own, and those inside them."""
        for step in self.steps.values():
            yield step
            if body := step.body:
                yield from body.all_steps()

    @property
    def output_step(self) -> str | None:
        """The step whose output is the plan's, unchanged."""
        if self.output is None:
            return next(reversed(self.steps))
        named = isinstance(self.output, str) and _WHOLE_STEP.fullmatch(self.output)
        return named[1] if named else None

    @property
    def functions(self) -> set[str]:
        """The Python workflows that it names."""
        return {name for step in self.all_steps() for _, name in step.named_functions()}

    @property
    def is_open(self) -> bool:
        """Whether it may ask models and call tools that it does not name."""
        return any(step.is_open for step in self.all_steps())

    @property
    def tools(self) -> set[str]:
        """The names and globs of all that it may call."""
        named = {glob for step in self.all_steps() for _, glob in step.named_tools()}
        return named | {"*"} if self.is_open else named

    def with_model(self, model: str) -> Self:
        steps = {name: step.with_model(model) for name, step in self.steps.items()}
        return self.model_copy(update={"steps": steps})


def dump_plan(plan: Plan) -> Json:
    """The plan as it would be written, without defaults. `Plan.model_validate` reads it back."""
    return plan.model_dump(mode="json", by_alias=True, exclude_defaults=True)


def _of_its_kind(data: dict[str, Json]) -> Step:
    kinds = Step.kinds
    given = [key for key in kinds if data.get(key) is not None]
    if len(given) == 1 and data.keys() <= kinds[given[0]].defaults().keys():
        return kinds[given[0]].model_validate(data)
    takers = {key: [name for name, kind in kinds.items() if key in kind.defaults()] for key in data}
    if len(given) != 1 and (unknown := [key for key in data if not takers[key]]):
        findings = [InitErrorDetails(type="extra_forbidden", loc=(k,), input=None) for k in unknown]
        raise ValidationError.from_exception_data("Step", findings)
    kind = one_of(list(kinds), given)
    foreign = {key: names for key, names in takers.items() if names and kind not in names}
    if misplaced := {
        key: f"does not apply to {kind} steps, only to {', '.join(names)} steps"
        for key, names in foreign.items()
        if data[key] not in (None, kinds[names[0]].defaults()[key])
    }:
        raise _refusal(misplaced)
    return kinds[kind].model_validate({key: data[key] for key in data if key not in foreign})


def _refusal(reasons: Mapping[str, str]) -> ValidationError:
    """Raised like this, each finding is reported at its own key."""
    findings = [
        InitErrorDetails(type="value_error", loc=(key,), input=None, ctx={"error": why})
        for key, why in reasons.items()
    ]
    return ValidationError.from_exception_data("Step", findings)
