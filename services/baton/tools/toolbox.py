"""The tools that one executor serves, and the one way to call them."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from pathlib import Path
from typing import Protocol

from baton.config.settings import Settings
from baton.core import jsonvalue, limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.tools import arguments, builtin
from baton.tools.failures import Overdue, WrongArguments, describe
from baton.tools.loading import Loaded, Modules, declared_here
from baton.tools.local import LocalTool
from baton.tools.secrets import Secrets
from baton.tools.tool import ToolContext, ToolSpec
from baton.tools.workers.calls import ToolWorker, WorkerTool
from baton.tools.workers.forks import Forks
from baton.tools.workers.line import Line
from baton.tools.workers.pool import Pool


class Tool(Protocol):
    """A built-in tool, a user's Python function, or one tool of an MCP server."""

    spec: ToolSpec
    takes_context: bool

    async def check(self, args: Json) -> None:
        """Raises BatonError unless the tool takes these arguments."""

    async def invoke(self, args: Json, context: ToolContext | None) -> Json:
        """Check the arguments and make the call. Raises BatonError or Overdue."""


class Toolbox:
    """Converts every call's arguments, and cleans what comes of it. Policy is the caller's duty."""

    def __init__(self, tools: Iterable[Tool], secrets: Secrets, others: Iterable[str] = ()) -> None:
        self.functions: dict[str, ToolSpec] = {}
        """The Python workflows that were loaded with the tools."""
        self.forked_functions: dict[str, Forks] = {}
        """Where those of the configured modules run."""
        self.local: Loaded | None = None
        """What is declared in this very process, if `baton.run` was given a function."""
        self.secrets = secrets
        self._tools: dict[str, Tool] = {}
        for tool in tools:
            if self._tools.setdefault(tool.spec.name, tool) is not tool:
                raise BatonError(Code.INVALID_CONFIG, f"two tools are named {tool.spec.name}")
        self.specs: Mapping[str, ToolSpec] = {n: tool.spec for n, tool in self._tools.items()}
        self.seen = frozenset({*self.specs, *others})
        """The names of all the tools that were loaded, whichever pools serve them."""
        self._in_workers = {n: t for n, t in self._tools.items() if isinstance(t, WorkerTool)}
        self.workers = min((tool.pool.capacity for tool in self._in_workers.values()), default=0)
        """How many calls can have a worker of their own at once."""

    def needs_worker(self, name: str) -> bool:
        """Whether a call would take up one of those."""
        return name in self._in_workers and not self._in_workers[name].shares

    def takes_context(self, name: str) -> bool:
        """A context holds the task's input, which is worth fetching only for a tool that looks."""
        return self._tools[name].takes_context

    def convert(self, name: str, args: Json, written: str | None = None) -> Json:
        """The arguments with the tool's types, as `arguments.convert`. Raises TOOL_FAILED."""
        if name not in self.specs:
            raise self._error(Code.TOOL_FAILED, f"there is no tool named {name}")
        if not isinstance(args, dict):
            raise self._error(Code.TOOL_FAILED, f"the arguments of {name} must be a JSON object")
        try:
            return arguments.convert(self.specs[name].parameters, args, written)
        except Exception as error:  # noqa: BLE001 - a server's schema may be anything
            raise self._error(Code.TOOL_FAILED, WrongArguments(name, str(error)).message) from None

    async def check(self, name: str, args: Json) -> None:
        """Raises TOOL_FAILED unless the tool takes these converted arguments."""
        try:
            await self._tools[name].check(args)
        except Overdue:
            raise self._error(
                Code.TOOL_FAILED, f"{name} took too long over its arguments"
            ) from None
        except BatonError as error:
            raise self.secrets.clean(error) from None

    async def call(self, name: str, args: Json, context: ToolContext | None) -> Json:
        """Call a tool with converted arguments. If this is cancelled, the tool is stopped first.

        Raises TOOL_FAILED or TIMEOUT, in words for a model; OUTCOME_UNKNOWN if the call is not safe
        to repeat and may have taken effect; CRASHED; or BUDGET_EXCEEDED if the context raised it.
        """
        tool = self._tools[name]
        try:
            return self._clean(name, await tool.invoke(args, context))
        except Overdue:
            late = f"{name} did not finish within {tool.spec.timeout_s:g} s"
            if tool.spec.repeatable:
                raise self._error(Code.TIMEOUT, late) from None
            raise self._error(Code.OUTCOME_UNKNOWN, f"{late}, and may have taken effect") from None
        except BatonError as error:
            # From None: a logged traceback would show the cause with its secrets.
            raise self.secrets.clean(error) from None

    def _clean(self, name: str, result: Json) -> Json:
        try:
            size_bytes = len(jsonvalue.dumps(result).encode())
        except (TypeError, ValueError) as error:
            message = f"{name} ran, but its result is not JSON: {error}"
            raise BatonError(Code.TOOL_FAILED, message) from None
        if size_bytes > limits.MAX_VALUE_BYTES:
            limit = f"{limits.MAX_VALUE_BYTES // limits.MIB} MiB"
            raise BatonError(Code.TOOL_FAILED, f"{name} ran, but its result is over {limit}")
        return self.secrets.hide_in_result(result)

    def _error(self, code: Code, message: str) -> BatonError:
        return self.secrets.clean(BatonError(code, message))


@asynccontextmanager
async def open_toolbox(settings: Settings, pools: Collection[str]) -> AsyncIterator[Toolbox]:
    """Load the tools of `pools`, touching no module or server that only other pools need."""
    config, secrets, folder = settings.tools, Secrets(settings), settings.config_dir
    tools: list[Tool] = [*builtin.tools()]
    modules = [name for name in config.python if config.may_serve(name, pools)]
    forks = Forks(
        Modules(modules, config.python, [str(folder / p) for p in (Path(), *config.path)])
    )
    local = declared_here(config.caller, config.python) if config.caller else None
    tools += map(LocalTool, local.tools.values() if local else ())
    functions: list[ToolSpec] = []
    async with AsyncExitStack() as stack:
        source = ""
        try:
            if modules:
                described = await (await stack.enter_async_context(aclosing(forks))).load()
                pool = await stack.enter_async_context(aclosing(Pool(forks, ToolWorker)))
                lines = await stack.enter_async_context(aclosing(Pool(forks, Line)))
                for each in described:
                    if each["spec"]["is_workflow"]:
                        functions.append(ToolSpec(**each["spec"]))
                    elif not (local and each["spec"]["name"] in local.tools):
                        tools.append(WorkerTool(pool, lines, **each))
            for name, server in config.mcp.items():
                if config.may_serve(name, pools):
                    from baton.tools.mcp.server import open_server

                    source = f"tools.mcp.{name} cannot be loaded: "
                    tools += await stack.enter_async_context(
                        open_server(name, server, folder, secrets)
                    )
        except Exception as error:  # noqa: BLE001 - whatever a server causes
            message = secrets.hide_in_error(source + describe(error))
            raise BatonError(Code.INVALID_CONFIG, message) from None
        served = (tool for tool in tools if config.pool_of(tool.spec.name) in pools)
        toolbox = Toolbox(served, secrets, (tool.spec.name for tool in tools))
        toolbox.forked_functions = {spec.name: forks for spec in functions}
        functions += local.workflow_specs if local else ()
        toolbox.functions = {s.name: s for s in functions if config.pool_of(s.name) in pools}
        toolbox.local = local
        yield toolbox
