"""JSON Schema validation that never reaches outside the schema."""

from functools import lru_cache
from itertools import islice
from typing import NoReturn
from urllib.parse import unquote

import jsonschema_rs

from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json, dumps
from baton.core.problems import Problem

_REASONS_SHOWN = 3
_REASON_CHARS = 400


def violation(schema: Json, value: Json) -> str | None:
    """Why the value does not fit the schema, in words that a model can act on; None if it fits."""
    validator = compile_schema(schema)
    try:
        if validator.is_valid(value):
            return None
        return "; ".join(map(_reason, islice(validator.iter_errors(value), _REASONS_SHOWN)))
    except ValueError as error:
        return f"it cannot be checked against the schema: {error}"


def compile_schema(schema: Json) -> jsonschema_rs.Validator:
    """Raises BatonError if the schema is malformed or refers to another document."""
    return _validator(dumps(schema))


@lru_cache(maxsize=1024)
def _validator(schema_text: str) -> jsonschema_rs.Validator:
    try:
        return jsonschema_rs.validator_for(
            schema_text, validate_formats=True, retriever=refuse_to_fetch
        )
    except jsonschema_rs.ValidationError as error:
        cause = _reason(error)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        cause = str(error)
    raise BatonError(Code.INVALID_WORKFLOW, f"invalid JSON Schema: {cause}")


def referent(root: Json, reference: str) -> Json | None:
    """The part of a schema that a `$ref` names, if that is an object below its top."""
    if not reference.startswith("#/"):
        return None
    for step in unquote(reference).split("/")[1:]:
        root = root.get(step.replace("~1", "/").replace("~0", "~"))
        if not isinstance(root, dict):
            return None
    return root


def refuse_to_fetch(uri: str) -> NoReturn:
    """A retriever for the library, which would otherwise open any address or file."""
    raise ValueError("a $ref can only point inside the schema, as in #/$defs/name")


def _reason(error: jsonschema_rs.ValidationError) -> str:
    message = error.message
    if len(message) > _REASON_CHARS:
        # The message quotes the value first, and says what is wrong with it last.
        message = f"{message[: _REASON_CHARS // 4]} ... {message[-_REASON_CHARS // 2 :]}"
    return str(Problem(tuple(error.instance_path), message))
