"""Reading batches and their results."""

from collections.abc import Iterable, Sequence

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.core import limits
from baton.core.submission import Assignment
from baton.core.values import Blobs
from baton.mesh.v1.baton_pb2 import Header
from baton.records.batch_tables import NO_OUTCOME, RowState, batch_rows, batches
from baton.records.batch_tally import Stored, Tally
from baton.records.paging import bad_token, page_size
from baton.records.task_rows import outcome_of
from baton.v1.batch_service_pb2 import (
    Batch,
    ListBatchesRequest,
    ListBatchesResponse,
    RowResult,
)

_RESULT = batch_rows.c["position", "task_id", "state", "input_json", *NO_OUTCOME]


async def read_assignment(connection: AsyncConnection, tally: Tally) -> Assignment:
    """The work as it was when the batch was created."""
    query = sa.select(batches.c.header, batches.c.plan).where(batches.c.id == tally.id)
    header, plan = (await connection.execute(query)).one()
    blobs = Blobs()
    return Assignment(Header.FromString(header), blobs.wrap(plan), blobs)


async def read_fingerprint(connection: AsyncConnection, tally: Tally) -> str:
    """What the batch's work and models hashed to when it was created."""
    query = sa.select(batches.c.fingerprint).where(batches.c.id == tally.id)
    return str(await connection.scalar(query))


async def list_batches(
    connection: AsyncConnection, tenant: str, request: ListBatchesRequest
) -> ListBatchesResponse:
    size, created = page_size(request.page_size), batches.c.created_at_s
    query = sa.select(batches.c.summary, created).where(batches.c.tenant == tenant)
    if request.page_token:
        try:
            query = query.where(created < float(request.page_token))
        except ValueError:
            raise bad_token() from None
    rows = (await connection.execute(query.order_by(created.desc()).limit(size + 1))).all()
    return ListBatchesResponse(
        batches=[Batch.FromString(row.summary) for row in rows[:size]],
        next_page_token=repr(rows[size - 1].created_at_s) if len(rows) > size else "",
    )


async def read_results(
    connection: AsyncConnection, tally: Tally, positions: range, *, gaps: bool
) -> tuple[list[RowResult], int]:
    """One message's worth of the results at those positions, and where to go on from.

    Without `gaps`, it stops at the first row that has not ended.
    """
    if not positions:
        return [], positions.start
    position = batch_rows.c.position
    outline = sa.select(position, batch_rows.c.state, batch_rows.c.size_bytes, batch_rows.c.task_id)
    outline = outline.where(tally.owns, position.between(positions[0], positions[-1]))
    ended, stop = [], positions.start
    for row in within_page((await connection.execute(outline.order_by(position))).all()):
        if RowState(row.state).ended:
            ended.append(row.task_id)
        elif not gaps:
            break
        stop = row.position + 1
    if not ended:
        return [], stop
    found = await connection.execute(sa.select(*_RESULT).where(tally.rows_of(ended)))
    rows = [row for row in found if row.position is not None]
    if len(rows) < len(ended):  # Retried or replaced between the two statements.
        return await read_results(connection, tally, positions, gaps=gaps)
    rows.sort(key=lambda row: row.position)
    return [_result_of(row, tally.batch.batch_id) for row in rows], stop


def within_page(rows: Sequence[Stored]) -> Iterable[Stored]:
    """The first row, and as many more as fit in BATCH_PAGE_BYTES."""
    total = 0
    for count, row in enumerate(rows):
        total += row.size_bytes
        if count and total > limits.BATCH_PAGE_BYTES:
            return
        yield row


def _result_of(row: Stored, batch_id: str) -> RowResult:
    return RowResult(index=row.position, task=outcome_of(row._mapping, batch_id=batch_id))
