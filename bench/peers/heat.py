"""One contestant's turn: it starts on empty stores, warms up, and is timed on each workload."""

import asyncio
import itertools
import statistics

from bench.rig import results
from bench.rig.meter import metered, peak_mb

_FIRST_TASKS = 32
_WARM_UP_SHARE = 0.2
_MOST_TASKS = 1_000_000


async def heat(contestant, options):
    """One round's figures for one contestant, by workload."""
    figures = {}
    async with contestant.start(options) as drivers:
        field = _Field(drivers)
        for workload in options.workloads:
            timed = await _timed(field, workload, options.seconds * contestant.share)
            times_ms = await field.latencies_ms(workload, options.latency_tasks)
            figures[workload] = timed | {
                "latency_ms": statistics.median(times_ms),
                "peak_mb": peak_mb().total(),
            }
            results.progress(_summary(workload, **figures[workload]))
    return figures


async def _timed(field, workload, seconds):
    """Each warm-up's rate sizes the next run. A cold or short one reads low, so they go on."""
    _, rate = await field.run(workload, _FIRST_TASKS)
    while True:
        done, rate = await field.run(workload, 1.5 * _WARM_UP_SHARE * seconds * rate)
        if done / rate >= _WARM_UP_SHARE * seconds:
            break
    async with metered() as reading:
        done, rate = await field.run(workload, rate * seconds)
    return {
        "tasks": done,
        "per_s": rate,
        "cpu_ms": reading.cpu_ms.total() / done,
        "cpu_ms_by_part": {part: ms / done for part, ms in reading.cpu_ms.items()},
        "idle_share": reading.idle_share,
        "foreign_share": reading.foreign_share,
    }


def _summary(workload, tasks, per_s, cpu_ms, latency_ms, idle_share, foreign_share, **_):
    return (
        f"    {workload}: {tasks:,} in {tasks / per_s:.1f} s, {results.figure(per_s)}/s, "
        f"{results.figure(cpu_ms)} CPU-ms each, {results.figure(latency_ms)} ms alone; "
        f"cores {idle_share:.0%} idle, {foreign_share:.0%} used by others"
    )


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

    async def latencies_ms(self, workload, count):
        return await self._drivers[0].ask("latency", workload, next(self._firsts), count)
