"""Validating the work that callers ask for, once for each distinct piece."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar, TypeVarTuple

from cachetools import LRUCache

from baton.broker.deadline import api_deadline
from baton.core import ids, limits
from baton.core.errors import BatonError, Code
from baton.formats.linking import Registered, WorkflowText
from baton.formats.references import split_reference
from baton.gateway.api.work import Outline, Unresolved, assignment_of, outline_of, standalone_text
from baton.gateway.offloading import Offloader
from baton.records.database import Database
from baton.records.workflow_queries import find_workflow
from baton.tools.catalogue import ToolCatalogue
from baton.v1.task_service_pb2 import Work
from baton.v1.workflow_service_pb2 import Workflow
from baton.workflows.submission import Assignment
from baton.workflows.validation import Catalogue

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_THREAD_BYTES = 32 * limits.KIB
"""Larger work can take seconds to parse, and in a thread would slow every request meanwhile."""


class Assignments:
    """Valid work, remembered for as long as the models and tools stay the same."""

    def __init__(self, tools: ToolCatalogue, database: Database, offloader: Offloader) -> None:
        self._offloader = offloader
        self._tools = tools
        self._database = database
        self._known = LRUCache[tuple[bytes, Catalogue], Assignment | Unresolved](
            4 * limits.MAX_PLAN_BYTES, getsizeof=_size_of
        )

    @api_deadline()
    async def of(self, tenant: str, work: Work, *, registering: str = "") -> Assignment:
        """With the present text of each registered workflow, which later versions leave alone.

        The name `registering` means this work already, as it will once that is stored.
        """
        is_registered = work.HasField("workflow_name")
        work = await self._spelled_out(tenant, work)
        catalogue = replace(await self._tools.names(), any_schema_keyword=is_registered)
        found: dict[str, WorkflowText | None] = {}
        while isinstance(result := await self._validated(work, found, catalogue), Unresolved):
            for name in sorted(result.names):
                is_itself = name == registering
                found[name] = WorkflowText.of(work) if is_itself else await self._find(tenant, name)
                _check_extent(found)
        return result

    @api_deadline()
    async def outline_of(self, tenant: str, work: Work) -> Outline:
        """A workflow's outline, if it is valid with the present models and tools."""
        assignment = await self.of(tenant, work)
        return await self._aside(len(assignment.encoded_plan), outline_of, assignment)

    async def acting_in(self, outline: Outline) -> list[str]:
        return sorted(await self._tools.acting_among(outline.tools))

    async def standalone_text(self, work: Work) -> str:
        if not work.workflow_files:
            return work.workflow
        return await self._aside(work.ByteSize(), standalone_text, work)

    async def _spelled_out(self, tenant: str, work: Work) -> Work:
        if not work.HasField("workflow_name"):
            return work
        if split_reference(name := work.workflow_name):
            named = WorkflowText.naming(name)
        else:
            named = _text_of(await find_workflow(self._database, tenant, name))
        whole = Work()
        whole.CopyFrom(work)
        whole.source_name, whole.workflow = named
        return whole

    async def _find(self, tenant: str, name: str) -> WorkflowText | None:
        try:
            return _text_of(await find_workflow(self._database, tenant, name))
        except BatonError as error:
            if error.code is not Code.NOT_FOUND:
                raise
            return None

    async def _validated(
        self, work: Work, found: Registered, catalogue: Catalogue
    ) -> Assignment | Unresolved:
        asked = work.SerializeToString(deterministic=True), repr(found).encode()
        key = ids.digest(*asked, size=32), catalogue
        if (known := self._known.get(key)) is None:
            known = await self._aside(sum(map(len, asked)), assignment_of, work, found, catalogue)
            self._known[key] = known
        return known

    async def _aside(
        self, size: int, function: Callable[[*Arguments], T], *arguments: *Arguments
    ) -> T:
        if size > _THREAD_BYTES:
            return await self._offloader.run(function, *arguments)
        return await asyncio.to_thread(function, *arguments)


def _text_of(workflow: Workflow) -> WorkflowText:
    return WorkflowText(f"{workflow.name}@{workflow.version}", workflow.text)


def _check_extent(found: Registered) -> None:
    """A short request must not make the gateway hold any amount of text."""
    if len(found) > limits.MAX_REGISTERED_PER_PLAN:
        most = f"MAX_REGISTERED_PER_PLAN ({limits.MAX_REGISTERED_PER_PLAN})"
    elif sum(len(each.text) for each in found.values() if each) > limits.MAX_YAML_BYTES:
        most = f"MAX_YAML_BYTES ({limits.MAX_YAML_BYTES:,})"
    else:
        return
    raise BatonError(Code.INVALID_WORKFLOW, f"the registered workflows that it names pass {most}")


def _size_of(known: Assignment | Unresolved) -> int:
    size = known.plan.size if isinstance(known, Assignment) else sum(map(len, known.names))
    return max(size, 8 * limits.KIB)
