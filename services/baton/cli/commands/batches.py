"""`baton status`, `watch`, `results`, `pause`, `resume`, `retry` and `delete`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from baton.cli.display.terminal import print_json, print_result, tell
from baton.cli.options import (
    AsJson,
    BatchBudget,
    BatchId,
    Config,
    Detach,
    Explode,
    Listed,
    Only,
    Output,
    Server,
    flag,
)
from baton.cli.session import RECORDS_ONLY, lasting_server, settings_for, with_client
from baton.core.errors import BatonError, Code

if TYPE_CHECKING:
    from baton.client.asynchronous import AsyncClient


def status(
    batch_id: Annotated[str | None, typer.Argument(metavar="BATCH", help="The batch's id.")] = None,
    limit: Listed = 20,
    as_json: AsJson = False,
    server: Server = None,
    config: Config = None,
) -> None:
    """Say how a batch stands, or list the latest batches."""
    from baton.cli.display.progress import listing, summary
    from baton.client.views import Batch

    def print_batch(batch: Batch) -> None:
        if as_json:
            print_json(batch)
        else:
            print_result(summary(batch) if batch_id else listing(batch))

    async def show(client: "AsyncClient") -> None:
        if batch_id:
            print_batch(await client.get_batch(batch_id))
            return
        count = 0
        async for batch in client.list_batches():
            print_batch(batch)
            if (count := count + 1) == limit:
                break

    with_client(config, server, show)


def watch(batch_id: BatchId, server: Server = None, config: Config = None) -> None:
    """Show a batch's progress until it pauses or ends."""
    from baton.cli.display.batch_monitor import attend, exit_status
    from baton.cli.display.progress import summary
    from baton.stack.private import advertised

    server = server or advertised(settings_for(config))

    async def follow(client: "AsyncClient") -> int:
        if server:
            return exit_status(await attend(client, batch_id, private=False))
        batch = await client.get_batch(batch_id)  # Nothing is at work, so nothing will change.
        tell(summary(batch))
        return exit_status(batch)

    raise typer.Exit(with_client(config, server, follow))


def results(
    batch_id: BatchId,
    *,
    output: Output = None,
    only: Only = None,
    explode: Explode = None,
    score: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The score to sort or filter by, if there are several."),
    ] = None,
    min_score: Annotated[
        float | None, typer.Option(metavar="N", help="Only those that scored at least this.")
    ] = None,
    max_score: Annotated[
        float | None, typer.Option(metavar="N", help="Only those that scored at most this.")
    ] = None,
    null_score: Annotated[bool, flag("--null-score", "Only those whose score is null.")] = False,
    sort: Annotated[
        Literal["lowest", "highest"] | None,
        typer.Option(metavar="lowest|highest", help="Which scores come first."),
    ] = None,
    server: Server = None,
    config: Config = None,
) -> None:
    """Write the results that a batch has so far, in input order or by a score."""
    from baton.cli.display.batch_monitor import exit_status, result_sink
    from baton.cli.display.progress import summary

    async def write(client: "AsyncClient") -> int:
        batch = await client.get_batch(batch_id)
        rows = client.results(
            batch_id,
            follow=False,
            states=only or (),
            score=score,
            min_score=min_score,
            max_score=max_score,
            null_score=null_score,
            sort=sort,
        )
        async for row in rows:
            sink(row)
        tell(summary(batch))
        return exit_status(batch)

    with result_sink(output, only or (), explode) as sink:
        code = with_client(config, server, write)
    raise typer.Exit(code)


def pause(batch_id: BatchId, server: Server = None, config: Config = None) -> None:
    """Start no more of a batch's rows, model calls or tool calls."""
    from baton.cli.display.progress import summary

    tell(summary(with_client(config, server, lambda client: client.pause_batch(batch_id))))


def resume(
    batch_id: BatchId,
    batch_budget: BatchBudget = None,
    server: Server = None,
    config: Config = None,
) -> None:
    """Carry on with a paused batch. With no server, it runs here until it ends."""
    from baton.cli.display.batch_monitor import attend, exit_status
    from baton.cli.display.progress import changes_in, summary
    from baton.cli.work_flags import batch_budget_in
    from baton.stack.modules import modules_of

    settings, budget = settings_for(config), batch_budget_in(batch_budget)
    server = server or lasting_server(settings)

    async def carry_on(client: "AsyncClient") -> int:
        if server:
            batch = await client.resume_batch(batch_id, batch_budget=budget)
            tell(summary(batch))
            return int(batch.state == "paused")
        await _require_sealed(client, batch_id)
        batch = await client.resume_batch(batch_id, batch_budget=budget)
        if batch.changed:
            tell(changes_in(batch))
        return exit_status(await attend(client, batch_id, private=True))

    raise typer.Exit(with_client(config, server, carry_on, None, modules_of(settings, batch_id)))


def retry(
    batch_id: BatchId,
    *,
    workflow: Annotated[
        Path | None,
        typer.Option("--workflow", "-w", metavar="FILE", help="In place of the batch's own work."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model for every prompt and speaker.")
    ] = None,
    output: Output = None,
    only: Only = None,
    explode: Explode = None,
    detach: Detach = False,
    server: Server = None,
    config: Config = None,
) -> None:
    """Run a batch's failed and cancelled rows again, and write all of its results."""
    from baton.cli.display.batch_monitor import attend, exit_status, result_sink
    from baton.cli.work_flags import check_detach, check_files
    from baton.formats.workflow import read_workflow
    from baton.stack.modules import modules_of, remember_modules

    check_files(output, None, workflow)
    settings = settings_for(config)
    server = server or lasting_server(settings)
    modules = read_workflow(workflow).modules if workflow else modules_of(settings, batch_id)
    if detach:
        check_detach(server, writes=bool(output or only or explode))

    async def again(client: "AsyncClient") -> int:
        await _require_sealed(client, batch_id)
        new_id = (await client.retry_batch(batch_id, workflow=workflow, model=model)).batch_id
        if not server:
            remember_modules(settings, new_id, modules)
        if detach:
            print(new_id)
            return 0
        tell(f"batch {new_id}{'' if new_id == batch_id else f', a copy of {batch_id}'}")
        rows = client.results(new_id)
        batch = await attend(client, new_id, rows, sink, private=not server, prints_rows=not output)
        return exit_status(batch)

    with result_sink(output, only or (), explode) as sink:
        code = with_client(config, server, again, None, modules)
    raise typer.Exit(code)


def delete(
    batch_id: BatchId,
    yes: Annotated[bool, flag("--yes", "Do not ask first.")] = False,
    server: Server = None,
    config: Config = None,
) -> None:
    """Delete a batch that is not running, with all that it stored."""
    from baton.stack.modules import forget_modules

    if not yes and not sys.stdin.isatty():
        raise BatonError(Code.INVALID_INPUT, "there is no terminal to ask at: give --yes")
    if not yes:
        question = (
            f"Delete batch {batch_id} with its results and trails? Its rows could then run again, "
            "side effects included"
        )
        typer.confirm(question, abort=True, err=True)
    services = (*RECORDS_ONLY, "memory")
    with_client(config, server, lambda client: client.delete_batch(batch_id), services)
    if not server:
        forget_modules(settings_for(config), batch_id)
    tell(f"Deleted batch {batch_id}")


async def _require_sealed(client: "AsyncClient", batch_id: str) -> None:
    if not (await client.get_batch(batch_id)).sealed:
        message = f"batch {batch_id} has not had all of its rows: repeat the command that began it"
        raise BatonError(Code.CONFLICT, message)
