"""How many tasks a worker's death can leave in doubt about quick side effects.

A task that goes from one side effect straight to the next is in doubt all the while. So only a few
do at once, and the others wait with nothing claimed. A slow call gives its place up, since any
number of those may be under way.
"""

import asyncio

from baton.core import limits
from baton.engine.lanes import Lane
from baton.worker.slots import Slot, Slots


def permit_places() -> Slots:
    """Those of one worker."""
    return Slots(limits.CLAIMS_AT_ONCE, int(limits.CLAIMS_AT_ONCE * limits.SPARE_SLOT_SHARE))


class Permit:
    """One leg's leave to claim, which its branches share."""

    __slots__ = ("_lane", "_lapsing", "_place", "_places", "_tenant")

    def __init__(self, places: Slots, tenant: str, lane: Lane) -> None:
        self._places, self._tenant, self._lane = places, tenant, lane
        self._place: Slot | None = None
        self._lapsing: asyncio.TimerHandle | None = None

    async def take(self) -> None:
        """Wait for it, and keep it until told otherwise. Cancelled if the worker stops first."""
        self._keep()
        self._place = self._place or self._places.request(self._tenant, self._lane)
        await asyncio.shield(self._place.granted)

    def take_now(self) -> bool:
        """The same, unless that means waiting."""
        if self._place is None and self._places.room(self._tenant, self._lane):
            self._place = self._places.request(self._tenant, self._lane)
        self._keep()
        return self._place is not None and self._place.taken

    def let_lapse(self) -> None:
        """Give it up shortly, unless it is taken again by then."""
        if self._lapsing is None and self._place is not None and self._place.taken:
            self._lapsing = asyncio.get_running_loop().call_later(limits.QUICK_CALL_S, self.release)

    def release(self) -> None:
        self._keep()
        if place := self._place:
            self._place = None
            place.granted.cancel()
            self._places.release(place)

    def _keep(self) -> None:
        if self._lapsing:
            self._lapsing.cancel()
            self._lapsing = None
