"""Appends that share one sync of the broker's disk.

NATS syncs each message by itself, unless it is part of an atomic batch. A batch costs as much as a
score of single messages, so appends go singly until they begin to queue. Then they gather until
there is a lull, and go together if they are enough.
"""

import asyncio
import os
import time
from contextlib import suppress
from typing import NamedTuple, Protocol

from baton.core import limits
from baton.core.errors import BatonError
from baton.core.jsonvalue import Json

Headers = dict[str, str] | None

_ALONE_AT_ONCE = 8
_FEWEST = 16
_PLENTY = 64
_MOST = 512
"""NATS takes up to 1,000."""
_LARGEST_BYTES = 64 * limits.KIB
_LULL_S = 0.003
_GATHERING_S = 0.03


class Wire(Protocol):
    async def send(self, subject: str, data: bytes, reply: str, headers: Headers) -> None: ...
    async def ask(self, subject: str, data: bytes, headers: Headers) -> Json: ...


class _Waiting(NamedTuple):
    subject: str
    data: bytes
    headers: Headers
    stored: asyncio.Future[int | None]
    """Its sequence number, or None if it must go alone."""


class GroupCommit:
    """One process's appends to one stream."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._unanswered = 0
        self._waiting: list[_Waiting] = []
        self._dispatcher: asyncio.Task[None] | None = None

    async def append(self, subject: str, data: bytes, headers: Headers) -> int:
        """The message's sequence number. It may be stored twice, unless its headers forbid that."""
        is_busy = self._dispatcher is not None or self._unanswered >= _ALONE_AT_ONCE
        if is_busy and len(data) <= _LARGEST_BYTES:
            stored: asyncio.Future[int | None] = asyncio.get_running_loop().create_future()
            self._waiting.append(_Waiting(subject, data, headers, stored))
            self._dispatcher = self._dispatcher or asyncio.create_task(self._dispatch())
            if sequence := await stored:
                return sequence
        self._unanswered += 1
        try:
            return int((await self._wire.ask(subject, data, headers))["seq"])
        finally:
            self._unanswered -= 1

    async def _dispatch(self) -> None:
        try:
            while await self._gather() >= _FEWEST:
                await self._store_together(self._waiting[:_MOST])
        finally:
            self._dispatcher = None
            self._answer(len(self._waiting), None)

    async def _gather(self) -> int:
        """Wait while more are coming, or earlier ones are being stored. Returns how many wait."""
        deadline, seen = time.monotonic() + _GATHERING_S, -1
        while (len(self._waiting) > seen or self._unanswered) and time.monotonic() < deadline:
            if (seen := len(self._waiting)) >= _PLENTY:
                break
            await asyncio.sleep(_LULL_S)
        return len(self._waiting)

    async def _store_together(self, group: list[_Waiting]) -> None:
        """One conflict refuses the whole batch. Each must then find out alone how it fares."""
        batch_id, first = os.urandom(8).hex(), None
        with suppress(BatonError):
            for number, (subject, data, own, _) in enumerate(group, 1):
                headers = {"Nats-Batch-Id": batch_id, "Nats-Batch-Sequence": str(number)}
                headers.update(own or ())
                if number < len(group):
                    await self._wire.send(subject, data, "", headers)
            reply = await self._wire.ask(subject, data, headers | {"Nats-Batch-Commit": "1"})
            first = reply["seq"] - len(group) + 1
        self._answer(len(group), first)

    def _answer(self, count: int, first: int | None) -> None:
        for offset, each in enumerate(self._waiting[:count]):
            if not each.stored.done():
                each.stored.set_result(first and first + offset)
        del self._waiting[:count]
