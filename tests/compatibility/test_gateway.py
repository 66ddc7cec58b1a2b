"""Amid an upgrade, a new client may be talking to a gateway of the release."""

import grpc

from baton import AsyncClient
from baton.v1 import batch_service_pb2 as api
from baton.v1 import batch_service_pb2_grpc as rpc

ROWS = 5


class Released(rpc.BatchServiceServicer):
    """Its results have no `position`. Its first stream drops before the last row."""

    has_dropped = False

    async def StreamResults(self, request, context):
        for index in range(request.start, ROWS):
            if index == ROWS - 1 and not self.has_dropped:
                self.has_dropped = True
                await context.abort(grpc.StatusCode.UNAVAILABLE, "this pod is being replaced")
            yield api.StreamResultsResponse(results=[api.RowResult(index=index)])


async def test_a_dropped_stream_of_results_repeats_no_row():
    server = grpc.aio.server()
    rpc.add_BatchServiceServicer_to_server(Released(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    try:
        async with AsyncClient(f"127.0.0.1:{port}") as client:
            assert [row["index"] async for row in client.results("batch")] == list(range(ROWS))
    finally:
        await server.stop(None)
