"""Calls: a request to any replica of a service, and its reply.

A call may take ten minutes, yet a death must be noticed in seconds, so there is no timeout.
Instead, every second a replica tells each caller which of its calls it is working on, and the
caller answers with those that it still wants. A caller that hears nothing sends its call again,
a replica that hears nothing stops, and a call that is no longer wanted is cancelled. That is two
messages a second for each pair of processes, and two more for every 4,096 calls that are waiting.

A heartbeat also says what its calls have cost so far, since one that is cancelled gets no reply.
"""

import asyncio
import contextvars
import itertools
import os
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import structlog

from baton.broker.bus import Bus, Msg, background, note_wait, retrying
from baton.broker.jetstream.store import Store
from baton.broker.jetstream.streams import PAYLOADS
from baton.broker.methods import Method, Request, Response
from baton.broker.presence import Peers
from baton.core import ids, limits
from baton.core.errors import BatonError, Code
from baton.core.lists import batched
from baton.engine.values import Blobs
from baton.mesh.v1.baton_pb2 import Value
from baton.mesh.v1.call_pb2 import Accrual, Call, Origin, Reply
from baton.telemetry import trace_context
from baton.v1.chat_pb2 import Usage
from baton.v1.task_pb2 import Error

log = structlog.get_logger()

Handlers = Mapping[Method[Any, Any], Callable[[Any, Origin], Awaitable[Any]]]

_BEAT = "beat"
_NOBODY_THERE_PAUSE_S = 0.25
_BEAT_BYTES_A_CALL = 128
"""Room for its token and its accrual."""


def _subject(service: str, replica: str | None = None) -> str:
    return f"baton.calls.{service}.{replica}" if replica else f"baton.calls.{service}"


async def _pack(payloads: Store, call_id: bytes, data: bytes) -> Value:
    blobs = Blobs()
    value = blobs.wrap(data, limits.MESSAGE_BYTES)
    await payloads.put(call_id.hex(), blobs)
    return value


@dataclass(slots=True)
class Posted:
    """A call that has been sent. It is wanted until its reply is settled or cancelled."""

    call_id: bytes
    reply: asyncio.Future[Reply | None]
    """None if nobody is working on it."""
    silent_beats: int = 0
    accrued: Usage | None = None
    """What it had cost at the last heartbeat."""

    def settle(self, reply: Reply | None) -> None:
        if not self.reply.done():
            self.reply.set_result(reply)


class CallClient:
    """The asking side of calls."""

    def __init__(self, bus: Bus, peers: Peers) -> None:
        self._bus = bus
        self._peers = peers
        self._payloads = Store(bus, PAYLOADS)
        self._inbox = bus.new_inbox()
        self._awaited: dict[bytes, Posted] = {}
        self._context = contextvars.Context()
        """An empty one, since a caller's would keep all that it refers to alive."""

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with self._bus.listen(f"{self._inbox}.*", self._receive), background(self._count()):
            yield

    async def call(
        self,
        method: Method[Request, Response],
        request: Request,
        origin: Origin,
        *,
        key: bytes | None = None,
        wait_for_ready: bool = True,
        posted: Posted | None = None,
        if_cancelled: Callable[[Usage], None] | None = None,
    ) -> Response:
        """Make a call.

        Equal requests with the same `key` that meet at a replica are answered by one piece of
        work. If no replica is there, it waits for one, or without `wait_for_ready` is UNAVAILABLE.
        If `posted` is this very call, its reply is used. If it is cancelled after it has cost
        anything, `if_cancelled` is told what.
        """
        data, began = request.SerializeToString(), time.monotonic()
        call, replica = self._address(method, request, data, origin, key)
        while True:
            try:
                if posted is None or posted.call_id != call.id or posted.reply.cancelled():
                    call.request.CopyFrom(await _pack(self._payloads, call.id, data))
                    posted = await self._send(method.service, replica, call)
                awaited, posted = posted, None
                try:
                    reply = await awaited.reply
                except asyncio.CancelledError:
                    if if_cancelled and awaited.accrued:
                        if_cancelled(awaited.accrued)
                    raise
                if reply is None:
                    raise BatonError(Code.UNAVAILABLE, f"no {method.service} service is answering")
                if not reply.HasField("error"):
                    response = await self._payloads.get(call.id.hex(), reply.response)
                    return method.response.FromString(response)
            except BatonError as error:
                if replica:  # It has gone, so any other will do.
                    replica = None
                    continue
                if not wait_for_ready:
                    raise
                note_wait(error, began)
                await asyncio.sleep(_NOBODY_THERE_PAUSE_S)
            else:
                code = Code.parse(reply.error.code)
                raise BatonError(code, reply.error.message, traceback=reply.error.traceback)

    async def post(
        self, method: Method[Request, Response], request: Request, origin: Origin, key: bytes
    ) -> Posted:
        """Send a call once, and keep nothing of it. `call` can take it up later."""
        data = request.SerializeToString()
        call, replica = self._address(method, request, data, origin, key)
        call.request.CopyFrom(await retrying(_pack, self._payloads, call.id, data))
        return await self._send(method.service, replica, call)

    def _address(
        self,
        method: Method[Request, Response],
        request: Request,
        data: bytes,
        origin: Origin,
        key: bytes | None,
    ) -> tuple[Call, str | None]:
        """The call, as yet without its request, and the replica that should have it if any."""
        call = Call(
            id=ids.digest(key, data) if key else os.urandom(16), method=method.name, origin=origin
        )
        if not method.affinity or self._peers.count(method.service) < 2:
            return call, None
        alike = origin.task_key.encode() + method.affinity(request, origin)
        return call, self._peers.choose(method.service, ids.digest(alike))

    async def _send(self, service: str, replica: str | None, call: Call) -> Posted:
        token = os.urandom(8)
        posted = self._awaited[token] = Posted(call.id, asyncio.get_running_loop().create_future())
        posted.reply.add_done_callback(lambda _: self._awaited.pop(token), context=self._context)
        inbox, headers = f"{self._inbox}.{token.hex()}", trace_context.stamp({}) or None
        await self._bus.send(_subject(service, replica), call.SerializeToString(), inbox, headers)
        return posted

    async def _receive(self, message: Msg) -> None:
        token = message.subject.rpartition(".")[2]
        if token == _BEAT:
            wanted = self._hear_beat(Reply.FromString(message.data))
            await self._bus.send(message.reply, Reply(working=wanted).SerializeToString())
        elif awaited := self._awaited.get(bytes.fromhex(token)):
            # An empty message is the server's word that nobody listens.
            awaited.settle(Reply.FromString(message.data) if message.data else None)

    def _hear_beat(self, beat: Reply) -> list[bytes]:
        """Gives the calls that are still wanted."""
        wanted = [token for token in beat.working if token in self._awaited]
        accrued = {each.token: each.usage for each in beat.accruals}
        for token in wanted:
            posted = self._awaited[token]
            posted.silent_beats, posted.accrued = 0, accrued.get(token)
        return wanted

    async def _count(self) -> None:
        # Counts beats rather than time, so that a stall of this process is not blamed on others.
        while True:
            await asyncio.sleep(limits.HEARTBEAT_S)
            for awaited in self._awaited.values():
                awaited.silent_beats += 1
                if awaited.silent_beats > limits.SILENT_SERVICE_BEATS:
                    awaited.settle(None)


@dataclass(slots=True)
class _ActiveCall:
    task: asyncio.Task[None]
    inboxes: list[str] = field(default_factory=list)
    accrued: Usage | None = None


_current_call = contextvars.ContextVar[_ActiveCall]("current_call")


def note_accrued(usage: Usage | None) -> None:
    """Say what the call that is being answered, if any, would have cost if it were stopped now."""
    if work := _current_call.get(None):
        work.accrued = usage


@dataclass
class _CallingProcess:
    """A process with calls here."""

    work: dict[bytes, _ActiveCall] = field(default_factory=dict)
    named: deque[dict[str, Sequence[bytes]]] = field(
        default_factory=lambda: deque(maxlen=limits.SILENT_CALLER_BEATS)
    )
    """For each recent heartbeat, the tokens on the pages that it has not answered, by number."""
    silent_beats: int = 0


class _Answerer:
    """The answering side of calls, for one service."""

    def __init__(self, bus: Bus, handlers: Handlers) -> None:
        self._bus = bus
        self._payloads = Store(bus, PAYLOADS)
        self._handlers = {method.name: (method, handler) for method, handler in handlers.items()}
        self.inbox = bus.new_inbox()
        self._work: dict[bytes, _ActiveCall] = {}
        self._clients: dict[str, _CallingProcess] = {}
        self._page_numbers = map(str, itertools.count())

    async def accept(self, message: Msg) -> None:
        call = Call.FromString(message.data)
        work = self._work.get(call.id)
        if work is None or not work.inboxes:
            trace_context.task_id.set(call.origin.task_id)
            trace_context.follow(message.headers)
            work = self._work[call.id] = _ActiveCall(
                asyncio.create_task(self._answer(call.id, [call]))
            )
        work.inboxes.append(message.reply)
        address, _, token = message.reply.rpartition(".")
        self._clients.setdefault(address, _CallingProcess()).work[bytes.fromhex(token)] = work

    async def _answer(self, call_id: bytes, handed: list[Call]) -> None:
        """The call is handed over in a list, so that no frame keeps it once it has been opened."""
        _current_call.set(work := self._work[call_id])
        try:
            reply = (await self._reply_to(call_id, handed)).SerializeToString()
        finally:
            if self._work.get(call_id) is work:
                del self._work[call_id]
        for inbox in list(work.inboxes):
            address, _, token = inbox.rpartition(".")
            if client := self._clients.get(address):
                client.work.pop(bytes.fromhex(token), None)
            await self._bus.send(inbox, reply)

    async def _open(self, call: Call) -> Awaitable[Any]:
        """Its work. That holds the request but once, since a great many may wait for long."""
        method, handler = self._handlers[call.method]
        data, origin = await retrying(self._payloads.get, call.id.hex(), call.request), Origin()
        origin.CopyFrom(call.origin)  # A part of a message keeps the whole of it alive.
        return handler(method.request.FromString(data), origin)

    async def _reply_to(self, call_id: bytes, handed: list[Call]) -> Reply:
        method = handed[0].method
        try:
            response = await (await self._open(handed.pop()))
            packed = await retrying(_pack, self._payloads, call_id, response.SerializeToString())
            return Reply(response=packed)
        except BatonError as error:
            return Reply(
                error=Error(code=error.code, message=error.message, traceback=error.traceback)
            )
        except Exception as error:
            log.exception("a call failed", method=method)
            message = f"{method} failed with {type(error).__name__}; see the service's log"
            return Reply(error=Error(code=Code.INTERNAL, message=message))

    async def beat(self) -> None:
        while True:
            await asyncio.sleep(limits.HEARTBEAT_S)
            for address, client in list(self._clients.items()):
                if not client.work or client.silent_beats >= limits.SILENT_CALLER_BEATS:
                    self._abandon(address, list(client.work))
                    del self._clients[address]
                    continue
                client.silent_beats += 1
                await self._name_calls(address, client)

    async def _name_calls(self, address: str, client: _CallingProcess) -> None:
        """In pages, each of which fits a message and is answered by itself."""
        size = limits.MESSAGE_BYTES // _BEAT_BYTES_A_CALL
        accrued = {token: work.accrued for token, work in client.work.items() if work.accrued}
        pages = {next(self._page_numbers): each for each in batched(list(client.work), size)}
        client.named.append(dict(pages))
        for number, tokens in pages.items():
            accruals = [Accrual(token=t, usage=accrued[t]) for t in tokens if t in accrued]
            page = Reply(working=tokens, accruals=accruals).SerializeToString()
            await self._bus.send(f"{address}.{_BEAT}", page, f"{self.inbox}.{number}.{address}")

    async def hear(self, message: Msg) -> None:
        number, _, address = message.subject.removeprefix(f"{self.inbox}.").partition(".")
        client = self._clients.get(address)
        if client is not None and not message.headers:
            wanted = set(Reply.FromString(message.data).working)
            named = (token for pages in client.named for token in pages.pop(number, ()))
            self._abandon(address, [token for token in named if token not in wanted])
            client.silent_beats = 0

    def _abandon(self, address: str, tokens: list[bytes]) -> None:
        for token in tokens:
            if work := self._clients[address].work.pop(token, None):
                work.inboxes.remove(f"{address}.{token.hex()}")
                if not work.inboxes:
                    work.task.cancel()

    async def drain(self, timeout_s: float) -> None:
        tasks = [work.task for work in self._work.values()]
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def answering(
    bus: Bus, replica: str, handlers: Handlers, drain_s: float
) -> AsyncIterator[None]:
    """Answer one service's calls. On the way out, take no more and finish those under way."""
    (service,) = {method.service for method in handlers}
    answerer = _Answerer(bus, handlers)
    async with bus.listen(f"{answerer.inbox}.>", answerer.hear), background(answerer.beat()):
        try:
            async with (
                bus.listen(_subject(service), answerer.accept, group=service),
                bus.listen(_subject(service, replica), answerer.accept),
            ):
                await bus.flush()
                yield
        finally:
            await answerer.drain(drain_s)
