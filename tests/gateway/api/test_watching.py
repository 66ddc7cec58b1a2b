"""Watching a task while its calls are under way."""

import asyncio
from contextlib import aclosing

import baton
from baton.broker.bus import Bus
from baton.broker.jetstream.streams import LEDGERS
from baton.client.open_calls import OpenCalls
from baton.core import ids
from baton.v1.delta_pb2 import Delta
from baton.v1.event_pb2 import Event
from baton.v1.task_service_pb2 import WatchTaskRequest
from tests.gateway.calling import ASK, GUARDED, SAY, WORKING, client, events_in, http, new_key
from tests.support import tools
from tests.support.live import STREAMER, Gate, told, whole
from tests.support.model_server import Reply, last_text


async def up_to(items, text):
    """The items as far as the delta that ends with that text."""
    seen = []
    async with asyncio.timeout(30):
        while not (seen and getattr(seen[-1], "text", "").endswith(text)):
            seen.append(await anext(items))
    return seen


def deltas_in(items):
    return [item for item in items if isinstance(item, baton.Delta)]


async def test_a_watcher_sees_calls_as_they_go_and_in_order_with_the_trail(start_stack, tmp_path):
    gate, release = Gate("answer"), tmp_path / "release"
    visit = {"path": str(tmp_path / "marks"), "who": "me", "release": str(release)}
    replies = iter(
        [
            Reply("A bad answer", reasoning="Hm.", before_word=gate),
            Reply(tool_calls=[(tools.name("visit"), visit)]),
            Reply("A good one"),
            Reply("Unwatched"),
        ]
    )
    stack = await start_stack(
        lambda _: next(replies), services=WORKING, tools=tools.MODULE, served_as=STREAMER
    )
    step = {"prompt": "Go", "tools": tools.name("visit"), "checks": [{"regex": "good"}]}
    task_id = await stack.client.submit(workflow={"steps": {"say": step}}, live=True)

    watch = stack.client.watch_live(task_id)
    seen = await up_to(watch, "A bad")
    async with aclosing(stack.client.watch_live(task_id)) as late:
        assert told(deltas_in(await up_to(late, "A bad"))) == whole("A bad", "Hm.")[:-1]
    gate.open()
    async for item in watch:
        seen.append(item)
        if getattr(item, "tool", None):
            assert (item.tool, item.arguments) == (tools.name("visit"), visit)
            release.touch()

    order = [kind for kind, _ in told(deltas_in(seen))]
    assert told(deltas_in(seen)) == [
        *whole("A bad answer", "Hm."),
        *whole("") * 2,
        *whole("A good one"),
    ]
    marks = ("started", "finished", "model_called", "tool_called", "attempt_failed")
    assert [(item.kind, item.attempt) for item in seen if item.kind in marks] == [
        *[("started", 1), ("finished", 1), ("model_called", 1), ("attempt_failed", 1)],
        *[("started", 2), ("finished", 2), ("model_called", 2)],
        *[("started", 2), ("finished", 2), ("tool_called", 2)],
        *[("started", 2), ("finished", 2), ("model_called", 2)],
    ]
    assert len({delta.call_id for delta in deltas_in(seen)}) == order.count("started")
    assert {(delta.step, delta.is_output) for delta in deltas_in(seen)} == {("say", False)}
    events = [item for item in seen if isinstance(item, baton.Event)]
    assert events == [event async for event in stack.client.watch(task_id)]

    heard, bus = [], stack.running.mesh.bus

    async def hear(message):
        heard.append(message)

    async with bus.listen("baton.live.>", hear):
        await stack.client.run(workflow=SAY)
    assert ([body.get("stream") for body in stack.model.requests], heard) == (
        [*[True] * 3, None],
        [],
    )


async def test_tokens_reach_only_their_tenant_and_never_the_ledger(start_stack):
    gate = Gate("end")
    stack = await start_stack(
        lambda body: Reply(f"{last_text(body)} end", before_word=gate),
        services=WORKING,
        gateway=GUARDED,
        served_as=STREAMER,
    )
    keys = {tenant: await new_key(stack, tenant) for tenant in ("acme", "globex")}
    async with http(stack, keys["acme"]) as acme, client(stack, keys["globex"]) as globex:
        await globex.submit(workflow=SAY, input={"text": "globex"}, task_id="t", live=True)
        theirs = globex.watch_live("t")
        seen = await up_to(theirs, "globex")
        body = {"task_id": "t", "work": {"workflow": SAY}, "input": {"text": "acme"}, "live": True}
        await acme.post("/v1/tasks", json=body)
        async with acme.stream("GET", "/v1/tasks/t/events?live=true") as response:
            events, text = events_in(response), ""
            while text != "Say acme":
                event = await anext(events)
                text += event["data"]["text"] if event.get("event") == "delta" else ""
            entries = stack.running.mesh.ledgers.entries(ids.task_key("acme", "t"), 0)
            assert len([entry async for entry in entries]) == 1
            gate.open()
            rest = [event async for event in events]
        seen += [item async for item in theirs]
        refused = await acme.get("/v1/tasks/t/events?live=true&past_only=true")

    assert ("id" in event, event["data"]["kind"], event["data"]["is_output"]) == (
        False,
        "text",
        True,
    )
    assert [each["id"] for each in rest if "event" not in each] == ["2", "3", "4"]
    assert told(deltas_in(seen)) == whole("Say globex end")
    assert refused.status_code == 400


async def test_a_watcher_is_told_to_start_over_when_the_model_or_the_gateway_drops(start_stack):
    gate = Gate("more")
    replies = iter(
        [Reply("First try more", before_word=Gate("more")), Reply("Next more", before_word=gate)]
    )
    stack = await start_stack(
        lambda _: next(replies), services=("inference", "executor", "recorder"), served_as=STREAMER
    )
    gateway = await stack.start(["gateway"])
    task_id = await stack.client.submit(workflow=SAY, live=True)

    async with baton.AsyncClient(stack.running.grpc) as watcher:
        watch = watcher.watch_live(task_id)
        seen = await up_to(watch, "try")
        await stack.model.stop()
        await stack.model.start()
        seen += await up_to(watch, "Next")
        await gateway.stop()
        same = stack.settings.gateway.model_copy(update={"grpc": stack.running.grpc})
        stack.settings = stack.settings.model_copy(update={"gateway": same})
        await stack.start(["gateway"])
        seen += await up_to(watch, "Next")
        gate.open()
        seen += [item async for item in watch]

    again = [("restarted", ""), ("text", "Next")]
    assert told(deltas_in(seen)) == [
        *whole("First try")[:2],
        *again,
        again[0],
        *whole("Next more")[1:],
    ]
    assert [item.number for item in seen if isinstance(item, baton.Event)] == [1, 2, 3, 4]


async def test_answers_and_watches_do_not_read_a_long_ledger_through(start_stack, monkeypatch):
    stack = await start_stack(services=WORKING)
    wide = {"each": "range(150) | list", "value": "{{ item }}"}
    task_id = await stack.submit(
        {"wide": wide, "ask": {**ASK["steps"]["ask"], "needs": "wide", "each": "[1, 2]"}}
    )
    question, _ = await stack.questions(2)
    trail, reads, following = await stack.events(task_id), [], Bus.following

    def counted(bus, stream, *arguments):
        reads.append(stream)
        return following(bus, stream, *arguments)

    async def reads_of(work):
        reads.clear()
        return await work, reads.count(LEDGERS.name)

    async def past(after):
        request = WatchTaskRequest(task_id=task_id, after=after, past_only=True)
        return [response.event async for response in stack.client._tasks.WatchTask(request)]

    monkeypatch.setattr(Bus, "following", counted)
    assert len(trail) > 150
    for after in (0, 1, 70, len(trail) - 5, len(trail)):
        events, count = await reads_of(past(after))
        assert (events, count < 25) == (trail[after:], True), (after, count)
    for _ in ("first", "repeated"):
        _, count = await reads_of(stack.client.answer(question.question_id, "Yes"))
        assert count < 25


def test_a_call_whose_end_was_missed_is_abandoned_once_its_step_or_task_ends():
    calls = OpenCalls()

    def admits(kind, step):
        return calls.admit(Delta(kind=f"DELTA_KIND_{kind}", call_id=step, step=step))

    def ended_by(**event):
        deltas = list(calls.ended_by(Event(**event)))
        assert told(deltas) == [("abandoned", "")] * len(deltas)
        return [delta.call_id for delta in deltas]

    assert all(admits("STARTED", step) for step in ("heard", "missed", "f/prompt:0"))
    assert admits("FINISHED", "heard")
    assert ended_by(step="heard", step_ended={}) == []
    assert ended_by(step="f/prompt:0", step_ended={}) == []
    assert ended_by(step="missed", attempt_failed={}) == ["missed"]
    assert [admits("TEXT", "missed"), admits("ABANDONED", "missed")] == [False, False]
    assert ended_by(ended={}) == ["f/prompt:0"]
