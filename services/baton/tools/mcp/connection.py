"""One connection to an MCP server.

The SDK's contexts must be left by the task that entered them, and cancel that task when their
transport breaks. So a task of its own holds each connection, and callers only borrow the client.
"""

import asyncio
import os
import shutil
import sys
import threading
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from pathlib import Path

import httpx2
import structlog
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from baton.config.proxies import proxy_for
from baton.config.tools import McpServer
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.tools.failures import first_of
from baton.tools.secrets import Secrets, expand, proxy_variables

log = structlog.get_logger()

_WATCHDOG = Path(__file__).with_name("watchdog.py")
_LAST_WORDS_LINES = 5
_LAST_WORDS_WAIT_S = 1.0


class McpConnection:
    """Starts connecting when it is made, and stays connected until closed or broken."""

    def __init__(self, name: str, config: McpServer, folder: Path, secrets: Secrets) -> None:
        self._name, self._config, self._folder, self._secrets = name, config, folder, secrets
        self._client: Client | None = None
        self._borrowers = 0
        self._retired = False
        self._cause = "the connection was closed"
        self._stderr: deque[str] = deque(maxlen=_LAST_WORDS_LINES)
        self._settled = asyncio.Event()
        self._closing = asyncio.Event()
        self._deadline = asyncio.timeout(limits.MCP_CONNECT_TIMEOUT_S)
        self.holder = asyncio.create_task(self._hold(), name=f"mcp {name}")
        """Done once the connection is over, and any process gone."""

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[Client]:
        """The connected client. Raises TOOL_FAILED with the cause if there is none."""
        self._borrowers += 1
        try:
            await self._settled.wait()
            if self._client is None:
                cause = "\n".join([self._cause, *self._stderr])
                raise BatonError(Code.TOOL_FAILED, f"no connection to the server: {cause}")
            yield self._client
        finally:
            self._borrowers -= 1
            if self._retired:
                self.retire()

    def retire(self) -> None:
        """Close once the calls in flight have ended, since some of them may yet be answered."""
        self._retired = True
        if not self._borrowers:
            self.close()

    def close(self) -> None:
        """Begin to disconnect."""
        if not self._settled.is_set() and not self._closing.is_set():
            self.holder.cancel()
        self._closing.set()

    async def _hold(self) -> None:
        try:
            async with self._deadline, self._open() as self._client:
                self._deadline.reschedule(None)
                self._settled.set()
                await self._closing.wait()
        except Exception as error:  # noqa: BLE001 - the edge of this task; callers get the cause
            cause = first_of(error)
            late = f"no answer within {limits.MCP_CONNECT_TIMEOUT_S:g} s"
            self._cause = late if self._deadline.expired() else str(cause) or type(cause).__name__
        finally:
            self._client = None
            self._settled.set()

    def _open(self) -> AbstractAsyncContextManager[Client]:
        return self._over_http(self._config.url) if self._config.url else self._over_stdio()

    @asynccontextmanager
    async def _over_http(self, url: str) -> AsyncIterator[Client]:
        # The toolbox times each call, however long the server is silent.
        timeout = httpx2.Timeout(None, connect=limits.MCP_CONNECT_TIMEOUT_S)
        route = httpx2.AsyncHTTPTransport(
            proxy=proxy_for(url), limits=httpx2.Limits(max_connections=None)
        )
        headers = expand(self._config.headers)
        async with httpx2.AsyncClient(headers=headers, timeout=timeout, transport=route) as http:
            transport = streamable_http_client(
                url,
                http_client=http,
                max_sse_event_size=2 * limits.MAX_VALUE_BYTES,
                keep_open_on_network_error=True,
            )
            async with Client(transport, validate_tool_results=False) as client:
                yield client

    @asynccontextmanager
    async def _over_stdio(self) -> AsyncIterator[Client]:
        program, *arguments = self._config.command
        environment = proxy_variables() | expand(self._config.env)
        command = [_locate(program, self._folder, environment), *arguments]
        if os.name == "posix":
            command = [sys.executable, "-I", "-S", str(_WATCHDOG), str(os.getpid()), *command]
        server = StdioServerParameters(
            command=command[0], args=command[1:], env=environment, cwd=self._folder
        )
        read_end, write_end = os.pipe()
        reader = threading.Thread(target=self._read_stderr, args=(read_end,), daemon=True)
        reader.start()
        async with AsyncExitStack() as stack:
            stack.push_async_callback(asyncio.to_thread, reader.join, _LAST_WORDS_WAIT_S)
            transport = stdio_client(server, stack.enter_context(os.fdopen(write_end, "w")))
            yield await stack.enter_async_context(Client(transport, validate_tool_results=False))

    def _read_stderr(self, descriptor: int) -> None:
        """Passed straight through, a server's own log could show the secrets that it was given."""
        with os.fdopen(descriptor, errors="replace") as stderr:
            while line := stderr.readline(limits.MIB):
                line = self._secrets.hide_in_error(line.rstrip())[: limits.TOOL_ERROR_CHARS]
                self._stderr.append(line)
                log.debug("an MCP server said", server=self._name, line=line)


def _locate(program: str, folder: Path, environment: dict[str, str]) -> str:
    """A path from `folder`, or a name on PATH or installed in Baton's own environment."""
    search_path = environment.get("PATH", os.environ.get("PATH", os.defpath))
    search_path += os.pathsep + str(Path(sys.executable).parent)
    found = shutil.which(str(folder / program) if os.sep in program else program, path=search_path)
    if found is None:
        raise FileNotFoundError(f"the program {program} was not found")
    return found
