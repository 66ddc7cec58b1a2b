"""`baton.run`, `tune` and `results`: each in one call, from ordinary code or a notebook."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Coroutine, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, Unpack

import structlog

from baton.broker.bus import background
from baton.client.asynchronous import AsyncClient
from baton.client.connection import FilePath
from baton.client.results import Result
from baton.client.rows import Encoding, Rows, RowSource, Sheet
from baton.client.stalls import explaining_stalls
from baton.client.tuning.request import Request, TuneOptions
from baton.client.uploads import Rerun, cut_short
from baton.client.work import Workflow, WorkOptions, batch_budget_of, prepare
from baton.config.load import load_settings, settings_from
from baton.config.settings import Settings
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.stack.modules import remember_modules, with_modules
from baton.stack.private import advertised, lasting_address, private_stack
from baton.system.interruptible import result_of

T = TypeVar("T")
Config = FilePath | Mapping[str, Any] | None
_Session = tuple[AsyncClient, Settings | None]
"""A client, with the settings of its stack if that is a private one."""
_log = logging.getLogger("baton")
_READERS = ("recorder", "gateway")
_CARRIES_ON = "The batch carries on at the server. To stop it: baton cancel %s"
_ASKS = "Waiting, because rows of batch %s have questions for a person: see `baton pending`"


def run(
    goal: str | None = None,
    *,
    rows: Rows | None = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    limit: int | None = None,
    trials: int = 1,
    target: int | None = None,
    fresh: bool = False,
    keep_results: bool = False,
    batch_budget: Mapping[str, Any] | None = None,
    server: str | None = None,
    config: Config = None,
    **work: Unpack[WorkOptions],
) -> list[Result]:
    """Run a goal or a `workflow` for each row, and return the result rows in input order.

    `rows` is a file, folder, pattern or object's URL, a list of those as Path objects, or any
    iterable of inputs. `encoding` is that of files which are not UTF-8, and `sheet` chooses among a
    workbook's. Each row runs `trials` times, and has a result for each. With a `target`, it goes
    round the rows, or numbers its own, until exactly that many have succeeded.

    Without a `server` or BATON_SERVER, it uses the data folder's `baton up`, or else a private
    stack for the length of the call. Calling again carries on, and keeps the results of unchanged
    rows unless `fresh`. Rows whose tools or models have changed run again, unless `keep_results`.
    Rows that fail are returned as such; a batch that pauses raises BatonError, as it does once it
    has spent its `batch_budget`.

    `config` is a file's path, or a dict, which is then all of the configuration: no BATON_ variable
    is read. There a model may be a function. Such a run keeps nothing, unless it has a `data_dir`.
    """
    prepared = prepare(goal, **work)
    _log_through_logging()
    source = RowSource(prepared, rows, limit, encoding, trials, sheet=sheet, target=target)
    session = _session(server, config, work.get("workflow"), prepared.modules)
    rerun = Rerun(fresh, keep_results, batch_budget_of(batch_budget))
    return _on_own_loop(_run(session, source, rerun, work.get("workflow")))


def tune(
    *,
    workflow: Workflow,
    rows: Rows,
    server: str | None = None,
    config: Config = None,
    **options: Unpack[TuneOptions],
) -> dict[str, Json]:
    """Do what `baton tune` does, and give what `--json` prints. Calling again carries on.

    The text of the workflow is under "workflow", and is written to `output` if that is given.
    `rows`, `server` and `config` are as for `run`.

    Beside it are `changed`, `score`, `rows` and `usage`. A search adds `start`, `rounds`, `stopped`
    (why, if the budget ended it) and `held_out`, which has a comparison's figures and two
    `batch_ids`. Routing adds `curve`, `chosen` and `held_out`, each with `large_share`, `score`,
    `kept` and `cost`, and `refuted`, `fields` and `batch_ids`.
    """
    from baton.client.tuning.experiments import Observer  # NumPy and SciPy take a second.
    from baton.client.tuning.job import carry_out

    _log_through_logging()
    request = Request(workflow, rows, **options)

    async def main() -> dict[str, Json]:
        async with _session(server, config, workflow, request.prepared.modules) as (client, _):
            return await carry_out(client, request, Observer())

    return _on_own_loop(main())


def results(batch_id: str, *, server: str | None = None, config: Config = None) -> list[Result]:
    """The result rows that a batch has so far, also while another process is running it.

    `server` and `config` are as for `run`.
    """

    async def read(address: str | None) -> list[Result]:
        async with AsyncExitStack() as stack:
            enter = stack.enter_async_context
            if not address:
                settings = stack.enter_context(_configured(config, None))
                address = advertised(settings) or await enter(private_stack(settings, _READERS))
            client = await enter(AsyncClient(address))
            return [row async for row in client.results(batch_id, follow=False)]

    _log_through_logging()
    return _on_own_loop(read(_server_meant(server, config)))


def _server_meant(server: str | None, config: Config) -> str | None:
    return server if isinstance(config, Mapping) else server or os.environ.get("BATON_SERVER")


def _log_through_logging() -> None:
    if not structlog.is_configured():  # Its default would print every line to standard output.
        structlog.configure(
            processors=[
                structlog.processors.format_exc_info,
                structlog.processors.LogfmtRenderer(),
            ],
            logger_factory=lambda *_: _log,
        )


@asynccontextmanager
async def _session(
    server: str | None, config: Config, workflow: object, modules: set[str]
) -> AsyncIterator[_Session]:
    server = _server_meant(server, config)
    async with AsyncExitStack() as stack:
        enter, private = stack.enter_async_context, None
        if not server or isinstance(config, Mapping):
            settings = stack.enter_context(_configured(config, server))
        server = server or lasting_address(settings, _log.warning)
        if not server:
            private = _hosting(settings, workflow, modules)
            server = await enter(private_stack(private))
        yield await enter(AsyncClient(server)), private


async def _run(
    session: AbstractAsyncContextManager[_Session],
    source: RowSource,
    rerun: Rerun,
    workflow: object,
) -> list[Result]:
    async with session as (client, private):
        async with client.run_source(source, rerun) as (upload, arriving):
            batch = upload.batch
            if private and not callable(workflow):
                remember_modules(private, batch.batch_id, source.prepared.modules)
            for notice in upload.notices:
                _log.warning("%s", notice)
            try:
                async with background(_explain_waits(client, batch.batch_id)):
                    rows = [row async for row in arriving]
            except asyncio.CancelledError:
                if not private:
                    _log.warning(_CARRIES_ON, batch.batch_id)
                raise
            batch = await client.get_batch(batch.batch_id)
            if len(rows) != batch.rows.total:
                raise cut_short(batch)
        return rows


def _hosting(settings: Settings, workflow: object, modules: set[str]) -> Settings:
    """A private stack runs a function that it is given in this process, and imports any others."""
    if not callable(workflow):
        return with_modules(settings, modules)
    workers = settings.workers.model_copy(update={"processes": 1})
    tools = settings.tools.with_caller(workflow)
    return settings.model_copy(update={"tools": tools, "workers": workers})


@contextmanager
def _configured(config: Config, server: str | None) -> Iterator[Settings]:
    if not isinstance(config, Mapping):
        yield load_settings(None if config is None else Path(config))
        return
    settings = settings_from(config)
    has_function = any(model.function for model in settings.models.values())
    if has_function and (server or settings.nats.url):
        # A real model could answer this run's calls, and the function those of other people.
        message = (
            "a function can be a model only on a private stack: give no `server` or `nats.url`"
        )
        raise BatonError(Code.INVALID_CONFIG, message)
    if not has_function or "data_dir" in config:
        yield settings
        return
    # One test must not find another's results or memory, nor wait for its broker.
    with TemporaryDirectory(prefix="baton-") as folder:
        yield settings.model_copy(update={"data_dir": Path(folder)})


async def _explain_waits(client: AsyncClient, batch_id: str) -> None:
    """Ends quietly on an error, which whatever reads the results meets too."""
    was_asking = False
    with suppress(BatonError):
        async with explaining_stalls(client, _log.warning) as progressed:
            async for batch in client.watch_batch(batch_id):
                progressed()
                if batch.rows.waiting and not was_asking:
                    _log.warning(_ASKS, batch_id)
                was_asking = batch.rows.waiting > 0


def _on_own_loop(main: Coroutine[Any, Any, T]) -> T:
    """In a thread, since a notebook's own loop is already running. Ctrl-C stops it in order."""
    loop = asyncio.new_event_loop()
    task = loop.create_task(main)

    def drive() -> T:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.get_loop().run_until_complete(task)

    with ThreadPoolExecutor(1, "baton") as thread:
        try:
            return result_of(thread.submit(drive))
        except KeyboardInterrupt:
            with suppress(RuntimeError):  # The loop has just closed.
                loop.call_soon_threadsafe(task.cancel)
            raise
