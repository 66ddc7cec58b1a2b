"""Every template, expression and piece of Python in a plan, with the variables that it sees."""

from collections.abc import Iterator
from typing import NamedTuple

from baton.core.jsonvalue import Json
from baton.core.plan import Dialogue, Step
from baton.core.problems import KeyPath
from baton.core.references import TASK_VARIABLES, Language


class Source(NamedTuple):
    """One piece of text that will be evaluated."""

    path: KeyPath
    text: str
    language: Language
    variables: frozenset[str]

    @property
    def sees_own_attempt(self) -> bool:
        """Whether it runs once its step has an output, as checks and `keep` do."""
        return "output" in self.variables


def sources_of_output(output: Json) -> Iterator[Source]:
    """The templates in a plan's `output`."""
    return _within(("output",), output, "template", TASK_VARIABLES)


def sources_of(name: str, step: Step) -> Iterator[Source]:
    """Everything that one step evaluates."""
    at = ("steps", name)
    per_item = TASK_VARIABLES | ({"item"} if step.each else set())
    per_sample = per_item | ({"sample"} if step.samples > 1 else set())

    yield from _within((*at, "when"), step.when, "expression", TASK_VARIABLES)
    yield from _within((*at, "each"), step.each, "expression", TASK_VARIABLES)
    yield from _within((*at, "keep"), step.keep, "expression", TASK_VARIABLES | {"output"})
    yield from _within((*at, "code"), step.code, "python", per_sample)
    prompt: Json = step.prompt
    if isinstance(prompt, list):
        prompt = [{"content": turn.content} for turn in prompt]
    yield from _within((*at, "prompt"), prompt, "template", per_sample)
    for option in ("goal", "ask", "system", "images", "args"):
        yield from _within((*at, option), getattr(step, option), "template", per_sample)
    if step.dialogue:
        yield from _of_dialogue((*at, "dialogue"), step.dialogue, per_sample)
    if judge := step.selection_judge:
        yield Source((*at, "select", "judge"), judge.criteria, "template", per_item)
    languages: dict[str, Language] = {"expr": "expression", "python": "python", "judge": "template"}
    for index, check in enumerate(step.checks):
        if language := languages.get(check.kind):
            path = (*at, "checks", index, check.kind)
            yield Source(path, check.text, language, per_sample | {"output"})


def _of_dialogue(at: KeyPath, dialogue: Dialogue, variables: frozenset[str]) -> Iterator[Source]:
    talking = variables | {"messages", "notes"}
    yield Source((*at, "opening"), dialogue.opening, "template", variables)
    yield from _within((*at, "until"), dialogue.until, "expression", talking)
    for name, speaker in dialogue.speakers.items():
        prompts = {"system": speaker.system, "note": speaker.note}
        yield from _within((*at, "speakers", name), prompts, "template", talking)


def _within(
    at: KeyPath, value: Json, language: Language, variables: frozenset[str]
) -> Iterator[Source]:
    if isinstance(value, str):
        yield Source(at, value, language, variables)
    elif isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _within((*at, key), part, language, variables)
