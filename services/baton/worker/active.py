"""Performing one hop, within its time and unless it is stopped."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Protocol

import structlog

from baton.broker.mesh import Mesh
from baton.broker.tasks.pauses import Paused
from baton.core.errors import BatonError, Code
from baton.core.numbers import known_marks
from baton.engine.effects import Clear, Perform
from baton.engine.outcomes import Failed, Intends, Outcome, Postponed, Report
from baton.engine.values import is_set
from baton.mesh.v1.baton_pb2 import Hop
from baton.telemetry import trace_context
from baton.worker.claims import outwait_claimant
from baton.worker.context import HopContext
from baton.worker.permits import Permit
from baton.workflows.templates.draws import seeded

log = structlog.get_logger()

Performer = Callable[[HopContext], Awaitable[Outcome | Intends]]
"""What a service does with a hop. A BatonError that it raises fails the attempt."""


class Stopped(Exception):
    """Word came that the hop can no longer commit."""


class Course(Protocol):
    """The leg that a hop is part of, or the function's call."""

    permit: Permit

    def offer(self, hops: Sequence[Hop], /) -> bool: ...
    def clear(self, order: Clear, /) -> Mapping[bytes, bool]: ...


class ActiveHop:
    """A hop in this process: performs it within its time, and can interrupt that."""

    __slots__ = (
        "_deadline",
        "_mesh",
        "_performer",
        "_permit",
        "clear",
        "is_acting",
        "offer",
        "stopped",
    )

    def __init__(self, mesh: Mesh, performer: Performer, course: Course) -> None:
        self._mesh, self._performer, self._permit = mesh, performer, course.permit
        self.offer, self.clear = course.offer, course.clear
        self.stopped = False
        self.is_acting = False
        """Whether it is making a claimed call, or committing the outcome."""
        self._deadline: asyncio.Timeout | None = None

    def stop(self) -> None:
        self.stopped = True
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(0)

    async def perform(self, order: Perform) -> Report:
        """Raises Stopped."""
        self._permit.let_lapse()
        self.is_acting = order.claimed
        ctx = HopContext(self._mesh, order)
        trace_context.task_id.set(ctx.header.task_id)
        try:
            marks = ctx.header.decimal_marks
            with known_marks(await ctx.load(marks) if is_set(marks) else {}), seeded(ctx.seed):
                ctx.raise_if_paused()
                outcome = await self._perform_in_time(ctx)
            if isinstance(outcome, Intends):
                await self._mesh.continuity.checked(if_ever=True)
                if outcome.if_claimed is not None:
                    if order.hop.claim:
                        await outwait_claimant(self._mesh.bus, ctx.header.key, order.hop)
                    await self._permit.take()
                ctx.raise_if_paused()
            return ctx.report(outcome)
        except Paused:
            return ctx.report(Postponed())
        except BatonError as error:
            return ctx.report(Failed.of(error))
        except Stopped:
            raise
        except Exception as error:
            log.exception("a hop failed", task_id=ctx.header.task_id, step=ctx.path)
            message = f"Baton failed with {type(error).__name__}; the service's log has the details"
            return ctx.report(Failed(Code.INTERNAL, message))

    async def _perform_in_time(self, ctx: HopContext) -> Outcome | Intends:
        if self.stopped:
            raise Stopped
        left_s, overdue = ctx.time_left() or (None, None)
        if overdue and left_s is not None and left_s <= 0:
            raise overdue
        deadline = asyncio.timeout(left_s)
        try:
            async with deadline:
                self._deadline = deadline
                with ctx.clock.running(deadline):
                    return await self._performer(ctx)
        except TimeoutError:
            if not deadline.expired():
                raise
            if self.stopped or overdue is None:
                raise Stopped from None
            if ctx.hop.claim and overdue.retryable:  # Another attempt would be a blind repeat.
                message = f"{overdue}, and {ctx.hop.tool} may have taken effect"
                raise BatonError(Code.OUTCOME_UNKNOWN, message) from None
            raise overdue from None
        finally:
            self._deadline = None
