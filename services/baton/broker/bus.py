"""The connection to NATS, and the few JetStream operations that everything else is made of.

These speak JetStream's wire API over plain requests. That costs about half of what nats-py's own
JetStream layer does for each message, and makes every failure either a conflict or a BatonError.
"""

import asyncio
import base64
import itertools
import json
import random
import re
import ssl
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Container, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import nats.errors
import structlog
from cachetools import TTLCache
from nats.aio.client import Client
from nats.aio.msg import Msg as Msg
from pydantic_core import from_json

from baton.broker.group_commit import GroupCommit
from baton.config.settings import Settings
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.system.tls import client_context

T = TypeVar("T")
log = structlog.get_logger()

_CONNECT_S = 30
_FLUSH_S = 2
_GONE = (nats.errors.Error, OSError, RuntimeError)
"""From a connection that has dropped. uvloop raises the last on a write to a closed socket."""
_CONFLICT = frozenset({10071, 10164})
_TLS_REFUSALS = (ssl.SSLCertVerificationError, nats.errors.SecureConnWantedError)
_NO_MESSAGE = 10037
_NO_ROOM = frozenset({10002, 10023, 10028, 10047, 10077})
_told_lately: TTLCache[str, bool] = TTLCache(100, 60)


class StoredMessage(NamedTuple):
    """A message as a stream holds it."""

    sequence: int
    subject: str
    data: bytes
    headers_base64: str = ""

    def header(self, name: str) -> str:
        """The value of a header, or an empty string."""
        lines = base64.b64decode(self.headers_base64).decode(errors="replace").split("\r\n")
        return dict(line.partition(": ")[::2] for line in lines).get(name, "")


class BrokerError(BatonError):
    """JetStream answered with an error."""

    def __init__(self, error: Json) -> None:
        self.number: int = error.get("err_code", 0)
        code = Code.OVERLOADED if self.number in _NO_ROOM else Code.UNAVAILABLE
        super().__init__(code, f"NATS refused: {error.get('description')}")


class Bus:
    """One process's connection. It reconnects for ever."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._inbox = client.new_inbox()
        self._tokens = itertools.count()
        self._awaited: dict[str, tuple[float, asyncio.Future[bytes]]] = {}
        """Requests by their inboxes, each with its deadline."""
        self._appends = defaultdict[str, GroupCommit](lambda: GroupCommit(self))

    @property
    def connected(self) -> bool:
        return self._client.is_connected

    @property
    def greeting(self) -> Json:
        """What the server said of itself on connecting. nats-py makes only part of it public."""
        return self._client._server_info

    @property
    def version(self) -> tuple[int, ...]:
        """Of the server that this is connected to."""
        return tuple(map(int, re.findall(r"\d+", self.greeting["version"])[:3]))

    @property
    def server_id(self) -> str:
        """Of the server that this is connected to. A server has a new one each time it starts."""
        return str(self.greeting["server_id"])

    def new_inbox(self) -> str:
        return self._client.new_inbox()

    async def send(
        self,
        subject: str,
        data: bytes = b"",
        reply: str = "",
        headers: dict[str, str] | None = None,
    ) -> None:
        """Publish without confirmation. Like any such message, it may be lost."""
        with suppress(nats.errors.OutboundBufferLimitError, nats.errors.ConnectionClosedError):
            await self._client.publish(subject, data, reply, headers)

    @asynccontextmanager
    async def listen(
        self, subject: str, receive: Callable[[Msg], Awaitable[None]], group: str = ""
    ) -> AsyncIterator[None]:
        """Pass messages to `receive`, one at a time. Members of a group share them."""
        subscription = await self._client.subscribe(subject, group, receive)
        try:
            yield
        finally:
            # Draining hands over what the server has already sent, which would otherwise be lost.
            with suppress(*_GONE):
                async with asyncio.timeout(_FLUSH_S):
                    if self.connected:
                        await subscription.drain()  # type: ignore[no-untyped-call]
                    else:
                        await subscription.unsubscribe()

    async def flush(self) -> None:
        """Wait until the server has seen everything sent so far, unless it is away."""
        with suppress(*_GONE):
            await self._client.flush(timeout=_FLUSH_S)

    async def append(self, subject: str, data: bytes, headers: dict[str, str] | None = None) -> int:
        """Store a message in its stream, and return its sequence number."""
        stream = subject.split(".", 2)[1]
        sequence = await self._appends[stream].append(subject, data, headers)
        if not sequence:  # Dropped as the copy of a message that a cluster may yet fail to store.
            raise BatonError(Code.UNAVAILABLE, "NATS has not yet stored an earlier copy")
        return sequence

    async def append_after(self, subject: str, data: bytes, last: int) -> int | None:
        """Store a message only if `last` is its subject's last sequence number, 0 for none."""
        try:
            expected = {"Nats-Expected-Last-Subject-Sequence": str(last)}
            return await self.append(subject, data, expected)
        except BrokerError as error:
            if error.number in _CONFLICT:
                return None
            raise

    async def last(self, stream: str, subject: str) -> StoredMessage | None:
        """A subject's last message."""
        return await self._read(stream, {"last_by_subj": subject})

    async def following(self, stream: str, subject: str, sequence: int) -> StoredMessage | None:
        """A subject's first message past that sequence number."""
        return await self._read(stream, {"next_by_subj": subject, "seq": sequence + 1})

    async def purge(self, stream: str, subject: str, through: int | None = None) -> None:
        """Remove a subject's messages, or those up to and including a sequence number."""
        bound = {} if through is None else {"seq": through + 1}
        await self.api(f"STREAM.PURGE.{stream}", {"filter": subject, **bound})

    async def delete(self, stream: str, sequence: int) -> None:
        """Remove one message."""
        await self.api(f"STREAM.MSG.DELETE.{stream}", {"seq": sequence, "no_erase": True})

    async def api(self, operation: str, body: Json = None) -> Json:
        """Make a request of JetStream's management API."""
        return await self.ask(f"$JS.API.{operation}", json.dumps(body).encode() if body else b"")

    async def _read(self, stream: str, query: Json) -> StoredMessage | None:
        # Asks the stream's leader. A direct get may be answered by a replica that lags.
        try:
            message = (await self.api(f"STREAM.MSG.GET.{stream}", query))["message"]
        except BrokerError as error:
            if error.number == _NO_MESSAGE:
                return None
            raise
        data = base64.b64decode(message.get("data", ""))
        return StoredMessage(message["seq"], message["subject"], data, message.get("hdrs", ""))

    async def ask(self, subject: str, data: bytes, headers: dict[str, str] | None = None) -> Json:
        """JetStream's answer to a request."""
        if not self._client.is_connected:
            raise BatonError(Code.UNAVAILABLE, "NATS is unreachable")
        inbox = f"{self._inbox}.{next(self._tokens)}"
        awaited = asyncio.get_running_loop().create_future()
        self._awaited[inbox] = time.monotonic() + limits.BROKER_REPLY_S, awaited
        try:
            await self.send(subject, data, inbox, headers)
            reply = await awaited
        finally:
            self._awaited.pop(inbox, None)
        if not reply:
            raise BatonError(Code.UNAVAILABLE, "NATS JetStream is not answering")
        answer = from_json(reply, cache_strings="keys")
        if "error" in answer:
            raise BrokerError(answer["error"])
        return answer

    async def _receive_reply(self, reply: Msg) -> None:
        _, awaited = self._awaited.get(reply.subject, (0, None))
        if awaited is not None and not awaited.done():
            awaited.set_result(reply.data)

    async def _expire(self) -> None:
        """Give up on unanswered requests. A timer for each would cost as much as the request."""
        while True:
            await asyncio.sleep(limits.BROKER_REPLY_S / 5)
            now = time.monotonic()
            for deadline, awaited in self._awaited.values():
                if deadline < now and not awaited.done():
                    awaited.set_result(b"")


async def retrying(
    operation: Callable[..., Awaitable[T]],
    *args: Any,
    through: Container[Code] = (Code.UNAVAILABLE, Code.OVERLOADED),
) -> T:
    """Repeat an operation until whatever it depends on is back. It must be safe to repeat."""
    pause_s, began = 0.05, time.monotonic()
    while True:
        try:
            return await operation(*args)
        except BatonError as error:
            if error.code not in through:
                raise
            note_wait(error, began)
        await asyncio.sleep(pause_s * random.uniform(0.5, 1.5))
        pause_s = min(pause_s * 2, 1.0)


def note_wait(error: BatonError, began: float) -> None:
    """Say why something is held up, once that has lasted, and again every minute."""
    if time.monotonic() > began + limits.STALL_S and error.message not in _told_lately:
        _told_lately[error.message] = True
        log.warning(f"waiting, because {error.message}")


@asynccontextmanager
async def background(work: Coroutine[Any, Any, None]) -> AsyncIterator[asyncio.Task[None]]:
    """Run a coroutine for the length of a block."""
    task = asyncio.create_task(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()


@asynccontextmanager
async def connect(
    url: str, settings: Settings | None = None, wait_s: float = _CONNECT_S
) -> AsyncIterator[Bus]:
    """Connect, waiting a little for a server that is still starting."""
    client = Client()
    credentials = _credentials(settings) if settings and settings.nats.url else {}
    await _dial(client, url, credentials, wait_s)
    bus = Bus(client)
    try:
        async with bus.listen(f"{bus._inbox}.*", bus._receive_reply), background(bus._expire()):
            yield bus
    finally:
        await bus.flush()
        with suppress(*_GONE):
            await client.close()


def _credentials(settings: Settings) -> dict[str, Any]:
    """The options of nats-py that stand for the configured credentials and TLS."""
    given, folder = settings.nats, settings.config_dir
    creds = given.credentials_file and folder / given.credentials_file
    if creds and not creds.is_file():
        raise BatonError(Code.INVALID_CONFIG, f"nats.credentials_file: {creds} is not a file")
    return {
        "user": given.user,
        "password": given.password and given.password.get_secret_value(),
        "token": given.token and given.token.get_secret_value(),
        "user_credentials": creds,
        "tls": given.tls and client_context(given.tls, folder, "nats.tls"),
    }


async def _dial(client: Client, url: str, credentials: dict[str, Any], wait_s: float) -> None:
    cause: Exception | None = None
    refused = asyncio.Event()

    async def on_error(error: Exception) -> None:
        nonlocal cause
        if client.is_closed and isinstance(error, ConnectionRefusedError):
            # Python 3.11 can swallow the cancellation of nats-py's reconnecting, which would then
            # go on for ever and keep the process from exiting.
            raise asyncio.CancelledError
        if refused.is_set() and not dialling.done():
            return  # What follows a refusal, such as a broken pipe, would hide it.
        if str(error) != str(cause):
            log.warning("trouble with NATS", cause=str(error) or type(error).__name__)
        cause = error
        if "authorization" in str(error).lower() or isinstance(error, _TLS_REFUSALS):
            refused.set()

    dialling = asyncio.ensure_future(
        client.connect(
            [server.strip() for server in url.split(",")],
            error_cb=on_error,
            max_reconnect_attempts=-1,
            reconnect_time_wait=0.25,  # type: ignore[arg-type]
            ping_interval=2,
            max_outstanding_pings=5,
            name="baton",
            **credentials,
        )
    )
    refusal = asyncio.ensure_future(refused.wait())
    try:
        await asyncio.wait([dialling, refusal], timeout=wait_s, return_when="FIRST_COMPLETED")
    finally:
        dialling.cancel()
        refusal.cancel()
    if not client.is_connected:
        code = Code.INVALID_CONFIG if refused.is_set() else Code.UNAVAILABLE
        raise BatonError(code, f"cannot connect to NATS: {cause}. Check the `nats` settings")
