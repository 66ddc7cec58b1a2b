"""Blocking tools and the event loop: how each calls the other.

Every call has a thread of its own, so slow tools cannot starve quick ones, and it is a daemon, so
a stuck tool cannot block exit. A thread cannot be killed: once nobody waits for it, it runs on,
but is refused anything more from the loop.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from baton.core.errors import BatonError, Code

T = TypeVar("T")

_abandoned: contextvars.ContextVar[threading.Event] = contextvars.ContextVar("abandoned")


async def run_in_thread(function: Callable[[], T], name: str, room: threading.Semaphore) -> T:
    """The function's result. The thread holds one unit of `room` for as long as it lives."""
    result: Future[T] = Future()
    result.set_running_or_notify_cancel()
    abandoned = threading.Event()

    def run() -> None:
        _abandoned.set(abandoned)
        try:
            result.set_result(function())
        except StopIteration as error:  # No asyncio future can hold one.
            result.set_exception(RuntimeError(repr(error)))
        except BaseException as error:  # noqa: BLE001 - raised again in the caller
            result.set_exception(error)
        finally:
            room.release()

    if not room.acquire(blocking=False):
        raise BatonError(Code.OVERLOADED, "too many earlier calls of it are still running")
    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(run,), name=name, daemon=True).start()
    try:
        return await asyncio.wrap_future(result)
    finally:
        abandoned.set()


def run_on_loop(work: Coroutine[Any, Any, Any], loop: asyncio.AbstractEventLoop) -> Any:
    """Run `work` on `loop`. Async code gets an awaitable; blocking code waits for the result."""
    try:
        current = asyncio.get_running_loop()
    except RuntimeError:
        current = None
    if current is loop:
        return work
    if (abandoned := _abandoned.get(None)) and abandoned.is_set():
        work.close()
        raise BatonError(Code.TIMEOUT, "this tool call has timed out or was cancelled")
    result = asyncio.run_coroutine_threadsafe(work, loop)
    return result.result() if current is None else asyncio.wrap_future(result)
