"""Running a batch as a user of the Python client does."""


async def run_batch(client, workflow, inputs):
    """Each input's output, in order. The gateway streams them from SQL, once they are recorded."""
    batch_id, outputs = await client.submit_batch(workflow=workflow, rows=inputs), []
    async for row in client.results(batch_id):
        assert row["state"] == "succeeded", row
        outputs.append(row["output"])
    assert len(outputs) == len(inputs), f"{len(outputs)} results for {len(inputs)} rows"
    return outputs
