"""The broker's listings, read to their end. It cuts each reply short."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable

from baton.broker.bus import Bus, StoredMessage
from baton.broker.jetstream.streams import Stream
from baton.core.jsonvalue import Json


async def count_by_subject(bus: Bus, stream: Stream, subjects: str) -> dict[str, int]:
    """How many messages a stream holds on each subject that matches and has any."""
    counts: dict[str, int] = {}
    async for page in _pages(bus, f"STREAM.INFO.{stream.name}", subjects_filter=subjects):
        counts |= page["state"].get("subjects", {})
    return counts


async def count_across(bus: Bus, streams: Iterable[Stream], *tokens: str) -> Counter[str]:
    """Likewise for partitions together, by the part of each subject that follows its stream's."""
    counts = Counter[str]()
    for stream in streams:
        for subject, count in (
            await count_by_subject(bus, stream, stream.subject(*tokens))
        ).items():
            counts[subject.removeprefix(stream.subject(""))] += count
    return counts


async def last_sequence(bus: Bus, stream: Stream) -> int:
    """The sequence number of the last message that a stream has taken."""
    sequence: int = (await bus.api(f"STREAM.INFO.{stream.name}"))["state"]["last_seq"]
    return sequence


async def list_messages(bus: Bus, stream: Stream, subjects: str) -> AsyncIterator[StoredMessage]:
    """Those there are now, oldest first, without any that are stored meanwhile."""
    last, after = await last_sequence(bus, stream), 0
    while (stored := await bus.following(stream.name, subjects, after)) and stored.sequence <= last:
        after = stored.sequence
        yield stored


async def list_consumers(bus: Bus, stream: Stream) -> list[Json]:
    """The server's account of each of a stream's consumers."""
    pages = _pages(bus, f"CONSUMER.LIST.{stream.name}")
    return [consumer async for page in pages for consumer in page["consumers"] or ()]


async def _pages(bus: Bus, operation: str, **query: str) -> AsyncIterator[Json]:
    offset = 0
    while True:
        page = await bus.api(operation, {**query, "offset": offset})
        yield page
        offset += page["limit"]
        if offset >= page["total"]:
            return
