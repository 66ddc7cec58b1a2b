"""The worker of a `line.Line`: makes blocking calls one after another, in its only thread.

It is first sent the socket of its tickets, and says ["ready", pid]. It makes a call, which is
[id, tool, args], only once it has read a ticket with that id. It replies
["returned", id, value, seconds] or ["failed", id, error, seconds].
"""

import asyncio
import io
import json
import os
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import suppress

from baton.core.jsonvalue import Json
from baton.tools.failures import failure_of, user_traceback
from baton.tools.loading import Loaded
from baton.tools.python import Function
from baton.tools.workers import inheritance, process_state
from baton.tools.workers.channel import TICKET_BYTES, encode, pack_error


def serve(end: socket.socket, loaded: Loaded, files: Sequence[io.IOBase]) -> None:
    """What the fork server's child does."""
    pid, state = os.getpid(), process_state.ProcessState()
    with suppress(asyncio.CancelledError, ConnectionError):
        _, [descriptor], _, _ = socket.recv_fds(end, 1, 1)
        os.set_inheritable(descriptor, False)
        process_state.become_worker(end)
        sys.addaudithook(state.audit)
        calls, runner = map(json.loads, end.makefile("rb")), asyncio.Runner()
        end.sendall(encode("ready", pid))
        while ticket := os.read(descriptor, TICKET_BYTES):
            number = int.from_bytes(ticket)
            call = next((each for each in calls if each[0] == number), None)
            if call is None:
                return
            began = time.monotonic()
            outcome, result = _make(loaded.tools[call[1]], call[2], runner)
            process_state.end_if_forked(pid)
            inheritance.flush(files)
            is_fit = state.restore()
            end.sendall(encode(outcome, number, result, time.monotonic() - began))
            if not is_fit:
                return


def _make(function: Function, args: Json, runner: asyncio.Runner) -> tuple[str, Json]:
    try:
        return "returned", function.call_here(function.parse(args), runner)
    except BaseException as error:  # noqa: BLE001 - user code
        return "failed", pack_error(failure_of(function.spec.name, error, user_traceback(error)))
