"""A baton can come twice although nobody has died."""

from baton.broker.bus import connect
from baton.broker.jetstream.listings import list_messages
from baton.broker.jetstream.streams import HOPS
from baton.core import limits
from baton.mesh.v1.baton_pb2 import Hop
from baton.worker.claims import Claimant, outwait_claimant
from tests.support import tools
from tests.support.waiting import until


async def test_nobody_is_asked_about_a_call_that_a_live_worker_is_making(
    start_stack, tmp_path, monkeypatch
):
    stack = await start_stack(services=["gateway", "recorder", "executor"], tools=tools.MODULE)
    bus, book, release = stack.running.mesh.bus, str(tmp_path / "book"), tmp_path / "release"
    pay = {"tool": tools.name("pay"), "args": {"path": book, "amount": 1, "release": str(release)}}
    task_id = await stack.submit({"first": {"value": 1}, "pay": {**pay, "needs": ["first"]}})
    await until(lambda: tools.marks(book))
    [anchor] = [each async for each in list_messages(bus, HOPS, HOPS.subject(">"))]
    inquiries = []

    async def overhear(message):
        inquiries.append(message)

    async def has_been_taken_up():
        return len(inquiries) > 1 or [question async for question in stack.client.pending()]

    monkeypatch.setattr(limits, "HEARTBEAT_S", 0.1)
    async with bus.listen("baton.claims.*", overhear):
        await bus.append(anchor.subject, anchor.data)
        assert await until(has_been_taken_up) is True
    release.touch()

    assert (await stack.client.wait(task_id, timeout=30)).output == "paid 1"
    await until(stack.broker_is_clear)
    assert (await stack.events(task_id, "asked"), len(tools.marks(book))) == ([], 1)


async def test_a_claimant_that_has_yet_to_begin_is_waited_for(nats_server, monkeypatch):
    monkeypatch.setattr(limits, "HEARTBEAT_S", 0.01)
    is_acting = [False, True, True, False, False]
    async with connect(nats_server.url) as bus:
        claimant = Claimant(bus, lambda _key, _hop: is_acting.pop(0))
        async with claimant.answering():
            await outwait_claimant(bus, "key", Hop(claim=next(claimant.tokens)))

    assert is_acting == []
