"""Which answers say the same thing, and which of them most samples gave.

Key order and surrounding space are ignored. In a text of one line, so are case, a closing full
stop, and quotes or bold around the whole. `1200`, `1,200` and `1200.00` vote together. `3.1` and
`3.10` do not, unless a schema makes them numbers.
"""

import json
import re
from collections import Counter
from collections.abc import Sequence

from baton.core.jsonvalue import Json

_WRAPPERS = (("**", "**"), ("`", "`"), ('"', '"'), ("'", "'"), ("\u201c", "\u201d"))
# Not an ellipsis, and not the mark of a factorial.
_FULL_STOP = re.compile(r"(?<=[^.])[.\u3002]$|(?<=[^\W\d]{2})!$")
# Other zeros stay, since 007 and 3.10 may be a code and a version.
_NUMBER = re.compile(r"(-?(?:[1-9]\d{0,2}(?:,\d{3})+|\d+))(?:\.(?!000$)0+|(\.\d+))?")


def ballot(output: Json) -> str:
    """Equal for outputs that differ only in how they are written."""
    return json.dumps(_plain(output), sort_keys=True)


def winner(outputs: Sequence[Json]) -> int:
    """The position of the commonest answer, in its commonest spelling. Ties go to the earliest."""
    ballots = [ballot(output) for output in outputs]
    [(elected, _)] = Counter(ballots).most_common(1)
    spellings = [json.dumps(output, sort_keys=True) for output in outputs]
    among = (spelling for spelling, cast in zip(spellings, ballots, strict=True) if cast == elected)
    [(commonest, _)] = Counter(among).most_common(1)
    return spellings.index(commonest)


def _plain(value: Json) -> Json:
    match value:
        case str():
            return _plain_text(value.strip())
        case float() if value.is_integer():
            return str(int(value))
        case int() | float() if not isinstance(value, bool):
            return str(value)
        case list():
            return [_plain(each) for each in value]
        case dict():
            return {key: _plain(each) for key, each in value.items()}
        case _:
            return value


def _plain_text(text: str) -> str:
    if "\n" in text:  # It may be code, where case and indentation matter.
        return text
    text = _FULL_STOP.sub("", text)
    for opening, closing in _WRAPPERS:
        if text.startswith(opening) and text.endswith(closing):
            text = _FULL_STOP.sub("", text[len(opening) : -len(closing)]) or text
    if number := _NUMBER.fullmatch(text):
        return number[1].replace(",", "") + (number[2] or "")
    return " ".join(text.casefold().split())
