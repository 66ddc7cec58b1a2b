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
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

from google.protobuf.message import DecodeError, Message

from baton.broker.bus import BrokerError, Bus, Msg, retrying
from baton.broker.jetstream.consumer import Consumer
from baton.broker.jetstream.store import Store
from baton.broker.jetstream.streams import LEDGERS, TOMBSTONES
from baton.broker.tasks.queues import Queues
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.engine import effects, lifetime
from baton.engine.effects import Effect, Procedure, Record
from baton.engine.flow import Compiler
from baton.engine.outcomes import Report
from baton.engine.values import Blobs
from baton.mesh.v1.baton_pb2 import Entry, Header, Hop, State, Tombstone, Trail, Value
from baton.telemetry import metrics

T = TypeVar("T")

STOP_SUBJECT = "baton.stop"
_LONGEST_PAUSE_S = 2.0
_LONG_BACKLOG = 5_000
_ENDS_A_TURN = (effects.Perform, effects.Send, effects.TakeTurn)


def recorder_consumer(bus: Bus, ack_wait_s: float) -> Consumer:
    """Every ledger's entries, shared among the recorders. `Ledgers.erase` needs the filter."""
    return Consumer(bus, LEDGERS, "recorder", ack_wait_s, LEDGERS.subject(">"))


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

    def __init__(self, bus: Bus, values: Store, pool_of: Callable[[str], str]) -> None:
        self.queues = Queues(bus, pool_of)
        self._bus = bus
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
        stored = await self._bus.last(LEDGERS.name, LEDGERS.subject(key))
        entry = await self.open(stored.data) if stored else None
        return Record(entry.state, stored.sequence) if stored and entry else None

    async def entries(self, key: str, after: int) -> AsyncIterator[tuple[int, Entry]]:
        """A task's entries past a revision, with their revisions, while they are in the broker."""
        while stored := await self._bus.following(LEDGERS.name, LEDGERS.subject(key), after):
            after = stored.sequence
            if entry := await self.open(stored.data):
                yield after, entry

    async def revision_before(self, record: Record, events: int) -> int:
        """Where `entries` should begin, for the trail past that many events. Found by bisection."""
        subject, low, high = LEDGERS.subject(record.state.header.key), 0, record.revision
        if events >= record.state.events:
            return high
        while high - low > 1 and events:
            middle = (low + high) // 2 if low else 0
            stored = await self._bus.following(LEDGERS.name, subject, max(middle - 1, low))
            entry = await self.open(stored.data) if stored else None
            if stored is None or entry is None:
                break
            if entry.state.events <= events:
                low = stored.sequence
            elif not low:
                break
            else:
                high = middle
        return low

    async def recorded_run(self, key: str) -> str | None:
        """The run of the task with that key, if it has been recorded and its id is still taken."""
        stored = await self._bus.last(TOMBSTONES.name, TOMBSTONES.subject(key))
        return Tombstone.FromString(stored.data).run if stored else None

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

        async with self._bus.listen(LEDGERS.subject(key), notice):
            yield wait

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

    async def has_its_values(self, header: Header) -> bool:
        """Whether the broker still holds every large value that a task's entries refer to."""
        async for _, entry in self.entries(header.key, 0):
            for value in _values_in(entry):
                if await self.value(header.run, value) is None:
                    return False
        return True

    async def erase(self, key: str, revision: int) -> None:
        """Remove a ledger's entries, up to and including a revision."""
        # At every purge NATS recounts the recorder's backlog, task by task, so working off a long
        # outage would take quadratic time. Deleting entries singly avoids that, but otherwise costs
        # several times as much. Oldest first, or an earlier entry would become the last.
        deleted = 0
        with suppress(BrokerError):
            while self.unrecorded > _LONG_BACKLOG and deleted < revision:
                oldest = await self._bus.following(LEDGERS.name, LEDGERS.subject(key), deleted)
                if oldest is None or oldest.sequence > revision:
                    break
                await self._bus.delete(LEDGERS.name, oldest.sequence)
                deleted = oldest.sequence
        if deleted < revision:
            # A purge that lies within a consumer's filter can move its ack floor past other tasks'
            # unacknowledged entries, which then never come again. The wildcard puts this outside.
            await self._bus.purge(LEDGERS.name, f"*.{LEDGERS.token}.{key}", revision)

    def do(self, effect: Effect) -> Awaitable[Any]:
        """Try once to carry out an effect on the broker."""
        match effect:
            case effects.Append(entry, revision):
                return self._append(entry, revision)
            case effects.Send(dispatches):
                return self.queues.send(dispatches)
            case effects.Read(key):
                return self.read(key)
            case effects.ReadTombstone(key):
                return self.recorded_run(key)
            case effects.WriteTombstone(header):
                tombstone = Tombstone(run=header.run).SerializeToString()
                return self._bus.append(TOMBSTONES.subject(header.key), tombstone)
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

    async def _append(self, entry: Entry, revision: int) -> int | None:
        header = entry.state.header
        data = entry.SerializeToString()
        if len(data) > limits.MESSAGE_BYTES:
            blobs = Blobs()
            stub = State(header=Header(key=header.key, run=header.run))
            data = Entry(state=stub, overflow=blobs.wrap(data)).SerializeToString()
            await self._values.put(header.run, blobs)
        appended = await self._bus.append_after(LEDGERS.subject(header.key), data, revision)
        if appended:
            metrics.count_commit(entry)
            if self.on_commit:
                self.on_commit(entry)
        return appended
