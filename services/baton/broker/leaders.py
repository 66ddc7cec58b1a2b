"""Keeping the partitions' leaders spread over a cluster's servers.

NATS elects them at random, and a server that restarts comes back leading nothing.
"""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from baton.broker.bus import Bus
from baton.broker.jetstream.listings import list_consumers
from baton.broker.jetstream.streams import PARTITIONED, Stream
from baton.broker.mesh import Mesh
from baton.core.errors import BatonError
from baton.core.jsonvalue import Json

_PAUSE_S = 30.0
"""An election holds a stream up for a moment, so a server that flaps must not cause many."""


async def spread_leaders(mesh: Mesh) -> None:
    """Now and then, if this is the first of the recorders."""
    while True:
        await asyncio.sleep(_PAUSE_S)
        if mesh.partitions.count > 1 and mesh.leads("recorder"):
            with suppress(BatonError):
                for kind in PARTITIONED:
                    await even_out(mesh.bus, mesh.partitions.of(kind))


async def even_out(bus: Bus, streams: Sequence[Stream]) -> None:
    """Have no server lead two more of them than another that could. Consumers follow theirs."""
    groups = [(await bus.api(f"STREAM.INFO.{each.name}")).get("cluster", {}) for each in streams]
    led = Counter(group.get("leader") for group in groups)
    for stream, group in zip(streams, groups, strict=True):
        leader = group.get("leader")
        idlest = min(_followers(group), key=led.__getitem__, default=leader)
        if led[idlest] + 1 < led[leader]:
            await _hand_over(bus, f"STREAM.LEADER.STEPDOWN.{stream.name}", idlest)
            led.update({leader: -1, idlest: 1})
            leader = idlest
        for consumer in await list_consumers(bus, stream):
            if leader in _followers(consumer.get("cluster", {})):
                operation = f"CONSUMER.LEADER.STEPDOWN.{stream.name}.{consumer['name']}"
                await _hand_over(bus, operation, leader)


def _followers(group: Json) -> list[str]:
    """Those that are up to date."""
    return [each["name"] for each in group.get("replicas", ()) if each["current"]]


async def _hand_over(bus: Bus, operation: str, server: str) -> None:
    await bus.api(operation, {"placement": {"preferred": server}})
