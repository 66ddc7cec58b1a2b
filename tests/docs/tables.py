"""Reads docstrings from the source, and writes them as Markdown tables."""

import ast
import inspect
import itertools
import textwrap


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    cells = (
        " | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) for row in lines
    )
    return "".join(f"| {line} |\n" for line in cells)


def as_code(names):
    return ", ".join(f"`{name}`" for name in names)


def documented(body):
    """The names that some statements assign, each with its line and the docstring after it."""
    for statement, following in itertools.pairwise([*body, None]):
        if isinstance(statement, ast.Assign | ast.AnnAssign):
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            is_text = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            yield target.id, statement.lineno, following.value.value if is_text else ""


def body_of(cls):
    return ast.parse(textwrap.dedent(inspect.getsource(cls))).body[0].body


def notes_on(cls):
    """The docstrings of its fields. Pydantic could read them, at a cost to every command."""
    bases = (base for base in reversed(cls.__mro__) if base.__module__.startswith("baton."))
    found = (each for base in bases for each in documented(body_of(base)))
    return {name: inspect.cleandoc(note) for name, _, note in found}
