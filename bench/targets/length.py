"""Does a hop cost more in a long task than in a short one?

Both lengths run the same number of hops, as a batch, on the same few slots. A long dialogue has to
send longer prompts, so it is judged against a short one whose system prompt makes up the bytes.
"""

import json
import statistics

from bench.peers.workloads import text_of
from bench.rig import results
from bench.rig.batches import run_batch
from bench.rig.meter import metered
from bench.rig.stack import chain_of, deployed, models_at, noop
from tests.support.model_server import scripted_model

TARGET = 1.5


def talk(body):
    """A dialogue ends early if its turns repeat."""
    return f"That is so, and I have thing number {len(body['messages'])} to say about it."


def chain(length):
    """A workflow, and the test of its output."""
    workflow = chain_of(length, lambda _, text: noop("rotate", text=text))
    return workflow, lambda text, output: output == text[length:] + text[:length]


def dialogue(length, padding=0):
    speaker = {"system": "Talk." + "." * padding}
    setting = {"speakers": {"a": speaker, "b": speaker}, "opening": "{{ input.text }}"}
    workflow = {"steps": {"talk": {"dialogue": {**setting, "max_turns": length}}}}
    return workflow, lambda _, output: len(output["messages"]) == length


async def cpu_ms_a_hop(client, case, length, options):
    workflow, is_right = case
    texts = [text_of(number) for number in range(options.tasks * options.long // length)]
    async with metered() as reading:
        outputs = await run_batch(client, workflow, [{"text": text} for text in texts])
    assert all(map(is_right, texts, outputs)), outputs[0]
    return reading.cpu_ms.total() / (len(texts) * length)


async def mean_request_bytes(client, model, length):
    model.requests.clear()
    await client.run(workflow=dialogue(length)[0], input={"text": text_of(0)})
    return round(statistics.mean(len(json.dumps(body)) for body in model.requests))


async def measure(options):
    short, long = options.short, options.long
    async with (
        scripted_model(talk) as model,
        deployed(
            "gateway recorder",
            "executor inference",
            models=models_at(model),
            workers={"slots": options.tasks},
        ) as stack,
    ):
        await run_batch(stack.client, chain(short)[0], [{"text": text_of(0)}] * options.tasks)
        few, many = [await mean_request_bytes(stack.client, model, each) for each in (short, long)]
        cases = {
            f"Chain of {short}": (chain(short), short),
            f"Chain of {long}": (chain(long), long),
            f"Dialogue of {short}": (dialogue(short), short),
            f"Dialogue of {short}, prompts padded": (dialogue(short, many - few), short),
            f"Dialogue of {long}": (dialogue(long), long),
        }
        for (workflow, _), _ in cases.values():  # A plan is parsed once, however many tasks use it.
            await stack.client.run(workflow=workflow, input={"text": text_of(0)})
        costs = {name: [] for name in cases}
        for _ in range(options.rounds):
            for name, case in cases.items():
                costs[name].append(await cpu_ms_a_hop(stack.client, *case, options))
                results.progress(f"{name}: {results.figure(costs[name][-1])} CPU-ms a hop")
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
        tasks=(8, "long ones in a round, and the executor's slots"),
        rounds=(3, "of each task"),
    )
    results.run("length", measure, parser)
