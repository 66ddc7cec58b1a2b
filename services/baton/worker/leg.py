"""A leg: a delivered baton's hop, and those after it that the same worker runs locally."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from baton.broker.jetstream.consumer import Delivered
from baton.broker.mesh import Mesh
from baton.broker.tasks.dead_letters import is_suspect
from baton.core import limits
from baton.engine.batons import FORMAT
from baton.engine.effects import Clear
from baton.engine.lanes import Lane
from baton.engine.protocol import LocalHop
from baton.mesh.v1.baton_pb2 import Baton, Hop
from baton.worker.permits import Permit
from baton.worker.runner import HopRunner
from baton.worker.slots import Slot, Slots, current_slot

Readiness = Callable[[str, int], bool | None]
"""Whether a call of that tool, in one of that many branches, needs a claim.

None if it has no side effects, or must wait.
"""


class Owner(Protocol):
    """What a leg needs of its worker."""

    mesh: Mesh
    hop_runner: HopRunner
    slots: Slots
    permits: Slots
    readiness: Readiness

    def would_run_locally(self, tenant: str, lane: Lane, hops: Sequence[Hop]) -> bool:
        """Whether doing those hops here is at least as good as queueing them."""


class Leg:
    """Local hops take slots like any others. The baton may be acknowledged once all have ended."""

    def __init__(self, owner: Owner, baton: Baton, delivered: Delivered, slot: Slot) -> None:
        self._owner = owner
        self._baton = baton
        self._deliveries = delivered.deliveries
        self._slot = slot
        self._lane = Lane.BATCH if slot.lane.is_batch else Lane.SINGLE
        # A baton of an older format may go next to an older worker, which knows no local claims.
        may_anchor = baton.format == FORMAT and not is_suspect(delivered)
        self._ends_at = time.monotonic() + limits.LEG_S if may_anchor else 0
        self._reserved: dict[bytes, Slot] = {}
        """The slots of branches that are being cleared, by their ids."""
        self.permit = Permit(owner.permits, slot.tenant, self._lane)

    async def run(self, strikes: int) -> None:
        try:
            await self._run(LocalHop(self._baton, False), self._slot, self._deliveries, strikes)
        finally:
            self.permit.release()
            for slot in self._reserved.values():
                self._owner.slots.release(slot)

    def offer(self, hops: Sequence[Hop]) -> bool:
        has_time = time.monotonic() < self._ends_at
        return has_time and self._owner.would_run_locally(self._slot.tenant, self._lane, hops)

    def clear(self, order: Clear) -> Mapping[bytes, bool]:
        """Only a call that nothing will hold up. Any other waits first, and then commits its own
        claim, so that a pause can stop it and a crash leaves no doubt about it."""
        mesh, header = self._owner.mesh, order.header
        cleared: dict[bytes, bool] = {}
        for hop in order.hops:
            needs_claim = self._owner.readiness(hop.tool, len(order.hops))
            if needs_claim is None:
                continue
            if (header.tenant, header.batch_id) in mesh.pauses or not mesh.continuity.is_checked:
                break
            if (not needs_claim or self.permit.take_now()) and self._seat(hop, order.hops):
                cleared[hop.id] = needs_claim
        return cleared

    def _seat(self, hop: Hop, successors: Sequence[Hop]) -> bool:
        """Whether the hop has a slot to start in. A lone successor goes on in its parent's."""
        if len(successors) == 1 or hop.id in self._reserved:
            return True
        slots, tenant = self._owner.slots, self._slot.tenant
        if has_room := slots.room(tenant, self._lane) > 0:
            self._reserved[hop.id] = slots.request(tenant, self._lane)
        return has_room

    async def _run(self, hop: LocalHop, slot: Slot, deliveries: int = 1, strikes: int = 0) -> None:
        handle, slots, held = self._owner.hop_runner.handle, self._owner.slots, self._baton.hop
        try:
            await slot.granted
            current_slot.set((slots, slot))
            local = await handle(hop.baton, self, held, deliveries, strikes, cleared=hop.cleared)
            while len(local) == 1:
                local = await handle(local[0].baton, self, held, cleared=local[0].cleared)
            branches = [self._run(each, self._slot_for(each)) for each in local]
        finally:
            slots.release(slot)
        self.permit.let_lapse()
        if branches:
            with self._owner.mesh.ledgers.together(hop.baton.key):
                # One branch's trouble must not interrupt the calls of the others.
                endings = await asyncio.gather(*branches, return_exceptions=True)
            for error in filter(None, endings):
                raise error

    def _slot_for(self, branch: LocalHop) -> Slot:
        reserved = self._reserved.pop(branch.baton.hop, None)
        return reserved or self._owner.slots.request(self._slot.tenant, self._lane)
