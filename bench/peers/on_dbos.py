"""DBOS on PostgreSQL. Workflows are called directly, which costs less than a queue."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from dbos import DBOS

from bench.peers import workloads
from bench.peers.driver import Engine, drive
from bench.peers.workloads import BRANCHES, CHAIN, TOP


@DBOS.step()
def extend(text, mark):
    return workloads.extend(text, mark)


@DBOS.workflow()
def chain(text):
    """Not async: DBOS would move to a thread and back for each of its writes."""
    for mark in CHAIN:
        text = extend(text, mark)
    return text


@DBOS.step()
async def extend_async(text, mark):
    return workloads.extend(text, mark)


@DBOS.step()
async def join(texts):
    return workloads.join(texts)


@DBOS.workflow()
async def diamond(text):
    """Parallel steps, which cost less than the child workflows that a queue would need."""
    top = await extend_async(text, TOP)
    return await join(await asyncio.gather(*(extend_async(top, mark) for mark in BRANCHES)))


@asynccontextmanager
async def connect(url, lanes):
    config = {
        "name": "bench",
        "system_database_url": url,
        "executor_id": str(os.getpid()),
        "sys_db_pool_size": max(lanes, 20),
        "enable_otlp": False,
        "log_level": "WARNING",
    }
    DBOS(config=config)
    DBOS.launch()

    async def one(workload, text):
        if workload == "chain":
            return await asyncio.get_running_loop().run_in_executor(threads, chain, text)
        return await diamond(text)

    with ThreadPoolExecutor(lanes) as threads:
        yield Engine.of(one, lanes)
    DBOS.destroy()


if __name__ == "__main__":
    drive(connect)
