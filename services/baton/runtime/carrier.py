"""Taking one delivered baton through its hop, whatever goes wrong with it."""

import asyncio
import itertools
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial

import structlog
from cachetools import TTLCache
from google.protobuf.message import DecodeError

from baton.core import limits, protocol
from baton.core.effects import Perform
from baton.core.errors import BatonError, Code
from baton.core.outcomes import Failed, Intends, Outcome, Report
from baton.mesh.v1.baton_pb2 import Baton, Stop
from baton.runtime import trace_context
from baton.runtime.bus import Msg
from baton.runtime.consumer import Consumer, Delivered
from baton.runtime.dead_letters import set_aside
from baton.runtime.job import Job
from baton.runtime.mesh import Mesh

log = structlog.get_logger()

Performer = Callable[[Job], Awaitable[Outcome | Intends]]
"""What a service does with a hop. A BatonError that it raises fails the attempt."""

_RETRY_S = 1.0
_NEWER_FORMAT_RETRY_S = 10.0


class _Stopped(Exception):
    """Word came that the hop can no longer commit."""


class _Carried:
    """A hop in this process, and the way to interrupt its work."""

    __slots__ = ("deadline", "hop", "stopped")

    def __init__(self, hop: bytes) -> None:
        self.hop = hop
        self.stopped = False
        self.deadline: asyncio.Timeout | None = None

    def stop(self) -> None:
        self.stopped = True
        if self.deadline and not self.deadline.expired():
            self.deadline.reschedule(0)


class Carrier:
    """Runs the protocol for each baton of one service."""

    def __init__(self, mesh: Mesh, perform: Performer) -> None:
        self._mesh = mesh
        self._performer = perform
        replica = os.urandom(8).hex()
        self._tokens = (f"{replica}-{number}" for number in itertools.count())
        self._carried: dict[str, set[_Carried]] = {}
        self._stopped_lately: TTLCache[str, bool] = TTLCache(100_000, 2 * limits.FRESH_BATON_S)
        self._listening_since = time.time()
        # Suspects run one at a time, so that only the one that kills the process is blamed.
        self._isolation = asyncio.Lock()

    async def hear_stop(self, message: Msg) -> None:
        stop = Stop.FromString(message.data)
        self._stopped_lately[stop.key] = True
        hops = set(stop.hops)
        for carried in self._carried.get(stop.key, ()):
            if not hops or carried.hop in hops:
                carried.stop()

    async def handle(self, consumer: Consumer, delivered: Delivered) -> None:
        """Settle a message: acknowledge it, have it come again, or set it aside."""
        try:
            baton = Baton.FromString(delivered.data)
            if not (baton.format and baton.key.isalnum() and baton.key.isascii()):
                raise DecodeError("it is not a baton")
            if baton.format > protocol.FORMAT:  # Mid-upgrade: a newer replica will take it.
                await consumer.nak(delivered, _NEWER_FORMAT_RETRY_S)
                return
            suspect = delivered.deliveries >= limits.SUSPECT_DELIVERIES
            async with self._isolation if suspect else nullcontext():
                await self._carry(baton, delivered.deliveries)
        except DecodeError as error:
            await set_aside(self._mesh.bus, delivered, f"cannot be decoded: {error}")
        except Exception as error:
            log.exception("a hop could not be committed", subject=delivered.subject)
            if delivered.deliveries < limits.MAX_DELIVERIES:
                await consumer.nak(delivered, _RETRY_S)
                return
            await set_aside(self._mesh.bus, delivered, f"{type(error).__name__}: {error}")
        await consumer.ack(delivered)

    async def _carry(self, baton: Baton, deliveries: int) -> None:
        carried = _Carried(baton.hop)
        siblings = self._carried.setdefault(baton.key, set())
        siblings.add(carried)
        try:
            while True:
                now = time.time()
                since = max(now - limits.FRESH_BATON_S, self._listening_since)
                fresh = baton.committed_at > since and baton.key not in self._stopped_lately
                delivery = protocol.Delivery(next(self._tokens), deliveries, fresh, now)
                try:
                    procedure = protocol.carry(baton, delivery)
                    return await self._mesh.ledgers.run(procedure, partial(self._perform, carried))
                except _Stopped:  # The ledger has the last word, so look there.
                    carried.stopped = False
        finally:
            siblings.remove(carried)
            if not siblings:
                del self._carried[baton.key]

    async def _perform(self, carried: _Carried, order: Perform) -> Report:
        job = Job(self._mesh, order)
        trace_context.task_id.set(job.header.task_id)
        try:
            return job.report(await self._perform_in_time(carried, job))
        except BatonError as error:
            return job.report(Failed(error.code, error.message))
        except _Stopped:
            raise
        except Exception as error:
            log.exception("a hop failed", task_id=job.header.task_id, step=job.path)
            message = f"Baton failed with {type(error).__name__}; the service's log has the details"
            return job.report(Failed(Code.INTERNAL, message))

    async def _perform_in_time(self, carried: _Carried, job: Job) -> Outcome | Intends:
        if carried.stopped:
            raise _Stopped
        left_s, overdue = job.time_left() or (None, None)
        if overdue and left_s is not None and left_s <= 0:
            raise overdue
        deadline = asyncio.timeout(left_s)
        try:
            async with deadline:
                carried.deadline = deadline
                return await self._performer(job)
        except TimeoutError:
            if not deadline.expired():
                raise
            if carried.stopped or overdue is None:
                raise _Stopped from None
            if job.hop.claim and overdue.retryable:  # Another attempt would be a blind repeat.
                message = f"{overdue}, and {job.hop.tool} may have taken effect"
                raise BatonError(Code.OUTCOME_UNKNOWN, message) from None
            raise overdue from None
        finally:
            carried.deadline = None
