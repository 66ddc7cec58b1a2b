"""Writes the manual's reference pages from the code: `make docs`."""

import ast
import inspect
import json
import re
from typing import get_args, get_origin

import typer.main
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from pydantic_core import to_jsonable_python

from baton.cli.main import app
from baton.config.settings import Settings
from baton.core import limits
from baton.core.errors import Code
from baton.gateway.transport.openapi import comments
from baton.gateway.transport.routes import ROUTES
from baton.gateway.transport.statuses import STATUSES
from baton.steps import Plan, Step
from baton.v1.key_service_pb2 import Role
from baton.workflows.templates import operations
from tests.docs.pages import DOCS
from tests.docs.python_api import python_page
from tests.docs.tables import as_code, documented, notes_on, table

PACKAGE = DOCS.parent / "services/baton"
MARKER = "<!-- `make docs` writes the rest of this page. -->"


def quantity(name):
    value = getattr(limits, name)
    if name.endswith("_BYTES"):
        for unit, size in (("MiB", limits.MIB), ("KiB", limits.KIB)):
            if value % size == 0:
                return f"{value // size:,} {unit}"
    return f"{value:,.10g}" + " s" * name.endswith(("_S", "_SECONDS"))


def limits_page():
    source = inspect.getsource(limits)
    headings = {
        n: line[2:] for n, line in enumerate(source.splitlines(), 1) if line.startswith("# ")
    }
    rows = [
        [headings[max(n for n in headings if n < line)], f"`{name}`", quantity(name), note]
        for name, line, note in documented(ast.parse(source).body)
        if line > min(headings)
    ]
    return table(["Area", "Name", "Value", "Note"], rows)


def section_in(annotation, path):
    """The section that a field holds, if any, and the path of one."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation, path
    path += {dict: ".NAME", list: "[]", tuple: "[]"}.get(get_origin(annotation), "")
    return next(filter(None, (section_in(each, path) for each in get_args(annotation))), None)


def settings_rows(model, prefix=""):
    notes = notes_on(model)
    for name, field in model.model_fields.items():
        if name == "config_dir":
            continue
        if inner := section_in(field.annotation, prefix + name):
            yield [f"**`{inner[1]}`**", "", notes.get(name) or inspect.getdoc(inner[0])]
            yield from settings_rows(inner[0], f"{inner[1]}.")
            continue
        default = "required"
        if not field.is_required():
            value = to_jsonable_python(field.get_default(call_default_factory=True))
            default = "" if value in (None, "", [], {}) else f"`{json.dumps(value)}`"
        choices = [f"`{each}`" for each in get_args(field.annotation) if isinstance(each, str)]
        meaning = f"{notes.get(name, '')} {'One of ' * bool(choices)}{', '.join(choices)}"
        yield [f"`{prefix}{name}`", default, meaning]


def configuration_page():
    return table(["Key", "Default", "Meaning"], settings_rows(Settings))


def commands(command, path):
    for name, each in command.commands.items():
        if hasattr(each, "commands"):
            yield from commands(each, f"{path} {name}")
        else:
            yield f"{path} {name}", each


def usage_of(parameter):
    if parameter.param_type_name == "option":
        return f"{', '.join(parameter.opts)} {parameter.metavar}".strip()
    name = parameter.metavar if parameter.required else f"[{parameter.metavar}]"
    return name + "..." * (parameter.nargs != 1)


def cli_page():
    sections = []
    for path, command in commands(typer.main.get_command(app), "baton"):
        rows = []
        for each in command.params:
            if each.name not in ("config", "server"):
                is_option = each.param_type_name == "option"
                default = f" Default: {each.default}." if is_option and each.default else ""
                rows.append([f"`{usage_of(each)}`", f"{each.help or ''}{default}"])
        listing = f"\n{table(['Takes', 'Meaning'], rows)}" if rows else ""
        sections.append(f"## {path}\n\n{command.help}\n{listing}")
    return "\n".join(sections)


class Described(GenerateJsonSchema):
    def model_schema(self, schema):
        written, model = super().model_schema(schema), schema["cls"]
        notes = notes_on(model)
        for name, field in model.model_fields.items():
            if notes.get(name) and (key := field.alias or name) in written["properties"]:
                written["properties"][key]["description"] = notes[name]
        return written


def workflow_schema():
    """The JSON Schema of workflow files, for editors."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    models = [(each, "validation") for each in (Plan, *Step.kinds.values())]
    parts = models_json_schema(models, schema_generator=Described)[1]["$defs"]
    for kind in Step.kinds.values():  # One table of keys is shorter than one for each kind.
        parts["Step"]["properties"] |= parts.pop(kind.__name__)["properties"]
    parts["Step"]["oneOf"] = [{"required": [kind]} for kind in Step.kinds]
    return dialect | parts["Plan"] | {"title": "Baton workflow", "$defs": parts}


def key_row(key, schema, is_required=False):
    default = schema.get("default")
    shown = "" if default in (None, "", [], {}) else f"`{json.dumps(default)}`"
    return [f"`{key}`", "required" if is_required else shown, schema["description"]]


def keys_of(title, part):
    required = part.get("required", ())
    rows = [key_row(key, each, key in required) for key, each in part["properties"].items()]
    return f"## {title}\n\n{part['description']}\n\n{table(['Key', 'Default', 'Meaning'], rows)}"


def kinds_that_take(key):
    takers = [name for name, kind in Step.kinds.items() if key in kind.defaults()]
    others = [name for name in Step.kinds if name not in takers]
    if not others:
        return "Any"
    return f"Not {as_code(others)}" if len(others) < len(takers) else as_code(takers)


def workflow_page():
    parts = workflow_schema()["$defs"]
    plan, step = parts.pop("Plan"), parts.pop("Step")
    keys = step["properties"]
    kinds = [[f"`{kind}`", keys[kind]["description"]] for kind in Step.kinds]
    options = []
    for key in keys:
        if key not in Step.kinds:
            options.append([*key_row(key, keys[key]), kinds_that_take(key)])
    sections = [
        keys_of("The workflow", plan),
        f"## Kinds of step\n\n{step['description']}\n\n{table(['Key', 'Meaning'], kinds)}",
        f"## Options\n\n{table(['Key', 'Default', 'Meaning', 'On'], options)}",
    ]
    return "\n".join(sections + [keys_of(*each) for each in parts.items()])


def templates_page():
    kinds = {"Functions": operations.FUNCTIONS, "Filters": operations.FILTERS}
    kinds["Methods"] = operations.METHODS
    return table(["Kind", "Names"], [[kind, as_code(sorted(of))] for kind, of in kinds.items()])


def errors_page():
    notes, rows = notes_on(Code), []
    for code in sorted(Code):
        status = STATUSES.get(code)
        told = [str(status.http), f"`{status.grpc.name}`"] if status else ["", ""]
        rows.append([f"`{code}`", notes[code.name], "Yes" * code.retryable, *told])
    return table(["Code", "Means", "Retried", "HTTP", "gRPC"], rows)


def api_page():
    rows = [
        [
            f"`{rule.verb} {rule.path}`",
            f"{rule.service.name}.{rule.name}",
            " or ".join(sorted(Role.Name(role)[5:].lower() for role in rule.roles)),
            comments()[rule.rpc.full_name],
        ]
        for rule in ROUTES
    ]
    return table(["Route", "RPC", "Role", "Does"], rows)


def metrics_in(module):
    """Read from the source, since some are made only when they are scraped."""
    for call in ast.walk(ast.parse(module.read_text())):
        kind = ast.unparse(call.func) if isinstance(call, ast.Call) else None
        if kind in ("Counter", "Gauge", "Histogram") and len(call.args) > 1:
            name, meaning = (each.value for each in call.args[:2])
            given = [*call.args[2:], *(k.value for k in call.keywords if k.arg == "labels")]
            lists = (each for each in given if isinstance(each, ast.List | ast.Tuple))
            labels = [label.value for each in lists for label in each.elts]
            yield [f"`{name}{'_total' * (kind == 'Counter')}`", kind, as_code(labels), meaning]


def metrics_page():
    head, whole = ["Metric", "Type", "Labels", "Meaning"], PACKAGE / "health/scrape.py"
    modules = (each for each in PACKAGE.rglob("*.py") if "prometheus_client" in each.read_text())
    own = sorted(row for module in modules if module != whole for row in metrics_in(module))
    return (
        f"## The whole system\n\n{table(head, sorted(metrics_in(whole)))}\n"
        f"## Each process\n\n{table(head, own)}"
    )


PAGES = {
    "reference/api.md": api_page,
    "reference/cli.md": cli_page,
    "reference/configuration.md": configuration_page,
    "reference/errors.md": errors_page,
    "reference/limits.md": limits_page,
    "reference/metrics.md": metrics_page,
    "reference/python.md": python_page,
    "reference/templates.md": templates_page,
    "reference/workflow.md": workflow_page,
}


def current(name):
    """What a page should hold: its own introduction, and then the table."""
    introduction = (DOCS / name).read_text().partition(MARKER)[0]
    return re.sub(r"(?m) +$", "", f"{introduction}{MARKER}\n\n{PAGES[name]()}")


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(current(page))
    (DOCS / "workflow.schema.json").write_text(json.dumps(workflow_schema(), indent=2) + "\n")
