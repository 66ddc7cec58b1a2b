"""Temporal at its fastest: local activities, eager start, and no workflow sandbox.

Local activities are recorded together when their workflow task ends, so a crash repeats them all.
"""

import asyncio
import uuid
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from bench.peers import workloads
from bench.peers.driver import Engine, drive
from bench.peers.workloads import BRANCHES, CHAIN, TOP

_STEP_TIME = timedelta(seconds=60)


@activity.defn
async def extend(text: str, mark: str) -> str:
    return workloads.extend(text, mark)


@activity.defn
async def join(texts: list[str]) -> str:
    return workloads.join(texts)


def step(function, *args):
    return workflow.execute_local_activity(function, args=args, start_to_close_timeout=_STEP_TIME)


@workflow.defn(name="chain")
class Chain:
    @workflow.run
    async def run(self, text: str) -> str:
        for mark in CHAIN:
            text = await step(extend, text, mark)
        return text


@workflow.defn(name="diamond")
class Diamond:
    @workflow.run
    async def run(self, text: str) -> str:
        top = await step(extend, text, TOP)
        branches = await asyncio.gather(*(step(extend, top, mark) for mark in BRANCHES))
        return await step(join, branches)


@asynccontextmanager
async def connect(address, lanes):
    client, queue = await Client.connect(address), uuid.uuid4().hex

    async def one(workload, text):
        return await client.execute_workflow(
            workload, text, id=uuid.uuid4().hex, task_queue=queue, request_eager_start=True
        )

    async with Worker(
        client,
        task_queue=queue,
        workflows=[Chain, Diamond],
        activities=[extend, join],
        workflow_runner=UnsandboxedWorkflowRunner(),
        no_remote_activities=True,
    ):
        yield Engine.of(one, lanes)


if __name__ == "__main__":
    drive(connect)
