"""Two ways for a coroutine to wait that asyncio lacks."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")


async def wait_at_most(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


class Once(Generic[T]):
    """Slow work that begins when it is first awaited, and again only if it has failed.

    Callers share one attempt, and one who gives up does not abandon it for the others.
    """

    def __init__(self, work: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._work = work
        self._attempt: asyncio.Task[T] | None = None

    async def result(self) -> T:
        attempt = self._attempt
        if attempt is None or (attempt.done() and (attempt.cancelled() or attempt.exception())):
            attempt = self._attempt = asyncio.create_task(self._work())
        return await asyncio.shield(attempt)

    async def reset(self) -> T | None:
        """Stop any attempt, and forget it. Gives its result if it had one."""
        attempt, self._attempt = self._attempt, None
        if attempt is None:
            return None
        attempt.cancel()
        [outcome] = await asyncio.gather(attempt, return_exceptions=True)
        return None if isinstance(outcome, BaseException) else outcome
