"""What does a Python workflow's journal cost, in CPU, in stored bytes and in memory?

Each case makes the same number of calls in sequence, on 1 KB of text, with default settings. The
model answers at once. Every process counts, NATS and PostgreSQL included, and so does the bare HTTP
client of `ctx.openai`. The cost of a late call is measured within one long task. Stored bytes are
those in NATS before any is recorded. Memory is measured as in `waiting`, with `ctx.prompt`.
"""

import asyncio

import nats

from baton.broker.jetstream.streams import HELD, LEDGERS
from baton.stack.services import SERVICES
from bench.peers.workloads import text_of
from bench.rig import flows, results
from bench.rig.batches import run_batch
from bench.rig.meter import metered, peak_mb
from bench.rig.stack import chain_of, deployed, models_at, noop
from bench.targets.costs import rotate
from bench.targets.waiting import until_calls
from tests.support.model_server import scripted_model
from tests.support.waiting import until

TARGET = 1.5
FLAT = 1.2
"""What counts as the same, on a machine that is never quiet."""
TARGET_MB = 1500
TOOLS = {"python": ["bench.rig.noop", flows.__name__]}
_SHORT, _LONG = 10, 1000
_WINDOW = 200
_TURNS = 20, 200


def cases(length):
    """For each sort of call, the YAML workflow, and the function with what it is told."""

    def tools(name):
        return chain_of(length, lambda _, text: noop(name, text=text))

    prompts = chain_of(length, lambda _, text: {"prompt": text})
    return {
        "`ctx.prompt`": (prompts, flows.chain, {"step": "prompt"}),
        "`ctx.openai`": (prompts, flows.completions, {}),
        "`ctx.tool`, read-only": (tools("rotate"), flows.chain, {"step": "rotate"}),
        "A blocking tool with side effects": (tools("rotate_blocking"), flows.blocking_chain, {}),
    }


async def cpu_ms_a_call(client, workflow, length, calls, **more):
    texts, turned = [text_of(number) for number in range(calls // length)], length % len(text_of(0))
    async with metered() as reading:
        outputs = await run_batch(
            client, workflow, [{"text": t, "length": length, **more} for t in texts]
        )
    assert outputs == [text[turned:] + text[:turned] for text in texts], "a wrong result"
    return reading.cpu_ms.total() / (len(texts) * length)


async def cpu_ms_by_position(client, model):
    """The model holds one long task at a gate, and lets its calls through a window at a time."""
    allowed, arrived, costs = asyncio.Condition(), 0, {}
    limit = 0

    async def script(body):
        nonlocal arrived
        arrived = number = arrived + 1
        async with allowed:
            await allowed.wait_for(lambda: number <= limit)
        return rotate(body)

    async def advance_to(position):
        nonlocal limit
        async with allowed:
            limit = position
            allowed.notify_all()
        await until(lambda: arrived > position, timeout_s=300)

    model.script = script
    given = {"text": text_of(0), "length": _LONG + _WINDOW + 1, "step": "prompt"}
    task = asyncio.create_task(client.run(workflow=flows.chain, input=given))
    for position in (_SHORT, _LONG):
        await advance_to(position)
        await asyncio.sleep(1)  # For the recorder to catch up.
        async with metered() as reading:
            await advance_to(position + _WINDOW)
        costs[position] = reading.cpu_ms.total() / _WINDOW
    model.script = rotate
    async with allowed:
        limit += 1
        allowed.notify_all()
    assert (await task).error is None
    return costs


async def call_costs(options):
    costs, calls = {}, options.calls
    async with (
        scripted_model(rotate) as model,
        deployed(
            "gateway recorder", "executor inference", models=models_at(model), tools=TOOLS
        ) as stack,
    ):

        async def note(name, *case, **more):
            costs.setdefault(name, []).append(await cpu_ms_a_call(stack.client, *case, **more))
            results.progress(f"{name}: {results.figure(costs[name][-1])} CPU-ms a call")
            model.requests.clear()

        for round_calls in (calls // 4, *[calls] * options.rounds):
            for name, (plan, function, told) in cases(options.length).items():
                await note(f"{name} as YAML", plan, options.length, round_calls)
                await note(name, function, options.length, round_calls, **told)
            for position, cost in (await cpu_ms_by_position(stack.client, model)).items():
                costs.setdefault(position, []).append(cost)
    return {name: values[1:] for name, values in costs.items()}


async def stored_bytes():
    """With no recorder, all that a task has written stays in NATS."""
    sizes = []
    async with (
        scripted_model(rotate) as model,
        deployed("gateway executor inference", models=models_at(model), tools=TOOLS) as stack,
        await nats.connect(stack.settings.nats.url) as broker,
    ):
        for turns in _TURNS:
            given = {"text": text_of(0), "length": turns, "remembers": True}
            assert (await stack.client.run(workflow=flows.completions, input=given)).error is None
            streams = [await broker.jetstream().stream_info(each.name) for each in (LEDGERS, HELD)]
            sizes.append(sum(stream.state.bytes for stream in streams) - sum(sizes))
    return sizes


async def waiting_mb(count):
    gate = asyncio.Event()

    async def script(body):
        await gate.wait()
        return rotate(body)

    async with (
        scripted_model(script) as model,
        deployed(
            *SERVICES, models=models_at(model), tools=TOOLS, workers={"slots": 2 * count}
        ) as stack,
    ):
        inputs = [{"text": text_of(n), "length": 1, "step": "prompt"} for n in range(count)]
        batch = asyncio.create_task(run_batch(stack.client, flows.chain, inputs))
        await until_calls(stack.processes[SERVICES.index("inference")].http, count, batch)
        held = peak_mb()
        gate.set()
        await batch
    return held


async def measure(options):
    costs, (few, many), held = (
        await call_costs(options),
        await stored_bytes(),
        await waiting_mb(options.waiting),
    )
    names = list(cases(1))
    rows = [
        [name, results.spread(costs[f"{name} as YAML"]), results.spread(costs[name])]
        for name in names
    ]
    ratios = {
        f"CPU of a journalled call over a YAML step's: {name}": (
            results.median_ratio(costs[name], costs[f"{name} as YAML"]),
            TARGET,
        )
        for name in names
    }
    ratios[
        f"CPU of the {_WINDOW} calls after a task's {_LONG:,}th over those after its {_SHORT}th"
    ] = (results.median_ratio(costs[_LONG], costs[_SHORT]), FLAT)
    ratios[f"Stored bytes a turn, conversation of {_TURNS[1]} over {_TURNS[0]}"] = (
        many / _TURNS[1] / (few / _TURNS[0]),
        FLAT,
    )
    verdicts = [
        results.verdict(what, ratio, "at most", most) for what, (ratio, most) in ratios.items()
    ]
    what = f"Memory of all parts with {options.waiting:,} Python workflows waiting, MB"
    verdicts.append(results.verdict(what, held.total(), "under", TARGET_MB))
    table = results.table(["Call", "As a YAML step, CPU-ms", "From Python, CPU-ms"], rows)
    figures = {"cpu_ms": costs, "stored_bytes": [few, many], "waiting_mb": dict(held)}
    return results.Result({"functions": table}, verdicts, figures)


if __name__ == "__main__":
    parser = results.flags(
        __doc__,
        length=(20, "calls in a task"),
        calls=(2000, "in a round of each case"),
        rounds=(3, "of each case"),
        waiting=(5000, "workflows that wait on a model at once"),
    )
    results.run("functions", measure, parser)
