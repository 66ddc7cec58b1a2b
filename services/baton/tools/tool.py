"""What the author of a tool sees: the decorator and the context. Quick to import."""

import asyncio
import copy
import hashlib
import math
import re
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast, overload

from baton.core import limits
from baton.core.jsonvalue import Json
from baton.tools.declarations import Declaration, adopted, declare_tool

if TYPE_CHECKING:
    from baton.sandbox import Execution

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """All that the rest of Baton knows of a tool. `dataclasses.asdict` makes it JSON."""

    name: str
    description: str
    parameters: Json
    """The JSON Schema of the arguments, which are an object."""
    side_effects: bool = True
    idempotent: bool = False
    timeout_s: float = limits.TOOL_TIMEOUT_S
    version: str = ""
    """Changes with whatever Baton can see that decides the results. Empty for a built-in tool."""
    is_workflow: bool = False
    """A Python workflow is deployed and described as tools are, but no model can call it."""

    @property
    def repeatable(self) -> bool:
        """Whether a call whose outcome is unknown can simply be made again."""
        return self.idempotent or not self.side_effects


class Host(Protocol):
    """What the executor does for a tool, on behalf of the tool's task."""

    def clock_s(self) -> float:
        """The time by which a call is timed. It stands still while a pause holds up `generate`."""

    async def generate(
        self, messages: Sequence[Json], *, model: str, schema: Json, params: Mapping[str, Json]
    ) -> Json:
        """The reply to `{"role", "content"}` messages: text, or a value of `schema` if not None."""

    async def remember(self, text: str, key: str) -> None:
        """Store a note, in place of any with the same key."""

    async def recall(self, query: str, k: int) -> Sequence[Json]:
        """The `k` most relevant notes, best first."""

    async def run_python(self, code: str) -> "Execution":
        """Run code in the sandbox, with the variables and files that earlier calls left."""

    @property
    def answers_a_model(self) -> bool:
        """Whether a model made the call, rather than the workflow."""


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolContext:
    """Given to a tool that has a parameter of this type. Models never see that parameter.

    An async tool awaits the methods; a blocking tool just calls them.
    """

    idempotency_key: str
    """The same each time that this call is made again after a crash."""
    task_id: str
    tenant: str
    input: Json
    step: str
    item: Json = None
    """The step's item, under `each`."""
    sample: int = 0
    _host: Host = field(repr=False)
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop, repr=False)

    def generate(
        self,
        prompt: str | Sequence[Json],
        *,
        model: str = "default",
        system: str | None = None,
        schema: Json = None,
        params: Mapping[str, Json] | None = None,
    ) -> Any:
        """Ask a model, with text or chat messages. Gives text, or a value of the JSON Schema.

        If `params` offers `tools` and the model calls any, gives its message, with `tool_calls`.

        The answer is committed to the task's usage and trail first, so it counts even if the tool
        fails.
        """
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else [*prompt]
        if system is not None:
            messages.insert(0, {"role": "system", "content": system})
        reply = self._host.generate(messages, model=model, schema=schema, params=params or {})
        return self._run(reply)

    def remember(self, text: str, key: str | None = None) -> Any:
        """Store a note, in place of any with the same key. A repeated call stores nothing new."""
        key = key or hashlib.sha256(f"{self.idempotency_key}\n{text}".encode()).hexdigest()
        return self._run(self._host.remember(text, key))

    def recall(self, query: str, k: int = 5) -> Any:
        """The `k` most relevant notes, best first, each {key, text, score}."""
        return self._run(self._host.recall(query, k))

    def _run(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Async code gets an awaitable; blocking code waits for the result."""
        try:
            current = asyncio.get_running_loop()
        except RuntimeError:
            current = None
        if current is self._loop:
            return work
        result = asyncio.run_coroutine_threadsafe(work, self._loop)
        return result.result() if current is None else asyncio.wrap_future(result)


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = ...,
    description: str | None = ...,
    parameters: Mapping[str, Json] | None = ...,
    side_effects: bool = ...,
    idempotent: bool = ...,
    timeout: float = ...,
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    parameters: Mapping[str, Json] | None = None,
    side_effects: bool = True,
    idempotent: bool = False,
    timeout: float = limits.TOOL_TIMEOUT_S,
) -> F | Callable[[F], F]:
    """Make a function, async or blocking, a tool. Outside Baton it is called as before.

    Called directly by a Python workflow, it is a step of that workflow's.

    Its type hints and docstring tell the model how to call it. With `parameters`, it takes
    `**arguments` or named ones, as plain JSON values without the schema's defaults. An argument
    that the schema's `properties` lack is refused, unless it has `additionalProperties`.

    Put it above any other decorator, such as a retry, which would otherwise act on both sides of
    the step.

    Args:
        name: Takes the place of the function's name in MODULE.NAME.
        description: Takes the place of the docstring.
        parameters: The JSON Schema of the arguments, in place of type hints.
        side_effects: False if the tool only reads.
        idempotent: True if a second call with the same idempotency key changes nothing more.
        timeout: The most seconds that one call may take.
    """
    if name is not None and not re.fullmatch(r"[\w.-]+", name):
        raise ValueError(f"a tool's name is letters, digits, '_', '-' and '.', not {name!r}")
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise ValueError(f"a tool's timeout is a positive number of seconds, not {timeout!r}")

    def declare(function: F) -> F:
        if not callable(function):
            raise TypeError('@tool takes only keyword arguments, as in @tool(name="refund")')
        known_as = name or function.__name__
        if parameters is not None:
            function = adopted(function, known_as)
        about = side_effects, idempotent, timeout, description, copy.deepcopy(parameters)
        return cast(F, declare_tool(Declaration(function, known_as, *about)))

    return declare if function is None else declare(function)
