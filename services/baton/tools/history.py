"""Which tools each pool has had loaded, and when.

A Python workflow or a goal may call any tool, but only one that is loaded while it runs.
"""

import json
import time
from collections.abc import Collection
from typing import NamedTuple, Self

from baton.broker.bus import Bus
from baton.broker.jetstream.streams import CATALOGUE
from baton.core import limits


class _Period(NamedTuple):
    """It lasts until the next one begins."""

    since: float
    tools: list[str]


class ToolHistory(NamedTuple):
    """That of every pool."""

    pools: list[list[_Period]]

    @classmethod
    async def read(cls, bus: Bus, pools: Collection[str]) -> Self:
        return cls([(await _read(bus, pool))[0] for pool in pools])

    def may_have_had(self, tools: frozenset[str], start: float, end: float) -> frozenset[str]:
        """Those that were loaded at any time in between. All, if the history begins too late."""
        loaded: set[str] = set()
        for periods in self.pools:
            if not periods or periods[0].since > start:
                return tools
            for period in reversed(periods):
                if period.since <= end:
                    loaded.update(period.tools)
                if period.since < start:
                    break
        return tools & loaded


async def note_loaded(bus: Bus, pool: str, tools: Collection[str]) -> None:
    """Before any of them can be called. The oldest periods are forgotten as room runs out."""
    while True:
        periods, revision = await _read(bus, pool)
        if periods and periods[-1].tools == sorted(tools):
            return
        periods.append(_Period(time.time(), sorted(tools)))
        while len(data := json.dumps(periods).encode()) > limits.MESSAGE_BYTES:
            del periods[0]
        if await bus.append_after(_subject(pool), data, revision):
            return


async def _read(bus: Bus, pool: str) -> tuple[list[_Period], int]:
    if stored := await bus.last(CATALOGUE.name, _subject(pool)):
        return [_Period(*each) for each in json.loads(stored.data)], stored.sequence
    return [], 0


def _subject(pool: str) -> str:
    return CATALOGUE.subject(pool, "history")
