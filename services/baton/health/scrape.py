"""The page that Prometheus reads: this process's own metrics, and the whole system's gauges."""

import asyncio
import time
from collections.abc import Iterable, Iterator
from itertools import chain

from prometheus_client import REGISTRY, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily as Gauge
from prometheus_client.samples import Sample

from baton.broker.mesh import Mesh
from baton.core import limits
from baton.core.errors import BatonError
from baton.health.overview import Overview, read_overview


class _Summed:
    """This process's metrics, with its children's counters and histograms added in."""

    def __init__(self, more: Iterable[Metric]) -> None:
        self._more = more

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for family in chain(REGISTRY.collect(), self._more):
            if (known := families.setdefault(family.name, family)) is not family:
                known.samples = _added(known.samples + family.samples)
        return families.values()


def _added(samples: Iterable[Sample]) -> list[Sample]:
    totals: dict[object, Sample] = {}
    for sample in samples:
        key = sample.name, *sample.labels.items()
        earlier = totals[key].value if key in totals else 0
        totals[key] = sample._replace(value=earlier + sample.value)
    return list(totals.values())


class MetricsPage:
    """Asks the broker only when scraped, and only so often, since anybody may scrape."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._overview: Overview | None = None
        self._fresh_until = 0.0
        self._reading = asyncio.Lock()

    async def render(self) -> bytes:
        async with self._reading:
            if time.monotonic() >= self._fresh_until:
                self._overview = await self._read()
                self._fresh_until = time.monotonic() + limits.OVERVIEW_FRESH_S
        # Without a stuck child's counts, a failed scrape is better than totals that seem to fall.
        counts = _Summed(await self._mesh.ask_children())
        return await asyncio.to_thread(lambda: generate_latest(counts) + generate_latest(self))

    def collect(self) -> Iterator[Gauge]:
        overview = self._overview
        yield Gauge("baton_broker_up", "1 if JetStream answers this process.", overview is not None)
        if overview is not None:  # To an autoscaler, no value is better than an old one or a zero.
            yield from _gauges(overview)

    async def _read(self) -> Overview | None:
        try:
            async with asyncio.timeout(limits.OVERVIEW_S):
                return await read_overview(self._mesh)
        except (BatonError, TimeoutError):
            return None


def _gauges(overview: Overview) -> Iterator[Gauge]:
    batons = Gauge(
        "baton_backlog_batons",
        "Batons queued or in progress. For the recorder, commits not yet in the database.",
        labels=["service", "pool", "lane"],
    )
    oldest = Gauge(
        "baton_backlog_oldest_seconds",
        "The age of the oldest in the backlog. For the recorder, its lag.",
        labels=["service", "pool", "lane"],
    )
    for backlog in overview.backlogs:
        labels = (backlog.service, backlog.pool, backlog.lane)
        batons.add_metric(labels, backlog.batons)
        oldest.add_metric(labels, backlog.oldest_s)
    replicas = Gauge("baton_replicas", "Processes that run the service.", labels=["service"])
    for service, count in overview.replicas.items():
        replicas.add_metric([service], count)
    yield from (batons, oldest, replicas)
    yield Gauge("baton_tasks_open", "Tasks that are not yet recorded.", overview.open_tasks)
    used_bytes, limit_bytes = overview.storage
    yield Gauge("baton_broker_used_bytes", "One copy of what NATS holds.", used_bytes)
    if limit_bytes is not None:
        yield Gauge(
            "baton_broker_limit_bytes", "How much NATS may hold, if that is known.", limit_bytes
        )
