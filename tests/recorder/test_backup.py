"""A dump of PostgreSQL, taken amid two batches and restored as the guide says."""

import asyncio
import shutil
import subprocess

import pytest

from baton.config.settings import WorkerSettings
from baton.stack.services import SERVICES
from tests.batches.test_batches import counts_reach, gated, results
from tests.recorder.test_recovery import Scene, codes
from tests.support import tools
from tests.support.postgres import client_program
from tests.support.waiting import until

pytestmark = pytest.mark.skipif(not client_program("pg_dump"), reason="needs pg_dump")

ROWS, DONE = 16, 2


async def test_a_restored_backup_repeats_no_side_effect_beside_the_old_nats_or_a_new_one(
    postgres_url, start_stack, nats_server, tmp_path
):
    gate, dump = asyncio.Event(), tmp_path / "baton.dump"
    stack = await start_stack(
        gated(gate, lambda text: int(text) >= DONE),
        database={"url": postgres_url},
        tools=tools.MODULE,
        workers={"slots": 4},
    )
    scene = Scene(stack, gate, tmp_path, nats_server)

    async def run(program, *arguments):
        command = [client_program(program), "--dbname", postgres_url, *arguments]
        await asyncio.to_thread(subprocess.run, command, check=True, capture_output=True)

    async def empty():
        await stack.stop()
        await run("psql", "--command", "DROP SCHEMA public CASCADE; CREATE SCHEMA public")

    paying = await stack.client.submit_batch(workflow=scene.paying, rows=range(ROWS))
    await counts_reach(stack, paying, succeeded=DONE)
    reading = await stack.client.submit_batch(workflow=scene.reading, rows=range(ROWS))
    await run("pg_dump", "--format", "custom", "--file", dump)
    gate.set()
    for batch_id in (reading, paying):
        await results(stack, batch_id)
    await until(stack.broker_is_clear)

    await empty()
    await run("pg_restore", "--single-transaction", dump)
    await stack.start()
    assert codes(await results(stack, reading)) == [None] * ROWS
    assert codes(await results(stack, paying)) == [None] * DONE + ["lost"] * (ROWS - DONE)

    # A new installation runs for a moment before the backup is put into it.
    await empty()
    async with scene.stopped():
        shutil.rmtree(scene.nats)
    await stack.start(["recorder"])
    await empty()
    await run("pg_restore", "--single-transaction", dump)
    # With room for every row, a gateway comes to the batches before any recorder has looked.
    stack.settings = stack.settings.model_copy(update={"workers": WorkerSettings(drain_s=0.2)})
    await stack.start([name for name in SERVICES if name != "recorder"])
    await stack.run({"say": {"prompt": "1"}})
    await stack.start(["recorder"])

    assert codes(await results(stack, reading)) == [None] * ROWS
    paused = await stack.client.get_batch(paying)
    assert "may have run" in paused.pause_reason
    assert (paused.rows.succeeded, paused.rows.running) == (DONE, 0)
    assert scene.paid() == list(range(ROWS))

    await stack.client.resume_batch(paying)
    assert codes(await results(stack, paying)).count(None) == DONE + paused.rows.queued > DONE
