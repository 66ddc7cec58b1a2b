"""The reference page of the names in `baton`."""

import ast
import dataclasses
import inspect
import re

import baton
from baton.client import views
from baton.client.tuning.request import TuneOptions
from baton.client.work import WorkOptions
from baton.gateway.transport.openapi import comments
from tests.docs.tables import body_of, notes_on, table


def described(thing):
    """Its docstring, with any `Args:` as a list."""
    text = (inspect.getdoc(thing) or "").replace("Args:\n", "")
    return re.sub(r"(?m)^    (\w+):", r"- `\1`:", text)


def call_of(name, function):
    given = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return f"`{name}{inspect.Signature(plain)}`\n\n{described(function)}\n"


def proto_comment(cls, field):
    """What the protos say of it, if the class is the view of a message."""
    name = f"baton.v1.{cls.__name__}.{field}"
    return comments().get(name) or comments().get(f"{name}_json", "")


def fields_of(cls):
    notes = {name: note or proto_comment(cls, name) for name, note in notes_on(cls).items()}
    rows = [
        [f"`{each.target.id}`", f"`{ast.unparse(each.annotation)}`", notes[each.target.id]]
        for each in body_of(cls)
        if isinstance(each, ast.AnnAssign) and not each.target.id.startswith("_")
    ]
    return [table(["Field", "Type", "Meaning"], rows)] if rows else []


def methods_of(cls):
    if cls is baton.AsyncClient:
        return ["It has the methods of [`baton.Client`](#batonclient), to be awaited.\n"]
    made_by_users = [call_of("Client", cls.__init__)] if cls is baton.Client else []
    return made_by_users + [
        f"### {cls.__name__}.{name}\n\n{call_of(name, member)}"
        for name, member in vars(cls).items()
        if inspect.isfunction(member) and not name.startswith("_")
    ]


def section(title, thing):
    if inspect.isclass(thing):
        parts = [f"{described(thing)}\n", *fields_of(thing), *methods_of(thing)]
    else:
        parts = [call_of(thing.__name__, thing)]
    return "\n".join([f"## {title}\n", *parts])


def python_page():
    public = {
        f"baton.{name}": getattr(baton, name) for name in sorted(baton.__all__, key=str.lower)
    }
    options = {"The options in work": WorkOptions, "The options of tune": TuneOptions}
    returned = {
        name: each
        for name, each in sorted(vars(views).items())
        if dataclasses.is_dataclass(each) and name not in baton.__all__
    }
    return "\n".join(section(*each) for each in (public | options | returned).items())
