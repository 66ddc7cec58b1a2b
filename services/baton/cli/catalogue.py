"""The commands. Each is imported and built when it is asked for, so that none slows another."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import typer

from baton.cli.repeated_options import RefusingRepeats
from baton.core.errors import BatonError, Code

_PANELS = {
    "Run": ("init.init", "run.run", "plans.plan", "plans.validate"),
    "Tasks": ("tasks.show", "tasks.list_tasks", "tasks.cancel"),
    "Batches": (
        *("batches.status", "batches.watch", "batches.results", "batches.pause"),
        *("batches.resume", "batches.retry", "batches.delete"),
    ),
    "Evaluation": ("evaluation.report", "evaluation.compare", "tune.tune", "export.export"),
    "People": ("people.pending", "people.approve", "people.deny", "people.answer"),
    "Servers": ("servers.up", "servers.serve", "mcp.mcp", "doctor.doctor", "dead_letters.app"),
    "Shared": ("workflows.app", "memory.app", "keys.app"),
}
"""MODULE.NAME in `baton.cli.commands`. An `app` is a group, and is named for its module."""
_WHERE_IDS_ARE = {
    "Tasks": "`baton list` lists tasks, and `baton status` batches",
    "Batches": "`baton status` lists batches, and `baton list` tasks",
    "Evaluation": "`baton status` lists batches, and `baton list` tasks",
    "People": "`baton pending` lists the questions that wait",
}


def _name_of(path: str) -> str:
    module, name = path.split(".")
    return module.replace("_", "-") if name == "app" else name.partition("_")[0]


_PLACES = {_name_of(path): (panel, path) for panel, paths in _PANELS.items() for path in paths}


class Commands(RefusingRepeats):
    """The group at the top."""

    def __init__(self, **options: Any) -> None:
        options["commands"] = _ByName()
        super().__init__(**options)


class _ByName(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        return _built(name, *_PLACES[name])

    def __iter__(self) -> Iterator[str]:
        return iter(_PLACES)

    def __len__(self) -> int:
        return len(_PLACES)


@cache
def _built(name: str, panel: str, path: str) -> Any:
    module, attribute = path.split(".")
    found = getattr(import_module(f"baton.cli.commands.{module}"), attribute)
    holder = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    if isinstance(found, typer.Typer):
        holder.add_typer(found, name=name, rich_help_panel=panel)
    else:
        holder.command(name, rich_help_panel=panel)(_saying_where_ids_are(panel)(found))
    return typer.main.get_group(holder).commands[name]


@contextmanager
def _saying_where_ids_are(panel: str) -> Iterator[None]:
    """Ids look alike, so one that is not found is often of another kind."""
    try:
        yield
    except BatonError as error:
        if error.code is not Code.NOT_FOUND or panel not in _WHERE_IDS_ARE:
            raise
        raise BatonError(error.code, f"{error.message}; {_WHERE_IDS_ARE[panel]}") from None
