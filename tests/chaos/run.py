"""A chaos run: real processes, a three-node NATS cluster and PostgreSQL, broken under load.

Most tasks branch, pass a judge, and call two tools that write their effects in a book of their own.
Some do so through a loop, a sub-workflow and a group, some as a Python workflow, and some are goals
or are submitted again as they are recorded. A scripted person settles unknown outcomes by looking
in the book.
"""

import asyncio
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

from baton.broker.bus import connect, retrying
from baton.config.settings import Settings
from baton.stack.services import SERVICES
from tests.chaos import faults, work
from tests.chaos.audit import Findings
from tests.chaos.load import WINDOW, users
from tests.chaos.servers import Cluster, Relay
from tests.support.model_server import scripted_model
from tests.support.processes import Deployment
from tests.support.stack import left_in, scripted_settings
from tests.support.waiting import until

STALL_S = 120
"""Tasks that make no progress for this long, with nothing broken, are lost."""


@dataclass(frozen=True)
class Trial:
    tasks: int
    faults: tuple = ()
    """Names from the catalogue. None at all means all."""
    replicated: tuple = ("executor", "inference", "recorder")
    """The services that have a second replica, which takes over and is then raced."""
    ack_wait_s: float = 5
    outage_s: float = 8
    """Longer than the ack wait, and than the duplicate window, which is set to the same."""


@dataclass
class Report:
    findings: Findings = None
    left_in_nats: dict = None
    model_calls: int = 0
    repeated_model_calls: int = 0
    doubts: int = 0
    recovery_s: dict = field(default_factory=dict)
    """From a fault's mending until every task that was then in flight is recorded."""

    @property
    def passed(self):
        return not any(self.findings.by_name().values()) and not any(self.left_in_nats.values())


async def run(trial, folder, database_url, say=print):
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        cluster = await enter(Cluster(folder))
        relay = await enter(Relay(database_url))
        model = await enter(scripted_model(work.fickle_model()))
        waits = {"ack_wait_s": trial.ack_wait_s, "duplicate_window_s": trial.ack_wait_s}
        deployment = await enter(
            Deployment(
                folder,
                nats={"url": cluster.url, "replicas": 3, **waits},
                database={"url": relay.url},
                models=scripted_settings(model),
                tools=work.TOOLS,
            )
        )
        processes = await deployment.start(*SERVICES, *trial.replicated)
        load = await enter(users(deployment, Settings(database={"url": database_url})))
        catalogue, report = faults.catalogue(processes, cluster, relay, model), Report()
        names = trial.faults or tuple(catalogue)
        for done, name in enumerate(names, 1):
            share = trial.tasks * done // len(names) - load.count
            recovery_s = await _suffer(catalogue[name](), load, model, share, trial.outage_s)
            dead = [process.arguments for process in processes if not process.alive]
            assert not dead, f"{dead} exited after: {name}"
            if recovery_s is None:
                say(f"{name}: stuck with {sorted(load.in_flight)}")
                break
            report.recovery_s[name] = recovery_s
            say(f"{load.count:6,} tasks  {name}: recovered in {recovery_s:.1f} s")
        report.left_in_nats = await leftovers(cluster.url)
        report.findings, report.model_calls = await load.audit()
        report.repeated_model_calls = len(model.requests) - report.model_calls
        report.doubts = len(load.doubts)
        return report


async def _suffer(fault, load, model, share, outage_s):
    """Break something amid more tasks. The time to recover, or None if some never end."""
    ids = set(map(str, range(load.count, load.count + share)))
    under_way = len(model.requests) + 3 * min(share, WINDOW)  # Of about four calls for each task.
    released = load.release(share)
    try:
        await until(lambda: len(model.requests) >= under_way, 4 * STALL_S)
        async with fault:
            await asyncio.sleep(outage_s)
        mended = time.monotonic()
        if not await load.until_recorded(load.in_flight, STALL_S):
            return None
        recovery_s = time.monotonic() - mended
        if not await load.until_recorded(ids, STALL_S):
            return None
        await released
        return recovery_s
    finally:
        released.cancel()
        with suppress(asyncio.CancelledError):
            await released


async def leftovers(url):
    """How many messages NATS still has of tasks, once it has had time to clear them."""
    counts = {}

    async def is_clear():
        counts.update(await retrying(left_in, bus))
        return not any(counts.values())

    async with connect(url) as bus:
        with suppress(AssertionError):
            await until(is_clear, STALL_S / 2)
    return counts
