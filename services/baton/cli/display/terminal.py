"""Showing users' and models' text without letting it drive the terminal."""

import re
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from google.protobuf.message import Message

    from baton.client.views import View

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with its control characters, other than line feeds and tabs, spelled out."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def one_line(text: str, most_chars: int = 160) -> str:
    """The start of a text."""
    line = printable(" ".join(text[: 4 * most_chars].split()))
    return line if len(line) <= most_chars else line[: most_chars - 1] + "…"


def print_result(text: str) -> None:
    """Write to standard output: exactly, unless that is a terminal."""
    print(printable(text) if sys.stdout.isatty() else text)


def print_json(message: "Message | View") -> None:
    """Write a message as one line, in the JSON that the HTTP API gives for it."""
    from baton.client.views import View, as_http
    from baton.core import jsonvalue
    from baton.formats.api_json import to_json

    shown = as_http(message) if isinstance(message, View) else to_json(message)
    print_result(jsonvalue.dumps(shown))


def tell(text: str) -> None:
    """Write progress, which goes to standard error."""
    print(printable(text), file=sys.stderr, flush=True)
