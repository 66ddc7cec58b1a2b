"""Do eight executors give eight times the throughput of one?

Steps wait rather than compute, and each executor has few slots, so slots are the only limit.
Each executor is given as many rows, so both runs should take as long.
"""

import random
import time

from bench.rig import results
from bench.rig.batches import run_batch
from bench.rig.stack import chain_of, deployed, noop

TARGET_SHARE = 7 / 8
WORKFLOW = chain_of(3, lambda _, text: noop("wait", text=text, seconds="{{ input.seconds }}"))


async def tasks_per_s(stack, executors, rows, step_s):
    draw = random.Random(0)  # Steps of one length would end in waves, and round the time up.
    waits = [step_s * draw.uniform(0.5, 1.5) for _ in range(rows)] * executors
    inputs = [{"text": str(number), "seconds": each} for number, each in enumerate(waits)]
    start = time.perf_counter()
    outputs = await run_batch(stack.client, WORKFLOW, inputs)
    seconds = time.perf_counter() - start
    assert outputs == [row["text"] for row in inputs], "a wrong result"
    return len(inputs) / seconds


def with_executors(count, slots):
    return deployed("gateway recorder", f"executor --processes {count}", workers={"slots": slots})


async def measure(options):
    most = options.executors
    rates = {1: [], most: []}
    async with with_executors(1, options.slots) as one, with_executors(most, options.slots) as many:
        stacks = {1: one, most: many}
        for count, stack in stacks.items():
            await tasks_per_s(stack, count, options.slots, 0.01)
        for _ in range(options.rounds):
            for count, stack in stacks.items():
                rates[count].append(await tasks_per_s(stack, count, options.rows, options.step_s))
                results.progress(f"executors: {count}, {results.figure(rates[count][-1])} tasks/s")
    rows = [[count, results.spread(values)] for count, values in rates.items()]
    times = results.median_ratio(rates[most], rates[1])
    what = f"Throughput of {most} executors over one's"
    verdict = results.verdict(what, times, "at least", most * TARGET_SHARE)
    table = results.table(["Executor processes", "Tasks/s"], rows)
    return results.Result({"scaling": table}, [verdict], rates)


if __name__ == "__main__":
    parser = results.flags(
        __doc__,
        executors=(8, "processes, to compare with one"),
        slots=(8, "of each executor"),
        rows=(60, "for each executor"),
        step_s=(0.25, "the mean wait of a step"),
        rounds=(3, "of each"),
    )
    results.run("scaling", measure, parser)
