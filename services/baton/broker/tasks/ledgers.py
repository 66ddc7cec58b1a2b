"""Tasks' ledgers in JetStream, and the carrying out of the protocol's effects on them."""

import asyncio
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Iterator,
    Mapping,
    MutableMapping,
    MutableSequence,
    Sequence,
)
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

from google.protobuf.message import DecodeError, Message

from baton.broker.bus import BrokerError, Bus, Msg, StoredMessage, retrying
from baton.broker.jetstream.consumer import Consumer
from baton.broker.jetstream.partitions import Partitions
from baton.broker.jetstream.store import Store
from baton.broker.jetstream.streams import LEDGERS
from baton.broker.tasks.queues import Queues
from baton.broker.tasks.tombstones import Tombstones
from baton.core import ids, limits
from baton.core.errors import BatonError, Code
from baton.engine import effects, lifetime, placement
from baton.engine.effects import Effect, Procedure, Record
from baton.engine.flow import Compiler
from baton.engine.outcomes import Report
from baton.engine.values import Blobs
from baton.mesh.v1.baton_pb2 import Entry, Header, Hop, State, Trail, Value
from baton.telemetry import metrics

T = TypeVar("T")

STOP_SUBJECT = "baton.stop"
_LONGEST_PAUSE_S = 2.0
_LONG_BACKLOG = 150_000
"""Entries. At about this many, a purge costs what deleting a task's entries singly does."""
_ENDS_A_TURN = (effects.Perform, effects.Send, effects.TakeTurn)


def recorder_consumer(
    bus: Bus, ack_wait_s: float, partitions: Partitions | None = None
) -> Consumer:
    """Every ledger's entries, shared among the recorders. `Ledgers.erase` needs the filter."""
    return Consumer(bus, LEDGERS, "recorder", ack_wait_s, ">", partitions=partitions)


def ends_task(data: bytes) -> bool:
    """Whether a ledger's message may be its last. One that cannot be read at a glance may."""
    try:
        entry = Entry.FromString(data)
    except DecodeError:
        return True
    return entry.state.HasField("result") or entry.HasField("overflow")


def _values_in(part: object) -> Iterator[Value]:
    if isinstance(part, Value):
        yield part
    elif isinstance(part, Message):
        for _, field in part.ListFields():
            yield from _values_in(field)
    elif isinstance(part, MutableMapping | MutableSequence):
        for each in part.values() if isinstance(part, MutableMapping) else part:
            yield from _values_in(each)


class Hands(Protocol):
    """Carries out the effects that are a worker's, and not the broker's."""

    def perform(self, order: effects.Perform, /) -> Awaitable[Report]: ...
    def offer(self, hops: Sequence[Hop], /) -> bool: ...
    def clear(self, order: effects.Clear, /) -> Mapping[bytes, bool]: ...


class _CommitTurns:
    """Lets one process's hops of a task commit one after another, rather than collide."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.latest: Record | None = None


class Ledgers:
    """The only code that reads or writes a ledger."""

    def __init__(
        self, bus: Bus, partitions: Partitions, values: Store, pool_of: Callable[[str], str]
    ) -> None:
        self.queues = Queues(bus, pool_of)
        self.tombstones = Tombstones(bus, partitions)
        self._bus = bus
        self._partitions = partitions
        self._values = values
        self.on_commit: Callable[[Entry], None] | None = None
        """Told of each entry that this process appends."""
        self.unrecorded = 0
        """How many entries wait for the recorder, if this process has one to say."""
        self._turns = WeakValueDictionary[str, _CommitTurns]()

    async def run(
        self, procedure: Procedure[T], hands: Hands | None = None, *, refusable: bool = False
    ) -> T:
        """Carry out a procedure's effects, waiting out any outage of the broker.

        If it is `refusable`, a full broker raises OVERLOADED until something has been appended.
        """
        turn: _CommitTurns | None = None
        answer: Any = None
        try:
            while True:
                effect = procedure.send(answer)
                if turn and isinstance(effect, _ENDS_A_TURN):
                    turn.lock.release()
                    turn = None
                if isinstance(effect, effects.Perform):
                    assert hands is not None
                    answer = await hands.perform(effect)
                elif isinstance(effect, effects.Offer):
                    answer = hands is not None and hands.offer(effect.hops)
                elif isinstance(effect, effects.Clear):
                    answer = hands.clear(effect) if hands else {}
                elif isinstance(effect, effects.TakeTurn):
                    wanted = self._turns.setdefault(effect.key, _CommitTurns())
                    await wanted.lock.acquire()
                    turn, answer = wanted, wanted.latest
                elif refusable:
                    answer = await retrying(self.do, effect, through=(Code.UNAVAILABLE,))
                    refusable = not isinstance(effect, effects.Append)
                else:
                    answer = await retrying(self.do, effect)
                    if turn and answer and isinstance(effect, effects.Append):
                        turn.latest = Record(effect.entry.state, answer)
        except StopIteration as stop:
            result: T = stop.value
            return result
        finally:
            if turn:
                turn.lock.release()

    def place(self, header: Header) -> None:
        """Choose the partition for a new task's values. It need not be that of its ledger."""
        header.run = ids.run_in(header.run, self._partitions.homes_of(header.key)[-1])

    async def submit(self, header: Header, plan: Value, blobs: Blobs, compiler: Compiler) -> bool:
        """As `lifetime.submit`, but refused if the broker has no room for it."""
        try:
            return await self.run(lifetime.submit(header, plan, blobs, compiler), refusable=True)
        except BatonError:
            record = await retrying(self.read, header.key)
            if blobs and not (record and record.state.header.run == header.run):
                await retrying(self._values.discard, header.run)
            raise

    @contextmanager
    def together(self, key: str) -> Iterator[object]:
        """Remember the task's latest commit from this process, for the length of a block."""
        turns = self._turns.setdefault(key, _CommitTurns())  # Alive while this frame is.
        yield turns

    async def read(self, key: str) -> Record | None:
        """A task's latest record, while it is in the broker."""
        search, answer = placement.find(key), None
        try:
            while True:
                answer = await self.do(search.send(answer))
        except StopIteration as stop:
            record: Record | None = stop.value
            return record

    async def entries(self, key: str, after: int) -> AsyncIterator[tuple[int, Entry]]:
        """A task's entries past a revision, with their revisions, while they are in the broker."""
        while stored := await self._following(key, after):
            after = stored.sequence
            if entry := await self.open(stored.data):
                yield after, entry

    async def revision_before(self, record: Record, events: int) -> int:
        """Where `entries` should begin, for the trail past that many events. Found by bisection."""
        key, high = record.state.header.key, record.revision
        low = origin = LEDGERS.holding(high).origin
        if events >= record.state.events:
            return high
        while high - low > 1 and events:
            middle = (low + high) // 2 if low > origin else origin
            stored = await self._following(key, max(middle - 1, low))
            entry = await self.open(stored.data) if stored else None
            if stored is None or entry is None:
                break
            if entry.state.events <= events:
                low = stored.sequence
            elif low == origin:
                break
            else:
                high = middle
        return low

    @asynccontextmanager
    async def changes(
        self, key: str, *, only_end: bool = False
    ) -> AsyncIterator[Callable[[], Awaitable[None]]]:
        """A way to wait until the task's ledger is worth reading again."""
        changed = asyncio.Event()
        pause_s = _LONGEST_PAUSE_S

        async def notice(message: Msg) -> None:
            if not only_end or ends_task(message.data):
                changed.set()

        async def wait() -> None:
            # A commit is overheard before it is stored, so look again soon after hearing one.
            nonlocal pause_s
            with suppress(TimeoutError):
                async with asyncio.timeout(pause_s):
                    await changed.wait()
            pause_s = 0.005 if changed.is_set() else min(pause_s * 4, _LONGEST_PAUSE_S)
            changed.clear()

        async with self._listening(key, notice):
            yield wait

    @asynccontextmanager
    async def _listening(
        self, key: str, notice: Callable[[Msg], Awaitable[None]]
    ) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for home in self._partitions.homes_of(key):
                subject = LEDGERS.at(home).subject(key)
                await stack.enter_async_context(self._bus.listen(subject, notice))
            yield

    async def open(self, data: bytes) -> Entry | None:
        """The entry in a ledger's message. None if its task is being cleared away."""
        entry = Entry.FromString(data)
        if not entry.HasField("overflow"):
            return entry
        whole = await self.value(entry.state.header.run, entry.overflow)
        return None if whole is None else Entry.FromString(whole)

    async def trail_of(self, entry: Entry) -> Trail | None:
        """An entry's events with their values filled in. None if its task is being cleared away."""
        for position, value in entry.values.items():
            data = await self.value(entry.state.header.run, value)
            if data is None:
                return None
            entry.trail.events[position].value_json = data.decode()
        return entry.trail

    async def value(self, run: str, value: Value) -> bytes | None:
        """A value's bytes. None if its task is being cleared away."""
        try:
            return await self._values.get(run, value)
        except BatonError as error:
            if error.code is Code.NOT_FOUND:
                return None
            raise

    async def has_its_values(self, record: Record) -> bool:
        """Whether the broker still holds every large value that a task's entries refer to."""
        header = record.state.header
        async for _, entry in self.entries(header.key, LEDGERS.holding(record.revision).origin):
            for value in _values_in(entry):
                if await self.value(header.run, value) is None:
                    return False
        return True

    async def erase(self, key: str, revision: int) -> None:
        """Remove a ledger's entries, up to and including a revision."""
        # At every purge NATS recounts the recorder's backlog, task by task, so working off a long
        # outage would take quadratic time. Deleting entries singly avoids that, but otherwise costs
        # several times as much. Oldest first, or an earlier entry would become the last.
        stream = LEDGERS.holding(revision)
        deleted = stream.origin
        with suppress(BrokerError):
            while self.unrecorded > _LONG_BACKLOG and deleted < revision:
                oldest = await self._following(key, deleted)
                if oldest is None or oldest.sequence > revision:
                    break
                await self._bus.delete(stream.name, oldest.sequence - stream.origin)
                deleted = oldest.sequence
        if deleted < revision:
            # A purge that lies within a consumer's filter can move its ack floor past other tasks'
            # unacknowledged entries, which then never come again. The wildcard puts this outside.
            await self._bus.purge(stream.name, f"*.{stream.token}.{key}", revision - stream.origin)

    def do(self, effect: Effect) -> Awaitable[Any]:
        """Try once to carry out an effect on the broker."""
        match effect:
            case effects.Append(entry, revision):
                return self._append(entry, revision)
            case effects.Send(dispatches):
                return self.queues.send(dispatches)
            case effects.Read(key, revision):
                return self._read(key, revision)
            case effects.ReadLayout():
                return self._partitions.layout()
            case effects.ReadTombstone(header):
                return self.tombstones.read(header)
            case effects.WriteTombstone(header):
                return self.tombstones.write(header)
            case effects.ReadFirst(key, revision):
                return self._first_revision(key, revision)
            case effects.IsErased(key, revision):
                return self._is_erased(key, revision)
            case effects.Erase(key, revision):
                return self.erase(key, revision)
            case effects.Put(run, blobs):
                return self._values.put(run, blobs)
            case effects.Get(run, value):
                return self.value(run, value)
            case effects.Discard(run):
                return self._values.discard(run)
            case effects.Schedule(dispatch, at):
                return self.queues.schedule(dispatch, at)
            case effects.Park(dispatch):
                return self.queues.park(dispatch)
            case effects.Halt(stop):
                return self._bus.send(STOP_SUBJECT, stop.SerializeToString())
            case _:
                raise TypeError(f"not an effect on the broker: {effect}")

    async def _read(self, key: str, revision: int) -> Record | None:
        stream = LEDGERS.holding(revision)
        stored = await self._bus.last(stream.name, stream.subject(key))
        entry = await self.open(stored.data) if stored else None
        return Record(entry.state, stream.origin + stored.sequence) if stored and entry else None

    async def _following(self, key: str, revision: int) -> StoredMessage | None:
        """The ledger's first message past a revision, with its own revision as its `sequence`."""
        stream = LEDGERS.holding(revision)
        stored = await self._bus.following(
            stream.name, stream.subject(key), revision - stream.origin
        )
        return stored and stored._replace(sequence=stream.origin + stored.sequence)

    async def _first_revision(self, key: str, revision: int) -> int | None:
        first = await self._following(key, LEDGERS.holding(revision).origin)
        return first.sequence if first else None

    async def _is_erased(self, key: str, revision: int) -> bool:
        # One answer, so from one server, which reads its last sequence before it counts subjects.
        stream = LEDGERS.holding(revision)
        query = {"subjects_filter": stream.subject(key)}
        state = (await self._bus.api(f"STREAM.INFO.{stream.name}", query))["state"]
        if not state.get("subjects"):
            return bool(stream.origin + state["last_seq"] >= revision)
        # An entry that overflowed cannot be read once its task's values have gone.
        last = await self._bus.last(stream.name, stream.subject(key))
        return bool(last and await self.tombstones.read(Entry.FromString(last.data).state.header))

    async def _append(self, entry: Entry, revision: int) -> int | None:
        header = entry.state.header
        data = entry.SerializeToString()
        if len(data) > limits.MESSAGE_BYTES:
            blobs = Blobs()
            stub = State(header=Header(key=header.key, run=header.run))
            stub.header.tenant, stub.header.task_id = header.tenant, header.task_id
            data = Entry(state=stub, overflow=blobs.wrap(data)).SerializeToString()
            await self._values.put(header.run, blobs)
        stream = LEDGERS.holding(revision)
        subject, last = stream.subject(header.key), revision - stream.origin
        if appended := await self._bus.append_after(subject, data, last):
            appended += stream.origin
            metrics.count_commit(entry)
            if self.on_commit:
                self.on_commit(entry)
        return appended
