"""Rows' ids come in long series, since the broker keeps a page of bits for each."""

import grpc
import sqlalchemy as sa

from baton.records.database import open_database
from baton.records.tables.batches import batch_rows
from baton.v1.batch_service_pb2 import AddRowsRequest, CreateBatchRequest, Row
from baton.v1.batch_service_pb2_grpc import BatchServiceStub


async def test_rows_that_trickle_in_share_a_series_and_no_id_is_given_twice(start_stack):
    stack = await start_stack(services=["gateway"])
    creation = CreateBatchRequest(work={"workflow": "steps: {a: {value: 1}}"}, name="rows")
    async with (
        grpc.aio.insecure_channel(stack.running.grpc) as channel,
        open_database(stack.settings) as database,
    ):
        api = BatchServiceStub(channel)

        async def series_of(opened, at, text):
            names = {"batch_id": opened.batch.batch_id, "upload_id": opened.upload_id}
            request = AddRowsRequest(**names, start=at, rows=[Row(input_json=f'"{text}"')])
            await api.AddRows(request)
            async with database.connect() as connection:
                task_id = sa.select(batch_rows.c.task_id).where(batch_rows.c.position == at)
                return (await connection.scalar(task_id)).removesuffix(f"-{at}")

        upload = await api.CreateBatch(creation)
        first = {await series_of(upload, at, text) for at, text in enumerate("abc")}
        replaced = {await series_of(upload, at, text) for at, text in enumerate("xy", 2)}
        upload = await api.CreateBatch(creation)
        *_, resumed = [await series_of(upload, at, text) for at, text in enumerate("abxyz")]

    assert (len(first), len(replaced), len({*first, *replaced, resumed})) == (1, 1, 3)
