"""A worker process: makes the calls that the executor sends.

An event loop in a second thread talks to the executor and runs async tools. Blocking tools run in
the main thread, where a signal can interrupt them.

It says ["ready", pid]. To ["call" or "check", id, shared, tool, args, context] it replies
["returned", id, value, seconds], ["failed", id, error], or ["stopped", id] if it was sent
["cancel", id] or the call cannot share. ["spent"] before a reply means that it takes no more calls.
A context's method is ["ask", id, number, method, args], and gets ["answer", number, value, error].
"""

import asyncio
import io
import itertools
import os
import queue
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast

from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.tools.failures import failure_of, user_traceback
from baton.tools.loading import Loaded
from baton.tools.python import Function
from baton.tools.tool import Host, ToolContext
from baton.tools.workers import inheritance, process_state, programs
from baton.tools.workers.channel import Channel, pack_error, unpack_error

P = ParamSpec("P")
T = TypeVar("T")

_PROGRAM_STARTS = {"os.exec", "os.fork", "os.posix_spawn", "os.system", "subprocess.Popen"}
_WATCHED = process_state.CHANGES | _PROGRAM_STARTS
_PULSE_S = 0.5


@dataclass(slots=True)
class _RunningCall:
    number: int
    shared: bool
    task: asyncio.Task[None] = field(init=False)
    began: float = field(default_factory=time.monotonic)
    stopping: bool = False
    threads: set[Future[Any]] = field(default_factory=set)
    """What it has running outside the event loop."""


_current: ContextVar[_RunningCall | None] = ContextVar("call", default=None)


class _Threads(ThreadPoolExecutor):
    """For `asyncio.to_thread`. A call has not stopped while its threads go on."""

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        return _attach(super().submit(fn, *args, **kwargs))


def _attach(work: Future[T]) -> Future[T]:
    if call := _current.get():
        call.threads.add(work)
        work.add_done_callback(call.threads.discard)
    return work


def serve(end: socket.socket, loaded: Loaded, files: Sequence[io.IOBase]) -> None:
    """What the fork server's child does."""
    Worker(end, loaded.tools, files).serve()


class Worker:
    """`files` are flushed after each call, so that killing the worker loses no earlier call's."""

    def __init__(
        self, end: socket.socket, functions: Mapping[str, Function], files: Sequence[io.IOBase]
    ) -> None:
        self._end, self._functions, self._files = end, functions, files
        self._pid = os.getpid()
        self._channel = Channel(self._hear)
        self._process_state = process_state.ProcessState()
        self._calls: dict[int, _RunningCall] = {}
        self._questions: dict[int, asyncio.Future[Json]] = {}
        self._question_numbers = itertools.count()
        self._blocking: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]
        self._blocking = queue.SimpleQueue()
        self._loop = asyncio.SelectorEventLoop()  # uvloop's programs would raise no audit event.
        self._loop.set_default_executor(_Threads())
        self._shared = False

    def serve(self) -> None:
        """Returns once the executor has let go."""
        process_state.become_worker(self._end)
        sys.addaudithook(self._audit)
        threading.Thread(target=self._run_loop, name="baton", daemon=True).start()
        while work := self._next_blocking():
            function, result = work
            try:
                settle = partial(result.set_result, function())
            except StopIteration as error:  # No asyncio future can hold one.
                settle = partial(result.set_exception, RuntimeError(repr(error)))
            except BaseException as error:  # noqa: BLE001 - raised again in the call's task
                settle = partial(result.set_exception, error)
            process_state.end_if_forked(self._pid)
            settle()

    def _next_blocking(self) -> tuple[Callable[[], Any], Future[Any]] | None:
        """Meanwhile, end a shared worker whose event loop one call keeps from all the others."""
        missed, beat = 0, threading.Event()
        while missed * _PULSE_S < limits.TOOL_BLOCKED_LOOP_S:
            # A shared worker is woken by its first call, and never has blocking work.
            with suppress(queue.Empty):
                return self._blocking.get(timeout=_PULSE_S if self._shared else None)
            missed = 0 if beat.is_set() else missed + 1
            beat.clear()
            self._loop.call_soon_threadsafe(beat.set)
        os._exit(1)

    def _run_loop(self) -> None:
        try:
            asyncio.set_event_loop(self._loop)
            connecting = self._loop.create_unix_connection(lambda: self._channel, sock=self._end)
            self._loop.run_until_complete(connecting)
            self._channel.send("ready", self._pid)
            while True:
                # From a task that a tool made. Whoever awaits that task gets them too.
                with suppress(KeyboardInterrupt, SystemExit):
                    self._loop.run_forever()
        finally:
            os._exit(1)

    def _hear(self, kind: str, *details: Any) -> None:
        match kind:
            case "call" | "check":
                number, shared, name, args, context = details
                call = self._calls[number] = _RunningCall(number, shared)
                work = self._perform(call, self._functions[name], args, context, kind == "check")
                call.task = self._loop.create_task(work)
                if shared and not self._shared:
                    self._shared = True
                    self._blocking.put((int, Future()))
            case "cancel" if details[0] in self._calls:
                # Not now: a task that is cancelled before its first step would never reply.
                self._loop.call_soon(_stop, self._calls[details[0]])
            case "answer" if question := self._questions.get(details[0]):
                _, value, error = details
                if error and not question.done():
                    question.set_exception(unpack_error(error))
                elif not question.done():
                    question.set_result(value)
            case "closed" if self._calls:
                began = min(call.began for call in self._calls.values())
                programs.kill(self._pid, programs.started_by(self._pid, began))
            case "closed":
                self._blocking.put(None)

    async def _perform(
        self, call: _RunningCall, function: Function, args: Json, facts: Json, only_check: bool
    ) -> None:
        _current.set(call)
        reply: tuple[Json, ...]
        try:
            arguments, result = function.parse(args), None
            if not only_check:
                host = cast(Host, _RemoteHost(partial(self._ask, call)))
                context = facts and ToolContext(**facts, _host=host)
                result = await function.call(arguments, context, self._in_main_thread)
            reply = "returned", call.number, result, time.monotonic() - call.began
        except BaseException as error:  # noqa: BLE001 - user code
            failure = failure_of(function.spec.name, error, user_traceback(error))
            reply = "failed", call.number, pack_error(failure)
        process_state.end_if_forked(self._pid)
        if call.stopping:
            reply = "stopped", call.number
            await asyncio.gather(
                *map(asyncio.wrap_future, call.threads.copy()), return_exceptions=True
            )
        del self._calls[call.number]
        inheritance.flush(self._files)
        if not self._calls and (not self._process_state.restore() or call.threads):
            self._channel.send("spent")
        self._channel.send(*reply)

    async def _in_main_thread(self, function: Callable[[], T]) -> T:
        result: Future[T] = _attach(Future())
        result.set_running_or_notify_cancel()
        self._blocking.put((partial(copy_context().run, function), result))
        try:
            return await asyncio.wrap_future(result)
        finally:
            if not result.done():
                signal.pthread_kill(threading.main_thread().ident or 0, process_state.INTERRUPT)

    async def _ask(self, call: _RunningCall, method: str, arguments: Json) -> Json:
        if call.stopping or call.number not in self._calls:
            raise BatonError(Code.TIMEOUT, "this tool call has ended")
        number = next(self._question_numbers)
        self._channel.send("ask", call.number, number, method, arguments)
        self._questions[number] = self._loop.create_future()
        try:
            return await self._questions[number]
        finally:
            del self._questions[number]

    def _audit(self, event: str, arguments: object) -> None:
        """Send a call away before it does what is safe only in a worker of its own."""
        # What a module sets up while it is imported is meant to last.
        if event not in _WATCHED or process_state.is_importing(sys._getframe()):
            return
        if not self._shared:
            self._process_state.audit(event, arguments)
        elif (call := _current.get()) and call.number in self._calls:
            self._loop.call_soon_threadsafe(_stop, call)
            call.stopping = True
            raise asyncio.CancelledError
        else:  # There is no telling whose it is, so all must go.
            os._exit(1)


class _RemoteHost:
    """The methods of the executor's host that a context offers."""

    def __init__(self, ask: Callable[[str, Json], Any]) -> None:
        self._ask = ask

    async def generate(
        self, messages: Sequence[Json], *, model: str, schema: Json, params: Mapping[str, Json]
    ) -> Json:
        arguments = {"messages": messages, "model": model, "schema": schema, "params": {**params}}
        return await self._ask("generate", arguments)

    async def remember(self, text: str, key: str) -> None:
        await self._ask("remember", {"text": text, "key": key})

    async def recall(self, query: str, k: int) -> Json:
        return await self._ask("recall", {"query": query, "k": k})


def _stop(call: _RunningCall) -> None:
    call.stopping = True
    call.task.cancel()
