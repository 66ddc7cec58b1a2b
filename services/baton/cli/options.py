"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[
    Path | None,
    typer.Option(
        "--config", "-c", metavar="FILE", help="The configuration. Default: baton.yaml, if present."
    ),
]
Server = Annotated[
    str | None,
    typer.Option(
        "--server",
        metavar="HOST:PORT",
        envvar="BATON_SERVER",
        help="A running gateway. Default: this folder's own data.",
    ),
]
TaskId = Annotated[str, typer.Argument(metavar="TASK", help="The task's id.")]
