"""The planner's dealings with memory, which is an aid: no failure of it fails a task."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

import structlog

from baton.core import jsonvalue, limits
from baton.core.errors import BatonError
from baton.mesh.v1.memory_pb2 import (
    RecalledPlan,
    RecallPlansRequest,
    RecallPlansResponse,
    ShareDraftRequest,
)
from baton.planner.brief import Brief
from baton.runtime.job import Job
from baton.runtime.methods import RECALL_PLANS, SHARE_DRAFT
from baton.v1.event_pb2 import Event, Recalled

log = structlog.get_logger()

_SIMPLE_HINTS = 1
_FULL_HINTS = 3


@dataclass(frozen=True, slots=True)
class Hint:
    """Something recalled, as the model and the trail are shown it."""

    id: str
    kind: Literal["plan", "lesson"]
    text: str


class Memory:
    """Memory as one planner finds it. A stall costs seconds to notice, so few goals pay for it."""

    def __init__(self) -> None:
        self._avoided_until_s = 0.0

    async def recall(self, job: Job, brief: Brief) -> RecallPlansResponse:
        """What is known of the goal. Waits while another task is planning the same one."""
        began_s = time.monotonic()
        if job.header.memory.skip_read or began_s < self._avoided_until_s:
            return RecallPlansResponse()
        recalled = await _ask(job, brief)
        # A service that is down says so at once, and can be used the moment that it is back.
        if recalled is None and time.monotonic() - began_s > limits.STALLED_MEMORY_S:
            self._avoided_until_s = time.monotonic() + limits.STALLED_MEMORY_PAUSE_S
        return recalled or RecallPlansResponse()


async def _ask(job: Job, brief: Brief) -> RecallPlansResponse | None:
    options = job.header.memory
    request = RecallPlansRequest(
        namespace=options.namespace,
        goal=brief.goal.text,
        fingerprint=brief.fingerprint,
        read_only=options.skip_write or not brief.fingerprint,
    )
    try:
        return await job.call(RECALL_PLANS, request, patient=False)
    except BatonError as error:
        log.warning("planning without memory", task_id=job.header.task_id, reason=error.message)
        return None


async def keep_lease(job: Job, brief: Brief) -> None:
    """Keep other tasks waiting for this one's plan, however slow the model is."""
    while True:
        await asyncio.sleep(limits.PLANNING_LEASE_S / 3)
        await _ask(job, brief)


async def share(job: Job, brief: Brief, plan_json: str) -> None:
    """Release the tasks that wait for this goal's plan. Given none, one of them tries next."""
    request = ShareDraftRequest(
        namespace=job.header.memory.namespace, fingerprint=brief.fingerprint, plan_json=plan_json
    )
    try:
        await job.call(SHARE_DRAFT, request, patient=False)
    except BatonError as error:
        log.warning("a plan was not shared", task_id=job.header.task_id, reason=error.message)


def hints_in(recalled: RecallPlansResponse, brief: Brief) -> list[Hint]:
    """As many similar plans and lessons as the model has room for."""
    most = _SIMPLE_HINTS if brief.simple else _FULL_HINTS
    lessons = [Hint(lesson.entry_id, "lesson", lesson.text) for lesson in recalled.lessons[:most]]
    return [*map(hint_of, recalled.similar[:most]), *lessons]


def hint_of(plan: RecalledPlan) -> Hint:
    try:
        outline = jsonvalue.loads(plan.plan_json)["description"]
    except (ValueError, LookupError, TypeError):
        outline = plan.plan_json
    return Hint(plan.entry_id, "plan", f"{plan.goal}\nwas planned as:\n{outline}")


def record(job: Job, hints: Sequence[Hint]) -> None:
    """Show in the trail what was recalled."""
    if hints:
        value = job.store([asdict(hint) for hint in hints], "what was recalled")
        job.note(Event(recalled=Recalled()), value)
