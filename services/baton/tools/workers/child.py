"""The executor's end of a worker, whatever that runs: how it starts, and how it is known to end."""

import asyncio
import signal
import socket
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol

from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.tools.workers import programs
from baton.tools.workers.channel import Channel


class Died(Exception):
    """The worker ended before its work did. The message says how."""


class Evicted(Exception):
    """The work was stopped, because it cannot share a worker."""


class Parent(Protocol):
    """Starts workers."""

    alive: bool
    can_kill: bool
    """Whether they are processes."""

    def fork(self, role: str) -> socket.socket:
        """The socket to a new worker, which is the `serve` of that module."""

    def on_end(self, pid: int, tell: Callable[[int], None]) -> None:
        """Have `tell` called with a worker's exit status."""


class Child:
    """It says ["ready", pid] or ["broken", why], and then what its role has it say."""

    role: ClassVar[str]

    def __init__(self, parent: Parent, on_end: Callable[[Any], None]) -> None:
        self._parent, self._on_end = parent, on_end
        self._loop = asyncio.get_running_loop()
        self._channel = Channel(self._hear)
        self._ready: asyncio.Future[str | None] = self._loop.create_future()
        self._pid = 0
        self._closed = False
        self._status: int | None = None
        self._released = False
        self.usable = True

    async def start(self) -> None:
        """Raises TOOL_FAILED."""
        try:
            end = self._parent.fork(self.role)
            self._introduce(end)
            await self._channel.connect(end)
        except OSError as error:
            raise unstartable(error) from None
        try:
            if problem := await self._ready:
                raise unstartable(problem)
        except BaseException:
            self.close()
            raise

    def send(self, *message: Json) -> None:
        self._channel.send(*message)

    def close(self) -> None:
        """Let the worker exit."""
        self.usable, self._released = False, True
        self._channel.close()

    def retire(self) -> None:
        """Let it exit once its work allows. Nobody will give it more."""
        self.close()

    def _introduce(self, end: socket.socket) -> None:
        """Send what its role needs before any message."""

    def _hear_more(self, kind: str, *details: Any) -> None:
        raise NotImplementedError

    def _on_death(self, how: str) -> None:
        raise NotImplementedError

    def _kill(self, started: Sequence[int] = ()) -> None:
        self.usable = False
        if self._parent.can_kill and (self._status is None or started):
            programs.kill(self._pid, started)

    def _hear(self, kind: str, *details: Any) -> None:
        match kind:
            case "ready":
                self._pid = details[0]
                self._parent.on_end(self._pid, self._hear_status)
                settle(self._ready, None)
            case "broken":
                settle(self._ready, details[0])
            case "closed":
                settle(self._ready, "it ended at once")
                self._closed = True
                if self._pid and not self._released:
                    self._kill()
                self._end_if_over()
            case _:
                self._hear_more(kind, *details)

    def _hear_status(self, status: int) -> None:
        if not self._parent.alive and not self._released:
            self._kill()
        self.usable, self._status = False, status
        self._end_if_over()

    def _end_if_over(self) -> None:
        # Only once the socket has closed too, since a last result may still be in it.
        if self._closed and self._status is not None:
            self._on_death(ending_of(self._status))
            self._on_end(self)


def unstartable(cause: object) -> BatonError:
    return BatonError(Code.TOOL_FAILED, f"no worker could be started: {cause}")


def settle(future: asyncio.Future[Any], result: object) -> None:
    if not future.done():
        future.set_result(result)


def ending_of(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"
