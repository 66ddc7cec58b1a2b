"""What every service that takes hops reports to Prometheus."""

from prometheus_client import Counter, Histogram

_SECONDS = (0.005, 0.025, 0.1, 0.5, 2, 10, 60, 300)

HOP_SECONDS = Histogram(
    "baton_hop_seconds", "From taking a baton to handing on.", ["service", "pool"], buckets=_SECONDS
)
REDELIVERIES = Counter(
    "baton_redeliveries", "Batons that came again after a worker let go.", ["service", "pool"]
)
DEAD_LETTERS = Counter("baton_dead_letters", "Messages set aside as unusable.")
