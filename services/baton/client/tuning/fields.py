"""Which of the input's fields are the work, and which are its right answer.

New rows lack the right answer, so a route leaves out a field that only a score, a check or a later
grading step reads, and an object that a score reads too. Of a step that is given the whole input,
it takes the fields whose words are in the task's first request to a model.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from baton.core import jsonvalue
from baton.core.jsonvalue import Json
from baton.formats.tabular.row import folded
from baton.steps import Plan, Program, Step
from baton.workflows.program import shares_input
from baton.workflows.references import TASK_VARIABLES, references_in
from baton.workflows.sources import Source, source_of, sources_in

_WORDS_SOUGHT = 50
_SHARE_FOUND = 0.8


class Fields(NamedTuple):
    """Of the input, as the rows spell them."""

    named: set[str]
    """Those that lead to what a model is asked. One that only grades its answer does not."""
    unnamed: set[str]
    """All the others, if such a step is given the input whole, as a Python workflow is."""
    answers: set[str]
    """Those that the score reads, and that are no part of the work."""
    labels: set[str]
    """Those that may hold a right answer, by any score."""

    @property
    def worked_on(self) -> list[str]:
        return sorted(self.named | self.unnamed)


def fields_of(plan: Plan, score: str, inputs: Sequence[Json]) -> Fields:
    rows = [each for each in inputs if isinstance(each, dict)]
    given, read = {name for row in rows for name in row}, _read_for_models(plan)
    named = {name for name in read if name is not None}
    unnamed = given - named if None in read else set()
    answers, labels = set[str](), set[str]()
    for name, each in plan.scores.items():
        spellings = {folded(field) for field in _read_by([source_of(each)]) if field}
        scored = {field for field in given if folded(field) in spellings}
        # A judge reads the work as often as the answer.
        own = scored - named - (unnamed if each.judge else set())
        labels |= own | {f for f in scored if any(_has_parts(row.get(f)) for row in rows)}
        answers = own if name == score else answers
    return Fields(named, unnamed, answers, labels)


def _has_parts(value: Json) -> bool:
    """Then the steps may read one, and the score another."""
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_has_parts, value)))


def _read_for_models(plan: Plan, *, is_all_used: bool = False) -> set[str | None]:
    """By the steps that ask a model, and those that they wait for."""
    dependencies = Program.of(plan).dependencies
    asking = {name for name, step in plan.steps.items() if _asks(step)}
    used, newest = set(plan.steps if is_all_used else ()), asking
    while newest := {earlier for name in newest for earlier in dependencies[name]} - used:
        used |= newest
    read = _read_by(sources_in(plan.output, TASK_VARIABLES) if is_all_used else ())
    for name in asking | used:
        step = plan.steps[name]
        read |= _read_by(sources_in([step.when, step.each], TASK_VARIABLES, "expression"))
        if step.body and shares_input(step):
            read |= _read_for_models(step.body, is_all_used=name in used)
        elif step.kind == "function":
            read.add(None)
        else:
            read |= _read_by(step.own_sources(TASK_VARIABLES))
    return read


def _asks(step: Step) -> bool:
    if step.body:
        return any(map(_asks, step.body.steps.values()))
    return step.is_open or step.kind == "workflow" or any(step.own_models())


def _read_by(sources: Iterable[Source]) -> set[str | None]:
    """With None, if the input is used whole."""
    uses = (use for source in sources for use in references_in(source.text, source.language))
    return {use.key for use in uses if use.variable == "input"}


def shown_in(names: Collection[str], asked: Sequence[tuple[Json, Json]]) -> set[str]:
    """Those fields that most rows show to a model, given each row's input and first request.

    A word is no evidence if another field has it too, or most requests do, as they may list labels.
    """
    requests = [set(_words(request)) for _, request in asked]
    counts = Counter(word for words in requests for word in words)
    usual = {word for word, count in counts.items() if 2 * count > len(requests)}
    shown = Counter[str]()
    for (given, _), request in zip(asked, requests, strict=True):
        words = {name: _words(value) for name, value in given.items()}
        for name in words.keys() & names:
            others = (each for other, each in words.items() if other != name)
            own = set(words[name][:_WORDS_SOUGHT]).difference(usual, *others)
            shown[name] += bool(own) and len(own & request) >= _SHARE_FOUND * len(own)
    return {name for name, count in shown.items() if 2 * count > len(asked)}


def _words(value: Json) -> list[str]:
    """The same whether it is shown as text or as JSON."""
    return re.findall(r"\w+", re.sub(r"\\+[nrt]", " ", jsonvalue.as_text(value)).casefold())
