"""Does the broker's memory stay flat from 100,000 finished rows to a million?

Rows run in ten equal batches, and the memory of nats-server is read after each. It also holds the
ids of the batons of the last `nats.duplicate_window_s`, so a tenth must last longer than that.
With --broker-only, rows are only submitted and retired, by the real procedures, which is faster.
"""

import asyncio
import os
import statistics
import time
from contextlib import asynccontextmanager

from baton.broker.bus import background, connect
from baton.broker.jetstream.consumer import Consumer
from baton.broker.jetstream.streams import HOPS, TOMBSTONES, message_count
from baton.broker.mesh import join_mesh
from baton.broker.tasks.ledgers import recorder_consumer
from baton.config.settings import Settings
from baton.engine import lifetime
from baton.mesh.v1.baton_pb2 import Entry
from baton.steps import Plan, program_of
from baton.v1.task_service_pb2 import Work
from baton.workflows.submission import Assignment
from bench.rig import results, servers
from bench.rig.batches import run_batch
from bench.rig.meter import resident_mb
from bench.rig.stack import deployed

TARGET_BYTES = 30
WORKFLOW = {"steps": {"same": {"value": "{{ input }}"}}}
_ROWS_AT_ONCE = 1000
_ACK_WAIT_S = 60


@asynccontextmanager
async def whole_stack(nats):
    """Gives the broker's URL, and a way to run some rows."""
    async with deployed("gateway recorder", "executor", nats_fsync=False, nats=nats) as stack:

        async def run(rows):
            assert await run_batch(stack.client, WORKFLOW, rows) == rows, "a wrong result"

        yield stack.settings.nats.url, run


@asynccontextmanager
async def taking(consumer):
    """Gives a way to wait for some of its messages."""
    arrived = asyncio.Queue()

    async def take(count):
        async def keep_pulling():
            while True:
                await consumer.want(count)
                await asyncio.sleep(0.1)

        async with background(keep_pulling()):
            taken = [await arrived.get() for _ in range(count)]
        for each in taken:
            await consumer.ack(each)
        return taken

    async with consumer.delivering(arrived.put_nowait):
        yield take


@asynccontextmanager
async def broker_only(nats):
    work = Assignment.of(Work(), Plan.model_validate(WORKFLOW)).with_header(batch_id="b" + "0" * 16)

    async def submit(task_id):
        header, blobs = work.task(
            "default", task_id, "0", {}, at=time.time(), entropy=os.urandom(9)
        )
        assert await run_procedure(lifetime.submit(header, work.task_plan, blobs, program_of))

    async def retire(delivered):
        header = Entry.FromString(delivered.data).state.header
        await run_procedure(lifetime.retire(header, delivered.sequence))

    async def run(rows):
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some, upload = rows[start : start + _ROWS_AT_ONCE], os.urandom(4).hex()
            await asyncio.gather(*(submit(f"{work.header.batch_id}-{upload}-{n}") for n in some))
            await take_batons(len(some))
            await asyncio.gather(*map(retire, await take_entries(len(some))))

    with servers.nats(fsync=False) as url:
        async with (
            join_mesh(url, Settings(nats=nats), ()) as mesh,
            taking(Consumer(mesh.bus, HOPS, "executor", _ACK_WAIT_S)) as take_batons,
            taking(recorder_consumer(mesh.bus, _ACK_WAIT_S)) as take_entries,
        ):
            run_procedure = mesh.ledgers.run
            yield url, run


async def measure(options):
    rig, tenth = broker_only if options.broker_only else whole_stack, options.rows // 10
    readings = {}
    async with rig({"duplicate_window_s": options.window_s}) as (url, run), connect(url) as bus:
        for done in range(tenth, options.rows + 1, tenth):
            await run(list(range(tenth)))
            readings[done] = resident_mb()["nats-server"], await message_count(bus, TOMBSTONES)
            results.progress(f"{done:,} rows: {readings[done][0]:.0f} MB")
    rows = [[f"{done:,}", results.figure(mb), f"{n:,}"] for done, (mb, n) in readings.items()]
    table = results.table(["Finished rows", "nats-server, MB", "Tombstones"], rows[::3])
    slope, _ = statistics.linear_regression(list(readings), [mb for mb, _ in readings.values()])
    what = f"The broker's growth from {tenth:,} rows to {options.rows:,}, bytes a row"
    verdict = results.verdict(what, slope * 1e6, "under", TARGET_BYTES)
    return results.Result({"finished": table}, [verdict], readings)


if __name__ == "__main__":
    parser = results.flags(
        __doc__, rows=(1_000_000, "in all"), window_s=(120.0, "nats.duplicate_window_s")
    )
    parser.add_argument("--broker-only", action="store_true", help="run no service")
    results.run("finished", measure, parser)
