"""What hops and commits report to Prometheus.

Label values come from Baton itself or from the configuration, never from a task or a model.
"""

from functools import cache

from prometheus_client import Counter, Histogram, disable_created_metrics

from baton.core.errors import Code
from baton.mesh.v1.baton_pb2 import Entry, State
from baton.v1.task_pb2 import TASK_STATE_FAILED, TASK_STATE_RUNNING, TaskState

disable_created_metrics()  # type: ignore[no-untyped-call]

SECONDS = (0.005, 0.025, 0.1, 0.5, 2, 10, 60, 300)
"""Buckets for work that may or may not involve a model."""

HOP_SECONDS = Histogram(
    "baton_hop_seconds", "From taking a baton to handing on.", ["service", "pool"], buckets=SECONDS
)
QUEUE_SECONDS = Histogram(
    "baton_queue_seconds",
    "From a baton's being queued to its first being taken.",
    ["service", "pool", "lane"],
    buckets=(*SECONDS, 1800),
)
REDELIVERIES = Counter(
    "baton_redeliveries", "Batons that came again after a worker let go.", ["service", "pool"]
)
DEAD_LETTERS = Counter("baton_dead_letters", "Messages set aside as unusable.")

_TASKS = Counter(
    "baton_tasks", "Tasks by how they ended: succeeded, filtered, failed or cancelled.", ["state"]
)
_FAILURES = Counter("baton_task_failures", "Failed tasks by their error's code.", ["code"])
_TASK_SECONDS = Histogram(
    "baton_task_seconds",
    "From a task's submission to its result.",
    buckets=(0.1, 0.5, 2, 10, 30, 60, 300, 1800, 7200),
)
_CHECKS = Counter("baton_checks", "Checks by their verdict: passed or failed.", ["kind", "verdict"])
_DECISIONS = Counter(
    "baton_policy_decisions",
    "The policy's rulings on tool calls: permit, deny or ask.",
    ["tool", "decision"],
)
_PLANS = Counter("baton_plans", "Plans given for goals: written, revised or reused.", ["source"])

# Made now: `increase` misses whatever a series has counted by the time that it first appears.
_ENDED = {
    state: _TASKS.labels(name.removeprefix("TASK_STATE_").lower())
    for name, state in TaskState.items()
    if state > TASK_STATE_RUNNING
}


_decisions = cache(_DECISIONS.labels)


@cache
def _verdicts(kind: str, passed: bool) -> Counter:
    return _CHECKS.labels(kind, "passed" if passed else "failed")


def count_commit(entry: Entry) -> None:
    """Count an entry's events. Only the process whose commit won does, so each counts once."""
    for event in entry.trail.events:
        kind = event.WhichOneof("kind")
        if kind == "checked":
            _verdicts(event.checked.kind, event.checked.passed).inc()
        elif kind == "ended":
            _count_ending(entry.state)
        elif kind == "policy_decided":  # The policy sees only tools that exist.
            _decisions(event.policy_decided.tool, event.policy_decided.decision).inc()
        elif kind == "planned":
            plan = event.planned
            source = "reused" if plan.reused else "revised" if plan.revision else "written"
            _PLANS.labels(source).inc()


def _count_ending(state: State) -> None:
    result = state.result
    _ENDED[result.state].inc()
    _TASK_SECONDS.observe(max(result.ended_at - state.header.submitted_at, 0))
    if result.state == TASK_STATE_FAILED:
        _FAILURES.labels(Code.parse(result.error.code)).inc()
