"""Poison messages: those that keep failing, or that kill the process that takes them.

Every consumer leaves them to a `Quarantine`. In the end it sets them aside as dead letters, so that
they block no queue.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import suppress
from typing import NamedTuple

import structlog
from google.protobuf.message import DecodeError

from baton.broker.bus import Bus, retrying
from baton.broker.jetstream.consumer import Consumer, Delivered
from baton.broker.jetstream.listings import list_messages
from baton.broker.jetstream.partitions import read_partitions
from baton.broker.jetstream.streams import DEAD, FLAGS, LEDGERS
from baton.broker.tasks.ledgers import recorder_consumer
from baton.config.settings import NatsSettings
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.mesh.v1.baton_pb2 import Baton, Entry
from baton.telemetry import metrics

log = structlog.get_logger()

_CAUSE = "Baton-Cause"
_SET_ASIDE = "set a message aside as a dead letter. Its task waits for `baton dead-letters replay`"


class DeadLetter(NamedTuple):
    """A message that was set aside."""

    number: int
    subject: str
    """Where it came from."""
    cause: str
    data: bytes

    @property
    def is_entry(self) -> bool:
        """Whether it is the recorder's copy of a ledger's entry, rather than a baton."""
        return self.subject.startswith(LEDGERS.subject())

    @property
    def key(self) -> str:
        """Its task's key. Empty if that cannot be told."""
        if self.is_entry:
            return self.subject.rpartition(".")[2]
        try:
            return Baton.FromString(self.data).key
        except DecodeError:
            return ""


def is_suspect(delivered: Delivered) -> bool:
    """Whether a message has come so often that it may be what kills its consumers."""
    return delivered.deliveries >= limits.SUSPECT_DELIVERIES


class Quarantine:
    """Tells a poison message from those that failed beside it, which have come as often.

    A suspect is tried under a mark in the broker that only its process's death leaves there. Each
    such death is a strike. Groups clear most suspects quickly, and those with a strike then run
    alone, which leaves the blame with the one that kills the process.
    """

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._group = asyncio.Semaphore(limits.SUSPECTS_AT_ONCE)
        self._alone = asyncio.Lock()

    async def run(self, delivered: Delivered, work: Callable[[int], Awaitable[None]]) -> bool:
        """Do the message's work, which is told its strikes. False if it was set aside instead."""
        if not is_suspect(delivered):
            await work(0)
            return True
        bus, stream = self._bus, delivered.subject.split(".")[1]
        mark = FLAGS.subject("trial", stream, str(delivered.sequence))
        left = await retrying(bus.last, FLAGS.name, mark)
        strikes = int(left.data or 0) if left else 0
        guilty = strikes >= limits.MAX_STRIKES and delivered.deliveries > limits.MAX_DELIVERIES
        async with self._alone if strikes else self._group:
            try:
                if guilty:
                    await self.set_aside(delivered, "it kills the process that takes it")
                else:
                    await retrying(bus.append, mark, b"%d" % (strikes + 1))
                    await work(strikes)
            finally:
                with suppress(BatonError):
                    await bus.purge(FLAGS.name, mark)
        return not guilty

    async def retry(
        self, consumer: Consumer, delivered: Delivered, cause: str, delay_s: float
    ) -> None:
        """Settle a message that failed: have it come again, unless it has had all its tries."""
        if delivered.deliveries < limits.MAX_DELIVERIES:
            await consumer.nak(delivered, delay_s)
        else:
            await self.set_aside(delivered, cause)
            await consumer.ack(delivered)

    async def set_aside(self, delivered: Delivered, cause: str) -> None:
        """Keep a message, and why it failed. It may be acknowledged afterwards."""
        log.error(_SET_ASIDE, subject=delivered.subject, cause=cause)
        headers = {_CAUSE: ascii(cause[:500])[1:-1]}
        await retrying(self._bus.append, DEAD.subject(delivered.subject), delivered.data, headers)
        metrics.DEAD_LETTERS.inc()


async def read_letters(bus: Bus) -> AsyncIterator[DeadLetter]:
    """The dead letters there are now, oldest first, without any that are set aside meanwhile."""
    async for stored in list_messages(bus, DEAD, DEAD.subject(">")):
        subject = stored.subject.removeprefix(DEAD.subject(""))
        yield DeadLetter(stored.sequence, subject, stored.header(_CAUSE), stored.data)


async def task_of(bus: Bus, letter: DeadLetter) -> str | None:
    """The id of the task that a letter holds up, if it can be told."""
    with suppress(DecodeError):
        if letter.is_entry:
            return Entry.FromString(letter.data).state.header.task_id or None
        key = letter.key
        for ledgers in await read_partitions(bus, LEDGERS) if key.isalnum() else ():
            if stored := await bus.last(ledgers.name, ledgers.subject(key)):
                return Entry.FromString(stored.data).state.header.task_id or None
    return None


async def replay(bus: Bus, settings: NatsSettings, numbers: Collection[int]) -> int:
    """Have those letters, or else all, delivered again. Returns how many there were."""
    known = {letter.number async for letter in read_letters(bus)}
    for number in sorted(set(numbers) - known):
        raise BatonError(Code.NOT_FOUND, f"there is no dead letter {number}")
    chosen, entries = set(numbers) or known, []
    async for letter in read_letters(bus):
        if letter.number in chosen and letter.is_entry:
            entries.append(letter.number)
        elif letter.number in chosen:
            await bus.append(letter.subject, letter.data)
            await bus.delete(DEAD.name, letter.number)
    if entries:
        # They are still in their ledgers, where appending them again would undo later commits. So
        # the recorder starts over, which is safe because it can write any entry twice.
        await recorder_consumer(bus, settings.ack_wait_s).rewind()
        for number in entries:
            await bus.delete(DEAD.name, number)
    return len(chosen)
