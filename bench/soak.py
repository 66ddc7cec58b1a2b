"""Does any service's memory grow over 100,000 tasks, even with the database or the collector down?

Each service is a process of its own, and resident memory is read after every hundredth of the
tasks. The first fifth is a rehearsal of all the phases, which fills caches and bounded buffers.
Then each phase runs four times as long, so whatever is kept for each task shows as growth,
which is a service's highest reading after the rehearsal over its highest during it.

Of every 100 tasks, 95 are one tool step, four ask a model and are judged, and one is a goal. A
quarter are traced. The tool tasks go in batches. A batch needs the database, so while that is down
they are submitted singly, and their outputs are checked in SQL at the end.
"""

import asyncio
import itertools
import json
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import asyncpg
from aiohttp import web

from baton.stack.services import SERVICES
from bench.peers.workloads import extend, text_of
from bench.rig import results, servers
from bench.rig.batches import run_batch
from bench.rig.lanes import in_lanes
from bench.rig.meter import resident_mb, spent_cpu_s
from bench.rig.stack import deployed_on, models_at, noop
from tests.planner.drafts import draft, planning, step
from tests.support.model_server import last_text, scripted_model
from tests.support.waiting import free_port

PHASES = {
    "All up": None,
    "Collector down": "collector",
    "Database down": "database",
    "Catching up": None,
}
REHEARSAL = "Rehearsal"
TARGET_PERCENT = 10
"""Python's allocator keeps what a burst once needed, so memory is never quite level."""
TOOL = {"steps": {"grow": noop("extend", text="{{ input.text }}", mark="A")}}
JUDGED = {"steps": {"echo": {"prompt": "{{ input.text }}", "checks": [{"judge": "It echoes."}]}}}

_REHEARSED_PERCENT, _MEASURED_PERCENT = 5, 20
_ASKING_EVERY, _GOAL_EVERY = 20, 100
_TRACED_SHARE = 0.25
_LANES = 64
_STALL_S = 300
_RECORDED = "SELECT count(*) FROM tasks WHERE ended_at_s IS NOT NULL"
_UNATTENDED = "SELECT task_id, output_json FROM tasks WHERE task_id LIKE 'unattended-%'"


def work(body):
    text = last_text(body)
    return json.dumps({"reason": "It does.", "pass": True}) if "Criteria:" in text else text


async def ask_model(client, number):
    text = text_of(number)
    if number % _GOAL_EVERY:
        task = await client.run(workflow=JUDGED, input={"text": text})
        assert (task.output, task.verified) == (text, True), task
    else:
        task = await client.run("Repeat {{ input.text }}", input={"text": text})
        assert text in (task.output or ""), task


async def in_a_batch(client, numbers):
    outputs = await run_batch(client, TOOL, [{"text": text_of(number)} for number in numbers])
    assert outputs == [extend(text_of(number), "A") for number in numbers], "a wrong result"


async def singly(client, numbers):
    def submit(number):
        text = text_of(number)
        return client.submit(workflow=TOOL, input={"text": text}, task_id=f"unattended-{number}")

    task_ids = await in_lanes(_LANES, submit, numbers)
    await client.wait(task_ids[-1])  # So that the queue does not grow from one part to the next.


async def run_part(client, numbers, send):
    asking = [number for number in numbers if number % _ASKING_EVERY == 0]
    async with asyncio.timeout(_STALL_S):
        await asyncio.gather(
            in_lanes(_LANES, partial(ask_model, client), asking),
            send(client, [number for number in numbers if number % _ASKING_EVERY]),
        )


async def check_unattended(url):
    database = await asyncpg.connect(url)
    rows = await database.fetch(_UNATTENDED)
    await database.close()
    assert rows, "no task was submitted during the outage"
    for task_id, output_json in rows:
        text = text_of(int(task_id.removeprefix("unattended-")))
        assert json.loads(output_json) == extend(text, "A"), f"a wrong result for {task_id}"


async def until_recorded(url, count):
    database, recorded = await asyncpg.connect(url), 0
    async with asyncio.timeout(_STALL_S) as stall:
        while (latest := await database.fetchval(_RECORDED)) < count:
            if latest > recorded:
                stall.reschedule(asyncio.get_running_loop().time() + _STALL_S)
            recorded = latest
            await asyncio.sleep(0.2)
    await database.close()


class Collector:
    """Takes traces over OTLP/HTTP, and throws them away."""

    def __init__(self):
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.exports = 0

    @asynccontextmanager
    async def running(self):
        app = web.Application(client_max_size=0)
        app.router.add_post("/v1/traces", self._take)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self._port).start()
        try:
            yield
        finally:
            await runner.cleanup()

    async def _take(self, request):
        await request.read()
        self.exports += 1
        return web.Response(content_type="application/x-protobuf")


class Outages(AsyncExitStack):
    """Keeps the database and the collector up, but for the one that is named."""

    def __init__(self, database, collector):
        super().__init__()
        self._database, self._collector = database, collector
        self._up = {}

    async def set(self, down):
        for name in {"database", "collector"} - {down} - self._up.keys():
            self._up[name] = running = await self.enter_async_context(AsyncExitStack())
            if name == "database":
                running.enter_context(self._database.running())
            else:
                await running.enter_async_context(self._collector.running())
        if down in self._up:
            await self._up.pop(down).aclose()


async def soak(stack, model, outages, options):
    """Yields the name of each phase with each reading. A phase that can ends with all in SQL."""
    part, done = max(options.tasks // 100, 2), 0
    for percent, (name, down) in itertools.product(
        (_REHEARSED_PERCENT, _MEASURED_PERCENT), PHASES.items()
    ):
        label = REHEARSAL if percent == _REHEARSED_PERCENT else name
        await outages.set(down)
        for _ in range(percent):
            numbers, done = range(done, done + part), done + part
            await run_part(stack.client, numbers, singly if down == "database" else in_a_batch)
            model.requests.clear()
            yield label, (reading := resident_mb())
            if done % (5 * part) == 0:
                total = sum(reading[service] for service in SERVICES)
                results.progress(
                    f"{done:,} tasks, {name.lower()}: the services hold {total:.0f} MB; "
                    f"{spent_cpu_s():.0f} CPU-s so far"
                )
        if down != "database":
            await until_recorded(stack.settings.database.url.get_secret_value(), done)
            yield label, resident_mb()


def peaks_table(readings):
    rows = [
        [part, *(f"{max(each[part] for each in phase):.0f}" for phase in readings.values())]
        for part in (*SERVICES, "nats-server")
    ]
    return results.table(["Highest resident memory, MB", *readings], rows)


def most_growth(readings):
    """In per cent of the service's peak in the rehearsal, with the service's name."""
    later = [reading for name in PHASES for reading in readings[name]]
    return max(
        (100 * (max(r[name] for r in later) / max(r[name] for r in readings[REHEARSAL]) - 1), name)
        for name in SERVICES
    )


async def measure(options):
    readings, collector = {}, Collector()
    result = results.Result({}, [], readings)
    with servers.scratch() as folder:
        database = servers.Postgres(folder, fsync=True)
        async with (
            Outages(database, collector) as outages,
            scripted_model(planning(draft(step("say")), then=work)) as model,
        ):
            await outages.set(None)
            tracing = {"url": collector.url, "sample": _TRACED_SHARE}
            sections = {"models": models_at(model), "tracing": tracing}
            async with deployed_on(database.url, *SERVICES, **sections) as stack:
                async for phase, reading in soak(stack, model, outages, options):
                    readings.setdefault(phase, []).append(dict(reading))
                    result.tables["soak"] = peaks_table(readings)
                    results.save("soak", result, options)
            await check_unattended(database.url)
    assert collector.exports, "nothing was traced, so the collector's outage tested nothing"
    growth, service = most_growth(readings)
    what = f"Most memory growth over {options.tasks:,} tasks, with outages ({service}), %"
    result.verdicts.append(results.verdict(what, growth, "at most", TARGET_PERCENT))
    return result


if __name__ == "__main__":
    results.run("soak", measure, results.flags(__doc__, tasks=(100_000, "in all the phases")))
