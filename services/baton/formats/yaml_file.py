"""YAML 1.2 files as plain JSON values that remember which line they came from.

Values are built straight from the parser's events. That keeps to YAML's core schema (no dates, no
tags that build objects), and lets depth and alias expansion be counted before they cost anything.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.core.numbers import hides_rounding, read_float
from baton.core.problems import KeyPath
from baton.formats.encoding import SAVE_AS_UTF8, codec_for, line_of, undecodable

_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?[0-9]{1,4000}")
_PREFIXED_INTEGER = re.compile(r"0o[0-7]{1,999}|0x[0-9a-fA-F]{1,999}")
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_QUOTE_THE_TEMPLATE = (
    'a value that starts with {{ or {% must be in quotes, as in "{{ input.text }}"'
)


@dataclass(slots=True)
class _Node:
    value: Json
    line: int
    children: "dict[str | int, tuple[int, _Node]]" = field(default_factory=dict)
    """Each with the line of its key."""


@dataclass(frozen=True)
class Document:
    """A parsed file."""

    name: str
    _root: _Node

    @property
    def data(self) -> Json:
        """The content. None if the file is empty."""
        return self._root.value

    def line_of(self, path: KeyPath) -> int:
        """The line of the value at `path`, or else of the nearest one that encloses it."""
        line, node = self._root.line, self._root
        for key in path:
            if key not in node.children:
                break
            line, node = node.children[key]
        return line

    def locate(self, path: KeyPath) -> str:
        """`file:line`, for the start of a message."""
        return f"{self.name}:{self.line_of(path)}"


def read_yaml(path: Path, code: Code) -> Document:
    """Read a file. Whatever is wrong with it is raised under `code`."""
    return parse_yaml(read_yaml_text(path, code), str(path), code)


def read_yaml_text(path: Path, code: Code) -> str:
    """A file's text. YAML and JSON are always Unicode."""
    try:
        with path.open("rb") as file:
            raw = file.read(limits.MAX_YAML_BYTES + 1)
        if len(raw) > limits.MAX_YAML_BYTES:
            raise BatonError(code, f"{path}: {_too_large()}")
        return raw.decode(codec_for(raw))
    except OSError as error:
        raise BatonError(code, f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        message = f"{path}:{line_of(error)}: {undecodable(error)}; {SAVE_AS_UTF8}"
        raise BatonError(code, message) from None
    except ValueError:
        raise BatonError(code, f"{str(path)!r} cannot be the name of a file") from None


def parse_yaml(text: str, name: str, code: Code) -> Document:
    """Parse text that messages will call `name`. JSON is YAML too."""
    if len(text) > limits.MAX_YAML_BYTES:
        raise BatonError(code, f"{name}: {_too_large()}")
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if len(text) > limits.MAX_YAML_VALUES and (line := _line_past_most_values(text)):
        raise BatonError(code, f"{name}:{line}: {_too_many_values()}")
    try:
        return Document(name, _Builder(text, name, code).document())
    except MarkedYAMLError as error:
        raise BatonError(code, f"{name}:{_explained(error, text)}") from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        cause = f"the control character U+{error.character:04X} is not allowed"
        raise BatonError(code, f"{name}:{line}: {cause}") from None
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        raise BatonError(code, f"{name}: is not YAML: {error}") from None


def reads_as_text(plain: str) -> bool:
    """Whether a value stays text when it is written without quotes."""
    numbers = (_PREFIXED_INTEGER, _DECIMAL, _NOT_FINITE)
    return plain not in _WORDS and not any(number.fullmatch(plain) for number in numbers)


def _spells_a_float(text: str) -> bool:
    """As some programs write 0.1 as 0.10000000000000001."""
    return text == f"{float(text):.17g}"


def _too_large() -> str:
    return f"is larger than MAX_YAML_BYTES ({limits.MAX_YAML_BYTES:,})"


def _too_many_values() -> str:
    return f"expands past MAX_YAML_VALUES ({limits.MAX_YAML_VALUES:,})"


def _line_past_most_values(text: str) -> int | None:
    """The YAML 1.2 parser is pure Python, and takes seconds to get that far. This one is C."""
    import yaml as libyaml

    count = depth = 0
    with suppress(libyaml.YAMLError, UnicodeError):  # The other parser has the last word on those.
        for event in libyaml.parse(text, libyaml.CBaseLoader):
            count += isinstance(event, libyaml.NodeEvent)
            depth += isinstance(event, libyaml.CollectionStartEvent)
            depth -= isinstance(event, libyaml.CollectionEndEvent)
            if count > limits.MAX_YAML_VALUES:
                return _line(event)
            if depth > limits.MAX_NESTING:
                break
    return None


def _explained(error: MarkedYAMLError, text: str) -> str:
    # An unclosed quote or bracket is noticed far from where it was opened.
    unclosed = re.search("quoted scalar|flow (mapping|sequence)|simple key", error.context or "")
    mark = error.context_mark if unclosed else error.problem_mark
    line = mark.line if mark else 0
    written = "".join(text.split("\n")[line : line + 1])
    if re.match(r"\s*(- +)*([\w.-]+: +)?\{[{%]", written):
        cause = _QUOTE_THE_TEMPLATE
    elif written.startswith("```"):
        cause = "remove the lines of ``` that were copied with the text"
    elif "\t" in written[: len(written) - len(written.lstrip())]:
        cause = "indent with spaces, not tabs"
    elif odd_space := re.search(r"^ *\u00a0|^[ \w-]+:\u00a0", text, re.MULTILINE):
        line = text.count("\n", 0, odd_space.end())
        cause = "a no-break space, as copied from a web page, stands where a plain one must"
    elif error.problem == "mapping values are not allowed here":
        cause = "unexpected ':'; put text that holds ': ' in quotes, or check the indentation"
    elif "unknown escape" in (error.problem or ""):
        cause = f"{error.problem}; put text that holds backslashes in single quotes"
    else:
        cause = ", ".join(part for part in (error.context, error.problem) if part)
    return f"{line + 1}: {cause}"


class _Builder:
    def __init__(self, text: str, name: str, code: Code) -> None:
        self._events: Iterator[Any] = YAML(typ="safe", pure=True).parse(text)
        self._name = name
        self._code = code
        self._anchors: dict[str, tuple[_Node, int, int, int]] = {}
        """With the values, characters and levels that each use adds."""
        self._values = self._chars = self._deepest = 0

    def document(self) -> _Node:
        root = None
        for event in self._events:
            if isinstance(event, events.NodeEvent):
                node = self._node(event, depth=0)
                if root and node.value is not None:
                    self._fail(event, "a file holds one document; remove the --- above this line")
                root = root or node
        return root or _Node(None, 1)

    def _node(self, event: Any, depth: int) -> _Node:
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                self._fail(event, f"no anchor &{event.anchor} ends above; quote text that starts *")
            node, values, chars, levels = self._anchors[event.anchor]
            self._count(event, values, chars, depth + levels)
            return node
        values, chars, deepest = self._values, self._chars, self._deepest
        self._deepest = 0
        self._count(event, 1, len(getattr(event, "value", "")), depth)
        if event.tag is not None and event.tag not in _TEXT_TAGS:
            self._fail(event, f"the tag {event.tag} is not supported; quote text that starts !")
        if isinstance(event, events.ScalarEvent):
            node = _Node(self._scalar(event), _line(event))
        elif isinstance(event, events.SequenceStartEvent):
            node = self._list(event, depth)
        else:
            node = self._mapping(event, depth)
        if event.anchor:
            size = (self._values - values, self._chars - chars, self._deepest - depth)
            self._anchors[event.anchor] = (node, *size)
        self._deepest = max(self._deepest, deepest)
        return node

    def _list(self, start: Any, depth: int) -> _Node:
        items = [self._node(event, depth + 1) for event in self._until_end()]
        children = {index: (item.line, item) for index, item in enumerate(items)}
        return _Node([item.value for item in items], _line(start), dict(children.items()))

    def _mapping(self, start: Any, depth: int) -> _Node:
        own: dict[str | int, tuple[int, _Node]] = {}
        merged: dict[str | int, tuple[int, _Node]] = {}
        for event in self._until_end():
            if not isinstance(event, events.ScalarEvent):
                templated = isinstance(event, events.MappingStartEvent)
                self._fail(event, _QUOTE_THE_TEMPLATE if templated else "a key must be text")
            key = self._text(event)
            if key in own:
                self._fail(event, f"the key {key!r} is already on line {own[key][0]}")
            self._count(event, 1, len(key), depth)
            node = self._node(next(self._events), depth + 1)
            if key == "<<" and not event.style:
                merged = self._merged(event, node) | merged
            else:
                own[key] = (_line(event), node)
        children = merged | own
        return _Node(
            {key: node.value for key, (_, node) in children.items()}, _line(start), children
        )

    def _merged(self, event: Any, node: _Node) -> dict[str | int, tuple[int, _Node]]:
        parts = [n for _, n in node.children.values()] if isinstance(node.value, list) else [node]
        if not all(isinstance(part.value, dict) for part in parts):
            self._fail(event, "<< merges a mapping, or a list of mappings")
        return {key: child for part in reversed(parts) for key, child in part.children.items()}

    def _scalar(self, event: Any) -> Json:
        text = self._text(event)
        if event.style or event.tag:
            return text
        if _INTEGER.fullmatch(text):
            return int(text)
        if _PREFIXED_INTEGER.fullmatch(text):
            return int(text, 0)
        if _DECIMAL.fullmatch(text) and math.isfinite(float(text)):
            if hides_rounding(text) and not _spells_a_float(text):
                self._fail(event, f"{text[:40]} would become {float(text)}; quote it to keep it")
            return read_float(text)
        if _DECIMAL.fullmatch(text) or _NOT_FINITE.fullmatch(text):
            self._fail(event, f"{text[:40]} is not a finite number; if it is text, quote it")
        return _WORDS.get(text, text)

    def _text(self, event: Any) -> str:
        text: str = event.value
        try:
            # JSON escapes a character outside the basic plane as two surrogates.
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            self._fail(event, "an escape here is half of a character")

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            yield event

    def _count(self, event: Any, values: int, chars: int, depth: int) -> None:
        self._values += values
        self._chars += chars
        self._deepest = max(self._deepest, depth)
        if depth >= limits.MAX_NESTING:
            self._fail(event, f"is nested deeper than MAX_NESTING ({limits.MAX_NESTING})")
        if self._values > limits.MAX_YAML_VALUES:
            self._fail(event, _too_many_values())
        if self._chars > limits.MAX_YAML_BYTES:
            self._fail(event, f"expands past MAX_YAML_BYTES ({limits.MAX_YAML_BYTES:,})")

    def _fail(self, event: Any, cause: str) -> NoReturn:
        raise BatonError(self._code, f"{self._name}:{_line(event)}: {cause}") from None


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1
