"""Which worker runs a function, and the executor's end of each.

The runs of one function share a worker. If one of them blocks it, crashes it or makes it swell, the
others are replayed, each alone in a process, where a culprit is known and harms nobody.
"""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import structlog

from baton.core import limits
from baton.core.errors import BatonError
from baton.core.jsonvalue import Json
from baton.tools.workers.channel import pack_error, unpack_error
from baton.tools.workers.child import Child, Died, Evicted, Parent
from baton.tools.workers.pool import Pool, Source

log = structlog.get_logger()

_STOP_S = 2.0
_SHUNNED_S = 300.0
"""How long a function's runs are kept apart, once they have been in each other's way."""

Asked = Callable[["Running", int, str, Json], None]
"""Is told who asks, and the question's number, method and arguments."""


class Returned(NamedTuple):
    """How a function ended."""

    output: Json
    error: BatonError | None
    scores: dict[str, float]


@dataclass(eq=False)
class Running:
    """A function in a worker."""

    worker: "FunctionWorker"
    number: int
    on_ask: Asked
    ended: asyncio.Future[Returned | Died | Evicted]
    idle: asyncio.Future[bool] | None = None

    def answer(self, question: int, value: Json, error: BatonError | None = None) -> None:
        self.worker.send("answer", self.number, question, value, error and pack_error(error))

    async def is_idle(self) -> bool:
        self.idle = asyncio.get_running_loop().create_future()
        self.worker.send("idle?", self.number)
        await asyncio.wait([self.idle], timeout=limits.HEARTBEAT_S)
        return self.idle.done() and self.idle.result()

    def end(self, how: Returned | Died | Evicted) -> None:
        if not self.ended.done():
            self.ended.set_result(how)


class FunctionWorker(Child):
    """See `baton.functions.worker` for what it says."""

    role = "baton.functions.worker"

    def __init__(self, parent: Parent, on_end: Callable[[Any], None]) -> None:
        super().__init__(parent, on_end)
        self._runs: dict[int, Running] = {}
        self._stopping: dict[int, asyncio.TimerHandle] = {}
        self._numbers = itertools.count()
        self._silent_beats = 0
        self._cause = ""
        self._when_free: Callable[[FunctionWorker], None] | None = None
        self._loop.call_later(limits.HEARTBEAT_S, self._count_beat)

    def begin(self, name: str, facts: Json, on_ask: Asked) -> Running:
        if not self._runs:
            self._silent_beats = 0  # It may have been importing until now.
        run = Running(self, next(self._numbers), on_ask, self._loop.create_future())
        self._runs[run.number] = run
        self.send("run", run.number, name, facts)
        if not self.usable:
            run.end(Evicted())
        return run

    def let_go(self, run: Running) -> None:
        """Stop it, unless it has ended. Nothing that it asks is heard any more."""
        if self._runs.pop(run.number, None):
            self.send("stop", run.number)
            self._stopping[run.number] = self._loop.call_later(_STOP_S, self.retire)
        self._end_if_unwanted()

    def when_free(self, hand_on: Callable[["FunctionWorker"], None]) -> None:
        """Hand it on once its function has stopped. If that never does, the worker is ended."""
        self._when_free = hand_on
        self._hand_on_if_free()

    def _hand_on_if_free(self) -> None:
        if (hand_on := self._when_free) and not self._stopping:
            self._when_free = None
            hand_on(self)

    def _hear_more(self, kind: str, *message: Any) -> None:
        number, *details = message
        run = self._runs.get(number)
        match kind:
            case "ask" if run:
                run.on_ask(run, *details)
            case "idle" if run and run.idle and not run.idle.done():
                run.idle.set_result(details[0])
            case "ended" if run:
                output, error, scores = details
                self._runs.pop(number).end(Returned(output, error and unpack_error(error), scores))
            case "ended":
                self._stopping.pop(number).cancel()
                self._hand_on_if_free()
            case "beat":
                self._silent_beats = 0
                if number > limits.FUNCTION_MEMORY_BYTES and self._parent.can_kill:
                    most = f"{limits.FUNCTION_MEMORY_BYTES // limits.MIB:,} MiB"
                    self._kill_for(f"grew by more than FUNCTION_MEMORY_BYTES ({most})")
                elif number > limits.FUNCTION_MEMORY_BYTES / 2 and self._parent.can_kill:
                    self.retire()
            case "blocked" if others := [each for each in self._runs.values() if each is not run]:
                self.usable = False
                for other in others:
                    other.end(Evicted())

    def _on_death(self, how: str) -> None:
        for run in self._runs.values():
            run.end(Died(self._cause or how))

    def _count_beat(self) -> None:
        """Counts beats rather than time, so that a stall of this process is not blamed on it."""
        self._silent_beats += 1
        if self._silent_beats > limits.SILENT_CALLER_BEATS and len(self._runs) > 1:
            self._kill_for("froze")
        elif not self._closed:
            self._loop.call_later(limits.HEARTBEAT_S, self._count_beat)

    def _kill_for(self, cause: str) -> None:
        self._cause = cause
        self._kill()

    def retire(self) -> None:
        self.usable = False
        self._end_if_unwanted()

    def _end_if_unwanted(self) -> None:
        if not (self.usable or self._runs):
            self.close()
            if self._stopping:
                self._kill()


class Workers:
    def __init__(self, functions: Mapping[str, Source]) -> None:
        pools = {source: Pool(source, FunctionWorker) for source in set(functions.values())}
        self._pools = {name: pools[source] for name, source in functions.items()}
        self._shunned_until: dict[str, float] = {}

    async def aclose(self) -> None:
        for pool in set(self._pools.values()):
            await pool.aclose()

    def shares(self, name: str) -> bool:
        return time.monotonic() >= self._shunned_until.get(name, 0)

    def keep_apart(self, name: str, why: str) -> None:
        if self.shares(name):
            told = "a workflow's tasks are replayed, and will each run in a process of its own"
            log.warning(told, workflow=name, why=why)
        self._shunned_until[name] = time.monotonic() + _SHUNNED_S

    @asynccontextmanager
    async def running(
        self, name: str, facts: Json, on_ask: Asked, *, alone: bool
    ) -> AsyncIterator[Running]:
        """Run a function for the length of a block, at most."""
        pool = self._pools[name]
        worker = await (pool.borrow() if alone else pool.shared(name))
        run = worker.begin(name, facts, on_ask)
        try:
            yield run
        finally:
            worker.let_go(run)
            if alone:
                worker.when_free(pool.give_back)
