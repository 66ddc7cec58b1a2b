"""Large values, kept in the broker in pieces under their digest."""

from cachetools import LRUCache

from baton.broker.bus import Bus
from baton.broker.coalescing import Coalesced
from baton.broker.jetstream.streams import Stream, message_count
from baton.core import ids, limits
from baton.core.errors import BatonError, Code
from baton.engine.values import Blobs
from baton.mesh.v1.baton_pb2 import Value


class Store:
    """Each value has an owner, and goes when its owner does."""

    def __init__(self, bus: Bus, stream: Stream, cache_bytes: int = 0) -> None:
        self._bus = bus
        self._stream = stream
        self._cache = LRUCache[bytes, bytes](cache_bytes, getsizeof=len)
        self._count_together = Coalesced[int, None, int](self._count)

    async def put(self, owner: str, blobs: Blobs) -> None:
        """Store the values. Repeating this is harmless."""
        for digest, data in blobs.items():
            for start in range(0, len(data), limits.MESSAGE_BYTES):
                piece = data[start : start + limits.MESSAGE_BYTES]
                await self._bus.append(self._subject(owner, digest, start), piece)
            self._remember(digest, data)

    async def get(self, owner: str, value: Value) -> bytes:
        """A value's bytes, wherever they are."""
        if not value.size:
            return value.data
        data = self._cache.get(value.digest)
        if data is None:
            starts = range(0, value.size, limits.MESSAGE_BYTES)
            data = b"".join([await self._piece(owner, value.digest, start) for start in starts])
            self._remember(value.digest, data)
        return data

    async def discard(self, owner: str) -> None:
        """Remove everything of that owner's."""
        stream = self._stream_of(owner)
        # Most tasks have no large values, and one look can spare many of them a purge.
        if await self._count_together(stream.partition, None):
            await self._bus.purge(stream.name, stream.subject(owner, ">"))

    async def _count(self, partition: int, _: object) -> int:
        return await message_count(self._bus, self._stream.at(partition))

    def _stream_of(self, owner: str) -> Stream:
        return self._stream.at(ids.partition_of_run(owner))

    async def _piece(self, owner: str, digest: bytes, start: int) -> bytes:
        stream = self._stream_of(owner)
        stored = await self._bus.last(stream.name, self._subject(owner, digest, start))
        if stored is None:
            raise BatonError(Code.NOT_FOUND, f"the value {digest.hex()} is no longer in NATS")
        return stored.data

    def _subject(self, owner: str, digest: bytes, start: int) -> str:
        return self._stream_of(owner).subject(owner, "value", digest.hex(), str(start))

    def _remember(self, digest: bytes, data: bytes) -> None:
        if len(data) <= self._cache.maxsize:
            self._cache[digest] = data
