"""Baton: from submission over gRPC until the result is in SQL."""

import asyncio
import json
from contextlib import asynccontextmanager

import asyncpg

from baton import AsyncClient
from baton.core.ids import task_key
from baton.gateway.auth.callers import Caller
from bench.peers.driver import Engine, drive
from bench.peers.workloads import BRANCHES, CHAIN, TOP, WORKLOADS
from bench.rig.batches import run_batch
from bench.rig.stack import chain_of

_RECORDED = "SELECT output_json FROM tasks WHERE key = $1 AND ended_at_s IS NOT NULL"
_POLL_S = 0.001
_RECORD_S = 60


def in_yaml(module):
    def extend(text, mark):
        return {"tool": f"{module}.extend", "args": {"text": text, "mark": mark}}

    branches = [f"{{{{ steps.{mark} }}}}" for mark in BRANCHES]
    diamond = {
        "top": extend("{{ input.text }}", TOP),
        **{mark: extend("{{ steps.top }}", mark) for mark in BRANCHES},
        "bottom": {"tool": f"{module}.join", "args": {"texts": branches}},
    }
    chain = chain_of(len(CHAIN), lambda index, text: extend(text, CHAIN[index]))
    return {"chain": chain, "diamond": {"steps": diamond}}


def in_python(module):
    return {workload: f"{module}:{workload}" for workload in WORKLOADS}


_LANGUAGES = {"yaml": in_yaml, "python": in_python}


@asynccontextmanager
async def connect(address, database_url, tools, language):
    database = await asyncpg.connect(database_url)
    workflows = _LANGUAGES[language](f"bench.peers.tools.{tools}")

    async def one(workload, text):
        task = await client.run(workflow=workflows[workload], input={"text": text})
        assert task.state == "succeeded", task
        # The gateway answers from the broker, which is sooner than the clock may stop.
        key = task_key(Caller().tenant, task.task_id)
        async with asyncio.timeout(_RECORD_S):
            while not (output := await database.fetchval(_RECORDED, key)):
                await asyncio.sleep(_POLL_S)
        return json.loads(output)

    async def many(workload, texts):
        return await run_batch(client, workflows[workload], [{"text": text} for text in texts])

    async with AsyncClient(address) as client:
        yield Engine(one, many)


if __name__ == "__main__":
    drive(connect)
