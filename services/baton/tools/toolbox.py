"""The tools that one executor serves, and the one way to call them."""

import asyncio
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from baton.config.settings import Settings
from baton.core import jsonvalue, limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.tools import builtin
from baton.tools.python import PythonTool, load_module
from baton.tools.secrets import Secrets
from baton.tools.tool import ToolContext, ToolSpec

# A model cannot work around these, so they are not turned into an error for it to read.
_PASSED_ON = (Code.OUTCOME_UNKNOWN, Code.BUDGET_EXCEEDED)


class Tool(Protocol):
    """A Python function or one tool of an MCP server."""

    spec: ToolSpec
    takes_context: bool

    def parse(self, args: Json) -> dict[str, Any]:
        """Valid arguments for `invoke`. Raises ValueError."""

    async def invoke(self, arguments: dict[str, Any], context: ToolContext | None) -> Json:
        """Make the call. There is a context if it takes one."""


class Toolbox:
    """Validates, times and cleans every call. Policy is the caller's duty."""

    def __init__(self, tools: Iterable[Tool], secrets: Secrets) -> None:
        self._secrets = secrets
        self._tools: dict[str, Tool] = {}
        for tool in tools:
            if self._tools.setdefault(tool.spec.name, tool) is not tool:
                raise BatonError(Code.INVALID_CONFIG, f"two tools are named {tool.spec.name}")
        self.specs: Mapping[str, ToolSpec] = {n: tool.spec for n, tool in self._tools.items()}

    def takes_context(self, name: str) -> bool:
        """A context holds the task's input, which is worth fetching only for a tool that looks."""
        return self._tools[name].takes_context

    def bind(self, name: str, args: Json) -> Callable[[ToolContext | None], Awaitable[Json]]:
        """A call, ready to be made once. Raises TOOL_FAILED unless the tool takes these arguments.

        The call raises TOOL_FAILED or TIMEOUT, in words for a model; OUTCOME_UNKNOWN if it is not
        safe to repeat and may have taken effect; BUDGET_EXCEEDED if the context raised it.
        """
        tool = self._tools.get(name)
        if tool is None:
            raise self._error(Code.TOOL_FAILED, f"there is no tool named {name}")
        if not isinstance(args, dict):
            raise self._error(Code.TOOL_FAILED, f"the arguments of {name} must be a JSON object")
        try:
            return partial(self._call, tool, tool.parse(args))
        except Exception as error:  # noqa: BLE001 - validators are user code too
            raise self._error(Code.TOOL_FAILED, f"wrong arguments for {name}: {error}") from None

    async def _call(
        self, tool: Tool, arguments: dict[str, Any], context: ToolContext | None
    ) -> Json:
        deadline = asyncio.timeout(tool.spec.timeout_s)
        try:
            async with deadline:
                result = await tool.invoke(arguments, context)
        except (Exception, SystemExit, asyncio.CancelledError) as error:  # noqa: BLE001 - user code
            task = asyncio.current_task()
            if task and task.cancelling():
                raise asyncio.CancelledError from None
            # From None: a logged traceback would show the cause with its secrets.
            raise self._failure(tool.spec, error, timed_out=deadline.expired()) from None
        return self._clean(tool.spec.name, result)

    def _clean(self, name: str, result: Json) -> Json:
        try:
            size_bytes = len(jsonvalue.dumps(result).encode())
        except (TypeError, ValueError) as error:
            message = f"{name} ran, but its result is not JSON: {error}"
            raise self._error(Code.TOOL_FAILED, message) from None
        if size_bytes > limits.MAX_VALUE_BYTES:
            limit = f"{limits.MAX_VALUE_BYTES // limits.MIB} MiB"
            raise self._error(Code.TOOL_FAILED, f"{name} ran, but its result is over {limit}")
        return self._secrets.hide_in_result(result)

    def _failure(self, spec: ToolSpec, error: BaseException, *, timed_out: bool) -> BatonError:
        if timed_out:
            late = f"{spec.name} did not finish within {spec.timeout_s:g} s"
            if spec.repeatable:
                return self._error(Code.TIMEOUT, late)
            return self._error(Code.OUTCOME_UNKNOWN, f"{late}, and may have taken effect")
        passed_on = error.code if isinstance(error, BatonError) else None
        code = passed_on if passed_on in _PASSED_ON else Code.TOOL_FAILED
        return self._error(code, f"{spec.name} failed: {_describe(error)}")

    def _error(self, code: Code, message: str) -> BatonError:
        message = self._secrets.hide_in_error(message)  # Before clipping can cut a secret in two.
        if len(message) > limits.TOOL_ERROR_CHARS:
            message = message[: limits.TOOL_ERROR_CHARS] + "…"
        return BatonError(code, message.encode(errors="backslashreplace").decode())


@asynccontextmanager
async def open_toolbox(settings: Settings, pools: Collection[str]) -> AsyncIterator[Toolbox]:
    """Load the tools of `pools`, touching no module or server that only other pools need."""
    config, secrets = settings.tools, Secrets(settings)
    tools: list[Tool] = [PythonTool(function, prefix="") for function in builtin.FUNCTIONS]
    async with AsyncExitStack() as servers:
        try:
            for name in dict.fromkeys(config.python):
                if config.may_serve(name, pools):
                    source = f"tools.python: {name}"
                    tools += load_module(name, settings.config_dir)
            for name, server in config.mcp.items():
                if config.may_serve(name, pools):
                    from baton.tools.mcp.server import open_server

                    source = f"tools.mcp.{name}"
                    opening = open_server(name, server, settings.config_dir, secrets)
                    tools += await servers.enter_async_context(opening)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - importing runs user code
            message = f"{source} cannot be loaded: {_describe(error)}"
            message += _place(error, settings.config_dir)
            raise BatonError(Code.INVALID_CONFIG, secrets.hide_in_error(message)) from None
        yield Toolbox((tool for tool in tools if config.pool_of(tool.spec.name) in pools), secrets)


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, BatonError):
        return error.message
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def _place(error: BaseException, folder: Path) -> str:
    """The last line of the user's own modules that was running, if any was."""
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if Path(frame.filename).parent == folder:
            return f" ({frame.filename}, line {frame.lineno})"
    return ""
