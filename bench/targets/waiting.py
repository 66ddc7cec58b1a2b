"""How much memory do 50,000 tasks take while each of them waits on a model call?

Each of the seven services is a process of its own. The model answers nothing until the inference
service's gauges show every task's call, waiting or in flight. Then every task has to finish.
"""

import asyncio

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from baton.stack.services import SERVICES
from bench.peers.workloads import text_of
from bench.rig import results
from bench.rig.batches import run_batch
from bench.rig.meter import peak_mb
from bench.rig.stack import deployed, models_at
from tests.support.model_server import last_text, scripted_model

TARGET_MB = 2000
WORKFLOW = {"steps": {"echo": {"prompt": "{{ input.text }}"}}}
_GAUGES = ("baton_model_calls_waiting", "baton_model_calls_running")
_GATHER_S = 900


async def until_calls(address, count, batch):
    async with aiohttp.ClientSession() as session, asyncio.timeout(_GATHER_S):
        while not batch.done():
            async with session.get(f"http://{address}/metrics") as response:
                families = text_string_to_metric_families(await response.text())
            gauges = (family for family in families if family.name in _GAUGES)
            calls = sum(sample.value for gauge in gauges for sample in gauge.samples)
            results.progress(f"{calls:,.0f} calls are waiting")
            if calls >= count:
                return
            await asyncio.sleep(2)


async def measure(options):
    texts, gate = [text_of(number) for number in range(options.tasks)], asyncio.Event()

    async def script(body):
        await gate.wait()
        return last_text(body)

    async with (
        scripted_model(script) as model,
        deployed(*SERVICES, models=models_at(model), workers={"slots": 2 * len(texts)}) as stack,
    ):
        idle = peak_mb()
        inputs = [{"text": text} for text in texts]
        batch = asyncio.create_task(run_batch(stack.client, WORKFLOW, inputs))
        await until_calls(stack.processes[SERVICES.index("inference")].http, len(texts), batch)
        waiting = peak_mb()
        results.progress(f"{waiting.total():,.0f} MB so far; now the model answers")
        gate.set()
        assert await batch == texts, "a wrong result"
    rows = [[part, *map(results.figure, (idle[part], waiting[part]))] for part in waiting]
    rows.append(["All", *map(results.figure, (idle.total(), waiting.total()))])
    table = results.table(["Process", "Idle, MB", f"With {len(texts):,} waiting, peak MB"], rows)
    what = f"Memory with {len(texts):,} tasks waiting, NATS and PostgreSQL included, MB"
    verdict = results.verdict(what, waiting.total(), "under", TARGET_MB)
    figures = {"idle_mb": dict(idle), "waiting_mb": dict(waiting)}
    return results.Result({"waiting": table}, [verdict], figures)


if __name__ == "__main__":
    results.run("waiting", measure, results.flags(__doc__, tasks=(50_000, "that wait at once")))
