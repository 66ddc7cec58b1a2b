"""What webhooks report to Prometheus."""

from prometheus_client import Counter, Gauge

_ATTEMPTS = Counter(
    "baton_webhook_attempts", "Requests to receivers: delivered or failed.", ["webhook", "outcome"]
)
_EXPIRED = Counter("baton_webhook_expired_events", "Events that were given up.", ["webhook"])
_WAITING = Gauge(
    "baton_webhook_backlog_events", "Events that the receiver has yet to take.", ["webhook"]
)
_OLDEST = Gauge(
    "baton_webhook_backlog_oldest_seconds",
    "The age of the oldest event not yet taken.",
    ["webhook"],
)


class Meter:
    """One webhook's series, which exist from the start."""

    def __init__(self, name: str) -> None:
        self.delivered = _ATTEMPTS.labels(name, "delivered")
        self.failed = _ATTEMPTS.labels(name, "failed")
        self.expired = _EXPIRED.labels(name)
        self._waiting, self._oldest = _WAITING.labels(name), _OLDEST.labels(name)

    def show_backlog(self, events: int, oldest_s: float) -> None:
        self._waiting.set(events)
        self._oldest.set(oldest_s)
