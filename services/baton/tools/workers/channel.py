"""Messages on a socket: JSON arrays that start with their kind, one to a line.

JSON and not pickle, which would have the executor import the modules of the user's classes.
"""

import asyncio
import json
import socket
from collections.abc import Callable
from typing import cast

from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json

TICKET_BYTES = 8
"""See `line`."""

_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


def encode(*message: Json) -> bytes:
    return _ENCODER.encode(message).encode() + b"\n"


def pack_error(error: BatonError) -> Json:
    return error.code, error.message, error.traceback


def unpack_error(packed: Json) -> BatonError:
    code, message, traceback = packed
    return BatonError(Code(code), message, traceback=traceback)


class Channel(asyncio.Protocol):
    """One end. `hear` is called with each message's items, and at last with "closed"."""

    def __init__(self, hear: Callable[..., None]) -> None:
        self._hear = hear
        self._partial: list[bytes] = []

    async def connect(self, end: socket.socket) -> None:
        await asyncio.get_running_loop().create_unix_connection(lambda: self, sock=end)

    def send(self, *message: Json) -> None:
        self.write(encode(*message))

    def write(self, encoded: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(encoded)

    def close(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._partial.append(data)
        if b"\n" in data:
            *lines, rest = b"".join(self._partial).split(b"\n")
            self._partial = [rest]
            for line in lines:
                self._hear(*json.loads(line.decode()))

    def connection_lost(self, error: Exception | None) -> None:
        self._hear("closed")
