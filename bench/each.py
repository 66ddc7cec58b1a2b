"""Does an `each` of 1,000 items cost ten times one of 100?"""

from bench.peers.workloads import extend
from bench.rig import results
from bench.rig.meter import metered
from bench.rig.stack import deployed, noop

FACTOR = 10
TARGET = 15
WORKFLOW = {
    "steps": {"map": {"each": "input.items", **noop("extend", text="{{ item }}", mark="A")}}
}


async def cost_of(client, items, tasks):
    """CPU-ms and elapsed ms for one task, over so many in sequence."""
    texts = [f"item {number}" for number in range(items)]
    async with metered() as reading:
        for _ in range(tasks):
            task = await client.run(workflow=WORKFLOW, input={"items": texts})
            assert task.output == [extend(text, "A") for text in texts], task
    return {"CPU": reading.cpu_ms.total() / tasks, "Time": 1000 * reading.seconds / tasks}


async def measure(options):
    few, many = options.items, options.items * FACTOR
    costs = {items: {"CPU": [], "Time": []} for items in (few, many)}
    async with deployed("gateway recorder", "executor") as stack:
        await cost_of(stack.client, few, 1)
        for _ in range(options.rounds):
            for items, series in costs.items():
                # As many items either way, so that idling after the last counts alike.
                for name, value in (await cost_of(stack.client, items, many // items)).items():
                    series[name].append(value)
                results.progress(f"{items:,} items: {results.figure(series['CPU'][-1])} CPU-ms")
    rows = [[f"{items:,}", *map(results.spread, each.values())] for items, each in costs.items()]
    verdicts = [
        results.verdict(
            f"{name} of an `each` of {many:,} items over one of {few:,}",
            results.median_ratio(costs[many][name], costs[few][name]),
            "at most",
            TARGET,
        )
        for name in costs[few]
    ]
    table = results.table(["Items", "CPU-ms a task", "Elapsed, ms"], rows)
    return results.Result({"each": table}, verdicts, costs)


if __name__ == "__main__":
    parser = results.flags(__doc__, items=(100, "in the shorter list"), rounds=(3, "of each list"))
    results.run("each", measure, parser)
