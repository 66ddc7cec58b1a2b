"""How fast each tenant may ask, and how much unfinished work it may have."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import sqlalchemy as sa

from baton.batches.tally import unfinished_rows
from baton.config.access import TenantLimits
from baton.config.settings import GatewaySettings
from baton.core.errors import BatonError, Code
from baton.core.lists import batched
from baton.records.database import Database
from baton.records.tables.batches import batches
from baton.records.tables.tasks import tasks
from baton.v1.batch_service_pb2 import BATCH_STATE_PAUSED, BATCH_STATE_RUNNING, Batch
from baton.v1.task_pb2 import TASK_STATE_RUNNING

_COUNT_TRUSTED_S = 0.25
_COUNTING_S = 1.0
_KEYS_PER_QUERY = 1_000
_RECORDING_S = 3_600.0
"""A task that is not in the database after this long has been purged from it, or was lost."""


def _limits_of(settings: GatewaySettings, tenant: str) -> TenantLimits:
    own = settings.tenants.get(tenant)
    if own is None:
        return settings.limits
    return settings.limits.model_copy(update=own.model_dump(exclude_unset=True))


class Rates:
    """A token bucket for each tenant, held as the time at which it will be full again."""

    def __init__(self, settings: GatewaySettings) -> None:
        self._settings = settings
        self._full_at: dict[str, float] = {}

    def spend(self, tenant: str, now: float) -> None:
        """Count a request, or raise RATE_LIMITED."""
        rate = _limits_of(self._settings, tenant).requests_per_s
        if rate is None:
            return
        full_at = max(self._full_at.get(tenant, now), now)
        if (full_at - now) * rate > max(rate - 1, 0) + 1e-6:
            message = f"more than {rate:g} requests a second (requests_per_s); slow down"
            raise BatonError(Code.RATE_LIMITED, message)
        self._full_at[tenant] = full_at + 1 / rate


@dataclass
class _Backlog:
    recorded: int = 0
    starting: list[str] = field(default_factory=list)
    """The keys of tasks that are on their way to the broker, once for each submission."""
    unrecorded: dict[str, float] = field(default_factory=dict)
    """When this gateway started each task that it has yet to find in the database, by key."""
    trusted_until: float = 0.0
    counting: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def size(self) -> int:
        return self.recorded + len(self.starting) + len(self.unrecorded)


class Backlogs:
    """Each tenant's unfinished work. While the database is away, none of it is seen to end."""

    def __init__(self, settings: GatewaySettings, database: Database) -> None:
        self._settings = settings
        self._database = database
        self._backlogs = defaultdict[str, _Backlog](_Backlog)

    async def admit_task(self, tenant: str, key: str, start: Callable[[], Awaitable[bool]]) -> bool:
        """Call `start`, or raise OVERLOADED. The task counts only if that says it was created."""
        most = _limits_of(self._settings, tenant).max_backlog
        if most is None:
            return await start()
        backlog = await self._current(tenant)
        if backlog.size >= most and key not in backlog.unrecorded and key not in backlog.starting:
            raise _full(most)
        backlog.starting.append(key)
        try:
            if created := await start():
                backlog.unrecorded[key] = time.monotonic()
        finally:
            backlog.starting.remove(key)
        return created

    async def admit_rows(self, tenant: str, rows: int) -> None:
        """Count in a batch's new rows, or raise OVERLOADED."""
        most = _limits_of(self._settings, tenant).max_backlog
        if most is None or rows <= 0:
            return
        backlog = await self._current(tenant)
        if backlog.size + rows > most:
            raise _full(most)
        backlog.recorded += rows

    async def admit_some_rows(self, tenant: str, rows: int) -> int:
        """Count in as many as there is room for, and return how many."""
        most = _limits_of(self._settings, tenant).max_backlog
        if most is None:
            return rows
        backlog = await self._current(tenant)
        rows = max(min(rows, most - backlog.size), 0)
        backlog.recorded += rows
        return rows

    async def _current(self, tenant: str) -> _Backlog:
        backlog = self._backlogs[tenant]
        async with backlog.counting:
            if time.monotonic() > backlog.trusted_until:
                with suppress(BatonError, TimeoutError):
                    async with asyncio.timeout(_COUNTING_S):
                        await self._count(tenant, backlog)
                backlog.trusted_until = time.monotonic() + _COUNT_TRUSTED_S
        return backlog

    async def _count(self, tenant: str, backlog: _Backlog) -> None:
        keys, found = list(backlog.unrecorded), set[str]()
        running = sa.select(sa.func.count()).where(
            tasks.c.tenant == tenant, tasks.c.state == TASK_STATE_RUNNING, tasks.c.batch_id == ""
        )
        open_batches = sa.select(batches.c.summary).where(
            batches.c.tenant == tenant,
            batches.c.state.in_((BATCH_STATE_RUNNING, BATCH_STATE_PAUSED)),
        )
        async with self._database.connect() as connection:
            # In this order, a task that is recorded meanwhile counts twice, not never.
            for some in batched(keys, _KEYS_PER_QUERY):
                among = tasks.c.key.in_(some)
                found.update(await connection.scalars(sa.select(tasks.c.key).where(among)))
            summaries = map(Batch.FromString, await connection.scalars(open_batches))
            rows = sum(map(unfinished_rows, summaries))
            backlog.recorded = rows + (await connection.execute(running)).scalar_one()
            oldest = time.monotonic() - _RECORDING_S
            backlog.unrecorded = {
                key: at
                for key, at in backlog.unrecorded.items()
                if key not in found and at > oldest
            }


def _full(most: int) -> BatonError:
    return BatonError(
        Code.OVERLOADED,
        f"the tenant may have {most:,} unfinished tasks and rows (max_backlog). "
        "Try again when some have finished",
    )
