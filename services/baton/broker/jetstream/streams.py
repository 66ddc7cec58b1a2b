"""What Baton keeps in JetStream. These names and subjects are a stored format."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from baton.broker.bus import BrokerError, Bus, retrying
from baton.broker.version import MIN_VERSION, WANTED
from baton.config.settings import NatsSettings
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.engine.placement import origin_of, partition_of

_DECLARE_S = 60
_NAME_IN_USE = 10058


@dataclass(frozen=True)
class Stream:
    """A stream, or one of its partitions, and the subjects under `baton.<token>`."""

    kind: str
    options: dict[str, Json] = field(default_factory=dict)
    partition: int = 0
    _siblings: dict[int, "Stream"] = field(default_factory=dict, compare=False, repr=False)

    @cached_property
    def token(self) -> str:
        return f"{self.kind}_{self.partition}" if self.partition else self.kind

    @cached_property
    def name(self) -> str:
        return f"BATON_{self.token.upper()}"

    @cached_property
    def origin(self) -> int:
        """Added to a sequence number, it gives a revision, which is unique among partitions."""
        return origin_of(self.partition)

    def at(self, partition: int) -> "Stream":
        """The stream of the same kind in that partition."""
        if partition not in self._siblings:
            self._siblings[partition] = Stream(self.kind, self.options, partition)
        return self._siblings[partition]

    def holding(self, revision: int) -> "Stream":
        """The stream of the same kind in the partition that a revision is in."""
        return self.at(partition_of(revision))

    def subject(self, *tokens: str) -> str:
        return ".".join(("baton", self.token, *tokens))


def nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)


_LATEST_ONLY = {"max_msgs_per_subject": 1}

HOPS = Stream("hops", {"retention": "workqueue"})
"""Batons, by service, pool and lane."""
LEDGERS = Stream("ledgers")
"""Each unrecorded task's commits, by its key."""
HELD = Stream("held", _LATEST_ONLY)
"""Each unrecorded task's large values and timers, by its run."""
TOMBSTONES = Stream("tombstones", _LATEST_ONLY)
"""The keys of recorded tasks, until their ids may be used again."""
PAYLOADS = Stream("parcels", {**_LATEST_ONLY, "max_age": nanoseconds(limits.PAYLOAD_LIFE_S)})
"""Requests and responses too large for one message."""
CATALOGUE = Stream("catalogue", _LATEST_ONLY)
"""The tools of each pool, and the model servers that have ever answered."""
FLAGS = Stream("flags", _LATEST_ONLY)
"""Facts that must be known even while the database is away."""
UNLEARNED = Stream("unlearned", {"retention": "workqueue", "max_msgs": limits.MAX_UNLEARNED_TASKS})
"""The names of recorded tasks that memory has yet to learn from."""
DEAD = Stream("dead", {"max_msgs": limits.MAX_DEAD_LETTERS, "discard": "new"})
"""Messages that nothing could be made of."""
PARTITIONED = (LEDGERS, HOPS, HELD, TOMBSTONES)
"""Those that are written for every task. The names above are their first partitions."""
_STREAMS = (*PARTITIONED, PAYLOADS, CATALOGUE, FLAGS, UNLEARNED, DEAD)


def require_version(bus: Bus) -> None:
    """Refuse a server that is too old to be trusted with ledgers."""
    if bus.version < MIN_VERSION:
        message = f"NATS {bus.greeting['version']} can lose tasks. Upgrade it to {WANTED}"
        raise BatonError(Code.INVALID_CONFIG, message)


async def declare_streams(bus: Bus, settings: NatsSettings) -> None:
    """Create the streams, each with one partition, or bring them in line with the settings."""
    require_version(bus)
    await _declare_all(bus, settings, _STREAMS)


async def declare_partitions(bus: Bus, settings: NatsSettings, count: int) -> None:
    """Likewise the other partitions."""
    further = (stream.at(each) for each in range(1, count) for stream in PARTITIONED)
    await _declare_all(bus, settings, further)


async def _declare_all(bus: Bus, settings: NatsSettings, streams: Iterable[Stream]) -> None:
    configured = {
        HOPS.kind: {"duplicate_window": nanoseconds(settings.duplicate_window_s)},
        TOMBSTONES.kind: {"max_age": nanoseconds(settings.id_retention_s)},
    }
    try:
        async with asyncio.timeout(_DECLARE_S):
            for stream in streams:
                config = {
                    "name": stream.name,
                    "subjects": [stream.subject(">")],
                    "storage": "file",
                    "allow_atomic": True,
                    "num_replicas": settings.replicas,
                    **stream.options,
                    **configured.get(stream.kind, {}),
                }
                await retrying(_declare, bus, config)
    except TimeoutError:
        raise BatonError(
            Code.UNAVAILABLE,
            "NATS did not create Baton's streams. Check that it runs with JetStream (-js), has "
            "room, and has at least as many servers as nats.replicas",
        ) from None


async def _declare(bus: Bus, config: Json) -> None:
    try:
        await bus.api(f"STREAM.CREATE.{config['name']}", config)
    except BrokerError as error:
        if error.number != _NAME_IN_USE:
            raise
        await bus.api(f"STREAM.UPDATE.{config['name']}", config)


async def message_count(bus: Bus, stream: Stream) -> int:
    """How many messages a stream holds."""
    count: int = (await bus.api(f"STREAM.INFO.{stream.name}"))["state"]["messages"]
    return count
