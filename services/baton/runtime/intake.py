"""Whether the broker has room for new tasks. Only intake is ever refused."""

import time

from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.runtime.mesh import Mesh
from baton.runtime.streams import HOPS, message_count

_TRUSTED_S = 0.25


class Watermark:
    """Stops intake short of the broker's limit, or started tasks would have no room to finish."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._used_bytes = 0
        self._limit_bytes: int | None = None
        self._backlog = 0
        self._trusted_until = 0.0

    async def admit(self, size_bytes: int) -> None:
        """Raise OVERLOADED unless there is room for a task of about this size."""
        if time.monotonic() > self._trusted_until:
            self._trusted_until = time.monotonic() + _TRUSTED_S
            await self._measure()
        if self._backlog >= limits.MAX_BACKLOG:
            cause = f"{self._backlog:,} batons are queued (MAX_BACKLOG)"
        elif self._limit_bytes and self._used_bytes + size_bytes > self._limit_bytes:
            cause = f"NATS is past {limits.INTAKE_WATERMARK:.0%} of its storage (INTAKE_WATERMARK)"
        else:
            self._used_bytes += size_bytes
            return
        raise BatonError(Code.OVERLOADED, f"{cause}. Try again when some tasks have finished")

    async def _measure(self) -> None:
        nats = self._mesh.settings.nats
        account = await self._mesh.bus.api("INFO")
        self._backlog = await message_count(self._mesh.bus, HOPS)
        self._used_bytes = account["storage"] // nats.replicas
        stated = (nats.max_bytes or 0, account["limits"]["max_storage"] // nats.replicas)
        limit = min((each for each in stated if each > 0), default=0)
        self._limit_bytes = int(limit * limits.INTAKE_WATERMARK)
