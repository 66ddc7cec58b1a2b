"""The floor: the least that a chain of queued hops can cost on JetStream, from Python.

A hop takes a message from a work queue, publishes the next, waits for that to be confirmed, and
acknowledges. There is no ledger, API, trail or database, and nothing stops a hop running twice.
"""

import asyncio
from contextlib import asynccontextmanager

import nats
from nats.js.api import RetentionPolicy

from bench.peers.driver import Engine, drive
from bench.peers.workloads import CHAIN, extend

_LANES = 256


@asynccontextmanager
async def connect(url):
    async with await nats.connect(url) as connection:
        stream = connection.jetstream(timeout=60)
        await stream.add_stream(name="HOPS", subjects=["hop"], retention=RetentionPolicy.WORK_QUEUE)
        await stream.add_stream(name="RESULTS", subjects=["result"])
        results, hops = {}, set()

        async def hop(message):
            task, step, text = message.data.decode().split()
            text, following = extend(text, CHAIN[int(step)]), int(step) + 1
            subject = "hop" if following < len(CHAIN) else "result"
            await stream.publish(subject, f"{task} {following} {text}".encode())
            await message.ack()
            if subject == "result":
                results.pop(task).set_result(text)

        async def receive(message):
            hops.add(running := asyncio.create_task(hop(message)))
            running.add_done_callback(hops.discard)

        async def one(_workload, text):
            task = text[:16]
            results[task] = result = asyncio.get_running_loop().create_future()
            await stream.publish("hop", f"{task} 0 {text}".encode())
            return await result

        await stream.subscribe("hop", durable="worker", cb=receive, manual_ack=True)
        yield Engine.of(one, _LANES)


if __name__ == "__main__":
    drive(connect)
