"""Who takes part, and how each is started. All but the last wait for the disk at each commit."""

import asyncio
import json
import os
import signal
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from bench.rig import servers
from bench.rig.stack import deployed
from tests.support.processes import CHECKOUT
from tests.support.waiting import free_port

PEER_PYTHON = CHECKOUT / ".tools/peers/venv/bin/python"

_ORDER_S = 120
# Nothing else is inherited, so no setting of the user's can point a peer at a hosted service.
_ENVIRONMENT = {
    "PATH": os.defpath,
    "PYTHONPATH": os.pathsep.join(map(str, (CHECKOUT / "services", CHECKOUT))),
    "LANGSMITH_TRACING": "false",
    "DO_NOT_TRACK": "1",
    "C_FORCE_ROOT": "1",
}


class Driver:
    """The near end of a process that runs `driver.drive`."""

    def __init__(self, module, process):
        self._module = module
        self._process = process

    async def ask(self, *order):
        self._process.stdin.write(json.dumps(order).encode() + b"\n")
        async with asyncio.timeout(_ORDER_S):
            answer = await self._process.stdout.readline()
        assert answer, f"{self._module} failed, for the reason above"
        return json.loads(answer)


@asynccontextmanager
async def _drivers(module, count, *arguments, python=PEER_PYTHON):
    command, pipe = (python, "-m", f"bench.peers.{module}"), asyncio.subprocess.PIPE
    processes = [
        await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, env=_ENVIRONMENT)
        for _ in range(count)
    ]
    try:
        drivers = [Driver(module, process) for process in processes]
        for driver in drivers:  # In turn, since the first makes the tables.
            await driver.ask(*arguments)
        yield drivers
    finally:
        for process in processes:
            if process.returncode is None:
                process.kill()
            await process.wait()


@asynccontextmanager
async def _baton(options, tools, language):
    serve = f"gateway recorder executor --processes {options.processes}"
    async with deployed(serve, tools={"python": [f"bench.peers.tools.{tools}"]}) as stack:
        arguments = stack.address, stack.settings.database.url.get_secret_value(), tools, language
        async with _drivers("on_baton", 1, *arguments, python=sys.executable) as drivers:
            yield drivers


@asynccontextmanager
async def _loop(options, fsync):
    with servers.nats(fsync=fsync) as url:
        lanes = options.lanes or 256
        async with _drivers("on_jetstream", 1, url, lanes, python=sys.executable) as drivers:
            yield drivers


@asynccontextmanager
async def _restate(options):
    port = free_port()
    serve = (
        f"-m granian --interface asgi --http 2 --loop uvloop --host 127.0.0.1 --port {port} "
        f"--workers {options.processes} --workers-kill-timeout 1 bench.peers.on_restate:app"
    )
    with (
        servers.scratch() as folder,
        servers.process(
            [PEER_PYTHON, *serve.split()],
            folder / "log",
            partial(servers.listens, port),
            signal.SIGTERM,
            env=_ENVIRONMENT,
        ),
        servers.restate() as (ingress, admin),
    ):
        lanes = (options.lanes or 128) * options.processes
        arguments = ingress, admin, f"http://127.0.0.1:{port}", lanes
        async with _drivers("on_restate", 1, *arguments) as drivers:
            yield drivers


@asynccontextmanager
async def _celery(options):
    async with AsyncExitStack() as stack:
        url = stack.enter_context(servers.redis())
        folder = stack.enter_context(servers.scratch())
        worker = (
            f"-m celery -A bench.peers.on_celery -b {url} --result-backend {url} worker "
            "--pool solo --concurrency 1 --without-gossip --without-mingle --without-heartbeat"
        )
        # A solo worker does nothing while it waits for the disk, so others must fill its core.
        for number in range(options.processes * (options.lanes or 2)):
            command = [PEER_PYTHON, *worker.split(), "--hostname", f"worker{number}@localhost"]
            log = folder / f"{number}.log"
            stack.enter_context(servers.process(command, log, env=_ENVIRONMENT, cwd=folder))
        yield await stack.enter_async_context(_drivers("on_celery", 1, url))


@asynccontextmanager
async def _library(options, module, server):
    """An engine that runs each task in the process that starts it."""
    with server() as address:
        async with _drivers(module, options.processes, address, options.lanes or 16) as drivers:
            yield drivers


@dataclass(frozen=True)
class Contestant:
    key: str
    name: str
    start: Callable
    """`async with start(options)` gives its drivers."""
    share: float
    """Of the length of a timed run."""


def _entry(key, name, start, share=1, **settings):
    return Contestant(key, name, partial(start, **settings), share)


def _baton_with(key, name, tools, language="yaml"):
    return _entry(key, name, _baton, tools=tools, language=language)


_POSTGRES = partial(servers.postgres, fsync=True)
BATONS = (
    _baton_with("baton", "Baton", "default"),
    _baton_with("baton-repeatable", "Baton, tools safe to repeat", "repeatable"),
    _baton_with("baton-read-only", "Baton, read-only tools", "read_only"),
    _baton_with("baton-python", "Baton, Python workflow", "default", "python"),
    _baton_with("baton-python-repeatable", "Baton, Python, safe to repeat", "repeatable", "python"),
)
PEERS = (
    _entry("restate", "Restate", _restate),
    _entry("langgraph", "LangGraph", _library, module="on_langgraph", server=_POSTGRES),
    _entry("dbos", "DBOS", _library, module="on_dbos", server=_POSTGRES),
    _entry("celery", "Celery", _celery),
    _entry("temporal", "Temporal", _library, module="on_temporal", server=servers.temporal),
)
LOOPS = (
    _entry("loop-synced", "Bare loop, a sync for each write", _loop, share=0.4, fsync=True),
    _entry("loop", "Bare loop, no syncs", _loop, share=0.4, fsync=False),
)
CONTESTANTS = (*BATONS, *PEERS, *LOOPS)
