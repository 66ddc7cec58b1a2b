"""Tells reasoning from text in an answer that is still being written.

`answers` reads a whole reply, and has the last word. This lets through only what that will also
take for text. From the first thing that may be a tool call or a stray tag, it lets nothing through.
"""

from collections.abc import Collection, Iterable
from enum import Enum, auto

import regex
from cachetools import LRUCache

from baton.core.jsonvalue import dumps
from baton.inference import quirks
from baton.inference.backend import Completion, Finish, Prompt
from baton.v1.chat_pb2 import Message

_OPENINGS, _CLOSINGS = zip(*quirks.REASONING_TAGS, strict=True)
_CALL_OPENINGS = (*(opening for opening, _ in quirks.TOOL_CALL_TAGS), "<function=")
_BARE_CALL = r"""(?:```\w*\s*)?(?:\[\s*)?\{\s*["']"""
_CODE_FENCE = "```py"
_THINKING_SWITCHES = ("chat_template_kwargs", "reasoning_effort", "reasoning", "think", "thinking")
_THINKING_ON = regex.compile(r'thinking":\s*true')
_HABITS_REMEMBERED = 64


class _Within(Enum):
    NOTHING_YET = auto()
    REASONING = auto()
    GAP = auto()
    """Between reasoning and text."""
    TEXT = auto()
    DOUBT = auto()


class Habits:
    """When one model's replies begin in the middle of reasoning, which its template has opened."""

    def __init__(self, model: str, *, may_be_alias: bool) -> None:
        is_unknown = may_be_alias and not quirks.KNOWN_FAMILIES.search(model)
        self._is_suspect = is_unknown or bool(quirks.OPENS_REASONING.search(model))
        self._by_switches = LRUCache[str, bool](_HABITS_REMEMBERED)

    def begins_in_reasoning(self, prompt: Prompt) -> bool | None:
        """None if they may, and no reply has shown it yet."""
        switches = _switches_of(prompt)
        may = self._is_suspect or _THINKING_ON.search(switches)
        return self._by_switches.get(switches, None if may else False)

    def note(self, prompt: Prompt, completion: Completion, message: Message) -> None:
        """A reply shows nothing if it is guided or cut off, or if a tag was taken for its text."""
        is_plain = prompt.schema is None and not prompt.must_call_tool
        has_tag = any(closing in message.content for closing in _CLOSINGS)
        if is_plain and completion.finish is Finish.FINISHED and not has_tag:
            was_in_text = bool(message.reasoning) and not completion.reasoning
            was_opened = completion.text.lstrip().startswith(_OPENINGS)
            self._by_switches[_switches_of(prompt)] = was_in_text and not was_opened


def _switches_of(prompt: Prompt) -> str:
    return dumps([prompt.params.get(name) for name in _THINKING_SWITCHES])


class Sieve:
    """For one reply. `marks` are markup of the model's own format."""

    def __init__(
        self, prompt: Prompt, marks: Collection[str], *, is_parsed: bool, in_reasoning: bool | None
    ) -> None:
        self.held = ""
        """The raw text that has not been let through."""
        self._within = _Within.NOTHING_YET
        self._openings = () if is_parsed else _OPENINGS
        self._in_reasoning = not is_parsed and prompt.schema is None and in_reasoning
        self._closing = regex.compile(_any_of(_CLOSINGS))
        self._doubt = regex.compile("|".join(_doubtful(prompt, marks, is_parsed=is_parsed)))
        names = {name for t in prompt.tools for name in (t.name, quirks.wire_name(t.name))}
        self._call = regex.compile(rf"\s*\[?(?:functions\.)?(?:{_any_of(names)})\(")
        self._has_spoken = False

    def close(self) -> None:
        """Let no more of the raw text through."""
        self._within = _Within.DOUBT

    def sift(self, reasoning: str, text: str) -> tuple[str, str]:
        """Given more of a `Completion`'s reasoning and text, gives more of the `Message`'s."""
        self.held += text
        if reasoning:
            self._in_reasoning = False
        if self._within is _Within.NOTHING_YET:
            self._open()
        if self._within is _Within.REASONING:
            reasoning += self._think()
        if self._within is _Within.GAP and self.held.strip():
            self.held, self._within = self.held.lstrip(" ").lstrip("\r\n"), _Within.TEXT
        return reasoning, self._speak() if self._within is _Within.TEXT else ""

    def _open(self) -> None:
        start = self.held.lstrip()
        for opening, closing in quirks.REASONING_TAGS if self._openings else ():
            if start.startswith(opening):
                self.held, self._within = start.removeprefix(opening), _Within.REASONING
                self._closing = regex.compile(regex.escape(closing))
                return
        if not start or any(opening.startswith(start) for opening in self._openings):
            return
        self.held = self.held.lstrip("\r\n")
        if self._in_reasoning is None:  # Only the whole reply can tell.
            self.close()
        else:
            self._within = _Within.REASONING if self._in_reasoning else _Within.TEXT

    def _think(self) -> str:
        found = self._closing.search(self.held, partial=True)
        before = self.held[: found.start()] if found else self.held
        if found is None or found.partial:
            return self._release(before.rstrip().rstrip("`"))
        if before.endswith((" ", "`")):  # It may only mention the tag.
            self.close()
            return self._release(before.rstrip())
        self.held, self._within = self.held[found.end() :], _Within.GAP
        return before.rstrip()

    def _speak(self) -> str:
        if not self._has_spoken and (call := self._call.match(self.held, partial=True)):
            if not call.partial:
                self.close()
            return ""
        found = self._doubt.search(self.held, partial=True)
        if found and not found.partial:
            self.close()
        text = self._release((self.held[: found.start()] if found else self.held).rstrip())
        self._has_spoken |= bool(text)
        return text

    def _release(self, start: str) -> str:
        self.held = self.held[len(start) :]
        return start


def _doubtful(prompt: Prompt, marks: Collection[str], *, is_parsed: bool) -> Iterable[str]:
    """Patterns for what may not be text."""
    yield _any_of([*marks, *(() if is_parsed else _CLOSINGS)])
    if prompt.tools:
        yield _any_of(_CALL_OPENINGS)
        yield _BARE_CALL
    if any(tool.name == quirks.code_tool(prompt) for tool in prompt.tools):
        yield _CODE_FENCE


def _any_of(texts: Iterable[str]) -> str:
    return "|".join(map(regex.escape, sorted(texts))) or "(?!)"
