"""Where tools come from, which executors serve them, and the rules that every call must pass."""

import re
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    PrivateAttr,
    StringConstraints,
    field_validator,
    model_validator,
)

from baton.config.section import Section
from baton.core import limits
from baton.core.durations import Seconds
from baton.core.errors import BatonError

DEFAULT_POOL = "default"


def _check_name(name: str) -> str:
    # A pool's name is part of a NATS subject, and a server's is part of its tools' names.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise ValueError("a name is up to 64 letters, digits, - and _")
    return name


def _check_module(name: str) -> str:
    if name.endswith(".py") or not all(part.isidentifier() for part in name.split(".")):
        raise ValueError("must be a module's name as `import` takes it: shop, not shop.py")
    return name


_Name = Annotated[str, AfterValidator(_check_name)]
_Text = Annotated[str, StringConstraints(min_length=1)]


def may_match(glob: str, source: str) -> bool:
    """Whether the glob could match a tool of a module or server, whatever tools that has."""
    return any(fnmatchcase(f"{source}.", glob[:end]) for end in range(1, len(glob) + 1))


class McpServer(Section):
    """One MCP server. In `env` and `headers`, ${NAME} is that environment variable, a secret."""

    command: list[_Text] = Field(default_factory=list)
    """A program and its arguments, started in the configuration's folder.

    It is looked for on PATH, and then beside Baton's Python.
    """
    env: dict[str, str] = Field(default_factory=dict, repr=False)
    """The environment of `command`, besides HOME, LOGNAME, PATH, SHELL, TERM, USER and proxies."""
    url: str | None = Field(default=None, repr=False)
    """A streamable HTTP endpoint."""
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    """Sent to `url`."""
    timeout: Seconds = limits.TOOL_TIMEOUT_S
    """For one call. Seconds, or 30s, 5m, 2h, 3d."""
    read_only: list[_Text] = Field(default_factory=list)
    """Globs of the server's own names for the tools that have no side effects."""
    idempotent: list[_Text] = Field(default_factory=list)
    """Globs of the server's own names for the tools that are safe to call twice."""
    trust_annotations: bool = False
    """Whether to believe the server's own `readOnlyHint` and `idempotentHint`."""

    @model_validator(mode="after")
    def _check_transport(self) -> Self:
        if bool(self.command) == (self.url is not None):
            raise ValueError("give exactly one of `command` and `url`")
        if self.url is not None and not re.match(r"https?://[^/\s]", self.url):
            raise ValueError("`url` must look like https://HOST/mcp")
        if self.headers if self.command else self.env:
            raise ValueError("`env` goes with `command`, and `headers` with `url`")
        return self


class ToolSettings(Section):
    """The catalogue."""

    python: list[Annotated[str, AfterValidator(_check_module)]] = Field(default_factory=list)
    """Modules of tools and Python workflows, beside the configuration file or importable.

    An installed module wins over a file of the same name. Tools that a module only imports from
    elsewhere are left out.
    """
    path: list[Path] = Field(default_factory=list)
    """More folders in which to look for those modules."""
    mcp: dict[_Name, McpServer] = Field(default_factory=dict)
    pools: dict[_Name, list[_Text]] = Field(default_factory=dict)
    """Globs of the tools that each pool of executors serves. The first match wins."""

    _caller: Callable[..., Any] | None = PrivateAttr(None)

    @property
    def caller(self) -> Callable[..., Any] | None:
        """The function that `baton.run` was given, which runs in this process."""
        return self._caller

    def with_caller(self, function: Callable[..., Any]) -> Self:
        tools = self.model_copy()
        tools._caller = function
        return tools

    def pool_of(self, tool_name: str) -> str:
        """The pool that serves a tool."""
        for pool, globs in self.pools.items():
            if any(fnmatchcase(tool_name, glob) for glob in globs):
                return pool
        return DEFAULT_POOL

    def may_serve(self, source: str, pools: Collection[str]) -> bool:
        """Whether any tool of a module or server could be in `pools`, judged without loading it."""
        for pool, globs in self.pools.items():
            for glob in globs:
                if pool in pools and may_match(glob, source):
                    return True
                if glob.endswith("*") and fnmatchcase(f"{source}.", glob):
                    return False  # Another pool takes every one of its tools.
        return DEFAULT_POOL in pools


class PolicyRule(Section):
    """Decides the calls that match all of `tool`, `tenant` and `when`."""

    tool: _Text = "*"
    """A glob of tool names."""
    tenant: _Text | None = None
    """Absent: every tenant."""
    when: _Text | None = None
    """An expression over `args`, `tool` and `tenant`."""
    decision: Literal["permit", "deny", "ask"]
    timeout: Seconds | None = None
    """How long an `ask` waits for a person. Seconds, or 30s, 5m, 2h, 3d. Absent: for ever."""

    @field_validator("when")
    @classmethod
    def _check_condition(cls, expression: str | None) -> str | None:
        if expression is None:
            return None
        from baton.workflows.references import references_in  # Few configurations need Jinja.

        try:
            used = {reference.variable for reference in references_in(expression, "expression")}
        except BatonError as error:
            raise ValueError(error.message) from error
        if unknown := used - {"args", "tool", "tenant"}:
            raise ValueError(f"a rule sees `args`, `tool` and `tenant`, not `{min(unknown)}`")
        return expression

    @model_validator(mode="after")
    def _check_timeout(self) -> Self:
        if self.timeout is not None and self.decision != "ask":
            raise ValueError("`timeout` goes with `decision: ask`")
        return self
