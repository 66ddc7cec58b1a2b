"""Staying with a batch in the foreground: its progress, its questions and its results."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import typer

from baton.cli.display.progress import Progress, summary, ways_on
from baton.cli.display.questions import Prompter
from baton.cli.display.terminal import tell
from baton.cli.display.tracebacks import Tracebacks
from baton.client.asynchronous import AsyncClient
from baton.client.results import Result, end_number
from baton.client.stalls import explaining_stalls
from baton.client.uploads import cut_short
from baton.client.views import Batch
from baton.core.errors import BatonError
from baton.formats.tabular.results import write_results
from baton.formats.tabular.selection import exploded, path_in_output

_TICK_S = 0.25
_QUESTIONS_SHOWN = 20
_PAUSE_S = 3.0

Sink = Callable[[Result], None]


@contextmanager
def result_sink(
    output: Path | None,
    only: Sequence[str],
    explode: str | None,
    sources: Sequence[Path] | None = None,
) -> Iterator[Sink]:
    """Where result rows go. A file is replaced only if the block ends without an exception."""
    for state in only:
        end_number(state)
    path = None if explode is None else path_in_output(explode)
    with write_results(output, sources) as writer:

        def write(row: Result) -> None:
            if not only or row["state"] in only:
                for each in [row] if path is None else exploded(row, path):
                    writer.write(each)

        yield write


async def attend(
    client: AsyncClient,
    batch_id: str,
    results: AsyncIterator[Result] | None = None,
    sink: Sink = lambda _: None,
    *,
    private: bool,
    prints_rows: bool = False,
    verdicts: bool = False,
) -> Batch:
    """Return once the batch has ended. If it pauses, the command ends with status 1."""
    cluttered = verdicts or (prints_rows and sys.stdout.isatty())
    progress = Progress(in_place=sys.stderr.isatty() and not cluttered)
    showing = asyncio.create_task(_show(client, batch_id, None if verdicts else progress))
    written = 0
    try:
        if results is None:
            async for _ in client.watch_batch(batch_id):
                pass
        else:
            # In a thread, so that the first rows are sent and run while Rich loads.
            explain = await asyncio.to_thread(_explainer) if verdicts else None
            async for row in results:
                if explain:
                    await explain(client, row)
                sink(row)
                written += 1
    except (asyncio.CancelledError, BrokenPipeError):
        showing.cancel()
        progress.erase()
        await _leave(client, batch_id, private=private)
        raise
    finally:
        showing.cancel()
        await asyncio.wait([showing])
        progress.erase()
    batch = await client.get_batch(batch_id)
    for traceback in Tracebacks().in_batch(batch):
        tell(traceback)
    tell(summary(batch))
    if batch.state == "paused":
        tell(ways_on(batch))
        raise typer.Exit(1)
    if results is not None and written != batch.rows.total:
        raise cut_short(batch)
    return batch


def _explainer() -> Callable[[AsyncClient, Result], Awaitable[None]]:
    from baton.cli.display.verdicts import print_verdicts

    return print_verdicts


def exit_status(batch: Batch) -> int:
    """With a target, other rows have made up for those that failed."""
    has_gaps = not batch.target and batch.rows.failed + batch.rows.cancelled > 0
    return int(batch.state != "finished" or has_gaps)


async def _leave(client: AsyncClient, batch_id: str, *, private: bool) -> None:
    with suppress(BatonError, TimeoutError):
        async with asyncio.timeout(_PAUSE_S):
            batch = await (client.pause_batch if private else client.get_batch)(batch_id)
            tell(summary(replace(batch, pause_reason=None)))
            if private or not batch.sealed:
                tell("Run the same command again to carry on.")
            else:
                tell(f"It carries on at the server. To stop it: baton cancel {batch_id}")


async def _show(client: AsyncClient, batch_id: str, progress: Progress | None) -> None:
    """Ends quietly on an error, which whatever reads the results meets too."""
    asking: set[str] = set()
    latest: Batch | None = None

    async def keep_up() -> None:
        nonlocal latest
        with suppress(BatonError):
            async for latest in client.watch_batch(batch_id):  # noqa: B007
                progressed()

    with suppress(BatonError):
        async with Prompter(client) as prompter, explaining_stalls(client, tell) as progressed:
            watching = asyncio.create_task(keep_up())
            try:
                while True:
                    await asyncio.sleep(1.0 if asking else _TICK_S)
                    if latest and progress:
                        progress.show(latest)
                    if asking or (latest and latest.rows.waiting):
                        asking = await _ask(client, batch_id, prompter, asking)
            finally:
                watching.cancel()


async def _ask(
    client: AsyncClient, batch_id: str, prompter: Prompter, before: set[str]
) -> set[str]:
    """Put the oldest questions, and return their ids."""
    asking = set[str]()
    async for question in client.pending(batch_id=batch_id):
        if question.kind == "approval" and not (before or asking):
            tell(
                f"To approve all that wait, from another terminal: baton approve --batch {batch_id}"
            )
        prompter.add(question)
        asking.add(question.question_id)
        if len(asking) == _QUESTIONS_SHOWN:
            break
    for question_id in before - asking:
        prompter.withdraw(question_id)
    return asking
