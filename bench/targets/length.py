"""Does a hop cost more in a long task than in a short one?

Both lengths run the same number of hops, with as many tasks under way. A long dialogue has to send
longer prompts, so it is judged against a short one whose system prompt makes up those bytes.
"""

import json
import statistics

from bench.peers.workloads import text_of
from bench.rig import results
from bench.rig.lanes import in_lanes
from bench.rig.meter import metered
from bench.rig.stack import chain_of, deployed, models_at, noop
from tests.support.model_server import scripted_model

TARGET = 1.5
_LINE = "That is so, and I have one more thing to say about it."


def chain(length):
    """A workflow, and the test of its output."""
    workflow = chain_of(length, lambda _, text: noop("rotate", text=text))
    return workflow, lambda text, output: output == text[length:] + text[:length]


def dialogue(length, padding=0):
    speaker = {"system": "Talk." + "." * padding}
    talk = {"speakers": {"a": speaker, "b": speaker}, "opening": "{{ input.text }}"}
    workflow = {"steps": {"talk": {"dialogue": {**talk, "max_turns": length}}}}
    return workflow, lambda _, output: len(output["messages"]) == length


async def cpu_ms_a_hop(client, case, length, options):
    workflow, is_right = case

    async def run(text):
        task = await client.run(workflow=workflow, input={"text": text})
        assert task.state == "succeeded", task
        assert is_right(text, task.output), task

    texts = [text_of(number) for number in range(options.lanes * options.long // length)]
    async with metered() as reading:
        await in_lanes(options.lanes, run, texts)
    return reading.cpu_ms.total() / (len(texts) * length)


async def mean_request_bytes(client, model, length):
    model.requests.clear()
    await client.run(workflow=dialogue(length)[0], input={"text": text_of(0)})
    return round(statistics.mean(len(json.dumps(body)) for body in model.requests))


async def measure(options):
    short, long = options.short, options.long
    async with (
        scripted_model(lambda _: _LINE) as model,
        deployed("gateway recorder", "executor inference", models=models_at(model)) as stack,
    ):
        await stack.client.run(workflow=chain(short)[0], input={"text": text_of(0)})
        few, many = [await mean_request_bytes(stack.client, model, each) for each in (short, long)]
        cases = {
            f"Chain of {short}": (chain(short), short),
            f"Chain of {long}": (chain(long), long),
            f"Dialogue of {short}": (dialogue(short), short),
            f"Dialogue of {short}, prompts padded": (dialogue(short, many - few), short),
            f"Dialogue of {long}": (dialogue(long), long),
        }
        costs = {name: [] for name in cases}
        for _ in range(options.rounds):
            for name, case in cases.items():
                costs[name].append(await cpu_ms_a_hop(stack.client, *case, options))
                model.requests.clear()
    short_chain, long_chain, _, padded, long_dialogue = costs.values()
    ratios = {
        f"CPU a hop, chain of {long} over {short}": (long_chain, short_chain),
        f"CPU a hop, dialogue of {long} over {short}, equal prompt bytes": (long_dialogue, padded),
    }
    verdicts = [
        results.verdict(what, results.median_ratio(*pair), "at most", TARGET)
        for what, pair in ratios.items()
    ]
    rows = [[name, results.spread(values)] for name, values in costs.items()]
    return results.Result(
        {"length": results.table(["Task", "CPU-ms a hop"], rows)}, verdicts, costs
    )


if __name__ == "__main__":
    parser = results.flags(
        __doc__,
        short=(20, "steps or turns"),
        long=(200, "steps or turns"),
        lanes=(6, "tasks under way"),
        rounds=(3, "of each task"),
    )
    results.run("length", measure, parser)
