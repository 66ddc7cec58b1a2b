"""Validating the work that callers ask for, once for each distinct piece."""

import asyncio

from cachetools import LRUCache

from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.submission import Assignment, plan_of_goal
from baton.core.validation import Catalogue
from baton.formats.workflow import parse_workflow
from baton.tools.catalogue import ToolCatalogue
from baton.v1.task_service_pb2 import Work


class Assignments:
    """Valid work, remembered for as long as the models and tools stay the same."""

    def __init__(self, tools: ToolCatalogue) -> None:
        self._tools = tools
        self._known = LRUCache[tuple[bytes, Catalogue], Assignment](
            4 * limits.MAX_PLAN_BYTES, getsizeof=lambda known: known.plan.size or limits.KIB * 8
        )

    async def of(self, work: Work) -> Assignment:
        catalogue = await self._tools.names()
        key = work.SerializeToString(), catalogue
        assignment = self._known.get(key)
        if assignment is None:
            assignment = self._known[key] = await asyncio.to_thread(_validate, work, catalogue)
        return assignment


def _validate(work: Work, catalogue: Catalogue) -> Assignment:
    if work.goal.strip():
        plan = plan_of_goal(work, catalogue)
    elif work.HasField("workflow"):
        plan = parse_workflow(work.workflow, work.source_name or "workflow", catalogue)
    else:
        raise BatonError(Code.INVALID_INPUT, "give a goal or a workflow")
    return Assignment.of(work, plan)
