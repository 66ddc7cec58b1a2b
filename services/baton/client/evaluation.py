"""The client's calls that learn from batches. They stream the results, and do their work here."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from baton.client.batches import BatchCalls
from baton.client.results import Result
from baton.client.workflows import WorkflowCalls
from baton.core import jsonvalue, limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.core.lists import listed
from baton.formats.training import Trajectories
from baton.scores.export import Export, Line, Shape, Trial
from baton.v1.batch_service_pb2 import ListResultsRequest
from baton.v1.task_pb2 import TASK_STATE_SUCCEEDED

if TYPE_CHECKING:  # NumPy and SciPy take a second to import.
    from baton.scores.run import Run

_log = logging.getLogger("baton")
_EXPIRED = "task %s is left out: its trail is past database.retention_days"
_TRAILS_AT_ONCE = 8


class EvaluationCalls(BatchCalls, WorkflowCalls):
    """The part of `AsyncClient` that measures a batch's results, and exports them."""

    async def report(self, batch_id: str, *, by: str | None = None) -> dict[str, Json]:
        """What `baton report --json` gives, for the results that the batch has so far."""
        from baton.scores.report import report_of

        return await asyncio.to_thread(report_of, await self.read_run(batch_id, by))

    async def compare(self, first_id: str, second_id: str) -> dict[str, Json]:
        """What `baton compare --json` gives, for the results that two batches have so far."""
        from baton.scores.comparison import comparison_of

        runs = await self.read_run(first_id), await self.read_run(second_id)
        return await asyncio.to_thread(comparison_of, *runs)

    async def read_run(self, batch_id: str, by: str | None = None) -> "Run":
        """The batch's results so far, in the form that reports and comparisons are made from."""
        from baton.scores.run import Run

        run = Run(by)
        async for result in self.results(batch_id, follow=False):
            run.add(result)
        return run

    async def export(
        self,
        batch_id: str,
        shape: Shape = "conversations",
        *,
        steps: Collection[str] = (),
        verified: bool = False,
        score: str | None = None,
        min_score: float | None = None,
        trl: bool = False,
    ) -> AsyncIterator[Line]:
        """The lines that `baton export` writes: "conversations", "pairs" or "groups"."""
        export = Export(shape, listed(steps), verified, score, min_score, trl)
        if export.needs_score:
            export = export.among(await self._score_names(batch_id))
        wanted: list[Result] = []
        async for result in self.results(batch_id, follow=False):
            if len(wanted) >= _TRAILS_AT_ONCE and wanted[-1]["index"] != result["index"]:
                for line in await self._lines(export, wanted):
                    yield line
                wanted.clear()
            if export.wants(result):
                wanted.append(result)
        for line in await self._lines(export, wanted):
            yield line

    async def _score_names(self, batch_id: str) -> list[str]:
        """Those of its first successes, since a workflow's own are known only once they are set."""
        request = ListResultsRequest(
            batch_id=batch_id, states=[TASK_STATE_SUCCEEDED], page_size=limits.MAX_PAGE_SIZE
        )
        page = await self._call(self._batches.ListResults, request)
        names = (name for each in page.results for name in jsonvalue.loads(each.task.scores_json))
        return list(dict.fromkeys(names))

    async def _lines(self, export: Export, results: Sequence[Result]) -> list[Line]:
        """Takes the results of whole rows."""
        trials = await asyncio.gather(*map(self.read_trial, results))
        rows = groupby(trials, lambda trial: trial.result["index"])
        return [line for _, row in rows for line in export.lines(list(row))]

    async def read_trial(self, result: Result) -> Trial:
        """A result with the conversations in its trail."""
        try:
            events = [event async for event in self.watch_messages(result["task_id"], follow=False)]
        except BatonError as error:
            if error.code is not Code.NOT_FOUND:
                raise
            if result["state"] == "succeeded":  # A malformed row never had a task.
                _log.warning(_EXPIRED, result["task_id"])
            events = []
        return Trial(result, Trajectories(events))
