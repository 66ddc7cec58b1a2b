"""Rows' ids come in long series, since the broker keeps a page of bits for each."""

import grpc
import sqlalchemy as sa

from baton.core import limits
from baton.recorder.retiring import Retirer
from baton.records.database import open_database
from baton.records.tables.batches import batch_rows
from baton.records.tables.tasks import tasks
from baton.v1.batch_service_pb2 import AddRowsRequest, CreateBatchRequest, Row
from baton.v1.batch_service_pb2_grpc import BatchServiceStub
from tests.support.waiting import until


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


async def test_a_row_runs_although_a_forgotten_task_has_just_ended_under_its_id(
    start_stack, monkeypatch
):
    """As when a restored database continues a series, and that task is not yet cleared away."""

    async def keep(*_):
        pass

    monkeypatch.setattr(Retirer, "_retire", keep)
    monkeypatch.setattr(limits, "RECORDER_CATCH_UP_S", 0)
    stack = await start_stack(services=["gateway", "recorder", "executor"])
    creation = CreateBatchRequest(work={"workflow": "steps: {a: {value: 1}}"}, name="rows")
    async with (
        grpc.aio.insecure_channel(stack.running.grpc) as channel,
        open_database(stack.settings) as database,
    ):
        api = BatchServiceStub(channel)
        opened = await api.CreateBatch(creation)
        names = {"batch_id": opened.batch.batch_id, "upload_id": opened.upload_id}

        async def outputs(table, count):
            query = sa.select(table.c.output_json, table.c.task_id).where(table.c.output_json != "")
            async with database.connect() as connection:
                found = (await connection.execute(query)).all()
            return len(found) == count and found

        await api.AddRows(AddRowsRequest(**names, start=0, rows=[Row(input_json="0")]))
        [(_, first)] = await until(lambda: outputs(batch_rows, 1))
        forgotten = {"steps": {"a": {"value": 2}}}
        await stack.client.run(workflow=forgotten, task_id=f"{first.removesuffix('0')}1")
        await until(lambda: outputs(tasks, 2))
        await api.AddRows(AddRowsRequest(**names, start=1, rows=[Row(input_json="1")]))
        rows = await until(lambda: outputs(batch_rows, 2))

    assert [output for output, _ in rows] == ["1", "1"]
