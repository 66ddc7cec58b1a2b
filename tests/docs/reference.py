"""Writes the reference tables of the docs from the code: `make docs`."""

import ast
import inspect
import itertools
import json
import re
import textwrap
from pathlib import Path
from typing import get_args, get_origin

import typer.main
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, models_json_schema
from pydantic_core import to_jsonable_python

from baton.cli.main import app
from baton.config.settings import Settings
from baton.core import limits
from baton.steps import Plan, Step

DOCS = Path(__file__).parents[2] / "docs"
MARKER = "<!-- `make docs` writes the rest of this page. -->"


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    cells = (
        " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) for row in lines
    )
    return "".join(f"| {line} |\n" for line in cells)


def documented(body):
    """The names that some statements assign, each with its line and the docstring after it."""
    for statement, following in itertools.pairwise([*body, None]):
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            is_text = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            yield target.id, statement.lineno, following.value.value if is_text else ""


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


def notes_on(model):
    """The docstrings of its fields. Pydantic could read them, at a cost to every command."""
    notes = {}
    for base in reversed(model.__mro__):
        if base.__module__.startswith("baton."):
            [definition] = ast.parse(textwrap.dedent(inspect.getsource(base))).body
            found = documented(definition.body)
            notes |= {name: inspect.cleandoc(note) for name, _, note in found}
    return notes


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


PAGES = {
    "reference/limits.md": limits_page,
    "reference/configuration.md": configuration_page,
    "reference/cli.md": cli_page,
}


def current(name):
    """What a page should hold: its own introduction, and then the table."""
    introduction = (DOCS / name).read_text().partition(MARKER)[0]
    return re.sub(r"(?m) +$", "", f"{introduction}{MARKER}\n\n{PAGES[name]()}")


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(current(page))
    (DOCS / "workflow.schema.json").write_text(json.dumps(workflow_schema(), indent=2) + "\n")
