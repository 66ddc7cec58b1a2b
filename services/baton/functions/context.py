"""What the author of a Python workflow sees: the decorator and the context. Quick to import."""

import asyncio
import inspect
import math
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol, SupportsFloat, TypeVar

from baton.core.jsonvalue import Json
from baton.tools.declarations import declare_workflow, module_name, workflow_name, workflow_of

F = TypeVar("F", bound=Callable[..., Any])


class Link(Protocol):
    """One run of a function, as its context reaches the executor."""

    scores: dict[str, float]
    workflows: Mapping[str, Callable[..., Any]]

    def ask(self, method: str, **arguments: object) -> Future[Json]: ...


current: ContextVar[Link | None] = ContextVar("run", default=None)
"""The run that a direct call of a tool belongs to."""
recording = ContextVar("inside ctx.record", default=False)


def workflow(function: F, /) -> F:
    """Make a function, async or blocking, a workflow. It is given a `Context`.

    What it returns is the task's output. After a crash it runs again from the top, and the calls
    that it had finished are answered from its journal.
    """
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise TypeError("a workflow is a function that takes one argument, its Context") from None
    declare_workflow(function)
    return function


def reference_to(function: Callable[..., Any]) -> str:
    """MODULE:NAME, as workflows and commands refer to it."""
    if not workflow_of(function):
        name = getattr(function, "__name__", function)
        raise TypeError(f"{name} is not a workflow: put @baton.workflow above it")
    return f"{module_name(function)}:{workflow_name(function)}"


@dataclass(frozen=True, kw_only=True)
class Context:
    """A workflow's task, and its ways to do things durably.

    Async code awaits the methods, and blocking code just calls them. Each step takes the options
    that it has in YAML, and raises BatonError if it fails. Text is never read as a template. Two
    more options are `name`, for the trail, and `given`, a dict that code and checks can read.
    """

    input: Json
    trial: int
    """Which of its row's independent runs the task is, from 0."""
    task_id: str
    tenant: str
    openai: dict[str, Any] = field(repr=False)
    """The `base_url` and `api_key` of a chat-completions endpoint that belongs to this task.

    The key works only while this run of the function lasts. A client that times out and asks again
    causes no second call. With `stream=True`, tool calls and the stream's end wait for the commit,
    and a replay gets the text in one chunk.
    """
    _link: Link = field(repr=False)

    def prompt(self, prompt: str | Sequence[Json], /, **options: Any) -> Any:
        """Ask a model, with text or chat messages. Gives text, or a value of the `schema`."""
        return self._step(options, prompt=prompt)

    def tool(self, tool: str, /, args: Mapping[str, Any] | None = None, **options: Any) -> Any:
        """Call the tool of that name, such as "shop.refund"."""
        return self._step(options, tool=tool, args=args or {})

    def code(self, code: str, /, **options: Any) -> Any:
        """Run Python in the sandbox. Gives what it sets `output` to."""
        return self._step(options, code=code)

    def dialogue(self, dialogue: Mapping[str, Any], /, **options: Any) -> Any:
        """Let models talk."""
        return self._step(options, dialogue=dialogue)

    def goal(self, goal: str, /, **options: Any) -> Any:
        """Have the planner work out a subtask."""
        return self._step(options, goal=goal)

    def ask(self, question: str, /, **options: Any) -> Any:
        """Wait for a person's answer."""
        return self._step(options, ask=question)

    def workflow(
        self,
        workflow: Callable[..., Any] | str | os.PathLike[str] | Mapping[str, Json],
        /,
        input: Json = None,
        **options: Any,
    ) -> Any:
        """Run another: a function, a file beside the calling module, or a registered name."""
        named: object = os.fspath(workflow) if isinstance(workflow, os.PathLike) else workflow
        step = {
            "workflow": self._reference_to(named) if callable(named) else named,
            "input": {} if input is None else input,
        }
        folder = Path(sys._getframe(1).f_globals.get("__file__", "notebook")).absolute().parent
        return ask(self._link, "step", written=options | step, folder=str(folder))

    def sleep(self, duration: float | str | timedelta, /) -> Any:
        """Wait at least that long, through any crash: seconds, or "30s", "5m", "2h", "3d"."""
        if isinstance(duration, timedelta):
            duration = duration.total_seconds()
        # A deadline that has passed gives a negative number.
        return self._step({}, sleep=duration if isinstance(duration, str) else max(duration, 1e-6))

    def record(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a function once, and keep its result as JSON: for clocks, randomness and reads.

        A call is known by the function's code, its arguments and what it closes over. Data and
        objects of your own classes count by value, and a library's client by its type alone. A
        replay skips the function, so it must only return a value: it cannot call a tool or a step,
        and an exception is not kept. The result is stored in the trail, so read credentials
        elsewhere.
        """
        from baton.tools.fingerprints import identify, surroundings

        ignored = self.task_id, *self.openai.values()
        request = {
            "request": identify(function, args, kwargs, ignoring=ignored),
            "surroundings": surroundings(function, args, kwargs),
        }
        if _is_async():
            return self._record(request, lambda: function(*args, **kwargs))
        key, is_kept, value = self._link.ask("recall", **request).result()
        if is_kept:
            return value
        with _recording():
            value = function(*args, **kwargs)
        return self._link.ask("keep", key=key, value=value).result()

    def score(self, name: str, value: float) -> None:
        """Set one of the task's scores. True is 1. It is not awaited."""
        if not (isinstance(name, str) and name.isidentifier()):
            raise ValueError(f"a score's name is letters, digits and _, not {name!r}")
        if not (isinstance(value, SupportsFloat) and math.isfinite(value)):
            raise ValueError(f"the score {name} must be a finite number or a bool, not {value!r}")
        self._link.scores[name] = float(value)

    def _step(self, options: dict[str, Any], **kind: object) -> Any:
        return ask(self._link, "step", written=options | kind)

    def _reference_to(self, function: Callable[..., Any]) -> str:
        reference = reference_to(function)
        loaded = self._link.workflows.get(reference.replace(":", "."), function)
        if workflow_of(loaded) is not workflow_of(function):
            raise ValueError(f"another workflow is called {reference} too: give each its own name")
        return reference

    async def _record(self, request: Mapping[str, str], compute: Callable[[], Any]) -> Json:
        key, is_kept, value = await ask(self._link, "recall", **request)
        if is_kept:
            return value
        with _recording():
            if inspect.isawaitable(value := compute()):
                value = await value
        return await ask(self._link, "keep", key=key, value=value)


def ask(link: Link, method: str, **arguments: object) -> Any:
    """Async code gets a coroutine, and blocking code waits for the answer."""

    async def answer() -> Json:
        return await asyncio.wrap_future(link.ask(method, **arguments))

    return answer() if _is_async() else link.ask(method, **arguments).result()


@contextmanager
def _recording() -> Iterator[None]:
    token = recording.set(True)
    try:
        yield
    finally:
        recording.reset(token)


def _is_async() -> bool:
    return asyncio._get_running_loop() is not None
