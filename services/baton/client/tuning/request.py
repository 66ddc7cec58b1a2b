"""What a caller asks of a tuning, checked as far as it can be before there is a connection."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn, TypedDict, Unpack

from baton.client.connection import FilePath
from baton.client.rows import Encoding, Rows, RowSource, Sheet
from baton.client.tuning.drafts import Asker, Draft, askers_in
from baton.client.work import Workflow, prepare
from baton.core.errors import BatonError, Code
from baton.core.lists import listed
from baton.core.problems import suggest
from baton.scores.naming import chosen_score

SPENDING = ("model_calls", "tokens", "cost")
"""What a budget can limit."""
_LEAST_ROUNDS = 8


class TuneOptions(TypedDict, total=False):
    """Keyword arguments of `tune`, besides the workflow and the rows."""

    score: str | None
    """The one to raise, or to keep. It may be left out if the workflow has only one."""
    output: FilePath | None
    """The file to write the workflow to."""
    steps: Sequence[str] | None
    """Change only these prompts, goals or speakers. By default, every prompt and goal."""
    rounds: int | None
    """How many changes to try."""
    model: str | None
    """A configured model that stands in for `default`."""
    proposer: str | None
    """The model that writes instructions. By default, the same."""
    models: Sequence[str] | None
    """A cheaper model and a better one, to route rows between. The prompts are then left alone."""
    keep: float | None
    """With `models`: the share of the better model's score to keep. By default, 0.95."""
    confidence: float | None
    """With `models`: how sure it must be of keeping that on new rows. By default, 0.8."""
    by: Sequence[str] | None
    """With `models`: fields to go by, such as "input.topic", besides those that the steps read."""
    budget: Mapping[str, float] | None
    """The most `model_calls`, `tokens` or `cost` that the whole tuning may spend."""
    allow_side_effects: bool
    """Go ahead, although every run of a row may act on the world or ask a person."""
    encoding: Encoding
    sheet: Sheet
    limit: int | None
    fresh: bool
    """Forget the results of earlier runs."""


class Routing(NamedTuple):
    """What is wanted of a route."""

    small: str
    large: str
    keep: float = 0.95
    confidence: float = 0.8
    by: Sequence[str] = ()


class Request:
    """A workflow that can be tuned, its rows, and the options."""

    def __init__(self, workflow: Workflow, rows: Rows, **options: Unpack[TuneOptions]) -> None:
        known = TuneOptions.__optional_keys__
        for name in options.keys() - known:
            raise TypeError(f"unexpected argument {name!r}{suggest(name, known)}")
        self.options = options
        self.prepared = prepared = prepare(None, workflow=workflow, model=options.get("model"))
        self.draft = Draft(prepared.work.source_name or "workflow", prepared.work.workflow)
        if not isinstance(self.draft.data, dict):
            _refuse("tune rewrites YAML. To route a Python workflow, make it a step of a YAML one")
        self.score = self._score(options.get("score"))
        self.budget = _budget(options.get("budget") or {})
        self.output = _writable(options.get("output"))
        self.routing = _routing(options)
        self.askers = [] if self.routing else self._askers(listed(options.get("steps")))
        self.rounds = options.get("rounds") or max(_LEAST_ROUNDS, 2 * len(self.askers))
        limit, encoding = options.get("limit"), options.get("encoding")
        self.source = RowSource(prepared, rows, limit, encoding, sheet=options.get("sheet"))
        if self.output and self.output.resolve() in map(Path.resolve, self.source.paths):
            _refuse(f"the workflow would replace {self.output}, which holds the rows")
        parts = map(Path, [*prepared.work.workflow_files, *prepared.modules])
        if self.output and self.output.resolve() in map(Path.resolve, parts):
            _refuse(f"the workflow would replace {self.output}, which is one of its own steps")

    def _score(self, name: str | None) -> str:
        plan = self.prepared.plan
        if name and plan.functions:  # A Python step may set its own.
            return name
        if not plan.scores:
            _refuse("the workflow has no `scores`, so nothing would say what is better")
        return chosen_score(name, plan.scores, "workflow")

    def _askers(self, names: Sequence[str]) -> list[Asker]:
        """A speaker must be named, since one that plays the customer could learn to be easy."""
        known = {asker.name: asker for asker in askers_in(self.draft.data)}
        if not known:
            _refuse("the workflow's own file has no prompt, goal or dialogue to tune")
        names = names or [name for name, asker in known.items() if asker.kind != "speaker"]
        if not names or {*names} - known.keys():
            _refuse(f"give --step, with any of: {', '.join(known)}")
        return [known[name] for name in dict.fromkeys(names)]


def _routing(options: TuneOptions) -> Routing | None:
    given = {name for name, value in options.items() if value not in (None, [])}
    if "models" not in given:
        if given & {"keep", "confidence", "by"}:
            _refuse("--keep, --confidence and --by go with --models")
        return None
    if given & {"steps", "rounds", "model", "proposer"}:
        _refuse("--models changes no prompt, and takes no --step, --rounds, --model or --proposer")
    models = [name.strip() for each in listed(options["models"]) for name in each.split(",")]
    if len(models) != 2 or len({*filter(None, models)}) != 2:
        _refuse("--models names two models, the cheaper first, as in small,large")
    shares = {k: v for k in ("keep", "confidence") if (v := options.get(k)) is not None}
    by = [name.removeprefix("input.") for name in listed(options.get("by"))]
    wanted = Routing(*models)._replace(by=by, **shares)  # type: ignore[arg-type]
    if not 0 < wanted.keep <= 1:
        _refuse("--keep is a share above 0 and at most 1, such as 0.95")
    if not 0.5 <= wanted.confidence < 1:
        _refuse("--confidence is at least 0.5 and below 1")
    return wanted


def _budget(limits: Mapping[str, float]) -> Mapping[str, float]:
    for key, limit in limits.items():
        if key not in SPENDING:
            _refuse(f"a tuning's budget limits {', '.join(SPENDING)}, and not {key}")
        if type(limit) not in (int, float) or not 0 < limit < math.inf:
            _refuse(f"budget: {key} must be a positive number")
    return limits


def _writable(output: FilePath | None) -> Path | None:
    if output is None:
        return None
    path = Path(output)
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        _refuse(f"{path}: cannot be written")
    return path


def _refuse(message: str) -> NoReturn:
    raise BatonError(Code.INVALID_INPUT, message)
