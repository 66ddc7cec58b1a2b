"""A hop's working time, which stands still while its batch is paused."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    """Stopping it also holds off the timeouts that run on it."""

    def __init__(self) -> None:
        self._began = time.monotonic()
        self._stops = 0
        self._stopped_at = 0.0
        self._timeouts: dict[asyncio.Timeout, float | None] = {}
        """Each with the time that it had left when the clock stopped."""

    @property
    def seconds(self) -> float:
        return (self._stopped_at if self._stops else time.monotonic()) - self._began

    def add(self, seconds: float) -> None:
        """Count time that the hop spent before it was started over."""
        self._began -= seconds

    @contextmanager
    def running(self, timeout: asyncio.Timeout) -> Iterator[None]:
        self._timeouts[timeout] = None
        try:
            yield
        finally:
            del self._timeouts[timeout]

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Blocks may overlap."""
        if not self._stops:
            self._stop()
        self._stops += 1
        try:
            yield
        finally:
            self._stops -= 1
            if not self._stops:
                self._start()

    def _stop(self) -> None:
        self._stopped_at, now = time.monotonic(), asyncio.get_running_loop().time()
        for timeout in self._timeouts:
            if (when := timeout.when()) is not None and when > now:
                self._timeouts[timeout] = when - now
                timeout.reschedule(None)

    def _start(self) -> None:
        self._began += time.monotonic() - self._stopped_at
        now = asyncio.get_running_loop().time()
        for timeout, left_s in self._timeouts.items():
            if left_s is not None and timeout.when() is None:
                self._timeouts[timeout] = None
                timeout.reschedule(now + left_s)
