"""Does admission keep a model server full without swamping it?

Each row makes three calls, one after another, to a server with a fixed number of slots,
heavy-tailed latency, and throughput that falls when it is overloaded. Baton has no concurrency
configured. Beside it are the best of a sweep of fixed concurrencies, and the best of a sweep of
lock-step batch sizes, where a batch finishes each call before any row starts the next.

The two baselines run on a simulated clock, so they pay no overhead at all. Every run does the
same work, since a prompt always takes the same time, and is timed from first call to last.
"""

import argparse
import asyncio

from tests.inference.simulation import Server, ask, model_on, now, simulated
from tests.support.slot_server import SlotServer

STEPS = ("first", "second", "third")
ROWS_BY_SLOTS = {16: 1600, 128: 5120, 512: 20480}
SWEEP = (0.75, 0.9, 1, 1.05, 1.1, 1.25, 1.5, 2)
TARGET = 0.9


@simulated
async def fixed_concurrency(slots, rows, concurrency):
    server, remaining = SlotServer(slots, 1), iter(range(rows))

    async def worker():
        for row in remaining:
            for step in STEPS:
                await server.work(f"{step} {row}")

    await asyncio.gather(*(worker() for _ in range(concurrency)))
    return now()


@simulated
async def lock_step(slots, rows, batch_size):
    server = SlotServer(slots, 1)
    for start in range(0, rows, batch_size):
        batch = range(start, min(start + batch_size, rows))
        for step in STEPS:
            await asyncio.gather(*(server.work(f"{step} {row}") for row in batch))
    return now()


@simulated
async def admission_alone(slots, rows):
    model = model_on(Server(SlotServer(slots, 1).work))

    async def task(row):
        for step in STEPS:
            await ask(model, f"{step} {row}", batch=True, submitted_at=row)

    await asyncio.gather(*map(task, range(rows)))
    return now()


def best_of(run, slots, rows, factors):
    sizes = {round(slots * factor) for factor in factors}
    return min((run(slots, rows, size), size) for size in sizes)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("slots", type=int, nargs="*", default=list(ROWS_BY_SLOTS))
    options = parser.parse_args()
    print("slots   rows  best fixed  admission  lock-step (best batch)")
    for slots in options.slots:
        rows = ROWS_BY_SLOTS.get(slots, 40 * slots)
        best, concurrency = best_of(fixed_concurrency, slots, rows, SWEEP)
        batched, size = best_of(lock_step, slots, rows, (1, 2, 3, 4, 6))
        alone = best / admission_alone(slots, rows)
        print(f"{slots:5} {rows:6} {concurrency:11} {alone:10.1%} {best / batched:10.1%} ({size})")


if __name__ == "__main__":
    main()
