"""The parts that steps of any kind are written with: checks, scores, judges, loops and budgets."""

import re
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Annotated, Any, Literal, Self, TypeAlias, cast, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainSerializer,
    Tag,
    model_validator,
)

from baton.core import limits
from baton.core.durations import Seconds
from baton.core.ids import DEFAULT_MODEL

CheckKind: TypeAlias = Literal["regex", "expr", "python", "judge"]
Selection: TypeAlias = Literal["vote", "first", "judge", "all"]


def _identifier(of: str, name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or len(name) > limits.MAX_STEP_NAME_CHARS:
        raise ValueError(
            f"a {of}'s name is letters, digits and underscores, does not start with a digit, "
            f"and has at most {limits.MAX_STEP_NAME_CHARS} characters"
        )
    return name


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _short_for(key: str, part: type[BaseModel]) -> BeforeValidator:
    """Lets a text stand for the part that has it under that key."""
    return BeforeValidator(
        lambda value: {key: value} if isinstance(value, str) else value,
        json_schema_input_type=str | part,
    )


def form_of(value: object) -> str:
    return "structure" if isinstance(value, list | tuple | dict | BaseModel) else "text"


def at_most(limit: str) -> BeforeValidator:
    """A bound on a number or a length, which names the limit and spares checking each entry."""
    most: int = getattr(limits, limit)

    def check(value: Any) -> Any:
        size = len(value) if isinstance(value, list | tuple | dict) else value
        if isinstance(size, int) and size > most:
            raise ValueError(f"is more than {limit} ({most:,})")
        return value

    return BeforeValidator(check)


Text = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(strict=True, ge=1, le=limits.MAX_COUNT)]
Turns = Annotated[Count, at_most("MAX_TURNS")]
StepName = Annotated[str, AfterValidator(partial(_identifier, "step"))]
ScoreName = Annotated[str, AfterValidator(partial(_identifier, "score"))]
ONE_OR_MORE = BeforeValidator(_listed, json_schema_input_type=str | list[str])
Names = Annotated[
    tuple[Text, ...],
    ONE_OR_MORE,
    PlainSerializer(lambda names: names[0] if len(names) == 1 else list(names), when_used="json"),
]


class Part(BaseModel):
    """Any mapping in a workflow. Its attributes' docstrings go into the editors' JSON Schema."""

    model_config = ConfigDict(frozen=True, extra="forbid")


def one_of(kinds: Sequence[str], given: Sequence[str]) -> str:
    """The only one given. Raises ValueError."""
    if len(given) != 1:
        found = " and ".join(given) or "none"
        raise ValueError(f"needs exactly one of {', '.join(kinds)}, and has {found}")
    return given[0]


class Budget(Part):
    """The most that one task may spend, over all its branches and subtasks.

    No call starts once a limit is known to be reached. So each step, item or sample that was
    running may pass it by one call, or by all the calls of one tool or judge.
    """

    tokens: Count | None = None
    """Input and output tokens together."""
    cost: Annotated[float, Field(gt=0, strict=True, allow_inf_nan=False)] | None = None
    """Money, at the prices configured for the models."""
    model_calls: Count | None = None
    """Calls to a model, failed attempts included."""
    steps: Count | None = None
    """Steps started. Each item, sample and round is one, and so is a group, besides its steps."""
    time: Seconds | None = None
    """Work along the longest path: seconds, or 30s, 5m, 2h, 3d.

    Waits for a model count. Time in a queue, downtime and waiting for a person do not.
    """


class Judge(Part):
    """A model's opinion."""

    criteria: Text
    """What a good output is like. A template."""
    model: Text = DEFAULT_MODEL
    """The model that judges."""


_JudgeOrCriteria = Annotated[Judge, _short_for("criteria", Judge)]


class JudgedSelection(Part):
    """A model picks the best sample."""

    judge: _JudgeOrCriteria
    """The criteria, or {criteria, model}."""


class LastMatch(Part):
    """The last match counts, for a model that corrects itself."""

    last: Text
    """A regular expression."""


class Check(Part):
    """A condition on a step's output. Give exactly one key."""

    regex: Text | None = None
    """A regular expression that must match somewhere in the output, or in its JSON."""
    expr: Text | None = None
    """An expression that must be true. An error in it fails the check."""
    python: Text | None = None
    """Python that must not raise, run in the sandbox."""
    judge: _JudgeOrCriteria | None = None
    """Criteria that a model must find met, or {criteria, model}."""

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        _ = self.kind
        return self

    @cached_property
    def kind(self) -> CheckKind:
        """Which key was given."""
        kinds = get_args(CheckKind)
        return cast(CheckKind, one_of(kinds, [k for k in kinds if getattr(self, k) is not None]))

    @property
    def text(self) -> str:
        """The check as it was written."""
        return self.judge.criteria if self.judge else str(getattr(self, self.kind))

    @property
    def needs_verifier(self) -> bool:
        """Whether it takes a sandbox or a model."""
        return self.kind in ("python", "judge")


class Score(Part):
    """A measure of a task that has ended, which no model of the task sees. Give exactly one key."""

    expr: Text | None = None
    """An expression that gives a number. True is 1."""
    python: Text | None = None
    """Python, run in the sandbox, that sets `score`, ends in an expression, or asserts.

    A failed `assert` gives 0. Code that asserts and sets no `score` gives 0 if it fails in any way,
    and otherwise 1, or the expression that it ends in.
    """
    judge: _JudgeOrCriteria | None = None
    """Criteria, or {criteria, model}. The score is 1 if a model finds them met, and otherwise 0.

    Its `default` is the configured model, whatever `--model` says. Its calls are outside the task's
    usage and budget, and a batch counts them in `scoring_usage`.
    """

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        kinds = list(Score.model_fields)
        one_of(kinds, [kind for kind in kinds if getattr(self, kind) is not None])
        return self


ScoreOrExpression = Annotated[Score, _short_for("expr", Score)]
_Share = Annotated[float, Field(gt=0, le=1, strict=True)]


class Distinct(Part):
    """In a batch, a row that repeats an earlier one ends as filtered."""

    by: Text = "output"
    """An expression on `output` and `input`, which gives what is compared.

    Of a list or an object, the values are compared.
    """
    similarity: _Share = 0.8
    """The share of three-word runs in common, ignoring case and punctuation. 1 means equal.

    Symbols and the signs of arithmetic count. In scripts without spaces, each character is a word.
    """
    meaning: _Share | None = None
    """If given, rows whose embeddings have at least this cosine are duplicates too.

    An embedding model reads only the start of a long text.
    """


DistinctOrExpression = Annotated[Distinct, _short_for("by", Distinct)]


class Repeat(Part):
    """Runs a step in rounds. Each sees `round`, from 0, and the last one's output as `previous`.

    Checks, `attempts` and `timeout` apply to each round. One that runs out of attempts fails or
    skips the step, or with `on_fail: accept` the loop goes on from its rejected output. Each item
    and each sample has a loop of its own.
    """

    max: Annotated[Count, at_most("MAX_ROUNDS")]
    """The most rounds. Reaching it is no failure."""
    until: Text | None = None
    """An expression on a round's `output`. No round follows once it is true."""
    best: Text | None = None
    """An expression on a round's `output`. The round with the greatest number gives the result.

    Of equals it is the earliest. Without `best`, it is the last round.
    """


Extract = Annotated[
    Annotated[Text, Tag("text")] | Annotated[LastMatch, Tag("structure")], Discriminator(form_of)
]
Select = Annotated[
    Annotated[Selection, Tag("text")] | Annotated[JudgedSelection, Tag("structure")],
    Discriminator(form_of),
]
