"""Finds what a JSON Schema asks for and validation would pass over without a word."""

from collections.abc import Iterator
from functools import lru_cache

import jsonschema_rs

from baton.core.jsonvalue import Json
from baton.core.problems import KeyPath, Problem, suggest

_NOTES = {
    *("$schema", "$id", "id", "$anchor", "$dynamicAnchor", "$comment", "$defs", "definitions"),
    *("title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly"),
    # OpenAPI's, which pydantic writes, and Gemini's.
    *("example", "discriminator", "propertyOrdering"),
}
_FOR_ANY_TYPE = {
    *("type", "enum", "const", "$ref", "$dynamicRef"),
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}
_FOR_NUMBERS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_BY_TYPE = {
    "string": {"minLength", "maxLength", "pattern", "format"},
    "number": _FOR_NUMBERS,
    "integer": _FOR_NUMBERS,
    "array": {
        *("items", "prefixItems", "additionalItems", "unevaluatedItems"),
        *("minItems", "maxItems", "uniqueItems", "contains", "minContains", "maxContains"),
    },
    "object": {
        *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties"),
        *("required", "propertyNames", "minProperties", "maxProperties"),
        *("dependencies", "dependentRequired", "dependentSchemas"),
    },
}
_RULES = _FOR_ANY_TYPE.union(*_BY_TYPE.values())

# What each draft has no rule for, of the above.
_NOT_IN_2019 = {"prefixItems", "$dynamicRef"}
_NOT_IN_7 = _NOT_IN_2019 | {
    *("unevaluatedItems", "unevaluatedProperties", "minContains", "maxContains"),
    *("dependentRequired", "dependentSchemas"),
}
_NOT_IN_6 = _NOT_IN_7 | {"if", "then", "else"}
_NOT_IN: dict[type, set[str]] = {
    jsonschema_rs.Draft202012Validator: {"additionalItems"},
    jsonschema_rs.Draft201909Validator: _NOT_IN_2019,
    jsonschema_rs.Draft7Validator: _NOT_IN_7,
    jsonschema_rs.Draft6Validator: _NOT_IN_6,
    jsonschema_rs.Draft4Validator: _NOT_IN_6 | {"const", "contains", "propertyNames"},
}

_HOLD_SCHEMAS = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else", "contains", "propertyNames"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems"),
    *("additionalProperties", "unevaluatedProperties"),
}
_NAME_SCHEMAS = {
    *("$defs", "definitions", "properties", "patternProperties"),
    *("dependencies", "dependentSchemas"),
}


def ignored_keywords(schema: dict[str, Json]) -> Iterator[Problem]:
    """Each keyword that would have no effect, in a schema that compiles."""
    draft = jsonschema_rs.validator_cls_for(schema)
    for path, part in _parts((), schema):
        for keyword in part:
            if why := _why_ignored(keyword, part, draft):
                yield Problem((*path, keyword), why)


def _parts(path: KeyPath, schema: Json) -> Iterator[tuple[KeyPath, dict[str, Json]]]:
    if isinstance(schema, list):
        for index, each in enumerate(schema):
            yield from _parts((*path, index), each)
    elif isinstance(schema, dict):
        yield path, schema
        for keyword, value in schema.items():
            if keyword in _HOLD_SCHEMAS:
                yield from _parts((*path, keyword), value)
            elif keyword in _NAME_SCHEMAS and isinstance(value, dict):
                for name, each in value.items():
                    yield from _parts((*path, keyword, name), each)


def _why_ignored(keyword: str, part: dict[str, Json], draft: type) -> str | None:
    if keyword in _NOTES or keyword.startswith("x-"):
        return None
    if keyword == "nullable":
        return 'is not JSON Schema; to allow null, write a list of types, as in [string, "null"]'
    if keyword not in _RULES:
        hint = suggest(keyword, _RULES | _NOTES) or "; fields go under properties"
        return f"is not a keyword that Baton can enforce{hint}"
    if keyword in _NOT_IN[draft]:
        return "has no effect in this draft of JSON Schema, which $schema sets (2020-12 by default)"
    if "$ref" in part and keyword != "$ref" and _NOT_IN[draft] >= _NOT_IN_7:
        return "has no effect beside $ref in this draft of JSON Schema; take $schema out"
    declared = part.get("type", list(_BY_TYPE))
    types = declared if isinstance(declared, list) else [declared]
    if keyword not in _FOR_ANY_TYPE.union(*(_BY_TYPE.get(str(each), ()) for each in types)):
        return f"has no effect on the type {' or '.join(map(str, types))}"
    if keyword == "format" and not _knows_format(draft, str(part[keyword])):
        return f"unknown format {part[keyword]!r}; use one such as date, email or uri, or a pattern"
    return None


@lru_cache(maxsize=256)
def _knows_format(draft: type, name: str) -> bool:
    try:
        draft({"format": name}, validate_formats=True, ignore_unknown_formats=False)
    except jsonschema_rs.ValidationError:
        return False
    return True
