"""What the inference service shows Prometheus. Every label value comes from the configuration."""

from prometheus_client import Counter, Gauge, Histogram

TOKENS = Counter(
    "baton_model_tokens", "Tokens that model servers reported.", ["model", "direction"]
)
COST = Counter("baton_model_cost", "The price of those tokens.", ["model"])
CALLS = Counter(
    "baton_model_calls",
    "Calls by how they ended: answered, flawed, cached or failed.",
    ["model", "outcome"],
)
SETBACKS = Counter(
    "baton_model_setbacks",
    "Requests that were throttled or met an outage, and were sent again.",
    ["model", "endpoint"],
)
CALL_SECONDS = Histogram(
    "baton_model_call_seconds",
    "How long a server took to answer, without the wait for admission.",
    ["model"],
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600),
)
WAITING = Gauge("baton_model_calls_waiting", "Calls waiting for admission.", ["model"])
RUNNING = Gauge("baton_model_calls_running", "Calls in flight.", ["model", "endpoint"])
LIMIT = Gauge(
    "baton_model_concurrency_limit",
    "How many calls this replica lets an endpoint have.",
    ["model", "endpoint"],
)
HEALTHY = Gauge(
    "baton_model_endpoint_healthy", "1 unless the endpoint is being avoided.", ["model", "endpoint"]
)


def start_at_zero(model: str) -> None:
    """`increase` misses whatever a series has counted by the time that it first appears."""
    COST.labels(model)
    for direction in ("input", "output"):
        TOKENS.labels(model, direction)
    for outcome in ("answered", "flawed", "cached", "failed"):
        CALLS.labels(model, outcome)
