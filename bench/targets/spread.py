"""Is the broker's load spread evenly over three servers?

A batch runs on a cluster of three, with three copies of every stream: once with one partition, and
once with the default. Every server stores every message. What can be shared out is the leader's
work, of ordering appends and serving reads and deliveries.
"""

import asyncio
from collections import Counter

import psutil

from baton.broker.bus import connect, retrying
from baton.broker.jetstream.partitions import read_partitions
from baton.broker.jetstream.streams import PARTITIONED
from baton.broker.leaders import even_out
from bench.rig import results, servers
from bench.rig.batches import run_batch
from bench.rig.stack import chain_of
from tests.chaos.servers import Cluster
from tests.support.processes import Deployment

TARGET = 1.2
WORKFLOW = chain_of(4, lambda _, text: {"value": text})
_ELECTION_S = 2


async def totals(bus, cluster):
    """By server, the appends to the streams that it leads, and its CPU seconds."""
    appends = Counter()
    for kind in PARTITIONED:
        for stream in await read_partitions(bus, kind):
            info = await retrying(bus.api, f"STREAM.INFO.{stream.name}")
            appends[info["cluster"]["leader"]] += info["state"]["last_seq"]
    processes = {name: psutil.Process(node.process.pid) for name, node in cluster.nodes.items()}
    return appends, Counter({name: sum(each.cpu_times()[:2]) for name, each in processes.items()})


async def shares(rows, **nats):
    """Each server's share of the appends and of the CPU, busiest first."""
    texts = [str(number) for number in range(rows)]
    with servers.scratch() as folder:
        async with Cluster(folder) as cluster, connect(cluster.url) as bus:
            nats |= {"url": cluster.url, "replicas": 3}
            async with Deployment(folder, data_dir=str(folder), nats=nats) as stack:
                await stack.start("gateway recorder", "executor")
                for kind in PARTITIONED:  # As a recorder would within half a minute.
                    await retrying(even_out, bus, await read_partitions(bus, kind))
                await asyncio.sleep(_ELECTION_S)
                before = await totals(bus, cluster)
                outputs = await run_batch(stack.client, WORKFLOW, [{"text": t} for t in texts])
                after = await totals(bus, cluster)
    assert outputs == texts, "a wrong result"
    spent = [late - early for early, late in zip(before, after, strict=True)]
    names = sorted(cluster.nodes, key=spent[1].__getitem__, reverse=True)
    return [[each[name] / each.total() for name in names] for each in spent]


async def measure(options):
    found = {"1": await shares(options.rows, partitions=1), "3": await shares(options.rows)}
    rows = [
        [count, *(", ".join(f"{share:.0%}" for share in each) for each in both)]
        for count, both in found.items()
    ]
    table = results.table(["Partitions", "Appends that each server led", "Its share of CPU"], rows)
    verdicts = [
        results.verdict(
            f"The busiest server's {what} over the mean", 3 * max(each), "under", TARGET
        )
        for what, each in zip(("appends", "CPU"), found["3"], strict=True)
    ]
    return results.Result({"spread": table}, verdicts, found)


if __name__ == "__main__":
    results.run("spread", measure, results.flags(__doc__, rows=(10_000, "in the batch")))
