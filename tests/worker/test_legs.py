"""What a worker runs locally, and how little a long task writes."""

import asyncio

from baton.broker.jetstream import streams
from baton.core import ids, limits
from baton.engine.batons import FORMAT
from tests.support import tools
from tests.support.model_server import last_text
from tests.support.waiting import until

ECHO = {"tool": tools.name("echo"), "args": {"value": 1}}
CHAIN = {"a": ECHO, "b": {**ECHO, "needs": "a"}, "c": {**ECHO, "needs": "b"}}


async def state_of(stack, stream):
    return (await stack.running.mesh.bus.api(f"STREAM.INFO.{stream.name}"))["state"]


async def batons_for(stack, steps):
    before = (await state_of(stack, streams.HOPS))["last_seq"]
    assert (await stack.run(steps)).state == "succeeded"
    return (await state_of(stack, streams.HOPS))["last_seq"] - before


async def test_only_hops_that_must_travel_are_queued(start_stack, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "LEG_S", 3600)
    pools = {"far": [tools.name("visit")]}
    stack = await start_stack(tools={**tools.MODULE, "pools": pools})
    book = str(tmp_path / "book")
    wide = limits.MAX_LOCAL_HOPS + 1
    lasts = {
        "narrow": ({**ECHO, "each": "[1, 2, 3]"}, 0),
        "wide": ({**ECHO, "each": str([0] * wide)}, wide),
        "another pool": ({"tool": pools["far"][0], "args": {"path": book, "who": ""}}, 1),
        "a side effect": ({"tool": tools.name("pay"), "args": {"path": book, "amount": 1}}, 0),
        "another service": ({**ECHO, "checks": [{"python": "assert output"}]}, 1),
    }
    for name, (last, more) in lasts.items():
        assert await batons_for(stack, {**CHAIN, "z": {**last, "needs": "c"}}) == 1 + more, name


def payments(tool, book, count, **args):
    def pay(number):
        step = {"tool": tools.name(tool), "args": {"path": str(book), "amount": number, **args}}
        return step | ({"needs": f"p{number - 1}"} if number else {})

    return {f"p{number}": pay(number) for number in range(count)}


async def test_a_side_effect_is_claimed_by_the_commit_before_it(start_stack, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "LEG_S", 3600)
    stack = await start_stack(tools=tools.MODULE)
    await stack.running.mesh.continuity.checked()
    for tool in ("pay", "pay_once"):
        steps = payments(tool, tmp_path / tool, 4)
        steps["beside"] = steps["p1"]
        before = (await state_of(stack, streams.LEDGERS))["last_seq"]
        assert await batons_for(stack, steps) == 1
        entries = (await state_of(stack, streams.LEDGERS))["last_seq"] - before
        assert entries == len(["submitted", "the first claim", *steps])
        assert len({mark["key"] for mark in tools.marks(tmp_path / tool)}) == len(steps)


async def test_only_slow_side_effects_are_many_at_once(start_stack, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "CLAIMS_AT_ONCE", 2)
    monkeypatch.setattr(limits, "QUICK_CALL_S", 3600)
    stack = await start_stack(tools=tools.MODULE)
    book = tmp_path / "quick"
    await asyncio.gather(*(stack.run(payments("pay", book, 3)) for _ in range(8)))
    amounts = [mark["amount"] for mark in tools.marks(book)]
    assert len(amounts) == 24
    assert max(amounts[:end].count(0) - amounts[:end].count(2) for end in range(24)) <= 2

    monkeypatch.setattr(limits, "QUICK_CALL_S", 0.01)
    book, release = tmp_path / "slow", tmp_path / "release"
    for _ in range(5):
        await stack.submit(payments("pay", book, 1, release=str(release)))
    await until(lambda: len(tools.marks(book)) == 5)
    release.touch()


async def test_a_worker_that_is_stopping_claims_no_more(start_stack, monkeypatch, tmp_path):
    """A call that it began only then could be cut short, and a person asked about it."""
    monkeypatch.setattr(limits, "CLAIMS_AT_ONCE", 1)
    monkeypatch.setattr(limits, "QUICK_CALL_S", 3600)
    stack = await start_stack(services=["gateway"], tools=tools.MODULE, workers={"drain_s": 60})
    leaving = await stack.start(["executor"])
    book, release = tmp_path / "book", tmp_path / "release"
    tasks = [await stack.submit(payments("pay", book, 1, release=str(release))) for _ in range(2)]
    await until(lambda: tools.marks(book))
    stopped = asyncio.ensure_future(leaving.stop())
    await stack.start(["executor"])
    try:
        await until(lambda: len(tools.marks(book)) == 2)
    finally:
        release.touch()
        await stopped
    assert {(await stack.client.wait(task)).state for task in tasks} == {"succeeded"}
    assert len(tools.marks(book)) == 2


async def test_branches_that_must_wait_for_workers_are_not_claimed(
    start_stack, monkeypatch, tmp_path
):
    monkeypatch.setattr(limits, "CLAIMS_AT_ONCE", 1)
    monkeypatch.setattr(limits, "TOOL_WORKERS", 3)
    stack = await start_stack(tools=tools.MODULE)
    await stack.running.mesh.continuity.checked()
    book, release = tmp_path / "book", tmp_path / "release"
    [step] = payments("pay", book, 1, release=str(release)).values()
    task = await stack.submit({"pay": {**step, "each": str([0] * limits.MAX_LOCAL_HOPS)}})
    await until(lambda: len(tools.marks(book)) == 3)
    record = await stack.running.mesh.ledgers.read(ids.task_key(ids.DEFAULT_TENANT, task))
    assert sum(bool(hop.claim) for hop in record.state.pending) == 3
    release.touch()
    assert (await stack.client.wait(task)).state == "succeeded"


async def test_a_leg_ends_when_its_time_is_up(start_stack, monkeypatch):
    monkeypatch.setattr(limits, "LEG_S", 0)
    assert await batons_for(await start_stack(tools=tools.MODULE), CHAIN) == len(CHAIN)


async def test_a_baton_that_an_older_worker_could_take_anchors_nothing(start_stack, monkeypatch):
    monkeypatch.setattr(limits, "LEG_S", 3600)
    monkeypatch.setattr("baton.worker.leg.FORMAT", FORMAT + 1)
    assert await batons_for(await start_stack(tools=tools.MODULE), CHAIN) == len(CHAIN)


async def test_branches_that_do_not_fit_go_to_idle_replicas(start_stack, tmp_path):
    stack = await start_stack(tools=tools.MODULE, workers={"slots": 1})
    await stack.start(["executor"])
    args = {"path": str(tmp_path / "book"), "who": "", "expected": 2}
    meet = {"tool": tools.name("meet"), "args": args, "needs": "a"}
    assert (await stack.run({"a": ECHO, "b": meet, "c": meet})).state == "succeeded"


async def test_a_long_leg_does_not_send_again_what_it_has_queued(start_stack, tmp_path):
    book, release, far = tmp_path / "book", tmp_path / "release", tools.name("visit")
    stack = await start_stack(
        services=["gateway"],
        tools={**tools.MODULE, "pools": {"far": [far]}},
        nats={"duplicate_window_s": 0.1},
    )
    near = await stack.start(["executor"], ["default"])
    await stack.start(["executor"], ["far"])
    hung = tmp_path / "hung"
    slow = {"tool": tools.name("hang"), "args": {"path": str(hung)}, "needs": "a"}
    visit = {"tool": far, "args": {"path": str(book), "who": "", "release": str(release)}}
    await stack.submit({**CHAIN, "slow": slow, "visit": {**visit, "needs": "c"}})
    await until(lambda: tools.marks(book))
    await near.stop()  # Which takes longer than the duplicate window.
    await stack.start(["executor"], ["default"])
    await until(lambda: tools.marks(hung).count("started") == 2)
    query = {"subjects_filter": streams.HOPS.subject("executor", "far", "*")}
    queued = await stack.running.mesh.bus.api(f"STREAM.INFO.{streams.HOPS.name}", query)
    assert list(queued["state"]["subjects"].values()) == [1]


async def test_kept_branches_wait_for_slots(start_stack):
    most = 0

    async def script(_):
        nonlocal most
        await asyncio.sleep(0.01)
        most = max(most, stack.model.running)
        return "yes"

    stack = await start_stack(script, workers={"slots": 2})
    steps = {"a": {"prompt": "a"}, "b": {"prompt": "{{ steps.a }}", "samples": 5}}
    tasks = await asyncio.gather(*(stack.run(steps) for _ in range(20)))
    assert {(task.output, task.usage.model_calls) for task in tasks} == {("yes", 6)}
    assert most <= 2
    await until(stack.broker_is_clear)


async def test_a_long_dialogue_is_not_stored_again_at_every_turn(start_stack):
    def line(number):
        return str(number) + " talk" * 200

    stack = await start_stack(
        lambda body: line(int(last_text(body).split()[0]) + 1),
        services=["gateway", "executor", "inference"],
    )
    dialogue = {"speakers": {"a": {}, "b": {}}, "opening": line(0), "max_turns": 100}
    task = await stack.run({"talk": {"dialogue": dialogue}})
    said = [line(number) for number in range(100)]
    assert [message["content"] for message in task.output["messages"]] == said
    assert [message["content"] for message in stack.model.requests[-1]["messages"]] == said[:-1]
    # Storing it whole at each turn would take 150 times its length.
    assert (await state_of(stack, streams.HELD))["bytes"] < 20 * len("".join(said))
