"""Taking messages from a durable consumer, with standing pulls, and keeping hold of them."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from baton.broker.bus import BrokerError, Bus, Msg, background, retrying
from baton.broker.jetstream.partitions import Partitions, read_partitions
from baton.broker.jetstream.streams import Stream, nanoseconds
from baton.core.jsonvalue import Json

_NO_CONSUMER = 10014
_PULL_LIFE_S = 2.0
_PULL_TRUSTED_S = 1.4
"""A pull is replaced before it expires, and so also if a restarted server has forgotten it."""
TICK_S = 0.5
"""How often the owner of a consumer must call `want`, at the least."""


@dataclass(slots=True, eq=False)
class Delivered:
    """One delivery of a message."""

    subject: str
    data: bytes
    headers: dict[str, str] | None
    receipt: str
    """The subject that acknowledges it."""
    deliveries: int
    sequence: int
    """Counted from its partition's origin, so that an entry's is its revision."""
    stored_at: float
    """Seconds since the epoch, by the broker's clock."""


@dataclass(slots=True)
class _Pull:
    trusted_until: float
    credit: int


class _Part:
    """A consumer in one partition."""

    def __init__(self, stream: Stream, config: Json, subjects: str) -> None:
        self.origin = stream.origin
        self.address = f"{stream.name}.{config['durable_name']}"
        config = config | {"filter_subject": subjects and stream.subject(subjects)}
        self.request = {"stream_name": stream.name, "config": config}
        self.backlog = 0
        self._pulls: deque[_Pull] = deque()
        self._credit = 0

    def forget_old_pulls(self, now: float) -> None:
        while self._pulls and self._pulls[0].trusted_until < now:
            self._credit -= self._pulls.popleft().credit
            self.backlog = 0

    def top_up(self, count: int, now: float) -> int:
        """How many more to pull, for about that many to have been asked for."""
        if self._credit * 2 >= count:
            return 0
        batch, self._credit = count - self._credit, count
        self._pulls.append(_Pull(now + _PULL_TRUSTED_S, batch))
        return batch

    def note_delivery(self, backlog: int) -> None:
        self.backlog = backlog
        if self._pulls:
            self._credit -= 1
            self._pulls[0].credit -= 1
            if not self._pulls[0].credit:
                self._pulls.popleft()


class Consumer:
    """Delivers only as many messages as are asked for, and holds each until it is settled."""

    def __init__(
        self,
        bus: Bus,
        stream: Stream,
        name: str,
        ack_wait_s: float,
        subjects: str = "",
        *,
        partitions: Partitions | None = None,
        life_s: float = 0,
    ) -> None:
        """`subjects` is a filter, without the stream's own prefix. Given `partitions`, it takes
        from all of them. Given `life_s`, the broker forgets it once it has been unused so long."""
        self.backlog = 0
        """Messages that were waiting behind the last ones delivered."""
        self._bus = bus
        self._stream = stream
        self._subjects = subjects
        self._partitions = partitions
        self._ack_wait_s = ack_wait_s
        self._inbox = bus.new_inbox()
        self._parts: dict[str, _Part] = {}
        """By the names of their streams."""
        self._wanted = 0
        self._held: dict[int, Delivered] = {}
        self._config = {
            "durable_name": name,
            "ack_policy": "explicit",
            "ack_wait": nanoseconds(ack_wait_s),
            "inactive_threshold": nanoseconds(life_s),
            # Limits here would strand messages. Workers bound their own load and retries.
            "max_deliver": -1,
            "max_ack_pending": -1,
            "max_waiting": 65_536,
        }

    @asynccontextmanager
    async def delivering(self, receive: Callable[[Delivered], None]) -> AsyncIterator[None]:
        """Hand what `want` asks for to `receive`, for the length of a block."""

        async def on_message(message: Msg) -> None:
            # One with no reply address is a notice that a pull has ended.
            if not message.reply:
                return
            if delivered := self._accept(message):
                receive(delivered)
            else:  # After a stall, thousands that are held may come again before anything new.
                await self.want(self._wanted)

        await self.declare()
        async with self._bus.listen(self._inbox, on_message):
            yield

    @asynccontextmanager
    async def heartbeating(self) -> AsyncIterator[None]:
        """Keep the broker from giving unsettled messages to others, for the length of a block."""
        async with background(self._send_heartbeats()):
            yield

    @asynccontextmanager
    async def taking(self, receive: Callable[[Delivered], None]) -> AsyncIterator[None]:
        """Both of those. At the end, every unsettled message is delivered again at once."""
        try:
            async with self.heartbeating(), self.delivering(receive):
                yield
        finally:
            for delivered in list(self._held.values()):
                await self.nak(delivered)

    async def want(self, count: int) -> None:
        """Have about this many messages asked for and not yet delivered."""
        if self._partitions and len(self._parts) < self._partitions.count:
            await self.declare()
        now, parts = time.monotonic(), tuple(self._parts.values())
        self._wanted, self.backlog = count, 0
        for part in parts:
            part.forget_old_pulls(now)
            self.backlog += part.backlog
        weights = self.backlog + len(parts)
        for part in parts if self._bus.connected else ():
            # Shared by backlog, and rounded up, so that no partition goes unheard.
            if batch := part.top_up(-(-count * (part.backlog + 1) // weights), now):
                request = b'{"batch":%d,"expires":%d}' % (batch, nanoseconds(_PULL_LIFE_S))
                subject = f"$JS.API.CONSUMER.MSG.NEXT.{part.address}"
                await self._bus.send(subject, request, self._inbox)

    async def ack(self, delivered: Delivered) -> None:
        """Be done with a message. If this is lost, the message comes again."""
        self._held.pop(delivered.sequence, None)
        await self._bus.send(delivered.receipt)

    async def nak(self, delivered: Delivered, delay_s: float = 0) -> None:
        """Have a message delivered again."""
        self._held.pop(delivered.sequence, None)
        await self._bus.send(delivered.receipt, b'-NAK {"delay":%d}' % nanoseconds(delay_s))

    @property
    def holding(self) -> bool:
        """Whether any message is unsettled."""
        return bool(self._held)

    async def undelivered(self) -> int:
        """By the server's own account."""
        asked = [self._bus.api(f"CONSUMER.INFO.{part.address}") for part in self._parts.values()]
        return sum(info["num_pending"] for info in await asyncio.gather(*asked))

    async def rewind(self) -> None:
        """Have all that is still in every partition delivered again, to whoever is pulling."""
        for stream in await read_partitions(self._bus, self._stream):
            await _recreate(self._bus, _Part(stream, self._config, self._subjects).request)

    async def declare(self) -> None:
        """Have the broker create the consumer, unless it is there."""
        streams = self._partitions.of(self._stream) if self._partitions else [self._stream]
        await asyncio.gather(*map(self._declare_in, streams))

    async def _declare_in(self, stream: Stream) -> None:
        part = _Part(stream, self._config, self._subjects)
        info = await retrying(
            self._bus.api, f"CONSUMER.DURABLE.CREATE.{part.address}", part.request
        )
        await retrying(rewind_if_ahead, self._bus, info)
        self._parts.setdefault(stream.name, part)

    def _accept(self, message: Msg) -> Delivered | None:
        # $JS.ACK.[domain.account.]stream.consumer.deliveries.sequence.count.time.pending[.token]
        tokens = message.reply.split(".")
        stream, _, deliveries, number, _, at_ns, pending = (
            tokens[2:9] if len(tokens) == 9 else tokens[4:11]
        )
        part = self._parts[stream]
        self.backlog += int(pending) - part.backlog
        part.note_delivery(int(pending))
        sequence = part.origin + int(number)
        if held := self._held.get(sequence):
            # This process stalled past the ack wait. Doing the work twice would only slow it more.
            held.receipt = message.reply
            return None
        delivered = Delivered(
            message.subject,
            message.data,
            message.headers,
            message.reply,
            int(deliveries),
            sequence,
            int(at_ns) / 1e9,
        )
        self._held[delivered.sequence] = delivered
        return delivered

    async def _send_heartbeats(self) -> None:
        seen: set[Delivered] = set()
        while True:
            await asyncio.sleep(self._ack_wait_s / 5)
            for delivered in seen.intersection(self._held.values()):
                await self._bus.send(delivered.receipt, b"+WPI")
            seen = set(self._held.values())


async def rewind_if_ahead(bus: Bus, consumer: Json) -> None:
    """A consumer's file can outlive messages that it has seen, in a power cut or a copy.

    Their sequence numbers are then used again, and it would pass over the new messages for ever.
    """
    stream = await bus.api(f"STREAM.INFO.{consumer['stream_name']}")
    if consumer["delivered"]["stream_seq"] > stream["state"]["last_seq"]:
        await _recreate(bus, {key: consumer[key] for key in ("stream_name", "config")})


async def _recreate(bus: Bus, request: Json) -> None:
    address = f"{request['stream_name']}.{request['config']['durable_name']}"
    try:
        await bus.api(f"CONSUMER.DELETE.{address}")
    except BrokerError as error:
        if error.number != _NO_CONSUMER:  # As after an earlier try that was interrupted.
            raise
    await retrying(bus.api, f"CONSUMER.DURABLE.CREATE.{address}", request)
