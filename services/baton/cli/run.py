"""`baton run`."""

from pathlib import Path
from typing import Annotated

import typer

from baton.cli.options import Config, Server
from baton.cli.session import connected, run_until_signal, settings_for
from baton.cli.terminal import print_result


def run(
    goal: Annotated[
        str | None, typer.Argument(help="What to do. With -i, a template that sees `input`.")
    ] = None,
    workflow: Annotated[
        Path | None,
        typer.Option("--workflow", "-w", metavar="FILE", help="A workflow, in place of a goal."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Where to write result rows."),
    ] = None,
    server: Server = None,
    config: Config = None,
) -> None:
    """Run a goal or a workflow."""
    from baton.cli.following import follow
    from baton.client.results import Task, result_row
    from baton.client.work import prepare
    from baton.core import jsonvalue
    from baton.formats.results import write_results

    settings = settings_for(config)
    prepared = prepare(goal, workflow=workflow)

    async def run_one() -> Task:
        async with connected(settings, server, None) as client:
            return await follow(client, prepared)

    if output is None:
        task = run_until_signal(run_one())
        if task.state == "succeeded":
            print_result(jsonvalue.as_text(task.output))
    else:
        with write_results(output) as results:
            task = run_until_signal(run_one())
            results.write(result_row(0, task))
    raise typer.Exit(0 if task.state in ("succeeded", "filtered") else 1)
