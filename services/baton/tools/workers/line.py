"""A line of brief calls, which one worker makes in turn.

Waking a process for each costs far more than such a call does. But one that proves slow, or ends
the worker, must not harm those behind it. So the worker takes a ticket before each call, from a
socket that this end can read too. Whoever reads a ticket has its call: one whose ticket was taken
back has certainly not begun, and can be made elsewhere.
"""

import asyncio
import itertools
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from baton.core import limits
from baton.core.jsonvalue import Json
from baton.tools.failures import Overdue
from baton.tools.workers import programs
from baton.tools.workers.channel import TICKET_BYTES, encode, unpack_error
from baton.tools.workers.child import Child, Died, Evicted, Parent, settle
from baton.tools.workers.process_state import INTERRUPT

_TICKETS_OUT = 128
"""They fit in the smallest of sockets' buffers."""
_PATIENCE_S = 0.1
"""Calls are made elsewhere if for this long none ends, or the tools take half of the time."""


class Line(Child):
    """See `line_worker` for what it says."""

    role = f"{__package__}.line_worker"

    def __init__(self, parent: Parent, on_end: Callable[[Any], None]) -> None:
        super().__init__(parent, on_end)
        self._issuing, self._tickets = socket.socketpair()
        self._numbers = itertools.count()
        self._replies: dict[int, asyncio.Future[Json]] = {}
        """Of the calls that have been neither answered nor taken back, in order."""
        self._unsent: dict[int, bytes] = {}
        self._worked_s: list[float] = []
        """By the calls that have ended since the last look."""
        self._watching: asyncio.TimerHandle | None = None
        self._is_held_up = False

    async def call(self, name: str, args: Json, timeout_s: float) -> tuple[Json, float]:
        """The result, and how long it took the worker.

        Raises what the tool did, Overdue or Died; or Evicted, if the call has not been made.
        """
        if not self.usable or self._is_held_up:
            raise Evicted
        number, began = next(self._numbers), time.monotonic()
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent[number] = encode(number, name, args)
        reply = self._replies[number] = self._loop.create_future()
        timer = self._loop.call_later(timeout_s, settle, reply, ("overdue",))
        try:
            outcome, *details = await reply
        except asyncio.CancelledError:
            await self._stop(number, began)
            raise
        finally:
            timer.cancel()
        match outcome:
            case "returned":
                return details[0], details[1]
            case "failed":
                raise unpack_error(details[0])
            case "overdue":
                raise Overdue if await self._stop(number, began) else Evicted
            case "taken back":
                raise Evicted
        raise Died(*details)

    def close(self) -> None:
        self._take_back()
        self._issuing.close()
        self._tickets.close()
        super().close()

    def retire(self) -> None:
        """One that is not usable is being stopped, or has ended."""

    def _introduce(self, end: socket.socket) -> None:
        with suppress(ConnectionError):  # Then it says that it has ended.
            socket.send_fds(end, [b"t"], [self._tickets.fileno()])

    def _flush(self) -> None:
        room = _TICKETS_OUT - len(self._replies) + len(self._unsent)
        if numbers := list(itertools.islice(self._unsent, room)):
            self._channel.write(b"".join(map(self._unsent.pop, numbers)))
            self._issuing.sendall(b"".join(each.to_bytes(TICKET_BYTES) for each in numbers))
            if not self._watching:
                self._watch_afresh()

    def _watch_afresh(self) -> None:
        self._worked_s.clear()
        self._watching = self._loop.call_later(_PATIENCE_S, self._watch)

    def _watch(self) -> None:
        """By the worker's own clock, since more workers are no help if the machine is just busy."""
        self._watching = None
        if self._replies and (not self._worked_s or sum(self._worked_s) > _PATIENCE_S / 2):
            self._take_back()
            self._is_held_up = bool(self._replies)
        elif self._replies:
            self._watch_afresh()

    def _take_back(self) -> set[int]:
        """Evict the calls that have not begun."""
        numbers, tickets = set(self._unsent), b""
        self._unsent.clear()
        with suppress(OSError):  # There are none, or it has been closed.
            while more := self._tickets.recv(_TICKETS_OUT * TICKET_BYTES, socket.MSG_DONTWAIT):
                tickets += more
        for start in range(0, len(tickets), TICKET_BYTES):
            numbers.add(int.from_bytes(tickets[start : start + TICKET_BYTES]))
        for number in numbers:
            settle(self._replies.pop(number), ("taken back",))
        return numbers

    async def _stop(self, number: int, began: float) -> bool:
        """See that the call is over. False if it is known never to have begun."""
        if number not in self._replies:
            return True
        if number in self._take_back():
            return False
        if number != next(reversed(self._replies)):
            return True  # A later one has begun, so its reply is on the way.
        self.usable, started = False, programs.started_by(self._pid, began)
        unwound = self._replies[number] = self._loop.create_future()
        try:
            if self._status is None:
                with suppress(ProcessLookupError):
                    os.kill(self._pid, INTERRUPT)
            await asyncio.wait([unwound], timeout=limits.TOOL_STOP_S)
        finally:
            self._kill(started + programs.started_by(self._pid, began))
        return True

    def _hear_more(self, kind: str, *details: Any) -> None:
        self._is_held_up = False
        number, result, worked_s = details
        self._worked_s.append(worked_s)
        settle(self._replies.pop(number), (kind, result, worked_s))
        if self._unsent:
            self._loop.call_soon(self._flush)

    def _on_death(self, how: str) -> None:
        self.close()
        for reply in self._replies.values():
            settle(reply, ("died", how))
        self._replies.clear()
