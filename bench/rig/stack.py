"""Baton as it is deployed: `baton serve` processes on the current NATS and on PostgreSQL."""

import asyncio
from contextlib import asynccontextmanager, suppress

import psutil

from bench.rig import servers
from tests.support.processes import Deployment

_NOOP = "bench.rig.noop"
_LOG_CHARS = 4000


@asynccontextmanager
async def deployed(*processes, nats_fsync=True, postgres_fsync=True, **sections):
    """One `baton serve` for each argument, such as "gateway recorder", with stores of their own."""
    with servers.postgres(fsync=postgres_fsync) as database:
        async with deployed_on(database, *processes, nats_fsync=nats_fsync, **sections) as stack:
            yield stack


@asynccontextmanager
async def deployed_on(database, *processes, nats_fsync=True, **sections):
    """The same, on a database that the caller runs."""
    with servers.scratch() as folder, servers.nats(fsync=nats_fsync) as broker:
        stores = {"data_dir": str(folder), "database": {"url": database}}
        sections["nats"] = {"url": broker, **sections.get("nats", {})}
        sections.setdefault("tools", {"python": [_NOOP]})
        async with Deployment(folder, **stores, **sections) as stack:
            try:
                await stack.start(*processes)
                async with asyncio.TaskGroup() as group:
                    watch = group.create_task(_watch(stack))
                    yield stack
                    watch.cancel()
            finally:
                _kill_families(folder)


def _kill_families(folder):
    """An executor that outlived its parent would go on draining, at the next run's expense."""
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            if any(word.startswith(str(folder)) for word in child.cmdline()):
                for descendant in child.children(recursive=True):
                    descendant.kill()


async def _watch(stack):
    """Tasks would wait for ever for a service that has died."""
    while True:
        await asyncio.sleep(1)
        for each in stack.processes:
            assert each.alive, f"{each.arguments} exited:\n{each.log.read_text()[-_LOG_CHARS:]}"


def models_at(server):
    """The `models` section for a scripted server."""
    return {"default": {"backend": "openai", "url": server.url, "model": "scripted"}}


def noop(tool, **args):
    """A step that calls one of the tools in `noop`."""
    return {"tool": f"{_NOOP}.{tool}", "args": args}


def chain_of(length, step):
    """A workflow in which `step(index, template of the previous output)` gives each step."""
    previous = ["{{ input.text }}", *(f"{{{{ steps.s{index} }}}}" for index in range(length))]
    return {"steps": {f"s{index}": step(index, previous[index]) for index in range(length)}}
