"""From a step as a function asks for it to a plan of that one step.

A function builds its texts from data, so they must never be read as templates. Each is lifted out
into `given`, and a reference takes its place. That also leaves most calls with the same few plans.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from cachetools import TTLCache

from baton.broker.methods import FIND_WORKFLOW
from baton.core import chats, ids, jsonvalue
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.engine.values import encode
from baton.formats.linking import Linked, WorkflowText
from baton.formats.workflow import read_workflow_text
from baton.steps import Step
from baton.steps.shared.assessment import quote
from baton.tools.catalogue import ToolCatalogue
from baton.v1.workflow_service_pb2 import GetWorkflowRequest
from baton.worker.context import HopContext
from baton.workflows.plan import JUDGING_KEYS
from baton.workflows.program import encode_plan

_PYTHON_HAS_ITS_OWN = ("when", "needs", "each", "concurrency", "repeat")
_CALL = "call"
_TRUSTED_S = 5.0
"""Tools, files and registered workflows can change."""


class Compiled(NamedTuple):
    plan: bytes
    may_act: bool


@dataclass
class Request:
    """`written` has a step's keys, and `folder` is where the files that it names are."""

    written: dict[str, Json]
    folder: str = ""

    @cached_property
    def kind(self) -> str:
        return next(key for key in reversed(self.written) if key in Step.kinds)

    @property
    def label(self) -> str:
        """The call as a person is shown it."""
        if self.kind == "tool":
            return f"{self.written['tool']} with {quote(self.written['args'])}"
        return f"the {self.kind} {quote(self.written[self.kind])}"

    @property
    def gist(self) -> bytes:
        """A hash of what it asks, but for how its outputs are judged and chosen among."""
        left_out = JUDGING_KEYS | {"samples", "select"}
        asked = {key: value for key, value in self.written.items() if key not in left_out}
        return ids.digest(json.dumps(asked, sort_keys=True).encode())

    def lifted(self) -> tuple[str, dict[str, Json]]:
        """The plan as text, and its `given`."""
        step, kind = dict(self.written), self.kind
        name, given = step.pop("name", kind), step.pop("given", {})
        if not isinstance(given, dict):
            raise _refusal(kind, "`given` must be a dict")
        for key in filter(step.__contains__, _PYTHON_HAS_ITS_OWN):
            raise _refusal(kind, f"in place of `{key}`, use Python's own if, for and gather")
        if isinstance(prompt := step.get("prompt", ""), list | dict) and not chats.is_chat(prompt):
            raise _refusal(kind, "a prompt is text, or messages that have a role and a content")
        given = dict(given)
        for path in (*Step.kinds[kind].template_paths, *_criteria(step)):
            step = _lift(step, path, given)
        return encode({"steps": {str(name): step}}, f"ctx.{kind}: an option").decode(), given


class Compiler:
    """Validates each distinct plan once in a while, for all the functions of an executor."""

    def __init__(self, tools: ToolCatalogue) -> None:
        self._tools = tools
        self._compiled: TTLCache[tuple[str, ...], Compiled] = TTLCache(4096, _TRUSTED_S)
        self._files: TTLCache[tuple[str, str], str] = TTLCache(1024, _TRUSTED_S)

    def digest(self, request: Request) -> bytes:
        """What a call asks. That includes the files that it names, but not where they are."""
        asked = json.dumps(request.written, sort_keys=True)
        if request.folder:
            key = request.folder, json.dumps(request.written["workflow"])
            if key not in self._files:
                top = jsonvalue.dumps({"steps": {"call": {"workflow": json.loads(key[1])}}})
                self._files[key] = json.dumps([*_link(top, request.folder, {}).files.values()])
            asked += self._files[key]
        return ids.digest(asked.encode())

    async def compile(self, ctx: HopContext, request: Request, text: str) -> Compiled:
        """Raises INVALID_WORKFLOW."""
        key = text, request.folder, ctx.header.tenant, ctx.header.model
        if key not in self._compiled:
            await self._tools.specs()  # Hundreds of calls may wait here, and only one need go on.
        if compiled := self._compiled.get(key):
            return compiled
        names = replace(await self._tools.names(), for_function=True)
        registered: dict[str, WorkflowText | None] = {}
        while (linked := _link(text, request.folder, registered)).unresolved:
            registered |= {name: await _find(ctx, name) for name in linked.unresolved}
        try:
            plan = linked.plan(names.with_default(ctx.header.model) if ctx.header.model else names)
        except BatonError as error:
            raise _refusal(request.kind, _without_places(error.message, request.folder)) from None
        compiled = Compiled(encode_plan(plan), bool(await self._tools.acting(plan)))
        self._compiled[key] = compiled
        return compiled


def _link(text: str, folder: str, registered: dict[str, WorkflowText | None]) -> Linked:
    return Linked(WorkflowText(f"{folder}/{_CALL}", text), read_workflow_text, registered)


async def _find(ctx: HopContext, name: str) -> WorkflowText | None:
    try:
        found = await ctx.call(FIND_WORKFLOW, GetWorkflowRequest(name=name))
    except BatonError as error:
        if error.code is not Code.NOT_FOUND:
            raise
        return None
    return WorkflowText(f"{found.name}@{found.version}", found.text)


def _criteria(step: dict[str, Json]) -> Iterator[tuple[str | int, ...]]:
    """Where its judges' templates are."""
    checks = step.get("checks")
    holders: list[tuple[tuple[str | int, ...], Json]] = [(("select",), step.get("select"))]
    holders += [
        (("checks", n), c) for n, c in enumerate(checks if isinstance(checks, list) else ())
    ]
    for path, holder in holders:
        if isinstance(holder, dict) and "judge" in holder:
            yield *path, "judge", "criteria"


def _lift(value: Json, path: tuple[str | int, ...], given: dict[str, Json]) -> Json:
    """A copy, with a reference in place of what is at the path, or of any text on the way there."""
    if value is None:
        return None
    if not path or isinstance(value, str) or (path == ("*",) and isinstance(value, list)):
        given[key := f"${len(given)}"] = value
        return f'{{{{ given["{key}"] }}}}'
    if isinstance(value, dict):
        return {
            key: _lift(item, path[1:], given) if path[0] in (key, "*") else item
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_lift(x, path[1:], given) if n == path[0] else x for n, x in enumerate(value)]
    return value


def _without_places(message: str, folder: str) -> str:
    """The call has no file, and its one step no name that its author knows."""
    return re.sub(rf"{re.escape(folder)}/{_CALL}:\d+: steps\.[^.:]*(?:\.|: )", "", message)


def _refusal(kind: str, cause: str) -> BatonError:
    return BatonError(Code.INVALID_WORKFLOW, f"ctx.{kind}: {cause}")
