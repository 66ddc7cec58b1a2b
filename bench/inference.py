"""Does admission keep a model server full without swamping it?

Each row makes three calls, one after another, to a server with a fixed number of slots,
heavy-tailed latency, and throughput that falls when it is overloaded. Baton has no concurrency
configured. Beside it are the best of a sweep of fixed concurrencies, and the best of a sweep of
lock-step batch sizes, where a batch finishes each call before any row starts the next.

The two baselines run on a simulated clock, so they pay no overhead at all. Every run does the
same work, since a prompt always takes the same time, and is timed from first call to last.
Baton is measured twice: its admission alone on that clock, and the whole stack in real time.
"""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

import uvloop

from baton import AsyncClient
from baton.config.settings import Settings
from baton.stack.private import private_stack
from tests.inference.simulation import Server, ask, model_on, now, simulated
from tests.support.model_server import Reply, last_text, scripted_model
from tests.support.slot_server import SlotServer

STEPS = ("first", "second", "third")
ROWS_BY_SLOTS = {16: 1600, 128: 5120, 512: 20480}
SWEEP = (0.75, 0.9, 1, 1.05, 1.1, 1.25, 1.5, 2)
TARGET = 0.9
WORKFLOW = {
    "steps": {
        "first": {"prompt": "first {{ input.row }}"},
        "second": {"prompt": "second {{ steps.first }}"},
        "third": {"prompt": "third {{ steps.second }}"},
    }
}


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


async def whole_stack(slots, rows, calls_per_second):
    """Like the others, the time that it gives is in units of the mean call."""
    mean_seconds = slots / calls_per_second
    server, moments = SlotServer(slots, mean_seconds), []

    async def script(body):
        moments.append(now())
        tokens = await server.work(last_text(body))
        moments.append(now())
        return Reply(last_text(body).split()[-1], output_tokens=tokens)

    async with scripted_model(script) as model:
        with tempfile.TemporaryDirectory() as folder:
            await run_rows(Path(folder), model.url, rows)
    assert model.answered == rows * len(STEPS), f"{model.answered} calls for {rows} rows"
    return (moments[-1] - moments[0]) / mean_seconds


async def run_rows(data_dir, url, rows):
    """As one batch, with nothing configured but the server's address."""
    models = {"default": {"backend": "openai", "url": url, "model": "scripted"}}
    settings = Settings(data_dir=data_dir, models=models)
    async with private_stack(settings) as address, AsyncClient(address) as client:
        inputs = ({"row": row} for row in range(rows))
        async for result in client.results(
            await client.submit_batch(workflow=WORKFLOW, rows=inputs)
        ):
            assert result["output"] == str(result["index"]), result


def best_of(run, slots, rows, factors):
    sizes = {round(slots * factor) for factor in factors}
    return min((run(slots, rows, size), size) for size in sizes)


def measure(slots, options):
    """Print one line of shares of the best fixed concurrency's throughput, and return Baton's."""
    rows = options.rows or ROWS_BY_SLOTS.get(slots, 40 * slots)
    best, concurrency = best_of(fixed_concurrency, slots, rows, SWEEP)
    batched, size = best_of(lock_step, slots, rows, (1, 2, 3, 4, 6))
    share = best / admission_alone(slots, rows)
    line = f"{slots} slots, {rows} rows: fixed {concurrency} 100%, admission alone {share:.1%}, "
    if not options.simulated:
        share = best / uvloop.run(whole_stack(slots, rows, options.calls_per_second))
        line += f"whole stack {share:.1%}, "
    print(f"{line}lock-step batches of {size} {best / batched:.1%}", flush=True)
    return share


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("slots", type=int, nargs="*", default=list(ROWS_BY_SLOTS))
    parser.add_argument("--rows", type=int, help="default: 40 to 100 for each slot")
    parser.add_argument("--simulated", action="store_true", help="leave out the real-time run")
    parser.add_argument(
        "--calls-per-second",
        type=float,
        default=100,
        help="the full server's rate in the real-time run, which this machine must keep up with",
    )
    options = parser.parse_args()
    if min([measure(slots, options) for slots in options.slots]) < TARGET:
        sys.exit(f"Baton fell short of {TARGET:.0%}")


if __name__ == "__main__":
    main()
