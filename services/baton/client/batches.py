"""The client's calls on batches. A batch's standing is a `baton.v1.Batch` message."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Collection
from contextlib import aclosing, asynccontextmanager
from typing import TypeAlias, Unpack

from baton.client.connection import Connection
from baton.client.results import Task, result_row, state_number
from baton.client.rows import Rows, Source
from baton.client.work import Workflow, WorkOptions, prepare
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.v1 import batch_service_pb2 as api
from baton.v1.batch_service_pb2 import Batch
from baton.v1.batch_service_pb2_grpc import BatchServiceStub

Result: TypeAlias = dict[str, Json]
"""A line of a results file."""

_FULL_PAUSE_S = 0.5


class BatchCalls:
    """The part of `AsyncClient` that serves batches."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._call = connection.call
        self._batches = BatchServiceStub(connection.channel)

    async def submit_batch(
        self,
        goal: str | None = None,
        *,
        rows: Rows,
        limit: int | None = None,
        fresh: bool = False,
        **work: Unpack[WorkOptions],
    ) -> str:
        """Send rows, from a file or an iterable, and return the batch's id.

        The same work on the same file is the same batch, which carries on unless `fresh`.
        """
        source = await asyncio.to_thread(Source, prepare(goal, **work), rows, limit)
        return await self._submit_batch(source, fresh=fresh)

    async def get_batch(self, batch_id: str) -> Batch:
        """The batch as it now stands."""
        request = api.GetBatchRequest(batch_id=batch_id)
        return _batch_in(await self._call(self._batches.GetBatch, request))

    async def watch_batch(self, batch_id: str) -> AsyncIterator[Batch]:
        """The batch now and whenever it changes, until it is paused or has ended."""
        request = api.WatchBatchRequest(batch_id=batch_id)
        async for response in self._connection.stream(lambda: self._batches.WatchBatch(request)):
            yield response.batch

    async def list_batches(self) -> AsyncIterator[Batch]:
        """Batches, newest first."""
        request = api.ListBatchesRequest()
        async for page in self._connection.pages(self._batches.ListBatches, request):
            for batch in page.batches:
                yield batch

    async def results(
        self, batch_id: str, *, wait: bool = True, states: Collection[str] = ()
    ) -> AsyncIterator[Result]:
        """Result rows in input order, only those in `states` if any are given.

        They run until the batch is paused or has ended. Without `wait`, rows that have not ended
        are left out.
        """
        numbers = [state_number(state) for state in states]
        if wait:
            async for row in self._stream_results(batch_id):
                if not states or row["state"] in states:
                    yield row
            return
        request = api.ListResultsRequest(
            batch_id=batch_id, states=numbers, page_size=limits.MAX_PAGE_SIZE
        )
        async for page in self._connection.pages(self._batches.ListResults, request):
            for result in page.results:
                yield result_row(result.index, Task._of(result.task))

    async def pause_batch(self, batch_id: str) -> Batch:
        """Start no more rows. Those under way finish."""
        request = api.PauseBatchRequest(batch_id=batch_id)
        return _batch_in(await self._call(self._batches.PauseBatch, request))

    async def resume_batch(self, batch_id: str) -> Batch:
        """Carry on with a paused batch."""
        request = api.ResumeBatchRequest(batch_id=batch_id)
        return _batch_in(await self._call(self._batches.ResumeBatch, request))

    async def cancel_batch(self, batch_id: str) -> Batch:
        """Cancel every row that has not ended."""
        request = api.CancelBatchRequest(batch_id=batch_id)
        return _batch_in(await self._call(self._batches.CancelBatch, request))

    async def retry_batch(
        self, batch_id: str, *, workflow: Workflow | None = None, model: str | None = None
    ) -> Batch:
        """Run the failed and cancelled rows again. With any change, in a copy of the batch."""
        work = None if workflow is None else prepare(None, workflow=workflow).work
        request = api.RetryBatchRequest(batch_id=batch_id, work=work, model=model or "")
        return _batch_in(await self._call(self._batches.RetryBatch, request))

    async def _submit_batch(self, source: Source, *, fresh: bool) -> str:
        # Nameless, or other rows that begin alike would replace these with nobody watching.
        opened = await self._open(source, source.name if source.is_file else "", fresh=fresh)
        await self._upload(source, opened)
        return opened.batch.batch_id

    @asynccontextmanager
    async def _running(
        self, source: Source, *, fresh: bool
    ) -> AsyncIterator[tuple[Batch, AsyncIterator[Result]]]:
        """Send rows while their results come back."""
        opened = await self._open(source, source.name, fresh=fresh)

        async def results(upload: asyncio.Task[None]) -> AsyncGenerator[Result]:
            async for row in self._stream_results(opened.batch.batch_id, opened.upload_id):
                yield row
            await upload  # A batch that has paused can be resumed only if it has all its rows.

        try:
            async with (
                asyncio.TaskGroup() as group,
                aclosing(
                    results(group.create_task(self._upload(source, opened, attended=True)))
                ) as rows,
            ):
                yield opened.batch, rows
        except BaseExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _open(self, source: Source, name: str, *, fresh: bool) -> api.CreateBatchResponse:
        request = api.CreateBatchRequest(
            name=name, work=source.prepared.work, fresh=fresh, limit=source.limit
        )
        opened: api.CreateBatchResponse = await self._call(self._batches.CreateBatch, request)
        return opened

    async def _upload(
        self, source: Source, opened: api.CreateBatchResponse, *, attended: bool = False
    ) -> None:
        part, start = source.first, 0
        while True:
            request = api.AddRowsRequest(
                batch_id=opened.batch.batch_id,
                upload_id=opened.upload_id,
                start=start,
                rows=part.rows,
                last=part.last,
            )
            await self._add_rows(request, waits=attended or start > 0)
            if part.last:
                return
            start += len(part.rows)
            part = await source.next_part()

    async def _add_rows(self, request: api.AddRowsRequest, *, waits: bool) -> None:
        """If it `waits`, rows past the tenant's backlog go a few at a time, as room is made."""
        while True:
            try:
                await self._call(self._batches.AddRows, request)
            except BatonError as error:
                if error.code is not Code.OVERLOADED or not waits:
                    raise
            else:
                return
            if half := len(request.rows) // 2:
                front = api.AddRowsRequest()
                front.CopyFrom(request)
                front.last = False
                del front.rows[half:], request.rows[:half]
                await self._add_rows(front, waits=True)
                request.start += half
            elif (batch := await self.get_batch(request.batch_id)).pause_reason:
                raise cut_short(batch)
            else:
                await asyncio.sleep(_FULL_PAUSE_S)

    async def _stream_results(self, batch_id: str, upload_id: str = "") -> AsyncGenerator[Result]:
        request = api.StreamResultsRequest(batch_id=batch_id, upload_id=upload_id)
        async for response in self._connection.stream(lambda: self._batches.StreamResults(request)):
            for result in response.results:
                request.start = result.index + 1
                yield result_row(result.index, Task._of(result.task))


def cut_short(batch: Batch) -> BatonError:
    """The error for results that stopped before the last row. The pause may be over by now."""
    reason = f" because {batch.pause_reason}" if batch.pause_reason else ""
    return BatonError(Code.CONFLICT, f"batch {batch.batch_id} was paused{reason}")


def _batch_in(response: Json) -> Batch:
    batch: Batch = response.batch
    return batch
