"""LangGraph, with its checkpoints in PostgreSQL. By default a step would not wait for them."""

import operator
import uuid
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated, TypedDict

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import START, StateGraph

from bench.peers import workloads
from bench.peers.driver import Engine, drive
from bench.peers.workloads import BOTTOM, BRANCHES, CHAIN, TOP


class Chain(TypedDict):
    text: str


class Diamond(Chain):
    branches: Annotated[list[str], operator.add]


def extending(mark):
    async def node(state):
        return {"text": workloads.extend(state["text"], mark)}

    return node


def branching(mark):
    async def node(state):
        return {"branches": [workloads.extend(state["text"], mark)]}

    return node


async def join(state):
    return {"text": workloads.join(sorted(state["branches"]))}


def graphs(saver):
    chain = StateGraph(Chain).add_sequence([(mark, extending(mark)) for mark in CHAIN])
    chain.add_edge(START, CHAIN[0])
    diamond = StateGraph(Diamond).add_node(TOP, extending(TOP)).add_edge(START, TOP)
    for mark in BRANCHES:
        diamond.add_node(mark, branching(mark)).add_edge(TOP, mark)
    diamond.add_node(BOTTOM, join).add_edge(list(BRANCHES), BOTTOM)
    return {"chain": chain.compile(saver), "diamond": diamond.compile(saver)}


@asynccontextmanager
async def connect(url, lanes):
    async with AsyncExitStack() as stack:
        # A saver makes one write at a time, even on a pool, so each lane has its own.
        savers = [
            await stack.enter_async_context(AsyncPostgresSaver.from_conn_string(url))
            for _ in range(lanes)
        ]
        await savers[0].setup()
        free = list(map(graphs, savers))

        async def one(workload, text):
            own, config = free.pop(), {"configurable": {"thread_id": uuid.uuid4().hex}}
            state = await own[workload].ainvoke({"text": text}, config, durability="sync")
            free.append(own)
            return state["text"]

        yield Engine.of(one, lanes)


if __name__ == "__main__":
    drive(connect)
