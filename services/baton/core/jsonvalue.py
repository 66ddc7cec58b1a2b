"""The user's own data: anything that JSON can hold."""

import json
from typing import Any, TypeAlias

from pydantic_core import from_json

Json: TypeAlias = Any
"""None, bool, int, float, str, or lists and string-keyed dicts of those."""


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


# The standard library, because faster encoders write NaN as null, or take sets and dates.
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)


def dumps(value: Json) -> str:
    """Compact JSON text. Raises TypeError or ValueError for what JSON cannot hold."""
    return _ENCODER.encode(value)


def loads(text: str | bytes) -> Json:
    """Parse JSON text. Raises ValueError if it is not JSON."""
    try:
        return from_json(text, allow_inf_nan=False, cache_strings="keys")
    except (ValueError, TypeError):
        pass  # The slower parser goes deeper, takes lone surrogates, and has the clearer errors.
    try:
        return _DECODER.decode(text if isinstance(text, str) else text.decode())
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def as_text(value: Json) -> str:
    """A value as a person or model should read it: a string as itself, anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
