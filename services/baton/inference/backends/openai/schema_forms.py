"""JSON Schemas in the forms that servers follow best. What fits a form fits its original.

A schema is sent as `strict` only if it is an object that requires every property at every depth,
and uses only keywords that OpenAI enforces. A step with tools gets its schema in the prompt, since
constrained output could call no tool.
"""

from collections.abc import Callable
from functools import partial

from baton.core.jsonvalue import Json, dumps
from baton.core.schemas import referent

_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_LISTED_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SINGLE_SCHEMAS = ("items", "additionalProperties", "not", "contains", "if", "then", "else")
_DEFINITIONS = ("$defs", "definitions")
_ANNOTATIONS = {"title", "description", "default", "examples"}
# References to references can multiply a schema's size at every level.
_MOST_INLINED, _DEEPEST_INLINED = 200, 16

_STRICT_KEYWORDS = {
    *("type", "enum", "const", "anyOf", "$ref", "$defs", "title", "description"),
    *("properties", "required", "additionalProperties", "items", "minItems", "maxItems"),
    *("pattern", "format", "multipleOf"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}
_STRICT_FORMATS = "date-time time date duration email hostname ipv4 ipv6 uuid"


class _NotStrict(Exception):
    """The schema has no strict form."""


def inlined(schema: Json) -> Json:
    """With each `$ref` replaced by what it names, since Ollama drops it unread.

    One that leads back to itself stays, and so do the definitions.
    """
    references = 0

    def inline(node: Json, within: tuple[str, ...] = ()) -> Json:
        nonlocal references
        if not isinstance(node, dict):
            return node
        if not isinstance(reference := node.get("$ref"), str):
            return map_children(node, partial(inline, within=within))
        references += 1
        target = referent(schema, reference)
        beside = {key: value for key, value in node.items() if key != "$ref"}
        too_many = references > _MOST_INLINED or len(within) >= _DEEPEST_INLINED
        if target is None or reference in within or beside.keys() - _ANNOTATIONS or too_many:
            return node
        return inline(target, (*within, reference)) | beside

    if not isinstance(schema, dict):
        return schema
    definitions = {key: schema[key] for key in _DEFINITIONS if key in schema}
    result = inline({key: value for key, value in schema.items() if key not in definitions})
    return result | definitions if '"$ref":' in dumps(result) else result


def strict_form(schema: Json) -> Json | None:
    """The form that OpenAI's `strict` enforces, if all that it need forbid is unnamed properties.

    A schema with optional properties has none: the model would be made to invent their values.
    """
    try:
        return _strict(schema) if isinstance(schema, dict) and "properties" in schema else None
    except _NotStrict:
        return None


def _strict(node: Json) -> Json:
    if not isinstance(node, dict) or node.keys() - _STRICT_KEYWORDS:
        raise _NotStrict
    types = node.get("type", [])
    types = [types] if isinstance(types, str) else types
    properties = node.get("properties", {})
    is_open = node.get("additionalProperties", not properties) is not False
    if (
        not (types or node.keys() & {"anyOf", "$ref", "enum"})
        or ("$ref" in node and len(node) > 1)
        or ("format" in node and node["format"] not in _STRICT_FORMATS.split())
        or ("array" in types and "items" not in node)
        or ("object" in types and (is_open or "anyOf" in node))
        or ("object" not in types and properties)
        or set(node.get("required", ())) != set(properties)
    ):
        raise _NotStrict
    rest = {key: value for key, value in node.items() if key != "additionalProperties"}
    strict = map_children(rest, _strict)
    if "object" in types:
        return {"properties": {}, "required": []} | strict | {"additionalProperties": False}
    return strict


def map_children(node: dict[str, Json], change: Callable[[Json], Json]) -> dict[str, Json]:
    """A copy of a schema, with each that is directly within it changed."""
    changed = dict(node)
    for key, value in node.items():
        if key in _NAMED_SCHEMAS and isinstance(value, dict):
            changed[key] = {name: change(child) for name, child in value.items()}
        elif key in _LISTED_SCHEMAS and isinstance(value, list):
            changed[key] = [change(child) for child in value]
        elif key in _SINGLE_SCHEMAS:
            changed[key] = change(value)
    return changed
