"""What went wrong in a call, in words for a model or a person."""

import asyncio
import concurrent.futures
import os
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from traceback import TracebackException
from typing import TypeVar

from baton.core import limits
from baton.core.errors import BatonError, Code

T = TypeVar("T")

# A model cannot work around these, so they are not turned into an error for it to read.
_PASSED_ON = (Code.OUTCOME_UNKNOWN, Code.BUDGET_EXCEEDED)
_PLUMBING = (
    f"{Path(__file__).parents[1]}{os.sep}",
    f"{Path(asyncio.__file__).parent}{os.sep}",
    f"{Path(concurrent.futures.__file__).parent}{os.sep}",
    "<frozen importlib",
)
_CAUSED = "\n\nThe above exception was the direct cause of the following exception:\n\n"
_LINE_CHARS = limits.TRACEBACK_CHARS // 8


class Overdue(Exception):
    """The call has passed its tool's timeout."""


class WrongArguments(BatonError):
    """The call was not made."""

    def __init__(self, tool: str, problem: str) -> None:
        super().__init__(Code.TOOL_FAILED, f"wrong arguments for {tool}: {problem}")


def failure_of(tool: str, error: BaseException, traceback: str = "") -> BatonError:
    """The call's error, given what its tool raised."""
    if isinstance(error, WrongArguments):
        return error
    raised = error.code if isinstance(error, BatonError) else None
    code = raised if raised in _PASSED_ON else Code.TOOL_FAILED
    return BatonError(code, f"{tool} failed: {describe(error)}", traceback=traceback)


def first_of(error: BaseException) -> BaseException:
    """The error itself, or the first within a group."""
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def describe(error: BaseException) -> str:
    error = first_of(error)
    if isinstance(error, BatonError):
        return error.message
    with suppress(Exception):  # Its `__str__` is user code too.
        return f"{type(error).__name__}: {error}".removesuffix(": ")
    return type(error).__name__


def user_traceback(error: BaseException) -> str:
    """The error and its causes as Python prints them, without Baton's and asyncio's frames.

    It is empty if no other code was running. It may hold secrets: see `Secrets.clean`.
    """
    report = TracebackException.from_exception(error, lookup_lines=False)
    links = list(_links(report))
    for link in links:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(_PLUMBING)]
    own = "".join(report.format()).rstrip() if any(link.stack for link in links) else ""
    text = _CAUSED.join(filter(None, [_brought_along(error), own]))
    return _shortened(text.encode(errors="backslashreplace").decode())


def _links(report: TracebackException) -> Iterator[TracebackException]:
    waiting = [report]
    while waiting:
        yield (link := waiting.pop())
        waiting += filter(None, [link.__cause__, link.__context__, *(link.exceptions or ())])


def _brought_along(error: BaseException | None) -> str:
    """The traceback of the call in another process that led to this error, if one did."""
    seen = set()
    while error is not None and id(error) not in seen:
        if isinstance(error, BatonError) and error.traceback:
            return error.traceback
        seen.add(id(error))
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ if error.__suppress_context__ else error.__context__
    return ""


def _shortened(text: str) -> str:
    """It cuts only between words, since half of a secret would no longer be recognised."""
    lines = [
        line if len(line) <= _LINE_CHARS else re.sub(r"\S*$", "…", line[:_LINE_CHARS], count=1)
        for line in text.split("\n")
    ]

    def fitting(lines: list[str], chars: int) -> int:
        return sum(total <= chars for total in accumulate(len(line) + 1 for line in lines))

    if fitting(lines, limits.TRACEBACK_CHARS) < len(lines):
        # The end says what was raised. But it may be one long message, with the frames before it.
        half = limits.TRACEBACK_CHARS // 2 - 2
        lines[fitting(lines, half) : -fitting(lines[::-1], half)] = ["  …"]
    return "\n".join(lines)


async def in_time(
    tool: str,
    timeout_s: float,
    call: Awaitable[T],
    trace: Callable[[BaseException], str] = lambda _: "",
) -> T:
    """The result of a call that runs in this process. Raises BatonError or Overdue."""
    deadline = asyncio.timeout(timeout_s)
    try:
        async with deadline:
            return await call
    except (Exception, asyncio.CancelledError) as error:  # noqa: BLE001 - whatever a server causes
        task = asyncio.current_task()
        if task and task.cancelling():
            raise asyncio.CancelledError from None
        raise Overdue if deadline.expired() else failure_of(tool, error, trace(error)) from None
