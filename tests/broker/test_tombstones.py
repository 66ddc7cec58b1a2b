import asyncio
import os
import time

from baton.broker.jetstream.streams import TOMBSTONES, message_count
from baton.broker.mesh import join_mesh
from baton.config.settings import Settings
from baton.core import ids
from baton.engine import lifetime
from baton.mesh.v1.baton_pb2 import Header
from baton.steps import Plan, program_of
from baton.v1.task_service_pb2 import Work
from baton.workflows.submission import Assignment
from tests.support import tools
from tests.support.waiting import until


def row(number, tenant="default"):
    task_id = f"b{'0' * 16}-{'0' * 8}-{number}"
    return Header(key=ids.task_key(tenant, task_id), tenant=tenant, task_id=task_id)


async def test_rivals_set_the_bits_of_their_own_rows_and_no_others(nats_server):
    async with (
        join_mesh(nats_server.url, Settings(), ()) as one,
        join_mesh(nats_server.url, Settings(), ()) as other,
    ):
        writers = [one.ledgers.tombstones.write, other.ledgers.tombstones.write]
        ended, read = range(4000, 4200, 3), one.ledgers.tombstones.read
        await asyncio.gather(*(writers[number % 2](row(number)) for number in ended))
        found = await asyncio.gather(*(read(row(number)) for number in range(4300)))
        assert [number for number, run in enumerate(found) if run] == list(ended)
        assert not any([await read(row(4000, "another tenant")), await read(row("04000"))])
        assert await message_count(one.bus, TOMBSTONES) == 2


async def test_a_recorded_row_leaves_a_bit_and_nobody_can_run_it_again(start_stack, tmp_path):
    stack, book = await start_stack(tools=tools.MODULE), str(tmp_path / "book")
    visit = {"tool": tools.name("visit"), "args": {"path": book, "who": "{{ input }}"}}
    workflow, mesh = {"steps": {"visit": visit}}, stack.running.mesh
    batch_id = await stack.client.submit_batch(workflow=workflow, rows=list("abcde"))
    [first, *_] = [each async for each in stack.client.results(batch_id)]
    await until(stack.broker_is_clear)
    assert await message_count(mesh.bus, TOMBSTONES) == 1

    await stack.client.submit(workflow=workflow, input="a", task_id=first["task_id"])
    # As a gateway does that stalled while it was releasing the row.
    work = Assignment.of(Work(), Plan.model_validate(workflow))
    header, blobs = work.task(
        "default", first["task_id"], '"a"', {}, at=time.time(), entropy=os.urandom(9)
    )
    assert not await mesh.ledgers.run(lifetime.submit(header, work.task_plan, blobs, program_of))
    assert await stack.broker_is_clear()
    assert sorted(tools.marks(book)) == list("abcde")
