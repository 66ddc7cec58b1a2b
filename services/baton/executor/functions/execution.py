"""One run of a function, from its hop's beginning until it ends, strays, or is dropped."""

import asyncio
import os
import time
from contextlib import AsyncExitStack, suppress
from typing import Any

from baton.broker.tasks.pauses import Paused
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.ids import DEFAULT_MODEL
from baton.core.jsonvalue import Json
from baton.engine.effects import Record
from baton.engine.journal import Journal, Superseded
from baton.engine.outcomes import Failed, Interrupted, Outcome, Produced, Waits
from baton.engine.tree import hops_under, lineage
from baton.executor.functions.facilities import Facilities
from baton.executor.functions.journalling import Calls
from baton.executor.functions.methods import Methods
from baton.executor.functions.workers import Returned, Running
from baton.mesh.v1.baton_pb2 import HOP_KIND_RUN, Hop
from baton.tools.workers.child import Died
from baton.worker.context import HopContext

_READS = 10
_TICK_S = 0.25
_IDLE_TICKS = 3
"""A function that has just been answered can look idle for a moment."""


class Execution:
    def __init__(self, ctx: HopContext, facilities: Facilities) -> None:
        self._ctx, self._facilities, self._name = ctx, facilities, ctx.hop.tool
        record = Record(ctx.state, ctx.revision)
        self._journal = ctx.journal = Journal(record, ctx.hop, os.urandom(8).hex())
        self._calls = Calls(ctx, self._journal, facilities.closing.is_set)
        self._methods = Methods(ctx, self._journal, self._calls, facilities)
        self._alone = ctx.node.function.alone or not facilities.workers.shares(self._name)

    async def outcome(self) -> Outcome:
        around = lineage(self._ctx.state, self._ctx.hop.node)
        if sum(node.HasField("function") for _, node in around) > limits.MAX_FUNCTION_DEPTH:
            most = f"MAX_FUNCTION_DEPTH ({limits.MAX_FUNCTION_DEPTH})"
            return Failed(Code.LIMIT_EXCEEDED, f"workflows run each other deeper than {most}")
        await self._read_journal()
        with self._ctx.mesh.ledgers.together(self._ctx.header.key):
            try:
                ending = await self._run()
                # Even a call that nobody waits for may be in the middle of a side effect.
                await self._calls.finish(only_effects=isinstance(ending, Returned | Failed))
            finally:
                await self._calls.close()
        if self._calls.broken.done():
            if not isinstance(error := self._calls.broken.result(), Superseded | BatonError):
                raise error
            return Interrupted()
        if isinstance(ending, Paused):
            raise ending
        return await self._result(ending) if isinstance(ending, Returned) else ending

    async def _read_journal(self) -> None:
        """A server that lags may lack a page for a moment."""
        for _ in range(_READS):
            with suppress(BatonError):
                return await self._ctx.mesh.ledgers.run(self._journal.read(self._journal.record))
            await asyncio.sleep(limits.HEARTBEAT_S)
        raise BatonError(Code.LOST, f"part of the journal of {self._name} is no longer in NATS")

    async def _run(self) -> Returned | Outcome | Paused:
        ctx, header, facilities = self._ctx, self._ctx.header, self._facilities
        models = {*ctx.mesh.settings.models, *([DEFAULT_MODEL] if header.model else [])}
        facts = {"trial": header.trial, "task_id": header.task_id, "tenant": header.tenant}
        created = int(header.submitted_at)
        with facilities.endpoint.admitting(self._methods.generate, models, created) as openai:
            facts |= {"input": await ctx.input(), "openai": openai}
            starting = facilities.workers.running(self._name, facts, self._hear, alone=self._alone)
            async with AsyncExitStack() as stack:
                with ctx.clock.stopped():  # It may have to wait for a process.
                    running = await stack.enter_async_context(starting)
                ended, verdict = running.ended, self._calls.spawn(self._supervise(running))
                reasons: list[asyncio.Future[Any]] = [ended, verdict, self._calls.broken]
                await asyncio.wait(reasons, return_when=asyncio.FIRST_COMPLETED)
        if not ended.done():
            return verdict.result() if verdict.done() else Interrupted()
        if isinstance(how := ended.result(), Returned):
            return how
        if isinstance(how, Died) and self._alone:
            return Failed(Code.CRASHED, f"{self._name} crashed: its process {how}")
        why = f"its process {how}" if isinstance(how, Died) else "it blocks the event loop"
        facilities.workers.keep_apart(self._name, why)
        return Interrupted(alone=True)

    def _hear(self, running: Running, question: int, method: str, arguments: Json) -> None:
        async def answer() -> None:
            try:
                running.answer(question, await getattr(self._methods, method)(**arguments))
            except BatonError as error:
                running.answer(question, None, error)

        self._calls.spawn(answer())

    async def _result(self, returned: Returned) -> Outcome:
        secrets = self._facilities.secrets
        self._ctx.scores = returned.scores
        if returned.error:
            return Failed.of(secrets.clean(returned.error))
        if self._journal.left_behind():
            return self._strayed("it ended")
        output = secrets.hide_in_result(returned.output)
        verified = await self._methods.is_verified(output)
        return Produced(self._ctx.store(output, "what the workflow returned"), verified=verified)

    async def _supervise(self, running: Running) -> Outcome | Paused:
        """Wait until there is a reason to end the run before its function has."""
        calls, journal, idle_ticks, since = self._calls, self._journal, 0, time.monotonic()
        while True:
            await calls.quiet.wait()
            before = calls.activity, len(journal.parts)
            await asyncio.sleep(_TICK_S)
            if before != (calls.activity, len(journal.parts)) or not calls.quiet.is_set():
                idle_ticks, since = 0, time.monotonic()
                continue
            if (calls.held or journal.under_way) and self._facilities.closing.is_set():
                return Interrupted()
            if (calls.held or journal.under_way) and calls.is_paused:
                return Paused()
            still_s = time.monotonic() - since
            is_stuck = calls.strays and not journal.awaited
            if (is_stuck or self._waits_long(still_s)) and not calls.turns.is_holding:
                idle_ticks = idle_ticks + 1 if await running.is_idle() else 0
                is_idle = idle_ticks >= _IDLE_TICKS and before[0] == calls.activity
                if is_stuck and (is_idle or still_s > limits.STRAY_WAIT_S):
                    return self._strayed(f"it now asks for {next(iter(calls.strays.values()))}")
                if is_idle:
                    return Waits(before[1])

    def _waits_long(self, still_s: float) -> bool:
        """Whether all of its steps that are under way wait, and none is about to end."""
        soon = time.time() + limits.FUNCTION_KEPT_S

        def is_long(hop: Hop) -> bool:
            if hop.kind == HOP_KIND_RUN:  # That function may need this one's slot or process.
                return still_s > limits.FUNCTION_KEPT_S
            return hop.HasField("question") or hop.due > soon

        hops = list(hops_under(self._journal.record.state, self._ctx.hop.node))
        return bool(hops) and all(map(is_long, hops))

    def _strayed(self, instead: str) -> Failed:
        message = (
            f"{self._name} went another way when it was replayed. It had called "
            f"{self._journal.left_behind()}, and without asking for that again {instead}. Its "
            "code may have changed, or it reads a clock or other state outside ctx.record"
        )
        return Failed(Code.REPLAY_STRAYED, message)
