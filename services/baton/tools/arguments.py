"""Gives a call's arguments the types that its tool's schema asks for, before the policy sees them.

A CSV cell is always text, and models often quote numbers. Only text is converted, and only where
the schema has no place for text. Whatever else does not fit is left for validation to refuse.

A boolean is true, false, yes, no, 1 or 0, in any case. An empty cell is None where that is allowed.
A Decimal keeps every digit, so a float of more than 15, which may already have been rounded, is
refused.
"""

import json
import math
from collections.abc import Iterator
from decimal import Decimal
from typing import Self

from baton.core import numbers
from baton.core.jsonvalue import Json
from baton.core.schemas import referent

DECIMAL_FORMAT = "decimal"
"""The `format` of text that a tool reads as an exact number."""

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_DEEPEST_REFERENCE = 16


class Digits(str):
    """An exact number. It travels as text, since a float would lose digits."""

    __slots__ = ()


class _Written(float):
    """A number that knows how its JSON spelled it."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


def convert(schema: Json, args: Json, written: str | None = None) -> Json:
    """The converted arguments. `written` is their JSON, if a model wrote it. Raises ValueError."""
    if written is not None:
        args = json.loads(written, parse_float=_Written)
    return _convert(args, [schema], schema, "")


def as_numbers(args: Json) -> Json:
    """The arguments as a policy rule compares them, with exact numbers as numbers."""
    if isinstance(args, dict):
        return {key: as_numbers(value) for key, value in args.items()}
    if isinstance(args, list):
        return list(map(as_numbers, args))
    if not isinstance(args, Digits):
        return args
    exact, near = Decimal(args), float(args)
    if exact == int(exact):
        return int(exact)
    # Expressions know only floats. This one is on the right side of any number that a rule spells.
    side = int(exact.compare(Decimal(repr(near))))
    return math.nextafter(near, side * math.inf) if side else near


def _convert(value: Json, schemas: list[Json], root: Json, path: str) -> Json:
    if not isinstance(value, str | float | dict | list):
        return value
    options = [option for schema in schemas for option in _options(schema, root)]
    if isinstance(value, dict):
        objects = _of_type(options, "object")
        return {
            key: _convert(item, [_property(each, key) for each in objects], root, f"{path}{key}.")
            for key, item in value.items()
        }
    if isinstance(value, list):
        arrays = _of_type(options, "array")
        return [
            _convert(item, [_item(each, index) for each in arrays], root, f"{path}{index}.")
            for index, item in enumerate(value)
        ]
    try:
        return _from_text(value, options) if isinstance(value, str) else _from_float(value, options)
    except ValueError as error:
        raise ValueError(f"{path[:-1]}: {error}") from None


def _from_text(text: str, options: list[Json]) -> Json:
    if any(each.get("format") != DECIMAL_FORMAT for each in _of_type(options, "string")):
        return text
    word = text.strip().lower()
    if not word and _of_type(options, "null"):
        return None
    if word in _BOOLEANS and _of_type(options, "boolean") and not _is_count(word, options):
        return _BOOLEANS[word]
    if _is_decimal(options):
        return Digits(numbers.read_number(text))
    if _of_type(options, "number"):
        number = numbers.read_number(text)
        if math.isinf(float(number)):
            raise ValueError(f"{text[:80]!r} is too large")
        return int(number) if number.as_tuple().exponent == 0 else float(number)
    if _of_type(options, "integer"):
        return _whole(text)
    return text


def _from_float(number: float, options: list[Json]) -> Json:
    shortest = repr(float(number))
    written = number.text if isinstance(number, _Written) else shortest
    if _is_decimal(options):
        if written != shortest:
            return Digits(written)
        if numbers.may_be_rounded(float(number)):
            raise ValueError(f"{shortest} is a float, and may have lost digits. Give it as text")
    elif not numbers.fits_float(written):
        declared = [each for each in options if "type" in each]
        if _of_type(declared, "string") and _of_type(declared, "number"):
            return Digits(written)  # This is how pydantic describes a Decimal.
    return float(number)


def _whole(text: str) -> int:
    number = numbers.read_number(text)
    if number != int(number):
        raise ValueError(f"{text[:80]!r} is not a whole number")
    if others := set(numbers.readings(text).values()) - {number}:
        raise ValueError(f"{text[:80]!r} could be {int(number)} or {others.pop()}")
    return int(number)


def _is_decimal(options: list[Json]) -> bool:
    return any(each.get("format") == DECIMAL_FORMAT for each in options)


def _is_count(word: str, options: list[Json]) -> bool:
    return word.isdigit() and bool(_of_type(options, "integer") or _of_type(options, "number"))


def _options(schema: Json, root: Json, depth: int = 0) -> Iterator[Json]:
    """The plain schemas among which this one chooses. An empty one stands for any value."""
    if schema is False:
        return
    if not isinstance(schema, dict) or depth > _DEEPEST_REFERENCE:
        yield {}
    elif "type" in schema:
        yield schema
    elif isinstance(reference := schema.get("$ref"), str):
        target = root if reference == "#" else referent(root, reference)
        yield from _options(target, root, depth + 1)
    elif isinstance(
        choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"), list
    ):
        for choice in choices:
            yield from _options(choice, root, depth + 1)
    else:
        yield schema


def _of_type(options: list[Json], name: str) -> list[Json]:
    return [each for each in options if name in each.get("type", name)]


def _property(schema: Json, key: str) -> Json:
    return schema.get("properties", {}).get(key, schema.get("additionalProperties"))


def _item(schema: Json, index: int) -> Json:
    leading = schema.get("prefixItems", ())
    return leading[index] if index < len(leading) else schema.get("items")
