"""How long does one tenant's task take beside another tenant's crowd of them?

The task makes one model call, and then a step of the crowd's kind if that is another. It is timed
at its client, on an idle stack and then while the crowd waits. The model server has a fixed number
of slots, and queues the rest in order of arrival. The crowd's tool calls outlast the run, and its
code and checks sleep for as long as a model call takes.
"""

import asyncio
import random
import statistics
import time

from baton import AsyncClient
from bench.rig import results
from bench.rig.stack import deployed, models_at, noop
from tests.support.model_server import Reply, last_text, scripted_model

OPERATOR_KEY = "the-key-of-a-benchmark-on-loopback"
ROLES = ("submit", "read")
PROMPT = {"prompt": "Probe"}
ECHO = noop("rotate", text="ab")
_SUBMITTERS = 32
_TOKENS = 200


def cases(options):
    """By name: how many tasks the crowd has, their one step, and the other tenant's steps."""
    ask, sleep = {"prompt": "Crowd"}, f"import time; time.sleep({options.call_s}); output = 1"
    few, many = options.few, options.many
    return {
        f"{few:,} model calls": (few, ask, [PROMPT]),
        f"{many:,} model calls": (many, ask, [PROMPT]),
        f"{many:,} tool calls": (many, noop("wait", text="", seconds=200), [PROMPT, ECHO]),
        f"{many:,} runs of code": (many, {"code": sleep}, [PROMPT, {"code": "output = 1"}]),
        f"{many:,} python checks": (
            many,
            {**ECHO, "checks": [{"python": sleep}]},
            [{**PROMPT, "checks": [{"python": "assert output"}]}],
        ),
    }


def workflow_of(*steps):
    needs = [{}, *({"needs": f"s{index}"} for index in range(len(steps)))]
    return {"steps": {f"s{index}": step | needs[index] for index, step in enumerate(steps)}}


def model_server(options):
    free, lengths = asyncio.Semaphore(options.slots), random.Random(0)

    async def answer(body):
        length = 1 if last_text(body) == PROMPT["prompt"] else lengths.uniform(0.5, 1.5)
        async with free:
            await asyncio.sleep(length * options.call_s)
        return Reply("Done.", output_tokens=round(_TOKENS * length))

    return scripted_model(answer)


async def timings(client, workflow, count):
    seconds = []
    for _ in range(count):
        began = time.monotonic()
        task = await client.run(workflow=workflow)
        seconds.append(time.monotonic() - began)
        assert task.state == "succeeded", task
    return seconds


async def submit_crowd(client, workflow, count):
    """Gives the id of one of the last."""
    numbers, task_ids = iter(range(count)), []

    async def submitter():
        for _ in numbers:
            task_ids.append(await client.submit(workflow=workflow))

    await asyncio.gather(*(submitter() for _ in range(_SUBMITTERS)))
    return task_ids[-1]


async def run_case(count, step, own_steps, options):
    async with (
        model_server(options) as model,
        deployed("recorder", "executor verifier inference", models=models_at(model)) as stack,
    ):
        await stack.add("gateway", BATON_GATEWAY__BOOTSTRAP_KEY=OPERATOR_KEY).start()
        async with AsyncClient(stack.address, api_key=OPERATOR_KEY) as admin:
            keys = [await admin.create_key(tenant=name, roles=ROLES) for name in ("busy", "other")]
        async with (
            AsyncClient(stack.address, api_key=keys[0].secret) as busy,
            AsyncClient(stack.address, api_key=keys[1].secret) as other,
        ):
            own = workflow_of(*own_steps)
            await timings(other, own, 2)
            idle = await timings(other, own, options.probes)
            last = await submit_crowd(busy, workflow_of(step), count)
            loaded = await timings(other, own, options.probes)
            assert (await busy.get(last)).state == "running", "The crowd was gone: make it larger"
    return {"idle": idle, "loaded": loaded}


async def measure(options):
    found, verdicts = {}, []
    for name, case in cases(options).items():
        if options.only in name:
            found[name] = each = await run_case(*case, options)
            delay_s = statistics.median(each["loaded"]) - statistics.median(each["idle"])
            what = f"Delay from another tenant's {name}, in model calls"
            verdicts.append(results.verdict(what, delay_s / options.call_s, "at most", 1))
            results.progress(f"{name}: {results.spread(each['loaded'])} s")
    header = ["The other tenant's tasks", "Idle, s", "Beside them, s"]
    rows = [[name, *map(results.spread, each.values())] for name, each in found.items()]
    return results.Result({"fairness": results.table(header, rows)}, verdicts, found)


if __name__ == "__main__":
    parser = results.flags(
        __doc__,
        few=(600, "tasks in a crowd that fits in a worker's slots"),
        many=(5000, "tasks in one that does not"),
        probes=(7, "timings, idle and again beside each crowd"),
        slots=(16, "of the model server"),
        call_s=(0.4, "the mean length of a call"),
        only=("", "words in the names of the crowds to run"),
    )
    results.run("fairness", measure, parser)
