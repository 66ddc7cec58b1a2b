"""Calling a user's Python tool: in which worker, and what follows when that is late or dies."""

import asyncio
import contextvars
import itertools
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import structlog

from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.tools.failures import Overdue, describe
from baton.tools.tool import Host, ToolContext, ToolSpec
from baton.tools.workers import programs
from baton.tools.workers.channel import pack_error, unpack_error
from baton.tools.workers.child import Child, Died, Evicted, Parent, settle
from baton.tools.workers.line import Line
from baton.tools.workers.pool import Pool

log = structlog.get_logger()

_TICK_S = 0.01
_CALLS_TIMED = 8
"""A tool is known by the quickest of these, since on a busy machine any may be held up."""
_MEAN_LEEWAY = 5
"""But one that is only sometimes brief, as when its cache has the answer, must not line up.
The mean leaves out the two slowest."""
_SHARED_STOP_S = 2.0
"""Longer than a lone call has, since many may be stopping at once, and all pay for a kill."""


@dataclass(slots=True)
class _PendingCall:
    reply: asyncio.Future[Json]
    host: Host | None
    variables: contextvars.Context = field(default_factory=contextvars.copy_context)
    answered: bool = False
    errands: set[asyncio.Task[None]] = field(default_factory=set)
    """What the host is doing for it."""
    timer: asyncio.TimerHandle = field(init=False)

    def expire_after(self, timeout_s: float) -> None:
        clock = self.host.clock_s if self.host else time.monotonic
        look = partial(self._look, self.reply, clock, clock() + timeout_s)
        self.timer = self.reply.get_loop().call_later(timeout_s, look)

    def _look(self, reply: asyncio.Future[Json], clock: Callable[[], float], due: float) -> None:
        if (left_s := due - clock()) > 0:
            loop = reply.get_loop()
            self.timer = loop.call_later(max(left_s, _TICK_S), self._look, reply, clock, due)
        else:
            settle(reply, ("overdue",))


class ToolWorker(Child):
    """See `worker` for what it says."""

    role = f"{__package__}.worker"

    def __init__(self, parent: Parent, on_end: Callable[[Any], None]) -> None:
        super().__init__(parent, on_end)
        self._calls: dict[int, _PendingCall] = {}
        self._numbers = itertools.count()

    async def call(
        self,
        kind: str,
        name: str,
        args: Json,
        context: ToolContext | None,
        timeout_s: float,
        *,
        shared: bool,
    ) -> tuple[Json, float]:
        """The result, and how long it took the worker.

        Raises what the tool did, Overdue, Died or Evicted. The call is then over.
        """
        if not self.usable:
            raise Died("ended")
        number, began = next(self._numbers), time.monotonic()
        host = context._host if context else None
        call = self._calls[number] = _PendingCall(self._loop.create_future(), host)
        call.expire_after(timeout_s)
        try:
            self.send(kind, number, shared, name, args, context and _facts(context))
            try:
                outcome, *details = await call.reply
            except asyncio.CancelledError:
                await self._stop(number, began, shared)
                raise
            if outcome == "overdue":
                # If a shared worker does not even answer, another call may be why this one is late.
                stopped = await self._stop(number, began, shared)
                raise Overdue if stopped or not shared else Died("was blocked")
        finally:
            call.timer.cancel()
            del self._calls[number]
            for errand in call.errands:
                errand.cancel()
        match outcome:
            case "returned":
                return details[0], details[1]
            case "failed":
                raise unpack_error(details[0])
            case "stopped":
                raise Evicted
        raise Died(*details)

    async def _stop(self, number: int, began: float, shared: bool) -> bool:
        """Give the call a moment to unwind, and then see that it has. False if that took a kill."""
        started = [] if shared else programs.started_by(self._pid, began)
        call = self._calls[number]
        for errand in call.errands:
            errand.cancel()
        if shared and call.answered:
            return True
        call.reply = self._loop.create_future()
        self.send("cancel", number)
        try:
            if self._status is None and not call.answered:
                await asyncio.wait(
                    [call.reply], timeout=_SHARED_STOP_S if shared else limits.TOOL_STOP_S
                )
        finally:
            if not shared:
                self._kill(started + programs.started_by(self._pid, began))
        if not call.reply.done():
            self._kill()
        return call.reply.done() and call.reply.result()[0] != "died"

    def _hear_more(self, kind: str, *details: Any) -> None:
        match kind:
            case "returned" | "failed" | "stopped":
                if call := self._calls.get(details[0]):
                    call.answered = True
                    settle(call.reply, (kind, *details[1:]))
            case "ask":
                if (call := self._calls.get(details[0])) and call.host:
                    work = self._answer(call.host, *details[1:])
                    errand = self._loop.create_task(work, context=call.variables.copy())
                    call.errands.add(errand)
                    errand.add_done_callback(call.errands.discard)
            case "spent":
                self.usable = False

    def _on_death(self, how: str) -> None:
        for call in self._calls.values():
            settle(call.reply, ("died", how))

    async def _answer(self, host: Host, number: int, method: str, arguments: Json) -> None:
        try:
            self.send("answer", number, await getattr(host, method)(**arguments), None)
        except Exception as error:  # noqa: BLE001 - the arguments are the tool's
            if not isinstance(error, BatonError):
                error = BatonError(Code.TOOL_FAILED, describe(error))
            self.send("answer", number, None, pack_error(error))


class WorkerTool:
    """A function of the user's, as the executor calls it."""

    def __init__(
        self,
        pool: Pool[ToolWorker],
        lines: Pool[Line],
        spec: Json,
        *,
        takes_context: bool,
        is_async: bool,
    ) -> None:
        self.pool, self._lines = pool, lines
        self.spec = ToolSpec(**spec)
        self.takes_context = takes_context
        self.shares = is_async and self.spec.repeatable
        # Its time runs while it is in line, which a very short timeout could not spare.
        self._may_line_up = not (is_async or takes_context) and self.spec.timeout_s >= 1
        self._worked_s = deque[float](maxlen=_CALLS_TIMED)
        self._under_way = 0

    async def check(self, args: Json) -> None:
        await self._request("check", args, None)

    async def invoke(self, args: Json, context: ToolContext | None) -> Json:
        self._under_way += 1
        try:
            if self._may_line_up and self._under_way > 1 and self._is_brief():
                with suppress(Evicted):
                    return await self._in_line(args)
            return await self._request("call", args, context)
        finally:
            self._under_way -= 1

    def _is_brief(self) -> bool:
        worked_s, brief_s = sorted(self._worked_s)[: _CALLS_TIMED - 2], limits.BRIEF_CALL_S
        return sum(worked_s) < len(worked_s) * brief_s * _MEAN_LEEWAY and min(worked_s) < brief_s

    async def _in_line(self, args: Json) -> Json:
        line = await self._lines.shared()
        try:
            result, worked_s = await line.call(self.spec.name, args, self.spec.timeout_s)
        except Died as death:
            raise self._crash(death, may_have_acted=True) from None
        self._worked_s.append(worked_s)
        return result

    async def _request(self, kind: str, args: Json, context: ToolContext | None) -> Json:
        spec = self.spec
        request = kind, spec.name, args, context, spec.timeout_s
        if self.shares:
            try:
                return (await (await self.pool.shared()).call(*request, shared=True))[0]
            except (Died, Evicted):
                # Alone, the culprit is known and harms no other call.
                self.shares = False
                log.info("a tool's calls no longer share a worker", tool=spec.name)
        worker = await self.pool.borrow()
        try:
            result, worked_s = await worker.call(*request, shared=False)
        except Died as death:
            raise self._crash(death, may_have_acted=kind == "call") from None
        finally:
            self.pool.give_back(worker)
        if kind == "call":
            self._worked_s.append(worked_s)
        return result

    def _crash(self, death: Died, *, may_have_acted: bool) -> BatonError:
        spec = self.spec
        doubt = ", and it may have taken effect" if spec.side_effects and may_have_acted else ""
        return BatonError(Code.CRASHED, f"{spec.name} crashed: its process {death}{doubt}")


def _facts(context: ToolContext) -> Json:
    return {name: getattr(context, name) for name in context.__slots__ if name[0] != "_"}
