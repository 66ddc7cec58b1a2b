"""`baton run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from baton.cli.display.terminal import counted, print_result, tell
from baton.cli.options import (
    BatchBudget,
    Checks,
    Config,
    Detach,
    Encodings,
    Explode,
    Namespace,
    NoMemory,
    Only,
    Output,
    Processes,
    Schema,
    Server,
    Sheets,
    flag,
)
from baton.cli.session import connected, lasting_server, run_until_signal, settings_for
from baton.core.errors import BatonError, Code

if TYPE_CHECKING:
    from baton.cli.display.batch_monitor import Sink
    from baton.cli.display.bill import Sample
    from baton.client.rows import RowSource
    from baton.client.uploads import Rerun
    from baton.client.views import Task
    from baton.client.work import Prepared
    from baton.config.settings import Settings

_FEW_ROWS = 10
"""A batch this small shows each row's verdicts in place of a progress bar."""

Goal = Annotated[
    str | None,
    typer.Argument(metavar="GOAL", help="What to do. With -i, a template that sees `input`."),
]
Workflow = Annotated[
    Path | None,
    typer.Option(
        "--workflow", "-w", metavar="FILE", help="A workflow, or FILE.py:NAME, in place of a goal."
    ),
]
WorkflowName = Annotated[
    str | None, typer.Option(metavar="NAME[@VERSION]", help="A workflow registered at the server.")
]
Input = Annotated[
    list[Path] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="FILE",
        help="Rows, one task each: a file, folder, 'pattern', s3:// URL or -. May be repeated.",
    ),
]
Limit = Annotated[int | None, typer.Option(min=0, metavar="N", help="Run only the first N rows.")]
Trials = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Run each row N times, independently.")
]
Target = Annotated[
    int | None,
    typer.Option(min=1, metavar="N", help="Run until N rows have succeeded, going round any -i."),
]
Model = Annotated[
    str | None, typer.Option(metavar="NAME", help="A configured model, in place of `default`.")
]
Fresh = Annotated[bool, flag("--fresh", "Run everything again, and reuse nothing.")]
KeepResults = Annotated[
    bool, flag("--keep-results", "Keep earlier results although a tool or model has changed.")
]
Budget = Annotated[
    list[str] | None,
    typer.Option(metavar="KEY=VALUE", help="A limit on each task, such as tokens=5000 or time=2m."),
]


def run(
    goal: Goal = None,
    *,
    workflow: Workflow = None,
    workflow_name: WorkflowName = None,
    rows: Input = None,
    encodings: Encodings = None,
    sheets: Sheets = None,
    output: Output = None,
    limit: Limit = None,
    trials: Trials = None,
    target: Target = None,
    model: Model = None,
    fresh: Fresh = False,
    keep_results: KeepResults = False,
    only: Only = None,
    explode: Explode = None,
    detach: Detach = False,
    checks: Checks = None,
    schema: Schema = None,
    budget: Budget = None,
    batch_budget: BatchBudget = None,
    namespace: Namespace = "",
    no_memory: NoMemory = False,
    processes: Processes = None,
    server: Server = None,
    config: Config = None,
) -> None:
    """Run a goal or a workflow, once or for each row of a file. Run again, a file carries on."""
    from baton.cli import work_flags
    from baton.cli.display.batch_monitor import result_sink
    from baton.cli.display.bill import tell_bill
    from baton.client.results import result_row
    from baton.client.rows import RowSource
    from baton.client.uploads import Rerun
    from baton.client.work import batch_budget_of, prepare, prepare_for_server
    from baton.core import jsonvalue
    from baton.stack.modules import with_modules

    rerun = Rerun(fresh, keep_results, batch_budget_of(work_flags.batch_budget_in(batch_budget)))
    is_batch = rows is not None or target is not None
    for_batches = {
        "--encoding": encodings,
        "--limit": limit is not None,
        "--trials": trials,
        "--fresh": fresh,
        "--keep-results": keep_results,
        "--only": only,
        "--explode": explode,
        "--batch-budget": batch_budget,
        "--detach": detach,
    }
    for name, given in for_batches.items():
        if given and not is_batch:
            raise BatonError(Code.INVALID_INPUT, f"{name} goes with -i or --target")
    if sheets and not rows:
        raise BatonError(Code.INVALID_INPUT, "--sheet goes with -i")
    work_flags.check_goal(goal)
    work_flags.check_files(output, rows, workflow, schema)
    settings = settings_for(config, processes=processes)
    beside = None if server else lasting_server(settings)
    server = server or beside
    if processes and server:
        message = "--processes is for a private stack: give it to the server's `baton up` instead"
        raise BatonError(Code.INVALID_INPUT, message)
    options = work_flags.options_of(checks, schema, namespace, no_memory=no_memory)
    options["budget"], options["model"] = work_flags.budget_of(budget or ()), model
    options["workflow"], options["workflow_name"] = workflow, workflow_name
    prepared = (prepare_for_server if beside and rows else prepare)(goal, **options)
    if not server:
        settings = with_modules(settings, prepared.modules)
    if not is_batch:
        work_flags.check_needs_no_input(prepared)
    elif detach:
        work_flags.check_detach(server, writes=bool(output or only or explode))
        source = RowSource(
            prepared, rows, limit, encodings, trials or 1, sheet=sheets, target=target
        )
        run_until_signal(_submit(settings, server, source, rerun))
        return
    sample = None
    with result_sink(output, only or (), explode, rows or ()) as sink:
        if is_batch:
            source = RowSource(
                prepared, rows, limit, encodings, trials or 1, sheet=sheets, target=target
            )
            status, sample = run_until_signal(
                _run_rows(settings, server, source, sink, rerun, not output)
            )
        else:
            task = run_until_signal(_run_one(settings, server, prepared))
            status = int(task.state not in ("succeeded", "filtered"))
            if output:
                sink(result_row(0, task))
            elif task.state == "succeeded":
                print_result(jsonvalue.as_text(task.output))
    if sample:  # Only now, since it reads the whole file, and the results should not wait.
        tell_bill(sample, source)
    raise typer.Exit(status)


async def _run_one(settings: "Settings", server: str | None, prepared: "Prepared") -> "Task":
    from baton.cli.display.task_monitor import follow

    async with connected(settings, server, None) as client:
        return await follow(client, prepared)


async def _submit(
    settings: "Settings", server: str | None, source: "RowSource", rerun: "Rerun"
) -> None:
    async with connected(settings, server, None) as client:
        print(await client.submit_source(source, rerun, tell))


async def _run_rows(
    settings: "Settings",
    server: str | None,
    source: "RowSource",
    sink: "Sink",
    rerun: "Rerun",
    prints_rows: bool,
) -> tuple[int, "Sample | None"]:
    from baton.cli.display.batch_monitor import attend, exit_status
    from baton.cli.display.bill import sample_in
    from baton.cli.display.progress import done_in, remedies
    from baton.stack.modules import remember_modules

    async with (
        connected(settings, server, None) as client,
        client.run_source(source, rerun) as (upload, results),
    ):
        batch = upload.batch
        if not server:
            remember_modules(settings, batch.batch_id, source.prepared.modules)
        for notice in upload.notices:
            tell(notice)
        kept = counted(done_in(batch), "earlier result")
        earlier = f"; {kept}, kept where the row is unchanged (see --fresh)"
        tell(f"batch {batch.batch_id}{earlier if done_in(batch) else ''}")
        is_few = source.first.last and len(source.first.rows) * source.trials <= _FEW_ROWS
        batch = await attend(
            client,
            batch.batch_id,
            results,
            sink,
            private=server is None,
            prints_rows=prints_rows,
            verdicts=is_few and not source.target,
        )
        sample = await sample_in(client, batch, source)
    for remedy in remedies(batch):
        tell(remedy)
    return exit_status(batch), sample
