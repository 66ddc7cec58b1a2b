"""A worker that runs functions: async ones on one event loop, and blocking ones in threads.

It says ["ready", pid]. ["run", id, function, facts] ends with ["ended", id, output, error, scores],
which ["stop", id] hastens. Meanwhile the function says ["ask", id, number, method, arguments], and
gets ["answer", id, number, value, error]. To ["idle?", id] it replies ["idle", id, whether].
`watchdog` adds ["beat", bytes] and ["blocked", id].

A thread of its own listens to the executor, so answers get through even to a function that blocks
the event loop.
"""

import asyncio
import inspect
import io
import json
import os
import socket
import sys
import threading
import urllib.request
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context as Variables
from typing import Any, TypeVarTuple
from weakref import WeakSet

from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.functions.context import Context, current
from baton.functions.direct_calls import divert
from baton.functions.run import Run, as_json, is_parked
from baton.functions.watchdog import watch
from baton.tools.declarations import intercepted
from baton.tools.failures import describe, first_of, user_traceback
from baton.tools.loading import Loaded
from baton.tools.workers import inheritance, process_state, programs
from baton.tools.workers.channel import encode, pack_error, unpack_error

Arguments = TypeVarTuple("Arguments")

_OUTPUT = "what it returned"


def serve(end: socket.socket, loaded: Loaded, files: Sequence[io.IOBase]) -> None:
    """What the fork server's child does."""
    process_state.leave_to_forks()
    with intercepted(divert):
        Worker(end, loaded, files, on_stuck=lambda: programs.kill(os.getpid())).serve(os.getpid())


class _Loop(asyncio.SelectorEventLoop):
    """Knows which run each task and timer belongs to."""

    def __init__(self) -> None:
        super().__init__()
        self._connections = WeakSet[asyncio.Transport]()
        # Python's few would all be taken by the first tasks whose tools wait for a person.
        self.set_default_executor(ThreadPoolExecutor(limits.FUNCTION_THREADS))

    async def create_connection(self, *args: Any, **options: Any) -> Any:
        transport, protocol = await super().create_connection(*args, **options)
        self._connections.add(transport)
        return transport, protocol

    def disconnect(self) -> None:
        """A client that nobody closed would try to when it is collected, with this loop gone."""
        for transport in list(self._connections):
            transport.abort()

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task = super().create_task(coro, **options)
        if run := _run_in(options.get("context")):
            run.tasks.add(task)
        return task

    def call_at(
        self,
        when: float,
        callback: Callable[[*Arguments], object],
        *args: *Arguments,
        context: Variables | None = None,
    ) -> asyncio.TimerHandle:
        timer = super().call_at(when, callback, *args, context=context)
        if run := _run_in(context):
            run.add_timer(timer)
        return timer


def _run_in(variables: Variables | None) -> Run | None:
    run = current.get() if variables is None else variables.get(current)
    return run if isinstance(run, Run) else None


class Worker:
    """`on_stuck` is called if the executor lets go while a function is still running."""

    def __init__(
        self,
        end: socket.socket,
        loaded: Loaded,
        files: Sequence[io.IOBase] = (),
        on_stuck: Callable[[], None] = lambda: None,
    ) -> None:
        self._end, self._functions, self._files = end, loaded.workflows, files
        self._tools = {tool.declaration: tool for tool in loaded.tools.values()}
        self._on_stuck = on_stuck
        self._pid = os.getpid()
        self._loop = _Loop()
        self._runs: dict[int, Run] = {}
        self._main_tasks: set[asyncio.Task[None]] = set()
        self._sending = threading.Lock()
        self._closed = threading.Event()
        self._earlier_threads: set[threading.Thread] = set()

    def serve(self, known_as: int) -> None:
        """Runs the event loop. Returns once the executor has let go."""
        _bypass_proxies()
        listener = threading.Thread(target=self._listen, name="baton", daemon=True)
        self._loop_thread = threading.get_ident()
        watching = self._loop, self._loop_thread, self._owner_of, self._send, self._closed
        watchdog = threading.Thread(target=watch, args=watching, name="baton", daemon=True)
        self._earlier_threads = {*threading.enumerate(), listener, watchdog}
        listener.start()
        watchdog.start()
        self._send("ready", known_as)
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            while not self._closed.is_set():
                # From a task that a function made. Whoever awaits that task gets them too.
                with suppress(KeyboardInterrupt, SystemExit):
                    runner.get_loop().run_forever()
            self._loop.disconnect()

    def _send(self, *message: Json) -> None:
        data = encode(*message)
        if os.getpid() != self._pid:  # A function's own fork.
            os._exit(0)
        with self._sending, suppress(OSError):
            self._end.sendall(data)

    def _listen(self) -> None:
        with suppress(OSError, ValueError), self._end.makefile("rb") as lines:
            for line in lines:
                self._hear(*json.loads(line))
        if self._runs:
            self._on_stuck()
        for run in list(self._runs.values()):
            self._stop(run)
        self._closed.set()
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _hear(self, kind: str, number: int, *details: Any) -> None:
        run = self._runs.get(number)
        match kind:
            case "run":
                self._start(number, *details)
            case "answer" if run:
                question, value, error = details
                run.answer(question, value, error and unpack_error(error))
            case "stop" if run:
                self._stop(run)
            case "idle?" if run:
                self._send("idle", number, self._is_idle(run))

    def _start(self, number: int, name: str, facts: Json) -> None:
        run = self._runs[number] = Run(number, self._send, self._tools, self._functions)
        function, context = self._functions[name], Context(**facts, _link=run)
        variables = Variables()
        variables.run(current.set, run)
        if inspect.iscoroutinefunction(inspect.unwrap(function)):
            work = self._run_async(run, function, context)
            self._loop.call_soon_threadsafe(self._create_task, work, context=variables)
        else:
            arguments = self._run_blocking, run, function, context
            run.thread = threading.Thread(target=variables.run, args=arguments, daemon=True)
            run.thread.start()

    def _create_task(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work)
        self._main_tasks.add(task)  # The loop holds tasks only weakly.
        task.add_done_callback(self._main_tasks.remove)

    async def _run_async(self, run: Run, function: Callable[..., Any], context: Context) -> None:
        try:
            output = None if run.is_over else as_json(await function(context), _OUTPUT)
        except BaseException as error:  # noqa: BLE001 - user code
            self._finish(run, error=error)
        else:
            self._finish(run, output)

    def _run_blocking(self, run: Run, function: Callable[..., Any], context: Context) -> None:
        try:
            with run.interruption.allowed():
                output = as_json(function(context), _OUTPUT)
        except BaseException as error:  # noqa: BLE001 - user code
            self._finish(run, error=error)
        else:
            self._finish(run, output)

    def _finish(self, run: Run, output: Json = None, error: BaseException | None = None) -> None:
        run.end()
        self._cancel_tasks(run)
        inheritance.flush(self._files)
        del self._runs[run.number]
        self._send("ended", run.number, output, error and pack_error(_failure(error)), run.scores)

    def _stop(self, run: Run) -> None:
        run.end()
        run.interruption.request()
        self._cancel_tasks(run)

    def _cancel_tasks(self, run: Run) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(lambda: [task.cancel() for task in list(run.tasks)])

    def _is_idle(self, run: Run) -> bool:
        """Whether nothing is in sight, but for Baton's answers, that could move the function on."""
        if run.has_timers():
            return False
        suspects = set(threading.enumerate()) - self._earlier_threads
        # There is no telling whom the rest work for.
        suspects -= {other.thread for other in self._runs.copy().values() if other is not run}
        frames = sys._current_frames()
        if asyncio.current_task(self._loop) in run.tasks:
            return is_parked(frames.get(self._loop_thread))
        return all(is_parked(frames.get(thread.ident or 0)) for thread in suspects)

    def _owner_of(self, task: asyncio.Task[object]) -> int | None:
        return next((run.number for run in list(self._runs.values()) if task in run.tasks), None)


def _failure(error: BaseException) -> BatonError:
    cause = first_of(error)
    code = cause.code if isinstance(cause, BatonError) else Code.CODE_FAILED
    return BatonError(code, describe(error), traceback=user_traceback(error))


def _bypass_proxies() -> None:
    """Or a client would send `ctx.openai`'s requests, and their key, to a proxy."""
    proxies = urllib.request.getproxies_environment()
    if proxies.keys() & {"http", "all"} and "127.0.0.1" not in (exempt := proxies.get("no", "")):
        os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"127.0.0.1,{exempt}".rstrip(",")
