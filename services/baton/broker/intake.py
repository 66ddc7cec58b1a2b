"""Whether the broker has room for new tasks. Only intake is ever refused."""

import asyncio
import math
import shutil
import time
from typing import NamedTuple

from baton.broker.bus import Bus
from baton.broker.jetstream.streams import HOPS, message_count
from baton.broker.mesh import Mesh
from baton.config.settings import Settings
from baton.core import limits
from baton.core.errors import BatonError, Code

_TRUSTED_S = 0.25


class Storage(NamedTuple):
    """One copy of what Baton keeps in the broker."""

    used_bytes: int
    limit_bytes: int | None
    """None if neither the settings nor the NATS account state one."""


async def read_storage(bus: Bus, settings: Settings) -> Storage:
    """How full the broker is."""
    nats, account = settings.nats, await bus.api("INFO")
    used_bytes = account["storage"] // nats.replicas
    stated = [nats.max_bytes or 0, account["limits"]["max_storage"] // nats.replicas]
    if nats.url is None:
        # A private server takes up to three quarters of the disk, which it shares.
        share_bytes = (used_bytes + shutil.disk_usage(settings.data_dir).free) * 3 // 4
        stated.append(max(share_bytes - limits.DISK_RESERVE_BYTES, 1))
    return Storage(used_bytes, min((each for each in stated if each > 0), default=None))


class Watermark:
    """Stops intake short of the broker's limit, or started tasks would have no room to finish."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._used_bytes = 0
        self._limit_bytes = math.inf
        self._backlog = 0
        self._trusted_until = 0.0

    async def admit(self, size_bytes: int) -> None:
        """Raise OVERLOADED unless there is room for a task of about this size."""
        if time.monotonic() > self._trusted_until:
            self._trusted_until = time.monotonic() + _TRUSTED_S
            await self._measure()
        if self._backlog >= limits.MAX_BACKLOG:
            cause = f"{self._backlog:,} batons are queued (MAX_BACKLOG)"
        elif self._used_bytes + size_bytes > self._limit_bytes:
            cause = f"NATS is past {limits.INTAKE_WATERMARK:.0%} of its storage (INTAKE_WATERMARK)"
        else:
            self._used_bytes += size_bytes
            return
        raise BatonError(Code.OVERLOADED, f"{cause}. Try again when some tasks have finished")

    async def _measure(self) -> None:
        counts = (message_count(self._mesh.bus, hops) for hops in self._mesh.partitions.of(HOPS))
        self._backlog = sum(await asyncio.gather(*counts))
        self._used_bytes, limit_bytes = await read_storage(self._mesh.bus, self._mesh.settings)
        self._limit_bytes = (limit_bytes or math.inf) * limits.INTAKE_WATERMARK
