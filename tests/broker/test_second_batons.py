"""A baton can come twice although nobody has died."""

from baton.broker.jetstream.listings import list_messages
from baton.broker.jetstream.streams import HOPS
from baton.core import limits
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
