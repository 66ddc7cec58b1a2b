"""What keeps a recorded task's id taken.

NATS holds some hundreds of bytes of memory for each subject. So a single task has a tombstone of
its own, but the rows of a batch, whose ids differ only in a number, share a *page* with a bit for
each. Rows that begin or end together then also share one read or one write.

Tombstones and pages are written in their home partitions. When the number of those is raised,
nothing moves: a page carries on in its new home, and readers look in every home that it had lately.
"""

import operator
import re
from functools import reduce

from baton.broker.bus import Bus
from baton.broker.coalescing import Coalesced
from baton.broker.jetstream.partitions import Partitions
from baton.broker.jetstream.streams import TOMBSTONES, Stream
from baton.core import ids
from baton.engine.effects import SOME_RUN
from baton.mesh.v1.baton_pb2 import Header, Tombstone

_ROW_ID = re.compile(r"(b[0-9a-f]{16}-[0-9a-f]{8})-(0|[1-9][0-9]*)")
_ROWS_A_PAGE = 4096


def _place_of(task: Header) -> tuple[str, int] | None:
    """The name of the page that has the task's bit, and that bit. None if its id is no row's."""
    if not (row := _ROW_ID.fullmatch(task.task_id)):
        return None
    page, bit = divmod(int(row[2]), _ROWS_A_PAGE)
    series = ids.task_key(task.tenant, row[1])
    return f"rows.{series}.{page}", 1 << bit


class Tombstones:
    """Of a task's header, they need only the key, the tenant and the id, and to write, the run."""

    def __init__(self, bus: Bus, partitions: Partitions) -> None:
        self._bus = bus
        self._partitions = partitions
        self._read_together = Coalesced[str, None, int](self._read_bits)
        self._set_together = Coalesced[str, int, None](self._set_bits)

    async def read(self, task: Header) -> str | None:
        """As `effects.ReadTombstone`."""
        if place := _place_of(task):
            page, bit = place
            if await self._read_together(page, None) & bit:
                return SOME_RUN
            if not self._partitions.upgraded_lately:
                return None
        for stream in map(TOMBSTONES.at, await self._partitions.homes_lately(task.key)):
            if stored := await self._bus.last(stream.name, stream.subject(task.key)):
                return Tombstone.FromString(stored.data).run
        return None

    async def write(self, task: Header) -> None:
        if place := _place_of(task):
            await self._set_together(*place)
        if place is None or self._partitions.beside_older:
            stream = self._home_of(task.key)
            tombstone = Tombstone(run=task.run).SerializeToString()
            await self._bus.append(stream.subject(task.key), tombstone)

    def _home_of(self, name: str) -> Stream:
        return TOMBSTONES.at(self._partitions.homes_of(name)[-1])

    async def _read_bits(self, page: str, _: object) -> int:
        bits = 0
        for stream in map(TOMBSTONES.at, await self._partitions.homes_lately(page)):
            bits |= (await self._read_page(stream, page))[0]
        return bits

    async def _read_page(self, stream: Stream, page: str) -> tuple[int, int]:
        """The bits that it has in that partition, and its revision there."""
        stored = await self._bus.last(stream.name, stream.subject(page))
        return (int.from_bytes(stored.data), stored.sequence) if stored else (0, 0)

    async def _set_bits(self, page: str, wanted: list[int]) -> None:
        stream = self._home_of(page)
        while True:
            held, revision = await self._read_page(stream, page)
            bits = reduce(operator.or_, wanted, held)
            data = bits.to_bytes((bits.bit_length() + 7) // 8)
            if await self._bus.append_after(stream.subject(page), data, revision):
                return
