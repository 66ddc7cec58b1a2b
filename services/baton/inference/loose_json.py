"""Finds the JSON in what a model wrote, and never a fragment of JSON that is broken."""

import ast
import json
import re
import warnings
from collections.abc import Iterator

from baton.core.jsonvalue import Json, dumps
from baton.inference.quirks import JSON_FENCE

_OPENING = re.compile(r"""\{\s*(?:["'}]|\w+\s*:|/[/*])|\[\s*(?:[-\d"'{\[\]]|true|false|null)""")
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}\[\]]', re.DOTALL)
# Python's parser takes far more time and memory for each byte than JSON's.
_LITERAL_MAX_CHARS = 100_000


def parse(text: str) -> Json:
    """Read JSON, also with raw line breaks in strings or spelt as in Python. Raises ValueError."""
    try:
        try:
            value = json.loads(text, strict=False)
        except ValueError:
            value = _python_literal(text.strip())
        dumps(value).encode()  # Refuses NaN, sets and half surrogate pairs.
    except (SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise ValueError("not JSON") from error
    return value


def find_values(text: str) -> list[Json]:
    """The whole text as JSON; failing that, what is in fences; failing that, what is amid prose."""
    for pieces in ([text], JSON_FENCE.findall(text), _bracketed(text)):
        values = []
        for piece in pieces:
            try:
                values.append(parse(piece))
            except ValueError:
                continue
        if values:
            return values
    return []


def _python_literal(text: str) -> Json:
    if not text.startswith(("{", "[")) or len(text) > _LITERAL_MAX_CHARS:
        raise ValueError("not JSON")
    with warnings.catch_warnings(action="ignore"):
        value = ast.literal_eval(text)
    if not isinstance(value, dict | list):
        raise ValueError("not one value")
    return value


def _bracketed(text: str) -> Iterator[str]:
    """Each outermost object or array. One that never closes hides everything inside it."""
    position = 0
    while opening := _OPENING.search(text, position):
        depth = 0
        for token in _STRING_OR_BRACKET.finditer(text, opening.start()):
            depth += (token[0] in ("{", "[")) - (token[0] in ("}", "]"))
            if depth == 0:
                position = token.end()
                yield text[opening.start() : position]
                break
        else:
            return
