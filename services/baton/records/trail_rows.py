"""A trail as rows of its table. They may overlap, and are whole once they leave no gap."""

from collections.abc import Iterable, Sequence

import zstandard

from baton.mesh.v1.baton_pb2 import Trail
from baton.v1.event_pb2 import Event

# A step's output is the next one's arguments or prompt, so a trail says most things several times.
_COMPRESSOR = zstandard.ZstdCompressor(level=1)
_DECOMPRESSOR = zstandard.ZstdDecompressor()


def pack(trails: Iterable[bytes]) -> bytes:
    """The `events` of a row, from serialized trails that follow one another."""
    return _COMPRESSOR.compress(b"".join(trails))


def unpack(events: bytes) -> Sequence[Event]:
    return Trail.FromString(_DECOMPRESSOR.decompress(events)).events


def covered(spans: Iterable[tuple[int, int]]) -> int:
    """How many events, from the first, rows with these `first` and `last` hold without a gap."""
    reached = 0
    for first, last in sorted(spans):
        if first <= reached + 1:
            reached = max(reached, last)
    return reached
