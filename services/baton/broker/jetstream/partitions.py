"""How many partitions the broker has, and the raising of that number.

The broker holds the number, so replicas with different settings agree on it. It only grows, to the
highest that any asks for. A process trusts its last reading for a few seconds, so using it costs
nothing. Whoever raises it therefore says so first, and takes the fences (`baton.engine.placement`)
only once every such reading has run out. New tasks wait meanwhile, and started ones do not.
"""

import asyncio
import json
import math
import time
from collections.abc import Sequence
from typing import NamedTuple

import structlog

from baton.broker.bus import Bus, retrying
from baton.broker.jetstream.listings import last_sequence
from baton.broker.jetstream.streams import CATALOGUE, FLAGS, LEDGERS, Stream, declare_partitions
from baton.broker.presence import Peers
from baton.config.settings import NatsSettings
from baton.core.errors import BatonError, Code
from baton.engine.placement import Layout, home_of

log = structlog.get_logger()

_SUBJECT = FLAGS.subject("partitions")
_POLL_S = 2.0
_TRUSTED_S = 3.0
_NOTICE_S = 4.0
_OVERLAP_S = 24 * 3600
"""How long after an upgrade, or a raise, a process may still be writing tombstones as before."""


class _Stored(NamedTuple):
    partitions: int = 1
    eras: Sequence[Sequence[int]] = ()
    raising_to: int = 0
    ended: Sequence[tuple[int, float]] = ()
    """Each earlier count, and when it ended."""
    upgraded_at: float = 0
    """When this was first written, if the broker had been used by then."""


async def _read(bus: Bus) -> tuple[_Stored, int]:
    stored = await bus.last(FLAGS.name, _SUBJECT)
    return (_Stored(**json.loads(stored.data)), stored.sequence) if stored else (_Stored(), 0)


async def _write(bus: Bus, stored: _Stored, revision: int) -> bool:
    return bool(await bus.append_after(_SUBJECT, json.dumps(stored._asdict()).encode(), revision))


async def read_partitions(bus: Bus, stream: Stream) -> list[Stream]:
    """Every partition of a stream, as the broker has them now."""
    stored, _ = await _read(bus)
    return [stream.at(each) for each in range(stored.partitions)]


class Partitions:
    """One process's view of them."""

    def __init__(self, bus: Bus, settings: NatsSettings, peers: Peers) -> None:
        self._bus = bus
        self._settings = settings
        self._peers = peers
        self._stored = _Stored()
        self._layout = Layout()
        self._trusted_until = -math.inf
        self._turn = asyncio.Lock()

    @property
    def count(self) -> int:
        """As last read."""
        return self._layout.partitions

    def of(self, stream: Stream) -> list[Stream]:
        """The partitions of a stream, as last read."""
        return [stream.at(each) for each in range(self.count)]

    def homes_of(self, key: str) -> list[int]:
        """Where the key's ledger may be, as last read. New ones begin in the last."""
        return list(self._layout.fences(key))

    async def layout(self) -> Layout:
        """The one that is in force. While that is being changed, this waits."""
        if time.monotonic() > self._trusted_until:
            async with self._turn:
                while time.monotonic() > self._trusted_until:
                    await self._refresh()
        return self._layout

    async def homes_lately(self, key: str) -> set[int]:
        """Those in which the key's tombstone may be."""
        counts = [(await self.layout()).partitions]
        counts += (count for count, at in self._stored.ended if self._is_recent(at))
        return {home_of(key, count) for count in counts}

    @property
    def upgraded_lately(self) -> bool:
        """Whether tombstones that were written before there were partitions may remain."""
        return self._is_recent(self._stored.upgraded_at)

    @property
    def beside_older(self) -> bool:
        """Whether some process runs a release that knows nothing of partitions."""
        return self._peers.any_unpartitioned

    async def open(self) -> None:
        """Declare the partitions' streams. A broker that is new gets as many as are asked for."""
        bus, wanted = self._bus, self._settings.partitions_wanted
        while not (await _read(bus))[1]:
            # A release may have run tasks and never set a flag.
            is_new = not any([await last_sequence(bus, s) for s in (FLAGS, CATALOGUE, LEDGERS)])
            first = _Stored(wanted) if is_new else _Stored(upgraded_at=time.time())
            await declare_partitions(bus, self._settings, first.partitions)
            await _write(bus, first, 0)
        await declare_partitions(bus, self._settings, (await self.layout()).partitions)

    async def run(self) -> None:
        """Keep the reading fresh, and raise the count if the settings ask for more."""
        while True:
            await asyncio.sleep(_POLL_S)  # By then the other processes have been heard from.
            await retrying(self._tend)

    async def _tend(self) -> None:
        async with self._turn:
            stored, revision = await self._refresh()
        wanted = self._settings.partitions_wanted
        if wanted > stored.partitions and not self.beside_older:
            await declare_partitions(self._bus, self._settings, wanted)
            await _write(self._bus, stored._replace(raising_to=wanted), revision)
            await self._tend()
        elif stored.eras and await self._has_drained(stored.eras[0]):
            await _write(self._bus, stored._replace(eras=stored.eras[1:]), revision)

    async def _refresh(self) -> tuple[_Stored, int]:
        began = time.monotonic()
        stored, revision = await _read(self._bus)
        if stored.partitions < self.count:
            raise BatonError(Code.UNAVAILABLE, "NATS names fewer partitions than it did before")
        if stored.raising_to:  # Everybody who hears of it helps, in case its author has died.
            self._trusted_until = -math.inf
            await asyncio.sleep(_NOTICE_S)
            await self._complete_raise(stored, revision)
            return await self._refresh()
        if stored != self._stored:
            self._stored, self._layout = stored, Layout(stored.partitions, stored.eras)
        self._trusted_until = began + _TRUSTED_S
        return stored, revision

    async def _complete_raise(self, stored: _Stored, revision: int) -> None:
        ledgers = (LEDGERS.at(each) for each in range(stored.partitions))
        fences = [each.origin + await last_sequence(self._bus, each) for each in ledgers]
        raised = stored._replace(
            partitions=stored.raising_to,
            eras=[*stored.eras, fences],
            raising_to=0,
            ended=[*stored.ended, (stored.partitions, time.time())],
        )
        if await _write(self._bus, raised, revision):
            log.info("raised the number of partitions", partitions=raised.partitions)

    async def _has_drained(self, fences: Sequence[int]) -> bool:
        """Whether every ledger that began within them has been erased."""
        if not self._peers.leads("recorder"):
            return False
        for ledgers, fence in zip(self.of(LEDGERS), fences, strict=False):
            oldest = await self._bus.following(ledgers.name, ledgers.subject(">"), 0)
            if oldest and ledgers.origin + oldest.sequence <= fence:
                return False
        return True

    def _is_recent(self, at: float) -> bool:
        return time.time() < at + self._settings.id_retention_s + _OVERLAP_S
