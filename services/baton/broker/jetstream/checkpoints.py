"""The broker's half of the checkpoint that it shares with the database.

Recorders advance a number in both, and so notice when either has been lost or restored from a copy
(`baton.recorder.checkpoints`). A broker can only have been replaced while its servers were down. So
a process that meets a new server leaves a mark, and causes no side effect until a checkpoint has
been written after that mark.
"""

import asyncio
import json
from collections.abc import Sequence
from typing import NamedTuple

from baton.broker.bus import BrokerError, Bus, retrying
from baton.broker.jetstream.listings import last_sequence
from baton.broker.jetstream.streams import FLAGS, LEDGERS, PARTITIONED
from baton.core import ids
from baton.core.errors import BatonError, Code

_CHECKPOINT = FLAGS.subject("checkpoint")
_SERVERS = FLAGS.subject("server", "*")
_SERVERS_KEPT = 32
_NO_STREAM = 10059
_POLL_S = 1.0
_CONVINCING_POLLS = 8
"""A cluster's answers can be stale for a moment after it has changed leaders."""
_UNCHECKED = (
    "NATS has restarted, and no recorder has yet compared it with the database. "
    "Check that a recorder is running, and can reach the database"
)


class Checkpoint(NamedTuple):
    """All zeros if the broker has none."""

    number: int = 0
    """The microsecond at which it was made, unless that would not have been an increase."""
    servers: int = 0
    """The sequence number of the latest server's mark that it covers."""
    forgotten: tuple[int, int] = (0, 0)
    """When the broker last went back in time, it lost the checkpoints between these two."""
    extent: Sequence[int] = ()
    """How far the streams had got. Each is synced, and copied, apart from the others."""
    first: int = 0
    """The number of this broker's first checkpoint."""

    def began_after(self, number: int) -> bool:
        """Whether this broker is new since a database's checkpoint, and so knows nothing of it."""
        return self.first > number if self.number else number > 0


async def read_checkpoint(bus: Bus) -> tuple[Checkpoint, int]:
    """With the revision that `write_checkpoint` needs."""
    stored = await bus.last(FLAGS.name, _CHECKPOINT)
    return (Checkpoint(*json.loads(stored.data)), stored.sequence) if stored else (Checkpoint(), 0)


async def write_checkpoint(bus: Bus, checkpoint: Checkpoint, revision: int) -> int | None:
    """The new revision, or None if that one was not the latest."""
    return await bus.append_after(_CHECKPOINT, json.dumps(checkpoint).encode(), revision)


async def read_extent(bus: Bus, partitions: int) -> list[int]:
    """The last sequence numbers of the streams that tasks depend on, a partition at a time."""
    streams = (stream.at(each) for each in range(partitions) for stream in PARTITIONED)
    return await asyncio.gather(*(last_sequence(bus, stream) for stream in streams))


def reaches(extent: Sequence[int], revision: int) -> bool:
    """Whether the ledgers have got that far."""
    ledgers = LEDGERS.holding(revision)
    at = ledgers.partition * len(PARTITIONED) + PARTITIONED.index(LEDGERS)
    return at < len(extent) and ledgers.origin + extent[at] >= revision


async def latest_server_mark(bus: Bus) -> int:
    stored = await bus.last(FLAGS.name, _SERVERS)
    return stored.sequence if stored else 0


class Continuity:
    """Whether the broker is still the one that the database, and this process, have known."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._checked_server = ""
        self._turn = asyncio.Lock()

    @property
    def is_checked(self) -> bool:
        return self._checked_server == self._bus.server_id

    async def checked(self, *, if_ever: bool = False) -> None:
        """Wait until a recorder has compared this broker with the database.

        With `if_ever`, one that has never had a checkpoint will do. It holds no task from a copy.
        """
        if not self.is_checked:
            async with self._turn:
                await retrying(self.require, if_ever)

    async def require(self, if_ever: bool = False) -> None:
        """Like `checked`, but raises UNAVAILABLE rather than wait."""
        if self.is_checked:
            return
        server, mark = self._bus.server_id, await self.mark_server()
        checkpoint, _ = await read_checkpoint(self._bus)
        if checkpoint.servers >= mark:
            self._checked_server = server
        elif checkpoint.number or not if_ever:
            raise BatonError(Code.UNAVAILABLE, _UNCHECKED)

    async def mark_server(self) -> int:
        """The sequence number of the mark of the server that this process is connected to."""
        bus = self._bus
        subject = FLAGS.subject("server", ids.digest(bus.server_id.encode()).hex())
        if stored := await bus.last(FLAGS.name, subject):
            return stored.sequence
        await bus.api(f"STREAM.PURGE.{FLAGS.name}", {"filter": _SERVERS, "keep": _SERVERS_KEPT})
        return await bus.append(subject, b"")

    async def watch(self) -> None:
        """Raise if the broker goes back in time, since all that this process holds is then void."""
        seen = doubts = 0
        while doubts < _CONVINCING_POLLS:
            checkpoint = await retrying(self._read)
            if checkpoint and checkpoint.forgotten[0] < seen < checkpoint.forgotten[1]:
                break
            doubts = doubts + 1 if checkpoint is None or checkpoint.number < seen else 0
            seen = max(seen, checkpoint.number if checkpoint else 0)
            await asyncio.sleep(_POLL_S)
        message = "NATS has lost data, or was restored from a copy. Start this again to carry on"
        raise BatonError(Code.UNAVAILABLE, message)

    async def _read(self) -> Checkpoint | None:
        """None if the streams are gone."""
        try:
            return (await read_checkpoint(self._bus))[0]
        except BrokerError as error:
            if error.number == _NO_STREAM:
                return None
            raise
