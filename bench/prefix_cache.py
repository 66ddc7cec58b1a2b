"""Does admission keep conversations within a server's prefix cache, with nothing configured?

A batch of conversations runs against a simulated GPU server, on a simulated clock, through the real
admission code. "No limit" is that code when the server tells nothing about its cache. A hand-set
limit lets so many rows be under way, and sends their calls straight to the server; the best of a
sweep is 100%. The default is measured on a server that reports cached tokens, and on one that only
declares its cache's size.

Every run does the same work. It is timed from the start, learning included, until 95% of the calls
are answered. `tests/support/cache_server.py` describes the server and the conversations.
"""

import asyncio
import itertools
import multiprocessing
import statistics
import zlib
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

from bench.rig import results
from bench.rig.servers import CORES
from tests.inference.scheduling.simulation import model_on, simulated
from tests.support.cache_server import CacheServer, agent, dialogue

TIMED_SHARE = 0.95
TARGET = 90
TELLS = {"nothing": "No limit", "hits": "Cached tokens", "size": "Size only"}
MEAN_TOKENS = 5500
ROWS_PER_FIT = 12
LIMITS_PER_FIT = (0.45, 0.55, 0.62, 0.7, 0.78, 0.85, 1, 1.4, 4, 8)


class Case(NamedTuple):
    work: object
    size: int
    tool_s: float
    replicas: int = 1

    @property
    def name(self):
        work = "Dialogues" if self.work is dialogue else "Tool loops"
        return f"{work}, {self.replicas} replicas" if self.replicas > 1 else work

    @property
    def fit(self):
        """How many rows the cache holds."""
        return self.size / MEAN_TOKENS / (2 if self.work is dialogue else 1)

    @property
    def rows(self):
        return max(round(ROWS_PER_FIT * self.fit), 400)


CASES = [
    *(Case(agent, size, s) for size in (64_000, 200_000, 600_000) for s in (0.2, 2, 8, 30)),
    Case(dialogue, 200_000, 0),
    Case(agent, 200_000, 2, replicas=3),
    Case(dialogue, 600_000, 0, replicas=3),
]


class Unscheduled(NamedTuple):
    server: CacheServer

    async def generate(self, prompt, requester):
        await self.server.generate(prompt)


def rate_of(server):
    calls = round(TIMED_SHARE * len(server.answered_at))
    return calls / server.answered_at[calls - 1]


@simulated
async def hand_set(case, limit, seed):
    server, remaining = CacheServer(case.size), iter(range(case.rows))

    async def worker():
        for number in remaining:
            await case.work(lambda name: Unscheduled(server), number, case.tool_s, seed)

    await asyncio.gather(*(worker() for _ in range(limit)))
    return rate_of(server)


@simulated
async def admitted(case, tells, seed):
    server = CacheServer(case.size, tells)
    models = [model_on(server, replicas=case.replicas) for _ in range(case.replicas)]

    def pick(name):
        return models[zlib.crc32(name.encode()) % len(models)]

    await asyncio.gather(*(case.work(pick, n, case.tool_s, seed) for n in range(case.rows)))
    return rate_of(server)


def compare(case, seeds):
    """The best hand-set rate and its limit, and admission's shares of that rate."""

    def mean(run, setting):
        return statistics.fmean(run(case, setting, seed) for seed in range(seeds))

    limits = {round(case.fit * factor) for factor in LIMITS_PER_FIT}
    best, limit = max((mean(hand_set, limit), limit) for limit in limits)
    shares = {tells: mean(admitted, tells) / best for tells in TELLS}
    results.progress(f"{case.name}, {case.size:,}, {case.tool_s} s: {shares}")
    return {"best": best, "limit": limit, **shares}


def result_of(found):
    """`found` has what `compare` gave for each case."""
    rows, shares = [], defaultdict(list)
    for case, figures in found.items():
        best = f"{figures['best']:.1f} at {figures['limit']}"
        rows.append(
            [case.name, f"{case.size:,}", case.tool_s, best, *(f"{figures[t]:.0%}" for t in TELLS)]
        )
        shares[case.name] += figures["hits"], figures["size"]
    header = "Work", "Cache, tokens", "Tool, s", "Best hand-set, calls/s at rows", *TELLS.values()
    verdicts = [
        results.verdict(
            f"{name}: worst share of the best hand-set rate, %", 100 * min(each), "at least", TARGET
        )
        for name, each in shares.items()
    ]
    return results.Result({"prefix_cache": results.table(header, rows)}, verdicts)


async def measure(options):
    with ProcessPoolExecutor(CORES, multiprocessing.get_context("spawn")) as pool:
        figures = pool.map(compare, CASES, itertools.repeat(options.seeds))
        return result_of(dict(zip(CASES, figures, strict=True)))


if __name__ == "__main__":
    results.run("prefix-cache", measure, results.flags(__doc__, seeds=(1, "runs to average")))
