"""Taking one baton through its hop, and hearing when that has been stopped."""

import time
from collections.abc import Sequence

from cachetools import TTLCache
from prometheus_client import Histogram

from baton.broker.bus import Msg
from baton.broker.mesh import Mesh
from baton.core import limits
from baton.engine import protocol
from baton.engine.protocol import LocalHop
from baton.mesh.v1.baton_pb2 import Baton, Stop
from baton.steps import program_of
from baton.worker.active import ActiveHop, Course, Performer, Stopped
from baton.worker.claims import Claimant
from baton.worker.naps import Nap


class HopRunner:
    """Runs the protocol for each baton of one worker."""

    def __init__(self, mesh: Mesh, perform: Performer, seconds: Histogram) -> None:
        self._mesh = mesh
        self._seconds = seconds
        self._performer = perform
        self.claimant = Claimant(mesh.bus, self._is_acting)
        self._active: dict[str, dict[ActiveHop | Nap, bytes]] = {}
        """By their tasks' keys, with their ids."""
        self._stopped_lately: TTLCache[str, bool] = TTLCache(100_000, 2 * limits.FRESH_BATON_S)
        self._listening_since = time.time()

    async def hear_stop(self, message: Msg) -> None:
        stop = Stop.FromString(message.data)
        self._stopped_lately[stop.key] = True
        hops = set(stop.hops)
        for active, hop in self._active.get(stop.key, {}).items():
            if not hops or hop in hops:
                active.stop()

    def _is_acting(self, key: str, hop: bytes) -> bool:
        here = (each for each, its in self._active.get(key, {}).items() if its == hop)
        return any(isinstance(each, ActiveHop) and each.is_acting for each in here)

    async def sleep(self, nap: Nap) -> None:
        """Until its call is over, or word comes that its hop is."""
        siblings = self._active.setdefault(nap.key, {})
        siblings[nap] = nap.hop
        try:
            if nap.posted and nap.key not in self._stopped_lately:
                await nap.posted.reply
        finally:
            del siblings[nap]
            if not siblings:
                del self._active[nap.key]

    async def handle(
        self,
        baton: Baton,
        course: Course,
        held: bytes,
        deliveries: int = 1,
        strikes: int = 0,
        *,
        cleared: bool = False,
    ) -> Sequence[LocalHop]:
        """The arguments after `course` are as in `protocol.Delivery`."""
        key, began = baton.key, time.monotonic()
        active = ActiveHop(self._mesh, self._performer, course)
        siblings = self._active.setdefault(key, {})
        siblings[active] = baton.hop
        try:
            while True:
                now = time.time()
                since = max(now - limits.FRESH_BATON_S, self._listening_since)
                fresh = baton.committed_at > since and key not in self._stopped_lately
                delivery = protocol.Delivery(
                    next(self.claimant.tokens), deliveries, fresh, now, held, strikes, cleared
                )
                try:
                    procedure = protocol.handle(baton, delivery, program_of)
                    local = await self._mesh.ledgers.run(procedure, active)
                except Stopped:  # The ledger has the last word, so look there.
                    active.stopped = cleared = False
                    continue
                for each in local:  # Word of any later stop is behind the commit's confirmation.
                    each.baton.committed_at = time.time()
                return local
        finally:
            self._seconds.observe(time.monotonic() - began)
            del siblings[active]
            if not siblings:
                del self._active[key]
