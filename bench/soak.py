"""Does any service's memory grow over 100,000 tasks, with the database or the collector down?

Each service is a process of its own. Most tasks call a tool, ask a model and are judged; every
twentieth is a goal. Resident memory is read fifty times. The first fifth of the run fills caches,
and growth is the highest reading of the last fifth over the highest of the second.
"""

import asyncio
import json
import socket
from contextlib import ExitStack

import asyncpg

from baton.stack.services import SERVICES
from bench.peers.workloads import extend, text_of
from bench.rig import results, servers
from bench.rig.lanes import in_lanes
from bench.rig.meter import resident_mb
from bench.rig.stack import deployed_on, models_at, noop
from tests.planner.drafts import draft, planning, step
from tests.support.model_server import last_text, scripted_model

OUTAGES = ("none", "collector", "database")
TARGET_PERCENT = 10
"""Python's allocator keeps what a burst once needed, so memory is never quite level."""
WORKFLOW = {
    "steps": {
        "grow": noop("extend", text="{{ input.text }}", mark="A"),
        "echo": {"prompt": "{{ steps.grow }}", "checks": [{"judge": "It repeats the prompt."}]},
    }
}
_READINGS = 50
_GOAL_EVERY = 20
_STALL_S = 120
_RECORDED = "SELECT count(*) FROM tasks WHERE ended_at_s IS NOT NULL"


def work(body):
    text = last_text(body)
    return json.dumps({"reason": "It does.", "pass": True}) if "Criteria:" in text else text


async def run_task(client, number):
    text = text_of(number)
    async with asyncio.timeout(_STALL_S):
        if number % _GOAL_EVERY:
            task = await client.run(workflow=WORKFLOW, input={"text": text})
            assert (task.output, task.verified) == (extend(text, "A"), True), task
        else:
            task = await client.run("Repeat {{ input.text }}", input={"text": text})
            assert text in (task.output or ""), task


async def until_recorded(url, count):
    database, recorded = await asyncpg.connect(url), 0
    async with asyncio.timeout(_STALL_S) as stall:
        while (latest := await database.fetchval(_RECORDED)) < count:
            if latest > recorded:
                stall.reschedule(asyncio.get_running_loop().time() + _STALL_S)
            recorded = latest
            await asyncio.sleep(1)
    await database.close()


async def soak(outage, options):
    """Each service's readings, the last of them once every task is in SQL."""
    readings, part = [], max(options.tasks // _READINGS, 1)
    with servers.scratch() as folder, socket.socket() as collector, ExitStack() as database_up:
        collector.bind(("127.0.0.1", 0))  # It never listens, so connections are refused.
        url = f"http://127.0.0.1:{collector.getsockname()[1]}" if outage == "collector" else None
        database = servers.Postgres(folder, fsync=True)
        database_up.enter_context(database.running())
        async with (
            scripted_model(planning(draft(step("say")), then=work)) as model,
            deployed_on(
                database.url, *SERVICES, models=models_at(model), tracing={"url": url}
            ) as stack,
        ):
            for start in range(0, part * _READINGS, part):
                numbers = range(start, start + part)
                await in_lanes(options.lanes, lambda n: run_task(stack.client, n), numbers)
                model.requests.clear()
                readings.append(resident_mb())
                if outage == "database":
                    database_up.close()
            if outage == "database":
                database_up.enter_context(database.running())
            await until_recorded(database.url, part * _READINGS)
            readings.append(resident_mb())
    return {service: [reading[service] for reading in readings] for service in SERVICES}


def early_and_late(readings):
    fifth = _READINGS // 5
    return max(readings[fifth : 2 * fifth]), max(readings[4 * fifth :])


async def measure(options):
    found, verdicts, columns = {}, [], []
    for outage in options.outages:
        results.progress(f"{options.tasks:,} tasks, outage: {outage}")
        found[outage] = await soak(outage, options)
        levels = {service: early_and_late(each) for service, each in found[outage].items()}
        columns.append([f"{early:.0f} to {late:.0f}" for early, late in levels.values()])
        growth, worst = max((100 * (late / early - 1), s) for s, (early, late) in levels.items())
        what = f"Most memory growth over {options.tasks:,} tasks ({worst}), outage: {outage}, %"
        verdicts.append(results.verdict(what, growth, "at most", TARGET_PERCENT))
    header = ["Service", *(f"Outage: {outage}, MB" for outage in found)]
    table = results.table(header, zip(SERVICES, *columns, strict=True))
    return results.Result({"soak": table}, verdicts, found)


if __name__ == "__main__":
    parser = results.flags(
        __doc__, tasks=(100_000, "for each outage"), lanes=(128, "tasks under way")
    )
    parser.add_argument(
        "--outages", nargs="+", choices=OUTAGES, default=list(OUTAGES), help="what is down"
    )
    results.run("soak", measure, parser)
