"""The recorder: copies each ledger entry to SQL, and clears a task from NATS once it is whole."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import structlog
from google.protobuf.message import DecodeError

from baton.broker.bus import retrying
from baton.broker.jetstream.consumer import TICK_S, Consumer, Delivered
from baton.broker.leaders import spread_leaders
from baton.broker.mesh import Mesh
from baton.broker.tasks.dead_letters import Quarantine, is_suspect
from baton.broker.tasks.ledgers import ends_task, recorder_consumer
from baton.core import limits
from baton.core.errors import BatonError
from baton.mesh.v1.baton_pb2 import Entry, State
from baton.recorder.checkpoints import checkpointing
from baton.recorder.learning_queue import delivering_lessons
from baton.recorder.retention import expire_records, expire_unclaimed_events
from baton.recorder.retiring import Retirer
from baton.recorder.scorer import Scorer
from baton.recorder.sifter import sift_batches
from baton.recorder.unsent import start_unsent_tasks
from baton.recorder.writing import Rows, Writer
from baton.records.database import Database, open_database

log = structlog.get_logger()

_STANDING_PULL = 16
_END_WAIT_S = 0.05
_LINGER_S = 0.1
"""When entries come fast, a pause makes for fewer and larger transactions."""
_RETRY_S = 0.25

_Wakers = list[Callable[[], None]]


@asynccontextmanager
async def serve(mesh: Mesh) -> AsyncIterator[None]:
    """Run a recorder for the length of a block. On the way out, it catches up if it can."""
    consumer = recorder_consumer(mesh.bus, mesh.settings.nats.ack_wait_s, mesh.partitions)
    async with (
        open_database(mesh.settings) as database,
        checkpointing(mesh, database),
        delivering_lessons(mesh, database),
        _sending_webhooks(mesh, database) as wakers,
    ):
        recorder = _Recorder(mesh, database, consumer, wakers)
        async with (
            consumer.taking(recorder.receive),
            mesh.vital(recorder.run()),
            mesh.vital(recorder.retirer.run()),
            mesh.vital(recorder.scorer.run()),
            mesh.vital(sift_batches(mesh, database)),
            mesh.vital(expire_records(mesh, database)),
            mesh.vital(expire_unclaimed_events(database)),
            mesh.vital(start_unsent_tasks(mesh, database)),
            mesh.vital(spread_leaders(mesh)),
        ):
            try:
                yield
            finally:
                await recorder.catch_up()


@asynccontextmanager
async def _sending_webhooks(mesh: Mesh, database: Database) -> AsyncIterator[_Wakers]:
    if not database.webhooks:
        yield []
        return
    from baton.recorder.webhooks.sender import sending  # It loads an HTTP client.

    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        yield [await enter(sending(mesh, database, name)) for name in database.webhooks]


class _ValuesGoneError(Exception):
    """An entry refers to a large value that the broker no longer has."""


class _Recorder:
    def __init__(self, mesh: Mesh, database: Database, consumer: Consumer, wakers: _Wakers) -> None:
        self.scorer = Scorer(mesh, database)
        self.retirer = Retirer(mesh, consumer)
        self._mesh = mesh
        self._database = database
        self._consumer = consumer
        self._wakers = wakers
        self._quarantine = Quarantine(mesh.bus)
        self._writer = Writer(database)
        self._waiting: deque[Delivered] = deque()
        self._arrived = asyncio.Event()

    def receive(self, delivered: Delivered) -> None:
        self._waiting.append(delivered)
        self._arrived.set()

    async def run(self) -> None:
        count = 0
        while True:
            await self._collect()
            if count <= _STANDING_PULL:
                await self._await_an_end()
            count = len(self._waiting)
            while self._waiting:
                await self._record_some()
            if _STANDING_PULL < count < limits.RECORDER_BATCH_ENTRIES:
                await asyncio.sleep(_LINGER_S)

    async def _await_an_end(self) -> None:
        """When entries come slowly, a result should not queue behind its own task's trail."""
        waiting = self._waiting
        with suppress(TimeoutError):
            async with asyncio.timeout(_END_WAIT_S):
                while len(waiting) <= _STANDING_PULL and not ends_task(waiting[-1].data):
                    self._arrived.clear()
                    await self._consumer.want(_STANDING_PULL)
                    await self._arrived.wait()

    async def _collect(self) -> None:
        """Take what is queued, and nothing in advance."""
        consumer = self._consumer
        while (room := limits.RECORDER_BATCH_ENTRIES - len(self._waiting)) > 0:
            if self._waiting and not consumer.backlog:
                return
            self._arrived.clear()
            await consumer.want(min(max(consumer.backlog, _STANDING_PULL), room))
            with suppress(TimeoutError):
                async with asyncio.timeout(TICK_S):
                    await self._arrived.wait()

    async def catch_up(self) -> None:
        with suppress(TimeoutError, BatonError):
            async with asyncio.timeout(limits.RECORDER_CATCH_UP_S):
                while await self._consumer.undelivered() or self._consumer.holding:
                    await asyncio.sleep(0.02)

    async def _record_some(self) -> None:
        first = self._waiting[0]
        if not is_suspect(first):
            await self._record(self._trusted())
            return
        # One that keeps coming back goes alone, so that it cannot fail its neighbours.
        self._waiting.popleft()
        if not await self._quarantine.run(first, lambda _: self._record([first])):
            await self._consumer.ack(first)

    def _trusted(self) -> Iterator[Delivered]:
        while self._waiting and not is_suspect(self._waiting[0]):
            yield self._waiting.popleft()

    async def _record(self, entries: Iterable[Delivered]) -> None:
        """Write as many as fit in one transaction."""
        await self._mesh.continuity.checked()
        rows = Rows()
        taken: dict[Delivered, State | None] = {}
        for delivered in entries:
            try:
                taken[delivered] = await retrying(self._add, rows, delivered)
            except _ValuesGoneError:
                await self._finish_retiring(delivered)
            except (DecodeError, UnicodeDecodeError, IndexError) as error:
                await self._quarantine.set_aside(delivered, f"cannot be decoded: {error}")
                await self._consumer.ack(delivered)
            if rows.size_bytes >= limits.RECORDER_BATCH_BYTES:
                break
        try:
            whole = await retrying(self._writer.write, rows)
        except Exception as error:  # The edge of these messages.
            log.exception("some entries could not be recorded")
            for delivered in taken:
                await self._retry(delivered, f"it could not be recorded: {type(error).__name__}")
        else:
            if any(task["rubric"] for task in rows.ended.values()):
                self.scorer.wake()
            if rows.ended or rows.asked:
                for wake in self._wakers:
                    wake()
            await self._settle(taken, whole)

    async def _add(self, rows: Rows, delivered: Delivered) -> State | None:
        """Returns the task's state if this entry ended it."""
        ledgers, rows.revision = self._mesh.ledgers, max(rows.revision, delivered.sequence)
        entry = await ledgers.open(delivered.data)
        trail = await ledgers.trail_of(entry) if entry else None
        if entry is None or trail is None:
            raise _ValuesGoneError
        state, header = entry.state, entry.state.header
        ended = state.HasField("result")
        if not trail.events:
            return None
        if ended or trail.events[0].number == 1:
            input_json = await ledgers.value(header.run, header.input)
            rubric = await ledgers.value(header.run, header.rubric)
            if input_json is None or rubric is None:
                raise _ValuesGoneError
            output_json = trail.events[-1].value_json.encode() if ended else b""
            rows.add_task(state, input_json, output_json, rubric)
        if header.batch_id and state.usage.model_calls and not ended:
            rows.spending[header.key] = state
        rows.add_trail(header, trail)
        return state if ended else None

    async def _finish_retiring(self, delivered: Delivered) -> None:
        """Values are removed after the tombstone is written, and before the ledger is erased."""
        ledgers, header = self._mesh.ledgers, Entry.FromString(delivered.data).state.header
        if await retrying(ledgers.tombstones.read, header):
            await retrying(ledgers.erase, header.key, delivered.sequence)
            await self._consumer.ack(delivered)
        else:
            await self._retry(delivered, "a value that it refers to is missing")

    async def _settle(self, taken: dict[Delivered, State | None], whole: set[str]) -> None:
        for delivered, state in taken.items():
            if state is None:
                await self._consumer.ack(delivered)
            elif state.header.run in whole:
                await self.retirer.take(delivered, state)
            else:  # Another replica has yet to write some of its trail.
                await self._consumer.nak(delivered, min(_RETRY_S * delivered.deliveries, 5))

    async def _retry(self, delivered: Delivered, cause: str) -> None:
        await self._quarantine.retry(self._consumer, delivered, cause, _RETRY_S)
