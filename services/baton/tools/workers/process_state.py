"""The parts of a process that one call could change for the next: streams, folder, environment."""

import asyncio
import io
import os
import resource
import signal
import socket
import sys
from contextlib import suppress
from functools import partial
from types import FrameType

CHANGES = frozenset({"os.chdir", "os.putenv", "os.unsetenv"})
"""The audit events of a change to the folder or the environment."""
INTERRUPT = signal.SIGUSR2
"""Raises CancelledError in a worker's main thread."""


class _Output(io.TextIOWrapper):
    """Printing never fails a call, whatever has been closed."""

    def write(self, text: str) -> int:
        with suppress(OSError):
            super().write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            super().flush()

    def close(self) -> None:
        self.flush()


def prepare() -> None:
    """Set up the process in which users' modules are about to be imported."""
    sys.stdout, sys.stderr = (
        _Output(
            io.FileIO(descriptor, "w", closefd=False),
            encoding=sys.stdout.encoding,
            errors="backslashreplace",
            line_buffering=True,
        )
        for descriptor in (1, 2)
    )
    # Some supervisors signal every process of a service. The executor says when these stop.
    signal.signal(signal.SIGTERM, lambda *_: None)


def leave_to_forks() -> None:
    """Let a tool's own forks, such as those of `multiprocessing`, be terminated as usual."""
    os.register_at_fork(after_in_child=partial(signal.signal, signal.SIGTERM, signal.SIG_DFL))


def become_worker(end: socket.socket) -> None:
    """Set up a process that is about to make tools' calls, given its socket to the executor."""

    def interrupt(*_: object) -> None:
        raise asyncio.CancelledError

    leave_to_forks()
    os.register_at_fork(after_in_child=end.close)
    signal.signal(INTERRUPT, interrupt)


def end_if_forked(worker_pid: int) -> None:
    """A tool's `os.fork` returns twice."""
    if os.getpid() != worker_pid:
        os._exit(0)


def peak_bytes() -> int:
    """The most memory that this process has held."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def is_importing(frame: FrameType | None) -> bool:
    """Whether that frame is within the import of a module."""
    while frame and frame.f_code.co_filename != "<frozen importlib._bootstrap>":
        frame = frame.f_back
    return frame is not None


class ProcessState:
    """As they were when the worker began."""

    def __init__(self) -> None:
        self._streams = sys.stdout, sys.stderr
        self._descriptors = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        self._before: object = None

    def audit(self, event: str, _: object) -> None:
        """An audit hook. What a module sets up while it is imported is meant to last."""
        if event in CHANGES and not is_importing(sys._getframe()):
            self._before = self._before or _place()

    def restore(self) -> bool:
        """False if the worker is unfit for another call.

        A changed folder or environment cannot just be put back, since the module may remember that
        it has made the change.
        """
        for stream in self._streams:
            stream.flush()
        sys.stdout, sys.stderr = self._streams
        os.umask(self._umask)
        before, self._before = self._before, None
        try:
            for descriptor, original in self._descriptors.items():
                os.dup2(original, descriptor)
            return before is None or before == _place()
        except OSError:
            return False


def _place() -> object:
    return os.stat(".").st_ino, dict(os.environ)  # noqa: PTH116
