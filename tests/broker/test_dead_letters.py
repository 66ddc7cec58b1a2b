import asyncio
import json
from contextlib import AsyncExitStack

import pytest
from sqlalchemy.exc import SQLAlchemyError
from structlog.testing import capture_logs

from baton.broker.bus import background
from baton.broker.jetstream.consumer import Delivered
from baton.broker.jetstream.streams import DEAD, HOPS, LEDGERS, message_count
from baton.broker.tasks.dead_letters import Quarantine
from baton.core import limits
from baton.engine import routing
from baton.mesh.v1.baton_pb2 import Baton, Entry, Value
from baton.recorder.writing import Writer
from baton.stack.doctor import broker
from tests.support.processes import Deployment
from tests.support.waiting import until

GREET = {"greet": {"prompt": "Say hello"}}
QUEUE = HOPS.subject("executor", "default", "single")


@pytest.fixture
async def stack(start_stack, monkeypatch):
    monkeypatch.setattr(limits, "MAX_DELIVERIES", 2)
    with capture_logs():  # Drawing each expected traceback would take most of the time.
        yield await start_stack(lambda _: "Hello")


@pytest.fixture
def baton(nats_server, tmp_path):
    deployment = Deployment(tmp_path / "operator", nats={"url": nats_server.url})
    return lambda *arguments: deployment.command("dead-letters", *arguments)


async def until_dead(stack, count):
    async def counted():
        return await message_count(stack.running.mesh.bus, DEAD) == count

    await until(counted)


async def test_messages_that_make_no_sense_are_set_aside_and_block_nothing(stack, baton):
    bus = stack.running.mesh.bus
    orphan = Baton(format=1, key="f" * 32, hop=b"hop", revision=10**9).SerializeToString()
    for junk in (b"\xff\xff", b"", Baton(format=7).SerializeToString(), orphan):
        await bus.append(QUEUE, junk)
    await bus.append(LEDGERS.subject("junk"), b"\xff\xff")
    await bus.append(LEDGERS.subject("junk"), Entry(values={7: Value()}).SerializeToString())
    assert (await stack.run(GREET)).output == "Hello"
    await until_dead(stack, 6)

    async def is_unblocked():  # A message is acknowledged only after it has been set aside.
        return not await message_count(bus, HOPS)

    await until(is_unblocked)
    listed = (await baton("list")).stdout
    assert listed.count(f"  {QUEUE}  -  cannot be decoded") == 3
    assert listed.count(f"  {QUEUE}  -  BatonError: the ledger {'f' * 32} lacks") == 1
    assert listed.count("  baton.ledgers.junk  -  cannot be decoded") == 2
    first = json.loads((await baton("list", "--json")).stdout.splitlines()[0])
    assert (first["number"], first["task_id"]) == (1, None)
    *_, finding = [each async for each in broker.examine(stack.running.mesh.settings)]
    assert "`baton dead-letters replay`" in finding.fix


async def test_only_the_message_whose_trials_never_end_is_set_aside(stack):
    bus, worked = stack.running.mesh.bus, []
    killer, bystander = (
        Delivered(QUEUE, b"", None, "", limits.SUSPECT_DELIVERIES, sequence, 0)
        for sequence in (1, 2)
    )

    async def work(strikes):
        worked.append(strikes)

    async def die(strikes):
        """To the next process, one that never returns is like one that was killed."""
        await work(strikes)
        await asyncio.Future()

    async with AsyncExitStack() as dead:
        for delivered in (bystander, *[killer] * limits.MAX_STRIKES):
            worked.clear()
            await dead.enter_async_context(background(Quarantine(bus).run(delivered, die)))
            await until(lambda: worked)
        later = Quarantine(bus)
        ran = [await later.run(each, work) for each in (bystander, killer, bystander)]
    assert (ran, worked) == ([True, False, True], [limits.MAX_STRIKES - 1, 1, 0])
    await until_dead(stack, 1)


async def test_a_replayed_baton_carries_its_task_on(stack, baton, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(routing, "advance", lambda *_: 1 / 0)
        first = await stack.submit(GREET)
        await until_dead(stack, 1)
        second = await stack.submit(GREET)
        await until_dead(stack, 2)
    assert (await baton("replay", "2")).returncode == 0
    assert (await stack.client.wait(second, timeout=60)).output == "Hello"
    [line] = (await baton("list")).stdout.splitlines()
    assert line == f"1  {QUEUE}-new  {first}  ZeroDivisionError: division by zero"


async def test_replayed_entries_reach_the_database(stack, baton, monkeypatch):
    async def refuse(*_):
        raise SQLAlchemyError

    with monkeypatch.context() as broken:
        broken.setattr(Writer, "write", refuse)
        task = await stack.run(GREET)
        await until_dead(stack, 2)
    assert (await baton("replay", "--all")).stderr.splitlines()[-1] == "replayed 2"
    await until(stack.broker_is_clear)
    assert await stack.client.get(task.task_id) == task


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["9"], "there is no dead letter 9"), ([], "numbers or --all")]
)
async def test_replay_refuses_to_guess(stack, baton, arguments, cause):
    refused = await baton("replay", *arguments)
    assert refused.returncode == 2
    assert cause in refused.stderr
