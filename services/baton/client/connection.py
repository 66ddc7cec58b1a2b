"""A channel to a gateway, on which failures are BatonErrors and short outages pass unseen."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

import grpc

from baton.core import limits
from baton.core.errors import BatonError, Code

Request = TypeVar("Request")
Response = TypeVar("Response")

_OPTIONS = (
    ("grpc.max_receive_message_length", limits.MAX_API_MESSAGE_BYTES),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2_000),
)
_FIRST_CONTACT_S = 2.0
"""A gateway that has never answered is more likely a wrong address than an outage."""
_OUTAGE_S = 60.0
_PAUSE_S = 0.25
_INTERRUPTED = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)


class Connection:
    """Every request made through it must be safe to repeat."""

    def __init__(self, server: str) -> None:
        self.channel = grpc.aio.insecure_channel(server, _OPTIONS)
        self._server = server
        self._patience_s = _FIRST_CONTACT_S

    async def call(
        self, rpc: Callable[[Request], Awaitable[Response]], request: Request
    ) -> Response:
        """Make a unary call."""
        outage = _Outage(self)
        while True:
            try:
                response = await rpc(request)
            except grpc.aio.AioRpcError as error:
                await outage.sit_out(error)
            else:
                self._patience_s = _OUTAGE_S
                return response

    async def stream(
        self, resume: Callable[[], "grpc.aio.UnaryStreamCall[Any, Response]"]
    ) -> AsyncIterator[Response]:
        """Read a stream. If it drops, `resume` opens one that begins where the last left off."""
        outage = _Outage(self)
        while True:
            call = resume()
            try:
                async for response in call:
                    self._patience_s = _OUTAGE_S
                    yield response
                return
            except grpc.aio.AioRpcError as error:
                await outage.sit_out(error)
            finally:
                call.cancel()


class _Outage:
    """Failures in quick succession."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._began = self._last = -_OUTAGE_S

    async def sit_out(self, error: grpc.aio.AioRpcError) -> None:
        """Pause before another try, or raise the error as a BatonError."""
        now = time.monotonic()
        if now - self._last > _OUTAGE_S / 2:
            self._began = now
        self._last = now
        if error.code() in _INTERRUPTED and now - self._began < self._connection._patience_s:
            await asyncio.sleep(_PAUSE_S)
            return
        details = error.details() or error.code().name
        if code := dict(tuple(error.trailing_metadata() or ())).get("baton-code"):
            raise BatonError(Code.parse(str(code)), details) from None
        if error.code() is grpc.StatusCode.RESOURCE_EXHAUSTED:
            raise BatonError(Code.OVERLOADED, details) from None
        message = f"no Baton gateway answers at {self._connection._server}: {details}"
        raise BatonError(Code.UNAVAILABLE, message) from None
