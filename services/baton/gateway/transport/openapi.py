"""The OpenAPI document, derived from the routes, the protos and their comments."""

import re
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from itertools import combinations
from typing import Any

from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from baton.core.jsonvalue import Json
from baton.formats import api_json
from baton.gateway.auth.callers import role_name
from baton.gateway.transport.routes import Rule
from baton.gateway.transport.statuses import STATUSES

_FAILURE = {
    "type": "object",
    "description": "Why a request failed.",
    "required": ["code", "message"],
    "properties": {
        "code": {"type": "string", "description": 'A stable word, such as "not_found".'},
        "message": {"type": "string", "description": "The cause, for a person."},
    },
}
_SCALARS = {Field.TYPE_STRING: "string", Field.TYPE_BOOL: "boolean", Field.TYPE_DOUBLE: "number"}


def openapi_document(routes: Iterable[Rule]) -> Json:
    """OpenAPI 3.1 for those routes."""
    schemas = _Schemas(Failure=_FAILURE)
    paths: dict[str, Json] = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.verb.lower()] = _operation(route, schemas)
    key = {"type": "http", "scheme": "bearer", "description": "Needed once the gateway has a key."}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Baton", "version": version("baton-mesh")},
        "security": [{"key": []}],
        "paths": paths,
        "components": {
            "schemas": dict(sorted(schemas.items())),
            "responses": _failures(),
            "securitySchemes": {"key": key},
        },
    }


@cache
def comments() -> dict[str, str]:
    """By the full name of what each is on. Generated code drops them, so protoc saves them too."""
    comments, saved = {}, files("baton.v1").joinpath("descriptors.binpb").read_bytes()
    for file in FileDescriptorSet.FromString(saved).file:
        for location in file.source_code_info.location:
            # A declaration's path is pairs of a field's number and an index in that field.
            if location.leading_comments and len(path := location.path) % 2 == 0:
                declared: Any = file
                name = file.package
                for number, index in zip(path[::2], path[1::2], strict=True):
                    kind = declared.DESCRIPTOR.fields_by_number[number].name
                    declared = getattr(declared, kind)[index]
                    name += f".{declared.name}"
                comments[name] = " ".join(location.leading_comments.split())
    return comments


class _Schemas(dict[str, Json]):
    """The named schemas. A message that callers send has its own, as `NameInput`.

    The two differ: a response has every field, and a request needs none but may add none.
    """

    def reference(self, message: Descriptor, *, sent: bool) -> Json:
        name = message.name + ("Input" if sent else "")
        if name not in self:
            self[name] = {}  # A message may hold more of its own kind.
            self[name] = self.of(message, api_json.fields_of(message), sent=sent)
        return {"$ref": f"#/components/schemas/{name}"}

    def of(self, message: Descriptor, fields: dict[str, Field], *, sent: bool) -> Json:
        schema = {
            "type": "object",
            "description": comments()[message.full_name],
            "properties": {name: self.field(field, sent=sent) for name, field in fields.items()},
        }
        if not sent:
            always = [name for name, field in fields.items() if not api_json.alternatives(field)]
            return schema | {"required": always}
        clashes = [
            {"required": [one, other]}
            for one, other in combinations(fields, 2)
            if fields[other] in api_json.alternatives(fields[one])
        ]
        exclusive = {"not": {"anyOf": clashes}} if clashes else {}
        return schema | {"additionalProperties": False} | exclusive

    def field(self, field: Field, *, sent: bool) -> Json:
        schema: Json
        if api_json.is_map(field):
            assert field.message_type
            values = self._value(field.message_type.fields_by_name["value"], sent)
            schema = {"type": "object", "additionalProperties": values}
        elif field.is_repeated:
            schema = {"type": "array", "items": self._value(field, sent)}
        else:
            schema = self._value(field, sent)
            unset = field.enum_type or (field.has_presence and not api_json.alternatives(field))
            if unset and not sent:
                schema = {"anyOf": [schema, {"type": "null"}]}
        return schema | {"description": comments()[field.full_name]}

    def _value(self, field: Field, sent: bool) -> Json:
        if api_json.holds_json(field):
            return {}
        if field.full_name in api_json.WORKFLOWS:
            return {"type": ["string", "object"]}
        if field.enum_type:
            return {"type": "string", "enum": list(api_json.words_of(field.enum_type))}
        if field.message_type is None and field.type in api_json.INTEGER_RANGES:
            least, most = api_json.INTEGER_RANGES[field.type]
            return {"type": "integer", "minimum": least, "maximum": most}
        if field.message_type is None:
            return {"type": _SCALARS[field.type]}
        if field.message_type.full_name == api_json.TIMESTAMP:
            return {"type": "string", "format": "date-time"}
        return self.reference(field.message_type, sent=sent)


def _operation(route: Rule, schemas: _Schemas) -> Json:
    rpc, roles = route.rpc, " or ".join(map(role_name, sorted(route.roles)))
    about = comments()[rpc.full_name]
    fields = dict(api_json.fields_of(rpc.input_type))
    parameters = [
        _parameter(name, "path", schemas.field(fields.pop(name), sent=True) | {"minLength": 1})
        for name in re.findall(r"{(\w+)}", route.path)
    ]
    operation: dict[str, Json] = {
        "operationId": f"{route.service.name}_{rpc.name}",
        "tags": [route.service.name],
        "summary": about.partition(". ")[0].removesuffix("."),
        "description": f"{about} Needs the role {roles}.",
        "parameters": parameters,
        "responses": _successes(route, schemas)
        | {status: {"$ref": f"#/components/responses/{status}"} for status in _failures()},
    }
    if route.verb != "POST":
        parameters += [
            _parameter(name, "query", schemas.field(field, sent=True))
            for name, field in fields.items()
        ]
    elif fields:
        body = schemas.of(rpc.input_type, fields, sent=True)
        media = "application/x-ndjson" if rpc.client_streaming else "application/json"
        operation["requestBody"] = {"content": {media: {"schema": body}}}
    if route.resumes:
        after = schemas.field(fields[route.resumes.field], sent=True)
        parameters.append(_parameter("Last-Event-ID", "header", after))
    return operation


def _parameter(name: str, place: str, schema: Json) -> Json:
    about = schema.pop("description")
    required = place == "path"
    return {"name": name, "in": place, "required": required, "description": about, "schema": schema}


def _successes(route: Rule, schemas: _Schemas) -> dict[str, Json]:
    response = route.rpc.output_type
    shown = response.fields_by_name[route.gives].message_type if route.gives else response
    assert shown is not None
    schema = schemas.reference(shown, sent=False)
    if route.rpc.server_streaming:
        failure = {"$ref": "#/components/schemas/Failure"}
        kinds = [_event("message", schema), _event("error", failure), _event("end", {})]
        if route.aside and (aside := response.fields_by_name[route.aside].message_type):
            kinds.append(_event(route.aside, schemas.reference(aside, sent=False)))
        about = "Server-sent events. The last is named `end` or `error`."
        content = {"text/event-stream": {"schema": {"oneOf": kinds}}}
        return {"200": {"description": about, "content": content}}
    success = {
        "description": comments()[response.full_name],
        "content": {"application/json": {"schema": schema}},
    }
    if not route.creates:
        return {"200": success}
    repeated = {"200": success | {"description": "It was there already."}}
    return {"201": success} | (repeated if "created" in response.fields_by_name else {})


def _event(name: str, data: Json) -> Json:
    text = {"type": "string", "contentMediaType": "application/json", "contentSchema": data}
    properties = {"event": {"const": name}, "id": {"type": "string"}, "data": text}
    return {"type": "object", "required": ["event", "data"], "properties": properties}


def _failures() -> dict[str, Json]:
    codes: dict[int, list[str]] = {413: ["limit_exceeded"]}
    for code, status in STATUSES.items():
        codes.setdefault(status.http, []).append(code.value)
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Failure"}}}
    return {
        str(status): {"description": f"Failed: {', '.join(words)}.", "content": content}
        for status, words in sorted(codes.items())
    }
