"""baton.v1.BatchService, apart from any transport."""

import asyncio
import time
from collections.abc import AsyncIterator

from baton.batches import queries, uploads
from baton.batches.deletion import Deletion
from baton.batches.lifecycle import Lifecycle
from baton.batches.release.releaser import Releaser
from baton.batches.sheets import Sheets
from baton.batches.tally import Tally, changing, find_tally, unfinished_rows
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.gateway.api.assignments import Assignments
from baton.gateway.api.results import list_results
from baton.gateway.auth.callers import Caller
from baton.gateway.auth.quotas import Backlogs
from baton.gateway.offloading import Offloader, is_heavy
from baton.records.database import Database
from baton.v1 import batch_service_pb2 as api
from baton.v1.key_service_pb2 import ROLE_READ

_POLL_S = 0.1
_FIRST_POLLS_S = (0.02,) * 25
_SLOWEST_POLL_S = 1.0
"""A few quick rows have ended by then, and somebody who is trying an edit waits for them."""


def _pause_s(shortest_s: float, changed_at: float) -> float:
    """A batch that stands still is looked at less often. That adds a twentieth to a wait."""
    return min(max(shortest_s, (time.monotonic() - changed_at) / 20), _SLOWEST_POLL_S)


def _at_rest(batch: api.Batch) -> bool:
    """Whether no more results will come unless somebody acts."""
    if batch.state == api.BATCH_STATE_CANCELLED:
        return not unfinished_rows(batch)
    return batch.state != api.BATCH_STATE_RUNNING


def _shown(caller: Caller, batch: api.Batch) -> api.Batch:
    """Causes quote rows, which a caller that may only submit must not read."""
    if ROLE_READ not in caller.roles:
        batch.ClearField("causes")
        batch.ClearField("pause_reason")
    return batch


def _positions_of(request: api.AddRowsRequest, trials: int) -> tuple[int, int]:
    """Where its rows' trials start and end in the batch, if that is within the limits."""
    start, end = request.start * trials, (request.start + len(request.rows)) * trials
    if end - start > limits.MAX_PAGE_SIZE:
        message = f"send at most {limits.MAX_PAGE_SIZE // trials:,} rows at a time (MAX_PAGE_SIZE)"
        raise BatonError(Code.LIMIT_EXCEEDED, message)
    if end > limits.MAX_BATCH_ROWS:
        message = f"a batch has at most {limits.MAX_BATCH_ROWS // trials:,} rows (MAX_BATCH_ROWS)"
        raise BatonError(Code.LIMIT_EXCEEDED, message)
    return start, end


class BatchApi:
    """Each method is the RPC of that name."""

    def __init__(
        self,
        database: Database,
        assignments: Assignments,
        backlogs: Backlogs,
        releaser: Releaser,
        lifecycle: Lifecycle,
        offloader: Offloader,
        *,
        sheets: Sheets,
        deletion: Deletion,
    ) -> None:
        self._sheets = sheets
        self._deletion = deletion
        self._offloader = offloader
        self._releaser = releaser
        self._database = database
        self._assignments = assignments
        self._backlogs = backlogs
        self._lifecycle = lifecycle

    async def create_batch(
        self, caller: Caller, request: api.CreateBatchRequest
    ) -> api.CreateBatchResponse:
        assignment = await self._assignments.of(caller.tenant, request.work)
        opened = await self._lifecycle.open(caller.tenant, request, assignment)
        _shown(caller, opened.batch)
        return opened

    async def add_rows(self, caller: Caller, request: api.AddRowsRequest) -> api.AddRowsResponse:
        _positions_of(request, trials=1)
        heavy = is_heavy(request.SerializeToString())
        rows = await self._offloader.run(uploads.columns_of, request, heavy=heavy)
        if request.start == 0:
            digests = {row["digest"] for row in rows}
            await self._lifecycle.check_first_rows(caller.tenant, request, digests)
        async with changing(self._database, caller.tenant, request.batch_id) as (connection, tally):
            tally.check_upload(request.upload_id)
            if tally.batch.state == api.BATCH_STATE_CANCELLED:
                raise BatonError(Code.CONFLICT, f"batch {request.batch_id} has been cancelled")
            trials = tally.batch.trials
            start, end = _positions_of(request, trials)
            is_needless = end <= tally.confirmed or tally.has_met_target
            if not (tally.batch.sealed and is_needless):
                if tally.batch.sealed or start > tally.confirmed:
                    then = "no more" if tally.batch.sealed else "the next must follow them"
                    message = (
                        f"the batch has been sent {tally.confirmed // trials:,} rows, and {then}"
                    )
                    raise BatonError(Code.CONFLICT, message)
                before = unfinished_rows(tally.batch)
                await uploads.store_rows(connection, tally, start, uploads.in_trials(rows, trials))
                await uploads.note_sent(connection, tally, end, last=request.last)
                await self._backlogs.admit_rows(
                    caller.tenant, unfinished_rows(tally.batch) - before
                )
        self._releaser.wake()
        return api.AddRowsResponse(batch=_shown(caller, tally.batch))

    async def stream_rows(
        self, caller: Caller, requests: AsyncIterator[api.StreamRowsRequest]
    ) -> api.StreamRowsResponse:
        batch = None
        async for request in requests:
            batch = (await self.add_rows(caller, request.part)).batch
        return api.StreamRowsResponse(batch=batch)

    async def get_batch(self, caller: Caller, request: api.GetBatchRequest) -> api.GetBatchResponse:
        return api.GetBatchResponse(batch=(await self._tally(caller, request.batch_id)).batch)

    async def watch_batch(
        self, caller: Caller, request: api.WatchBatchRequest
    ) -> AsyncIterator[api.WatchBatchResponse]:
        shown, changed_at = None, 0.0
        while True:
            batch = (await self._tally(caller, request.batch_id)).batch
            if batch != shown:
                yield api.WatchBatchResponse(batch=(shown := batch))
                changed_at = time.monotonic()
            if _at_rest(batch):
                return
            await asyncio.sleep(_pause_s(2 * _POLL_S, changed_at))

    async def list_batches(
        self, caller: Caller, request: api.ListBatchesRequest
    ) -> api.ListBatchesResponse:
        async with self._database.connect() as connection:
            return await queries.list_batches(connection, caller.tenant, request)

    async def list_results(
        self, caller: Caller, request: api.ListResultsRequest
    ) -> api.ListResultsResponse:
        return await list_results(self._database, self._sheets, caller.tenant, request)

    async def stream_results(
        self, caller: Caller, request: api.StreamResultsRequest
    ) -> AsyncIterator[api.StreamResultsResponse]:
        start, seen, upload_id = request.start, None, request.upload_id
        pauses_s, changed_at = iter(_FIRST_POLLS_S), 0.0
        while True:
            results: list[api.RowResult] = []
            async with self._database.connect() as connection:
                tally = await find_tally(connection, caller.tenant, request.batch_id)
                upload_id = upload_id or tally.upload_id  # Never the rows of two files.
                tally.check_upload(upload_id)
                if tally != seen:
                    changed_at = time.monotonic()
                    # A run without gaps can be no longer than the count of rows that have ended.
                    ended = tally.batch.rows.total - unfinished_rows(tally.batch)
                    positions = range(start, min(tally.confirmed, ended))[: limits.MAX_PAGE_SIZE]
                    results = await queries.read_results(connection, tally, positions)
            seen = None if results else tally
            if results:
                start = results[-1].position + 1
                yield api.StreamResultsResponse(results=results)
            elif _at_rest(tally.batch):
                return
            else:
                await asyncio.sleep(_pause_s(next(pauses_s, _POLL_S), changed_at))

    async def pause_batch(
        self, caller: Caller, request: api.PauseBatchRequest
    ) -> api.PauseBatchResponse:
        async with changing(self._database, caller.tenant, request.batch_id) as (_, tally):
            tally.pause(f"{caller.name or 'somebody'} paused it")
        await self._releaser.pausing.publish()
        return api.PauseBatchResponse(batch=_shown(caller, tally.batch))

    async def resume_batch(
        self, caller: Caller, request: api.ResumeBatchRequest
    ) -> api.ResumeBatchResponse:
        budget = request.budget if request.HasField("budget") else None
        batch = await self._lifecycle.resume(caller.tenant, request.batch_id, budget)
        self._releaser.wake()
        return api.ResumeBatchResponse(batch=_shown(caller, batch))

    async def cancel_batch(
        self, caller: Caller, request: api.CancelBatchRequest
    ) -> api.CancelBatchResponse:
        batch = await self._lifecycle.cancel(caller.tenant, request.batch_id)
        return api.CancelBatchResponse(batch=_shown(caller, batch))

    async def delete_batch(
        self, caller: Caller, request: api.DeleteBatchRequest
    ) -> api.DeleteBatchResponse:
        await self._deletion.delete(caller.tenant, request.batch_id)
        return api.DeleteBatchResponse()

    async def retry_batch(
        self, caller: Caller, request: api.RetryBatchRequest
    ) -> api.RetryBatchResponse:
        assignment = None
        if request.HasField("work"):
            assignment = await self._assignments.of(caller.tenant, request.work)
        batch = await self._lifecycle.retry(
            caller.tenant, request.batch_id, assignment, request.model
        )
        self._releaser.wake()
        return api.RetryBatchResponse(batch=_shown(caller, batch))

    async def score_batch(
        self, caller: Caller, request: api.ScoreBatchRequest
    ) -> api.ScoreBatchResponse:
        assignment = await self._assignments.of(caller.tenant, request.work)
        batch = await self._lifecycle.score(caller.tenant, request.batch_id, assignment)
        return api.ScoreBatchResponse(batch=_shown(caller, batch))

    async def _tally(self, caller: Caller, batch_id: str) -> Tally:
        async with self._database.connect() as connection:
            return await find_tally(connection, caller.tenant, batch_id, deleting=True)
