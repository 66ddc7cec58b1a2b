"""How the whole system stands. It is read from the broker, so any process can tell, for all."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from baton.broker.bus import BrokerError, Bus
from baton.broker.intake import Storage, read_storage
from baton.broker.jetstream.listings import count_by_subject, list_consumers
from baton.broker.jetstream.partitions import read_partitions
from baton.broker.jetstream.streams import DEAD, HOPS, LEDGERS, Stream, message_count
from baton.broker.mesh import Mesh
from baton.config.tools import DEFAULT_POOL
from baton.core.jsonvalue import Json
from baton.engine.lanes import FUNCTIONS, Lane

_SERVICES = ("gateway", "planner", "executor", "verifier", "memory", "inference", "recorder")
_NO_CONSUMER = 10014
_NO_MESSAGE = 10037


class LaneBacklog(NamedTuple):
    """All tenants' work in a lane, queued or in progress. The recorder's is commits, in `all`."""

    service: str
    pool: str
    lane: str
    batons: int
    oldest_s: float


@dataclass(frozen=True)
class Overview:
    """The system at about one moment."""

    backlogs: Sequence[LaneBacklog]
    """Every queue, including those that are empty or that nobody serves."""
    replicas: Mapping[str, int]
    """The processes that run each service."""
    open_tasks: int
    """Running, waiting for a person, or ended and not yet recorded."""
    dead_letters: int
    storage: Storage


async def read_overview(mesh: Mesh) -> Overview:
    """Changes nothing. Raises UNAVAILABLE if the broker does not answer."""
    bus = mesh.bus
    backlogs, open_tasks = [], 0
    for hops, ledgers in zip(mesh.partitions.of(HOPS), mesh.partitions.of(LEDGERS), strict=True):
        info = await bus.api(f"STREAM.INFO.{ledgers.name}")
        backlogs += [*await _hop_backlogs(mesh, hops), await _recorder_backlog(bus, ledgers, info)]
        open_tasks += info["state"].get("num_subjects", 0)
    return Overview(
        backlogs=_merged(backlogs),
        replicas={service: mesh.peers(service) for service in _SERVICES},
        open_tasks=open_tasks,
        dead_letters=await message_count(bus, DEAD),
        storage=await read_storage(bus, mesh.settings),
    )


async def read_deliveries(bus: Bus) -> Counter[str]:
    """How many messages the broker has handed to each service that has a queue."""
    delivered = Counter[str]()
    for stream in (*await read_partitions(bus, HOPS), *await read_partitions(bus, LEDGERS)):
        for consumer in await list_consumers(bus, stream):
            if service := consumer["config"].get("durable_name", "").partition("_")[0]:
                delivered[_service_of(service)] += consumer["delivered"]["consumer_seq"]
    return delivered


def _merged(backlogs: Sequence[LaneBacklog]) -> list[LaneBacklog]:
    """Each lane once, for all its partitions."""
    lanes: dict[tuple[str, str, str], LaneBacklog] = {}
    for each in backlogs:
        lane = each.service, each.pool, each.lane
        *_, batons, oldest_s = lanes.get(lane, (0, 0))
        lanes[lane] = LaneBacklog(*lane, batons + each.batons, max(oldest_s, each.oldest_s))
    return list(lanes.values())


async def _hop_backlogs(mesh: Mesh, hops: Stream) -> list[LaneBacklog]:
    # A baton stays in its stream until it is acknowledged, and a stream needs no consumer to count.
    info = await mesh.bus.api(f"STREAM.INFO.{hops.name}")
    pools = [("executor", pool) for pool in (DEFAULT_POOL, *mesh.settings.tools.pools)]
    pools += [("planner", DEFAULT_POOL), ("verifier", DEFAULT_POOL)]
    lanes = {(*pool, str(lane)): Counter[str]() for pool in pools for lane in Lane}
    for subject, batons in (await count_by_subject(mesh.bus, hops, hops.subject("*.*.>"))).items():
        service, pool, lane, *tenant = subject.split(".")[2:]
        subjects = hops.subject(service, pool, lane, "*") if tenant else subject
        service = _service_of(service)
        lanes.setdefault((service, pool, lane), Counter())[subjects] += batons

    async def backlog(service: str, pool: str, lane: str) -> LaneBacklog:
        counts = lanes[service, pool, lane]
        ages_s = [await _age_s(mesh.bus, hops, subjects, 0, info["ts"]) for subjects in counts]
        return LaneBacklog(service, pool, lane, sum(counts.values()), max(ages_s, default=0))

    return await asyncio.gather(*(backlog(*each) for each in lanes))


def _service_of(queue: str) -> str:
    return "executor" if queue == FUNCTIONS else queue


async def _recorder_backlog(bus: Bus, ledgers: Stream, stream_info: Json) -> LaneBacklog:
    try:
        info = await bus.api(f"CONSUMER.INFO.{ledgers.name}.recorder")
        commits, done = (
            info["num_pending"] + info["num_ack_pending"],
            info["ack_floor"]["stream_seq"],
        )
    except BrokerError as error:
        if error.number != _NO_CONSUMER:
            raise
        commits, done = stream_info["state"]["messages"], 0
    subject = ledgers.subject(">")
    oldest_s = await _age_s(bus, ledgers, subject, done, stream_info["ts"]) if commits else 0
    return LaneBacklog("recorder", DEFAULT_POOL, "all", commits, oldest_s)


async def _age_s(bus: Bus, stream: Stream, subject: str, after: int, now: str) -> float:
    """The age of a subject's first message past a sequence number, by the broker's own clock."""
    query = {"next_by_subj": subject, "seq": after + 1}
    try:
        stored = (await bus.api(f"STREAM.MSG.GET.{stream.name}", query))["message"]["time"]
    except BrokerError as error:
        if error.number != _NO_MESSAGE:
            raise
        return 0
    return max((datetime.fromisoformat(now) - datetime.fromisoformat(stored)).total_seconds(), 0)
