"""What the executor tells Prometheus."""

from functools import cache

from prometheus_client import Counter, Histogram

from baton.core.errors import Code
from baton.telemetry.metrics import SECONDS

_CALLS = Counter(
    "baton_tool_calls",
    "Tool calls by how they ended: succeeded, failed, denied, timeout, crashed or unknown. "
    "A name that is not in the catalogue counts as (unknown).",
    ["tool", "outcome"],
)
_SECONDS = Histogram(
    "baton_tool_call_seconds", "How long tool calls took.", ["tool"], buckets=SECONDS
)

_OUTCOMES = {
    None: "succeeded",
    Code.DENIED: "denied",
    Code.UNANSWERED: "denied",
    Code.TIMEOUT: "timeout",
    Code.CRASHED: "crashed",
    Code.OUTCOME_UNKNOWN: "unknown",
}


def count_tool_call(tool: str | None, error: Code | None, seconds: float) -> None:
    """`tool` is None for a name that is not in the catalogue, since a model can make up any."""
    calls, durations = _series(tool or "(unknown)", error)
    calls.inc()
    durations.observe(seconds)


@cache
def _series(tool: str, error: Code | None) -> tuple[Counter, Histogram]:
    return _CALLS.labels(tool, _OUTCOMES.get(error, "failed")), _SECONDS.labels(tool)
