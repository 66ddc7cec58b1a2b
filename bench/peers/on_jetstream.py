"""The bare loop: the least that a task of queued hops can cost on JetStream, from Python.

A hop takes a message from a work queue, publishes what follows, waits for that to be confirmed,
and acknowledges. There is no ledger, API, trail or database, and nothing stops a hop running
twice. A diamond's branches meet in memory.
"""

import asyncio
import itertools
from collections import defaultdict
from contextlib import asynccontextmanager

import nats
from nats.js.api import RetentionPolicy

from bench.peers.driver import Engine, drive
from bench.peers.workloads import BOTTOM, BRANCHES, CHAIN, TOP, extend, join

_END = "."
_FIRST = {"chain": CHAIN[0], "diamond": TOP}
_NEXT = dict(itertools.pairwise(CHAIN + _END)) | {TOP: BRANCHES}


def following(arrived, task, mark, texts):
    """Run one step. Gives the marks of the steps that it makes ready, and their input."""
    if mark == BOTTOM:
        return _END, [join(texts)]
    text = extend(texts[0], mark)
    if mark not in BRANCHES:
        return _NEXT[mark], [text]
    arrived[task].append(text)
    return (BOTTOM, sorted(arrived.pop(task))) if len(arrived[task]) == len(BRANCHES) else ("", [])


@asynccontextmanager
async def connect(url, lanes):
    async with await nats.connect(url) as connection:
        stream = connection.jetstream(timeout=60)
        await stream.add_stream(name="HOPS", subjects=["hop"], retention=RetentionPolicy.WORK_QUEUE)
        await stream.add_stream(name="RESULTS", subjects=["result"])
        results, hops, arrived = {}, set(), defaultdict(list)

        def send(task, mark, texts):
            subject = "result" if mark == _END else "hop"
            return stream.publish(subject, " ".join([task, mark, *texts]).encode())

        async def hop(message):
            task, mark, *texts = message.data.decode().split()
            marks, texts = following(arrived, task, mark, texts)
            sends = [send(task, each, texts) for each in marks]
            await (sends[0] if len(sends) == 1 else asyncio.gather(*sends))
            await message.ack()
            if marks == _END:
                results.pop(task).set_result(texts[0])

        async def receive(message):
            hops.add(running := asyncio.create_task(hop(message)))
            running.add_done_callback(hops.discard)

        async def one(workload, text):
            task = text[:16]
            results[task] = result = asyncio.get_running_loop().create_future()
            await send(task, _FIRST[workload], [text])
            return await result

        await stream.subscribe("hop", durable="worker", cb=receive, manual_ack=True)
        yield Engine.of(one, lanes)


if __name__ == "__main__":
    drive(connect)
