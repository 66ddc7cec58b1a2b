"""One contestant's turn: it starts on empty stores, warms up, and is timed on each workload."""

import asyncio
import itertools
import statistics

from bench.rig import results
from bench.rig.meter import metered, peak_mb

_FIRST_TASKS = 32
_WARM_UP_SHARE = 0.2
_MOST_TASKS = 1_000_000


async def heat(contestant, setup, options):
    """One round's figures for one setup."""
    figures, seconds = {}, options.seconds * contestant.stretch
    async with contestant.start(options, **setup.settings) as drivers:
        field = _Field(drivers)
        for workload in contestant.workloads:
            figures |= await _timed(field, workload, seconds)
        latency_ms = statistics.median(await field.latencies_ms(options.latency_tasks))
        results.progress(f"    idle latency: {results.figure(latency_ms)} ms")
        return figures | {"latency_ms": latency_ms, "peak_mb": peak_mb().total()}


async def _timed(field, workload, seconds):
    """Two runs warm up, and each one's rate sizes the next. The first is cold, so it reads low."""
    _, rate = await field.run(workload, _FIRST_TASKS)
    _, rate = await field.run(workload, rate * seconds * _WARM_UP_SHARE)
    async with metered() as reading:
        done, rate = await field.run(workload, rate * seconds)
    by_part = {part: ms / done for part, ms in reading.cpu_ms.items()}
    results.progress(
        f"    {workload}: {done:,} in {done / rate:.1f} s, {results.figure(rate)}/s, "
        f"{results.figure(sum(by_part.values()))} CPU-ms each; "
        f"cores {reading.idle_share:.0%} idle, {reading.foreign_share:.0%} used by others"
    )
    figures = {
        "tasks": done,
        "per_s": rate,
        "cpu_ms": sum(by_part.values()),
        "cpu_ms_by_part": by_part,
        "idle_share": reading.idle_share,
        "foreign_share": reading.foreign_share,
    }
    return {f"{workload}_{name}": value for name, value in figures.items()}


class _Field:
    """A contestant's drivers, which share out tasks. No input is ever given twice."""

    def __init__(self, drivers):
        self._drivers = drivers
        self._firsts = itertools.count(step=_MOST_TASKS)

    async def run(self, workload, about):
        """How many tasks it ran, and how many a second."""
        share = int(max(about, _FIRST_TASKS)) // len(self._drivers) or 1
        orders = (d.ask("throughput", workload, next(self._firsts), share) for d in self._drivers)
        starts, ends = zip(*await asyncio.gather(*orders), strict=True)
        done = share * len(self._drivers)
        return done, done / (max(ends) - min(starts))

    async def latencies_ms(self, count):
        return await self._drivers[0].ask("latency", "chain", next(self._firsts), count)
