import asyncio
import tarfile
from collections import Counter
from pathlib import Path

import pytest

from baton.broker.bus import connect
from baton.broker.jetstream import partitions
from baton.broker.jetstream.listings import last_sequence
from baton.broker.jetstream.streams import LEDGERS, PARTITIONED, TOMBSTONES, declare_streams
from baton.broker.mesh import join_mesh
from baton.config.settings import Settings
from baton.core import ids
from baton.engine.placement import home_of
from baton.mesh.v1.call_pb2 import Presence
from tests.broker.test_tombstones import row
from tests.compatibility.snapshot import SETTINGS, script
from tests.support import tools
from tests.support.nats import NatsServer
from tests.support.waiting import until

LARGE = "x" * 10_000


@pytest.fixture(autouse=True)
def hurried(monkeypatch):
    for name, seconds in {"_POLL_S": 0.1, "_TRUSTED_S": 0.15, "_NOTICE_S": 0.2}.items():
        monkeypatch.setattr(partitions, name, seconds)


async def until_there_are(count, stack):
    async def has_them():
        return stack.running.mesh.partitions.count == count

    await until(has_them)


def test_keys_spread_evenly_and_only_ever_move_to_a_new_partition():
    keys = [ids.task_key("default", str(number)) for number in range(6000)]
    for count in (2, 3, 8):
        shares = Counter(home_of(key, count) for key in keys)
        assert sorted(shares) == list(range(count))
        assert max(shares.values()) < 1.1 * len(keys) / count
        assert all(home_of(key, count) in (home_of(key, count - 1), count - 1) for key in keys)


async def test_raising_the_count_under_running_tasks_loses_none_and_doubles_none(
    start_stack, tmp_path
):
    book = str(tmp_path / "book")
    pay = {"tool": tools.name("pay"), "args": {"path": book, "amount": "{{ input.n }}"}}
    asks = {
        "ask": {"ask": "Go on?"},
        "nap": {"sleep": 0.1},
        "pay": {**pay, "needs": ["ask", "nap"]},
    }
    stacks, submitted = [], []

    async def submit(stack, number):
        steps, given = asks if number % 2 else {"pay": pay}, {"n": number, "large": LARGE}
        await stack.client.submit(workflow={"steps": steps}, input=given, task_id=f"t{number}")

    async def submit_some():
        """Each new id goes to every gateway at once."""
        numbers = range(len(submitted), len(submitted) + 6)
        await asyncio.gather(*(submit(stack, n) for n in numbers for stack in stacks))
        submitted.extend(numbers)

    for count in (1, 2, 4):  # The earlier replicas run on, with their own settings.
        stacks.append(await start_stack(tools=tools.MODULE, nats={"partitions": count}))
        while stacks[0].running.mesh.partitions.count < count:
            await submit_some()
        await submit_some()
        await submit_some()
    first, _, last = stacks
    await asyncio.gather(*(submit(last, number) for number in submitted))
    rows = [{"n": -1 - number} for number in range(20)]
    batch_id = await first.client.submit_batch(workflow={"steps": {"pay": pay}}, rows=rows)
    for question in await last.questions(len(submitted) // 2):
        await first.client.answer(question.question_id, "yes")

    for number in submitted:
        assert (await first.client.wait(f"t{number}", timeout=60)).output == f"paid {number}"
    assert len([row async for row in last.client.results(batch_id)]) == len(rows)
    await until(last.broker_is_clear)

    async def has_forgotten_the_fences():
        return not (await last.running.mesh.partitions.layout()).eras

    await until(has_forgotten_the_fences)
    await asyncio.gather(*(submit(first, number) for number in submitted))
    assert await last.broker_is_clear()
    assert sorted(mark["amount"] for mark in tools.marks(book)) == [*range(-20, 0), *submitted]
    bus = last.running.mesh.bus
    assert all([await last_sequence(bus, kind.at(at)) for kind in PARTITIONED for at in range(4)])


async def test_rows_tombstones_are_spread_and_outlast_a_raise(nats_server):
    earlier, later, unended = ([row(page * 4096 + bit) for page in range(24)] for bit in range(3))

    def joined(count):
        url = nats_server.url
        return join_mesh(url, Settings(nats={"url": url, "partitions": count}), ())

    async def writes(count):
        return [await last_sequence(first.bus, TOMBSTONES.at(each)) for each in range(count)]

    async with joined(2) as first:
        await asyncio.gather(*map(first.ledgers.tombstones.write, earlier))
        assert all(await writes(2))
        async with joined(3) as second:
            await until(lambda: first.partitions.count == second.partitions.count == 3)
            await asyncio.gather(*map(second.ledgers.tombstones.write, later))
        assert all(await writes(3))
        read = first.ledgers.tombstones.read
        assert all(await asyncio.gather(*map(read, earlier + later)))
        assert not any(await asyncio.gather(*map(read, unended)))


async def test_the_release_s_tasks_finish_and_keep_their_ids_as_partitions_are_added(
    start_stack, tmp_path
):
    with tarfile.open(Path(__file__).parents[1] / "compatibility/data-2.tar.xz") as archive:
        archive.extractall(tmp_path / "data", filter="data")
    [store] = (tmp_path / "data").rglob("jetstream")
    recorded, waiting = ["succeeded", "failed"], ["approval", "join", "paged"]
    with NatsServer(store.parent) as server:
        stack = await start_stack(script, nats={"url": server.url, "partitions": 4}, **SETTINGS)
        await until_there_are(4, stack)
        for names in (recorded, waiting):
            assert any(home_of(ids.task_key("default", name), 4) for name in names)
        for task_id in (*recorded, *waiting):
            given = (await stack.client.get(task_id)).input
            workflow = {"steps": {"again": {"value": "again"}}}
            await stack.client.submit(workflow=workflow, input=given, task_id=task_id)
        for question in await stack.questions(3):
            if question.tool:
                await stack.client.approve(question.question_id)
            else:
                await stack.client.answer(question.question_id, "ada")
        await until(stack.broker_is_clear)
        outputs = [(await stack.client.get(name)).output for name in (*recorded, *waiting[:2])]
        assert outputs == ["HELLO", None, "It is 42.", "10000 ADA"]
        assert (await stack.client.get("paged")).output["messages"]
        await stack.stop()


async def test_a_broker_that_has_had_tasks_and_no_flag_is_not_taken_for_a_new_one(nats_server):
    settings = Settings(nats={"url": nats_server.url, "partitions": 3})
    async with connect(nats_server.url) as bus:
        await declare_streams(bus, settings.nats)
        await bus.append(LEDGERS.subject("task"), b"")
    async with join_mesh(nats_server.url, settings, ()) as mesh:
        keys = (ids.task_key("default", str(number)) for number in range(20))
        assert all(0 in mesh.partitions.homes_of(key) for key in keys)


async def test_the_count_stays_while_a_release_without_partitions_runs(start_stack, monkeypatch):
    first = await start_stack(services=["gateway"])
    bus, looks = first.running.mesh.bus, []
    older = Presence(replica="older", services=["gateway"])

    async def answer_newcomers(message):
        if Presence.FromString(message.data).replica != older.replica:
            await bus.send("baton.presence", older.SerializeToString())

    async def tend(self, real=partitions.Partitions._tend):
        await real(self)
        looks.append(self)

    async def has_looked_twice():
        return looks.count(second.running.mesh.partitions) >= 2

    monkeypatch.setattr(partitions.Partitions, "_tend", tend)
    async with bus.listen("baton.presence", answer_newcomers):
        second = await start_stack(services=["gateway"], nats={"partitions": 2})
        await until(has_looked_twice)
        assert second.running.mesh.partitions.count == 1
    await bus.send("baton.presence", Presence(replica="older").SerializeToString())
    await until_there_are(2, first)
