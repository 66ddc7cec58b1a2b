"""Restate: a service whose handlers journal each step. Granian serves `app` to the server.

The steps are async, so that none moves to a thread. A service costs less than a Restate workflow,
which would also keep each result under an id.
"""

import asyncio
from contextlib import asynccontextmanager

import aiohttp
import restate

from bench.peers import workloads
from bench.peers.driver import Engine, drive
from bench.peers.workloads import BOTTOM, BRANCHES, CHAIN, TOP

_START_S = 60

service = restate.Service("bench")


async def extend(text: str, mark: str) -> str:
    return workloads.extend(text, mark)


async def join(texts: list[str]) -> str:
    return workloads.join(texts)


@service.handler()
async def chain(ctx: restate.Context, text: str) -> str:
    for mark in CHAIN:
        text = await ctx.run_typed(mark, extend, text=text, mark=mark)
    return text


@service.handler()
async def diamond(ctx: restate.Context, text: str) -> str:
    top = await ctx.run_typed(TOP, extend, text=text, mark=TOP)
    branches = [ctx.run_typed(mark, extend, text=top, mark=mark) for mark in BRANCHES]
    texts = [await branch for branch in await restate.gather(*branches)]
    return await ctx.run_typed(BOTTOM, join, texts=texts)


app = restate.app([service])


@asynccontextmanager
async def connect(ingress, admin, own_url, lanes):
    connector = aiohttp.TCPConnector(limit=lanes)
    async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as session:

        async def post(url, body):
            async with session.post(url, json=body) as response:
                return await response.json()

        async def once_ready(url, body):
            async with asyncio.timeout(_START_S):
                while True:
                    try:
                        return await post(url, body)
                    except aiohttp.ClientError:
                        await asyncio.sleep(0.1)

        await once_ready(f"{admin}/deployments", {"uri": own_url})
        await once_ready(f"{ingress}/bench/chain", "")
        yield Engine.of(lambda workload, text: post(f"{ingress}/bench/{workload}", text), lanes)


if __name__ == "__main__":
    drive(connect)
