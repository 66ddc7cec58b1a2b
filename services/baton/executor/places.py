"""The line for tools' worker processes, shared among tenants.

A call with side effects takes its place before it is claimed. If it waited afterwards, a crash
would leave it in doubt although it had never begun, and a pause could not hold it back.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from baton.core import limits
from baton.engine.lanes import Lane
from baton.worker.context import HopContext
from baton.worker.slots import Slot, Slots

_RESERVED_S = 10.0
"""The claim may go to another delivery, and then nobody comes for the place."""
_SPARE_SHARE = 8


class Places:
    def __init__(self, count: int) -> None:
        spare = count // _SPARE_SHARE
        self._slots = Slots(count - spare, spare)
        self._reserved: dict[bytes, tuple[Slot, asyncio.TimerHandle]] = {}

    def are_plenty(self, branches: int) -> bool:
        """Whether that many calls will find them free once their claims have been committed,
        though every other task that is claiming wants as many."""
        return self._slots.room("", Lane.BATCH) > max(branches, 2) * limits.CLAIMS_AT_ONCE

    async def reserve(self, ctx: HopContext) -> None:
        """Wait for a place, and keep it for the hop while its claim is committed."""
        slot = await self._take(ctx)
        self._forget(ctx.hop.id)
        expiry = asyncio.get_running_loop().call_later(_RESERVED_S, self._forget, ctx.hop.id)
        self._reserved[ctx.hop.id] = slot, expiry

    @asynccontextmanager
    async def holding(self, ctx: HopContext) -> AsyncIterator[None]:
        slot = await self._take(ctx)
        try:
            yield
        finally:
            self._slots.release(slot)

    async def _take(self, ctx: HopContext) -> Slot:
        if reserved := self._reserved.pop(ctx.hop.id, None):
            slot, expiry = reserved
            expiry.cancel()
            return slot
        lane = Lane.BATCH if ctx.header.batch_id else Lane.SINGLE
        slot = self._slots.request(ctx.header.tenant, lane)
        try:
            await slot.granted
            ctx.raise_if_paused()
        except BaseException:
            self._slots.release(slot)
            raise
        return slot

    def _forget(self, hop_id: bytes) -> None:
        if reserved := self._reserved.pop(hop_id, None):
            slot, expiry = reserved
            expiry.cancel()
            self._slots.release(slot)
