"""With a model server as the only bottleneck, how busy do the examples keep it?

The server has a fixed number of slots and queues the rest. It is busy to the extent that its
slots are in use. A short batch is mostly start and end, so the verdict is on its middle.
"""

import asyncio
import json
import random
import time

from baton.config.load import load_settings
from bench.rig import results
from bench.rig.batches import run_batch
from bench.rig.stack import deployed, models_at
from tests.support.model_server import Reply, last_text, scripted_model, text_of
from tests.support.processes import CHECKOUT

EXAMPLES = CHECKOUT / "examples"
TARGET_PERCENT = 95
_LEFT_OUT = 0.2
"""Of the calls, at either end."""


def agree(body):
    if "Give the number" not in last_text(body):
        return Reply("I make it 42." if len(body["messages"]) > 3 else "I make it 41.")
    return Reply("42" if "42." in text_of(body["messages"][-2]) else "41")


def support(body):
    if "tools" not in body:
        return Reply("yes" if "final decision" in last_text(body) else "Thank you.")
    names = [tool["function"]["name"] for tool in body["tools"]]
    calls = [("order", {"number": 1042}), ("refund", {"number": 1042, "amount": 35})]
    for suffix, args in calls[sum(message["role"] == "tool" for message in body["messages"]) :]:
        return Reply(tool_calls=[(next(name for name in names if name.endswith(suffix)), args)])
    return Reply("It is refunded.")


CASES = {
    "Dialogue": ("agree.yaml", "problems.jsonl", agree, {"answer": "42"}),
    "Tool use": ("support/support.yaml", "support/cases.jsonl", support, {"reward": 1}),
}


class Slots:
    """A model server's script that notes when each slot was in use."""

    def __init__(self, script, count, mean_s):
        self.spans = []
        self._script = script
        self._count = count
        self._mean_s = mean_s
        self._free = asyncio.Semaphore(count)
        self._lengths = random.Random(0)

    async def __call__(self, body):
        length = self._lengths.uniform(0.5, 1.5)
        async with self._free:
            start = time.monotonic()
            await asyncio.sleep(length * self._mean_s)
            self.spans.append((start, time.monotonic()))
        reply = self._script(body)
        reply.output_tokens = round(200 * length)
        return reply

    def busy_percent(self, left_out=0.0):
        moments = sorted(moment for span in self.spans for moment in span)
        skipped = int(len(moments) * left_out)
        first, last = moments[skipped], moments[-1 - skipped]
        used = sum(max(min(end, last) - max(start, first), 0) for start, end in self.spans)
        return 100 * used / (self._count * (last - first))


async def run_example(workflow, rows, script, expected, options):
    shop = load_settings(EXAMPLES / "support/baton.yaml")
    row = json.loads((EXAMPLES / rows).read_text().splitlines()[0])
    slots = Slots(script, options.slots, options.call_s)
    async with (
        scripted_model(slots) as model,
        deployed(
            "gateway recorder inference verifier",
            models=models_at(model),
            tools={"python": list(shop.tools.python)},
            policy=[rule.model_dump(mode="json", exclude_none=True) for rule in shop.policy],
        ) as stack,
    ):
        await stack.add("executor", PYTHONPATH=f"{CHECKOUT / 'services'}:{shop.config_dir}").start()
        outputs = await run_batch(stack.client, EXAMPLES / workflow, [row] * options.rows)
    assert all(expected.items() <= output.items() for output in outputs), outputs[0]
    results.progress(f"{workflow}: {len(slots.spans):,} calls")
    return {
        "calls": len(slots.spans),
        "middle": slots.busy_percent(_LEFT_OUT),
        "whole": slots.busy_percent(),
    }


async def measure(options):
    found = {name: await run_example(*case, options) for name, case in CASES.items()}
    header = ["Example", "Model calls", "Busy over the middle 60% of calls, %", "First to last, %"]
    rows = [[name, *map(results.figure, each.values())] for name, each in found.items()]
    verdicts = [
        results.verdict(
            f"{name}: model server busy, mid-batch, %", each["middle"], "at least", TARGET_PERCENT
        )
        for name, each in found.items()
    ]
    return results.Result({"busy": results.table(header, rows)}, verdicts, found)


if __name__ == "__main__":
    parser = results.flags(
        __doc__,
        rows=(400, "of each example"),
        slots=(32, "of the model server"),
        call_s=(0.4, "the mean length of a call"),
    )
    results.run("busy", measure, parser)
