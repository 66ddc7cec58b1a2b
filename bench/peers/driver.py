"""The process that puts tasks through one contestant, times them and checks every output.

It answers each line of JSON on standard input with one on standard output. The first line lists
the arguments for its contestant, and each later one is an order for `throughput` or `latency`.
"""

import asyncio
import json
import os
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple, Self

import uvloop

from bench.peers.workloads import expected, text_of
from bench.rig.lanes import in_lanes

_IDLE_S = 0.02


class Engine(NamedTuple):
    """Each function takes a workload's name, and returns once the results are stored."""

    one: Callable[[str, str], Awaitable[str]]
    many: Callable[[str, list[str]], Awaitable[list[str]]]

    @classmethod
    def of(cls, one, lanes) -> Self:
        """For an engine whose way to run many tasks is to run one, many times at once."""
        return cls(one, lambda workload, texts: in_lanes(lanes, partial(one, workload), texts))


def drive(connect):
    """Take orders until standard input ends. `connect` is a context manager for an Engine."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Libraries print.
    uvloop.run(_obey(connect, lambda answer: print(json.dumps(answer), file=answers, flush=True)))


async def _obey(connect, answer):
    async with connect(*await _next_order()) as engine:
        answer("ready")
        while order := await _next_order():
            measure, workload, first, count = order
            texts = [text_of(number) for number in range(first, first + count)]
            outputs, figures = await _MEASURES[measure](engine, workload, texts)
            for text, output in zip(texts, outputs, strict=True):
                assert output == expected(workload, text), f"a wrong result: {output!r}"
            answer(figures)


async def _next_order():
    return json.loads(await asyncio.to_thread(sys.stdin.readline) or "null")


async def _throughput(engine, workload, texts):
    """The monotonic clock is the machine's, so several drivers' times can be compared."""
    start = time.monotonic()
    outputs = await engine.many(workload, texts)
    return outputs, [start, time.monotonic()]


async def _latency(engine, workload, texts):
    outputs, times_ms = [], []
    for text in texts:
        await asyncio.sleep(_IDLE_S)
        start = time.perf_counter()
        outputs.append(await engine.one(workload, text))
        times_ms.append(1000 * (time.perf_counter() - start))
    return outputs, times_ms


_MEASURES = {"throughput": _throughput, "latency": _latency}
