"""Running a batch through the streaming calls of baton.v1.BatchService."""

import asyncio
import json

import grpc

from baton.client.work import prepare
from baton.core import limits
from baton.v1 import batch_service_pb2 as api
from baton.v1.batch_service_pb2_grpc import BatchServiceStub
from baton.v1.task_pb2 import TASK_STATE_SUCCEEDED

_PART_ROWS = 250


async def run_batch(address, workflow, inputs):
    """Each input's output, in order. The gateway streams them from SQL, once they are recorded."""
    options = [("grpc.max_receive_message_length", limits.MAX_API_MESSAGE_BYTES)]
    async with grpc.aio.insecure_channel(address, options) as channel:
        service = BatchServiceStub(channel)
        work = prepare(None, workflow=workflow).work
        opened = await service.CreateBatch(api.CreateBatchRequest(work=work))
        _, outputs = await asyncio.gather(
            service.StreamRows(_parts(opened, inputs)), _outputs(service, opened.batch.batch_id)
        )
    assert len(outputs) == len(inputs), f"{len(outputs)} results for {len(inputs)} rows"
    return outputs


async def _parts(opened, inputs):
    for start in range(0, len(inputs), _PART_ROWS):
        end = start + _PART_ROWS
        part = api.AddRowsRequest(
            batch_id=opened.batch.batch_id,
            upload_id=opened.upload_id,
            start=start,
            rows=[api.Row(input_json=json.dumps(each)) for each in inputs[start:end]],
            last=end >= len(inputs),
        )
        yield api.StreamRowsRequest(part=part)


async def _outputs(service, batch_id):
    outputs = []
    async for response in service.StreamResults(api.StreamResultsRequest(batch_id=batch_id)):
        for result in response.results:
            assert result.task.state == TASK_STATE_SUCCEEDED, result
            outputs.append(json.loads(result.task.output_json))
    return outputs
