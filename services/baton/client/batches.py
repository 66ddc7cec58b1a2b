"""The client's calls on batches."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Literal, Unpack

from baton.client.calls import Calls
from baton.client.results import Result, end_number, row_of_result
from baton.client.rows import Encoding, Rows, RowSource, Sheet
from baton.client.uploads import Rerun, Upload
from baton.client.views import Batch
from baton.client.work import Workflow, WorkOptions, batch_budget_of, prepare
from baton.core import limits
from baton.core.jsonvalue import Json
from baton.core.lists import listed
from baton.formats.api_json import number_of
from baton.v1 import batch_service_pb2 as api


class BatchCalls(Calls):
    """The part of `AsyncClient` that serves batches."""

    async def submit_batch(
        self,
        goal: str | None = None,
        *,
        rows: Rows | None = None,
        encoding: Encoding = None,
        sheet: Sheet = None,
        limit: int | None = None,
        trials: int = 1,
        target: int | None = None,
        fresh: bool = False,
        keep_results: bool = False,
        batch_budget: Mapping[str, Json] | None = None,
        **work: Unpack[WorkOptions],
    ) -> str:
        """Send rows, from files or an iterable, and return the batch's id.

        The same work on the same file is the same batch, which carries on unless `fresh`. Rows
        whose tools or models have changed run again, unless `keep_results`. Calls that an earlier
        run of the file has made are reused. Each row runs `trials` times. The batch pauses once it
        has spent its `batch_budget`. With a `target`, it goes round the rows, or numbers its own,
        until exactly that many have succeeded.
        """
        source = await asyncio.to_thread(
            RowSource,
            prepare(goal, **work),
            rows,
            limit,
            encoding,
            trials,
            sheet=sheet,
            target=target,
        )
        return await self.submit_source(
            source, Rerun(fresh, keep_results, batch_budget_of(batch_budget))
        )

    async def get_batch(self, batch_id: str) -> Batch:
        """The batch as it now stands."""
        request = api.GetBatchRequest(batch_id=batch_id)
        return Batch.of((await self._call(self._batches.GetBatch, request)).batch)

    async def watch_batch(self, batch_id: str) -> AsyncIterator[Batch]:
        """The batch now and whenever it changes, until it is paused or has ended."""
        request = api.WatchBatchRequest(batch_id=batch_id)
        async for response in self._connection.stream(lambda: self._batches.WatchBatch(request)):
            yield Batch.of(response.batch)

    async def list_batches(self) -> AsyncIterator[Batch]:
        """Batches, newest first."""
        request = api.ListBatchesRequest()
        async for page in self._connection.pages(self._batches.ListBatches, request):
            for batch in page.batches:
                yield Batch.of(batch)

    async def results(
        self,
        batch_id: str,
        *,
        follow: bool = True,
        states: Collection[str] = (),
        score: str | None = None,
        min_score: float | None = None,
        max_score: float | None = None,
        null_score: bool = False,
        sort: Literal["lowest", "highest"] | None = None,
    ) -> AsyncIterator[Result]:
        """Result rows in input order, only those in `states` if any are given.

        They run until the batch is paused or has ended. Without `follow`, rows that have not
        ended are left out. The other options filter and sort them by a `score`, which need not be
        named if there is only one. With those, no row comes until the batch has come to rest.
        """
        states = listed(states)
        numbers = [end_number(state) for state in states]
        request = api.ListResultsRequest(
            score=score or "",
            min_score=min_score,
            max_score=max_score,
            null_score=null_score,
            sort=number_of(api.ScoreOrder.DESCRIPTOR, sort, "order")
            if sort
            else api.SCORE_ORDER_UNSPECIFIED,
        )
        if follow and not request.ByteSize():
            async for row in self._stream_results(batch_id):
                if not states or row["state"] in states:
                    yield row
            return
        if follow:
            async for _ in self.watch_batch(batch_id):
                pass
        request.batch_id, request.page_size = batch_id, limits.MAX_PAGE_SIZE
        request.states.extend(numbers)
        async for page in self._connection.pages(self._batches.ListResults, request):
            for result in page.results:
                yield row_of_result(result)

    async def pause_batch(self, batch_id: str) -> Batch:
        """Start no more rows, model calls or tool calls. Calls that have begun finish."""
        request = api.PauseBatchRequest(batch_id=batch_id)
        return Batch.of((await self._call(self._batches.PauseBatch, request)).batch)

    async def resume_batch(
        self, batch_id: str, *, batch_budget: Mapping[str, Json] | None = None
    ) -> Batch:
        """Carry on with a paused batch. A `batch_budget` replaces its own, and {} removes that."""
        request = api.ResumeBatchRequest(batch_id=batch_id, budget=batch_budget_of(batch_budget))
        return Batch.of((await self._call(self._batches.ResumeBatch, request)).batch)

    async def cancel_batch(self, batch_id: str) -> Batch:
        """Cancel every row that has not ended."""
        request = api.CancelBatchRequest(batch_id=batch_id)
        return Batch.of((await self._call(self._batches.CancelBatch, request)).batch)

    async def delete_batch(self, batch_id: str) -> None:
        """Delete a batch that is not running, with all that it stored."""
        await self._call(self._batches.DeleteBatch, api.DeleteBatchRequest(batch_id=batch_id))

    async def retry_batch(
        self, batch_id: str, *, workflow: Workflow | None = None, model: str | None = None
    ) -> Batch:
        """Run the failed and cancelled rows again. With any change, in a copy of the batch."""
        work = None if workflow is None else prepare(None, workflow=workflow).work
        request = api.RetryBatchRequest(batch_id=batch_id, work=work, model=model or "")
        return Batch.of((await self._call(self._batches.RetryBatch, request)).batch)

    async def score_batch(self, batch_id: str, *, workflow: Workflow) -> Batch:
        """Score the batch's results by that workflow's scores. `results` waits for them."""
        request = api.ScoreBatchRequest(
            batch_id=batch_id, work=prepare(None, workflow=workflow).work
        )
        return Batch.of((await self._call(self._batches.ScoreBatch, request)).batch)

    async def submit_source(
        self, source: RowSource, rerun: Rerun, tell: Callable[[str], None] = lambda _: None
    ) -> str:
        """As `submit_batch`, for rows that were opened before there was a connection."""
        await source.match_columns(self._connection)
        # Nameless, or other rows that begin alike would replace these with nobody watching.
        name = source.name if source.is_file or source.is_numbered else ""
        upload = await Upload.open(self._connection, source, name, rerun)
        for notice in upload.notices:
            tell(notice)
        await upload.send()
        return upload.batch.batch_id

    async def read_source(self, source: RowSource) -> list[api.Row]:
        """All of its rows, of which any can then be given as the rows of another."""
        await source.match_columns(self._connection)
        rows = list((part := source.first).rows)
        while not part.last:
            rows += (part := await source.next_part()).rows
        return rows

    async def open_upload(self, source: RowSource, rerun: Rerun) -> Upload:
        """Create the source's batch, or find it. No rows are sent yet."""
        await source.match_columns(self._connection)
        return await Upload.open(self._connection, source, source.name, rerun)

    @asynccontextmanager
    async def run_source(
        self, source: RowSource, rerun: Rerun
    ) -> AsyncIterator[tuple[Upload, AsyncIterator[Result]]]:
        """Send rows while their results come back."""
        upload = await self.open_upload(source, rerun)

        async def results(sending: asyncio.Task[None]) -> AsyncGenerator[Result]:
            async for row in self._stream_results(upload.batch.batch_id, upload.upload_id):
                yield row
            await sending  # A batch that has paused can be resumed only if it has all its rows.

        try:
            async with (
                asyncio.TaskGroup() as group,
                aclosing(results(group.create_task(upload.send(attended=True)))) as rows,
            ):
                yield upload, rows
        except BaseExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _stream_results(self, batch_id: str, upload_id: str = "") -> AsyncGenerator[Result]:
        request = api.StreamResultsRequest(batch_id=batch_id, upload_id=upload_id)
        async for response in self._connection.stream(lambda: self._batches.StreamResults(request)):
            for result in response.results:
                # Amid an upgrade, a gateway of 0.1.0 gives only the index, which is never larger.
                request.start = max(result.position, result.index) + 1
                yield row_of_result(result)
