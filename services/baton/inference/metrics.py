"""Counts calls, tokens and cost, for tasks and Prometheus. Labels come from the configuration."""

from collections.abc import Callable

import structlog
from prometheus_client import Counter, Gauge, Histogram

from baton.config.models import ModelSettings
from baton.inference.scheduling.endpoint import Endpoint
from baton.inference.tokens import Tokens
from baton.v1.chat_pb2 import Usage

log = structlog.get_logger()

_TOKENS = Counter(
    "baton_model_tokens", "Tokens that models read and wrote.", ["model", "direction"]
)
_COST = Counter(
    "baton_model_cost", "The price of the tokens that models read and wrote.", ["model"]
)
_CALLS = Counter(
    "baton_model_calls",
    "Calls by how they ended: answered, flawed, cached or failed.",
    ["model", "outcome"],
)
_SETBACKS = Counter(
    "baton_model_setbacks",
    "Requests that were throttled or met an outage, and were sent again.",
    ["model", "endpoint"],
)
_CALL_SECONDS = Histogram(
    "baton_model_call_seconds",
    "How long a server took to answer, without the wait for admission.",
    ["model"],
    buckets=(0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600),
)
_WAITING = Gauge("baton_model_calls_waiting", "Calls waiting for admission.", ["model"])
_RUNNING = Gauge("baton_model_calls_running", "Calls in flight.", ["model", "endpoint"])
_LIMIT = Gauge(
    "baton_model_concurrency_limit",
    "How many calls this replica lets an endpoint have.",
    ["model", "endpoint"],
)
_SEATED = Gauge(
    "baton_model_conversations",
    "Conversations under way, those that are away in a tool included.",
    ["model", "endpoint"],
)
_BUDGET = Gauge(
    "baton_model_cache_budget_tokens",
    "How many tokens of conversations this replica lets an endpoint have. 0 if there is no bound.",
    ["model", "endpoint"],
)
_HEALTHY = Gauge(
    "baton_model_endpoint_healthy", "1 unless the endpoint is being avoided.", ["model", "endpoint"]
)


class Meter:
    """One model's series. All exist at once: `increase` misses what one holds when it appears."""

    def __init__(self, model: str, settings: ModelSettings, waiting: Callable[[], int]) -> None:
        self.answered = _CALLS.labels(model, "answered")
        self.flawed = _CALLS.labels(model, "flawed")
        self.cached = _CALLS.labels(model, "cached")
        self.failed = _CALLS.labels(model, "failed")
        self.call_seconds = _CALL_SECONDS.labels(model)
        self._model = model
        self._prices = settings.price_per_million_tokens
        self._input_tokens = _TOKENS.labels(model, "input")
        self._output_tokens = _TOKENS.labels(model, "output")
        self._cost = _COST.labels(model)
        self._expects_usage = settings.function is None
        _WAITING.labels(model).set_function(waiting)

    def watch(self, endpoint: Endpoint) -> None:
        labels = (self._model, endpoint.address)
        _SETBACKS.labels(*labels)
        _RUNNING.labels(*labels).set_function(lambda: endpoint.running)
        _LIMIT.labels(*labels).set_function(lambda: endpoint.limit.value)
        _SEATED.labels(*labels).set_function(lambda: endpoint.conversations.seated)
        _BUDGET.labels(*labels).set_function(lambda: endpoint.conversations.budget.tokens or 0)
        _HEALTHY.labels(*labels).set_function(lambda: endpoint.healthy)

    def count_setback(self, endpoint: Endpoint) -> None:
        _SETBACKS.labels(self._model, endpoint.address).inc()

    def charge(self, tokens: Tokens) -> Usage:
        """Count what the server billed for one request, and give that with its cost."""
        if tokens.estimated and self._expects_usage:
            self._expects_usage = False
            log.warning("the server gave no token counts, so they are estimated", model=self._model)
        return self.count(self.price(tokens))

    def count(self, usage: Usage) -> Usage:
        self._input_tokens.inc(usage.input_tokens)
        self._output_tokens.inc(usage.output_tokens)
        if usage.cost:
            self._cost.inc(usage.cost)
        return usage

    def price(self, tokens: Tokens) -> Usage:
        read, written, estimated = tokens
        cost = (read * self._prices.input + written * self._prices.output) / 1e6
        return Usage(
            input_tokens=read, output_tokens=written, estimated_tokens=estimated, cost=cost
        )
