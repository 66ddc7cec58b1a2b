"""Which replicas are alive. Only ever a hint: no guarantee depends on it."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import asynccontextmanager

from baton.broker.bus import Bus, Msg, background
from baton.core import ids
from baton.mesh.v1.call_pb2 import Presence

_SUBJECT = "baton.presence"
_INTERVAL_S = 2.0
_FORGET_S = 3 * _INTERVAL_S


class Peers:
    """Announces this process, and counts the others."""

    def __init__(self, bus: Bus, services: Collection[str]) -> None:
        self._bus = bus
        self.replica = os.urandom(8).hex()
        self._self = Presence(replica=self.replica, services=services, partitioned=True)
        self._others: dict[str, tuple[float, Presence]] = {}
        self.reporters: list[Callable[[], Iterable[str]]] = []
        """Each says what now holds up some work of this process."""

    def count(self, service: str) -> int:
        """How many processes run the service, this one included."""
        return len(self._replicas(service))

    def leads(self, service: str) -> bool:
        """Whether this process is the first of them. For a moment, two may think so, or none."""
        return min(self._replicas(service), default="") == self._self.replica

    @property
    def any_unpartitioned(self) -> bool:
        """Whether some process would see only the broker's first partition."""
        return any(each.services and not each.partitioned for _, each in self._others.values())

    def troubles(self) -> set[str]:
        """What every process has lately reported."""
        heard = (presence.troubles for _, presence in self._others.values())
        return set(self._self.troubles).union(*heard)

    def choose(self, service: str, key: bytes) -> str:
        """The same replica for the same key, by rendezvous hashing. There must be one."""
        return max(self._replicas(service), key=lambda replica: ids.digest(key, replica.encode()))

    def _replicas(self, service: str) -> list[str]:
        everyone = (self._self, *(presence for _, presence in self._others.values()))
        return [presence.replica for presence in everyone if service in presence.services]

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._bus.listen(_SUBJECT, self._hear), background(self._announce()):
            try:
                yield
            finally:
                await self._say(Presence(replica=self._self.replica))

    async def _say(self, presence: Presence) -> None:
        await self._bus.send(_SUBJECT, presence.SerializeToString())

    async def _hear(self, message: Msg) -> None:
        presence = Presence.FromString(message.data)
        if presence.replica == self._self.replica:
            return
        if presence.replica not in self._others:
            await self._say(self._self)
        self._others[presence.replica] = time.monotonic(), presence

    async def _announce(self) -> None:
        while True:
            self._self.troubles[:] = [each for report in self.reporters for each in report()]
            await self._say(self._self)
            await asyncio.sleep(_INTERVAL_S)
            since = time.monotonic() - _FORGET_S
            self._others = {key: seen for key, seen in self._others.items() if seen[0] > since}
