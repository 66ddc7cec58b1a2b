"""Turns the functions that `@tool` marks into tools: a schema, validation, and a way to call."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from typing import Any

import docstring_parser
from pydantic_core import to_jsonable_python

from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.tools import versions
from baton.tools.declarations import declaration_of
from baton.tools.failures import WrongArguments
from baton.tools.parameters import DeclaredParameters, HintedParameters
from baton.tools.tool import ToolContext, ToolSpec

_inside_tool = ContextVar("inside a tool", default=False)
is_inside_tool = _inside_tool.get


class Function:
    """One marked function."""

    def __init__(self, function: Callable[..., Any], prefix: str, version: str = "") -> None:
        declared = declaration_of(function)
        assert declared
        self.declaration = declared
        self.marked = function
        """With all of its decorators."""
        if getattr(function, "__wrapped__", None) is declared.function:
            function = declared.function
        docstring = docstring_parser.parse(inspect.cleandoc(function.__doc__ or ""))
        notes = {parameter.arg_name: parameter.description for parameter in docstring.params}
        self._function = function
        self.is_wrapped = function is not declared.function
        """Whether it has a decorator above `@tool`."""
        self.is_async = inspect.iscoroutinefunction(function)
        self._parameters: HintedParameters | DeclaredParameters
        if declared.parameters is None:
            self._parameters = HintedParameters(function, notes)
        else:
            self._parameters = DeclaredParameters(function, declared.parameters)
        if declared.parameters or declared.description:  # They may come from a data file.
            version = versions.digest(version, declared.parameters, declared.description)
        self.context_names = self._parameters.context_names
        self.takes_context = bool(self.context_names)
        self.spec = ToolSpec(
            name=prefix + declared.name,
            description=(declared.description or docstring.description or "").strip(),
            parameters=self._parameters.schema,
            side_effects=declared.side_effects,
            idempotent=declared.idempotent,
            timeout_s=declared.timeout_s,
            version=version,
        )

    def parse(self, args: Json) -> dict[str, Any]:
        """The function's keyword arguments. Raises WrongArguments."""
        try:
            return self._parameters.parse(args)
        except Exception as error:  # noqa: BLE001 - validators are user code too
            raise WrongArguments(self.spec.name, str(error)) from None

    async def call(
        self,
        arguments: dict[str, Any],
        context: ToolContext | None,
        off_loop: Callable[[Callable[[], Any]], Awaitable[Any]] = asyncio.to_thread,
    ) -> Json:
        """Call the function with what `parse` gave, through `off_loop` if it blocks."""
        for name in self.context_names:
            arguments[name] = context
        token = _inside_tool.set(True)
        try:
            if self.is_async:
                result = await self._function(**arguments)
            else:
                result = await off_loop(functools.partial(self._function, **arguments))
                if inspect.isawaitable(result):  # An async function under a plain decorator.
                    result = await result
        finally:
            _inside_tool.reset(token)
        return _as_json(result)

    def call_here(self, arguments: dict[str, Any], runner: asyncio.Runner) -> Json:
        """The same in this thread, for a blocking function that takes no context."""
        variables = copy_context()
        variables.run(_inside_tool.set, True)
        result = variables.run(self._function, **arguments)
        if inspect.isawaitable(result):
            result = runner.run(_awaited(result), context=variables)
        return _as_json(result)


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result


def _as_json(result: Any) -> Json:
    try:
        return to_jsonable_python(result)
    except ValueError as error:
        message = f"it ran, but its result is not JSON: {error}"
        raise BatonError(Code.TOOL_FAILED, message) from error
