import asyncio
import random
from dataclasses import replace

import pytest

from baton.inference.backend import Completion, Unreachable
from baton.inference.scheduling.cache_budget import CacheBudget
from baton.inference.scheduling.concurrency import AdaptiveLimit
from tests.inference.scheduling.simulation import model_on, now, simulated
from tests.support.cache_server import CacheServer, Conversation, agent, dialogue, message, row

SMALL = 64_000
"""It holds about ten conversations."""


async def run_rows(server, work, rows, tool_s):
    model = model_on(server)
    began = now()
    await asyncio.gather(*(work(lambda _: model, number, tool_s) for number in range(rows)))
    return now() - began


def seats_of(model):
    return model.endpoints[0].conversations


async def crowded(*servers, rows=60):
    """A model at which a batch has filled every seat, and that batch."""
    model = model_on(*servers or [CacheServer(SMALL)])
    batch = asyncio.gather(*(agent(lambda _: model, number, 1) for number in range(rows)))
    while not all(each.conversations.parked for each in model.endpoints):
        assert not batch.done()
        await asyncio.sleep(1)
    await asyncio.sleep(30)
    return model, batch


def bounded(server, tokens):
    model = model_on(server)
    seats_of(model).budget.tokens = tokens
    return model


@pytest.mark.parametrize(
    ("work", "tool_s", "size", "tells"), [(agent, 1, SMALL, "hits"), (dialogue, 0, 200_000, "size")]
)
@simulated
async def test_conversations_are_kept_within_the_cache(work, tool_s, size, tells):
    server, silent = CacheServer(size, tells), CacheServer(size, "nothing")
    unbounded_s = await run_rows(silent, work, 60, tool_s)
    assert await run_rows(server, work, 60, tool_s) < 0.75 * unbounded_s
    assert server.reused > server.reusable / 2 > silent.reused


@simulated
async def test_a_bound_that_would_leave_the_server_idle_is_given_up():
    unbounded_s = await run_rows(CacheServer(SMALL, "nothing"), agent, 100, 15)
    assert await run_rows(CacheServer(SMALL), agent, 100, 15) < 1.2 * unbounded_s


@simulated
async def test_a_bound_comes_soon_knows_the_size_and_keeps_the_seats_of_those_away():
    server = CacheServer(SMALL)
    model = model_on(server)
    eldest = Conversation(model, "eldest", row(-1, "other"))
    await eldest.use_tools(50, 2)
    await eldest.turn(calls_tool=True)
    batch = asyncio.gather(*(agent(lambda _: model, number, 1) for number in range(100)))
    while not seats_of(model).budget.tokens:
        await asyncio.sleep(0.5)
    assert len(server.answered_at) < 100
    assert seats_of(model).budget.tokens == pytest.approx(SMALL, rel=0.2)
    batch.cancel()
    await asyncio.gather(batch, return_exceptions=True)
    assert any(turn.requester.tenant == "other" for turn in seats_of(model)._seats)


@simulated
async def test_a_long_conversation_seems_no_faster_for_what_it_repeats(monkeypatch):
    efforts = []
    monkeypatch.setattr(AdaptiveLimit, "completed", lambda *args: efforts.append(args[3]))
    await Conversation(model_on(CacheServer(SMALL)), "a", row(0)).use_tools(0, 40)
    assert max(efforts[2:]) <= 150 + (150 + 800) / 50
    await Conversation(model_on(CacheServer(SMALL, "nothing")), "a", row(0)).use_tools(0, 40)
    assert efforts[-1] > 400, "a server that shows no cache may have to read it all"


class Hosted(CacheServer):
    """As fast under any load, and its cache hits by chance."""

    def __init__(self, hits):
        super().__init__(0, "nothing")
        self.hits, self.draw = hits, random.Random(0)

    async def generate(self, prompt):
        await asyncio.sleep(self.draw.lognormvariate(0, 0.3))
        cached = 5000 * (self.draw.random() < (self.hits or 0))
        counts = {"input_tokens": 5000, "output_tokens": 100}
        return Completion("answer", **counts, cached_tokens=None if self.hits is None else cached)


@simulated
async def test_a_hosted_api_is_not_held_back_whatever_its_hits():
    never_missing_s = await run_rows(Hosted(1), agent, 40, 1)
    assert never_missing_s <= await run_rows(Hosted(None), agent, 40, 1)
    for hits in (0, 0.3, 0.7):
        assert await run_rows(Hosted(hits), agent, 40, 1) == pytest.approx(never_missing_s)


@simulated
async def test_a_crowd_delays_no_single_call_single_task_or_other_tenant():
    model, batch = await crowded()

    async def seconds(requester, turns, **options):
        began = now()
        await Conversation(model, str(requester), requester, **options).use_tools(1, turns)
        return now() - began

    assert await seconds(row(1000, batch=False), 1, tools=()) < 5
    assert await seconds(row(1001, batch=False), 3) < 15
    others = asyncio.gather(*(seconds(row(2000 + n, "other"), 10) for n in range(12)))
    await asyncio.sleep(1)
    assert seats_of(model).parked > 30
    times = await others
    assert sorted(times)[2] < 45, "several got seats at once"
    assert max(times) > 70, "but not all, at the first tenant's expense"
    await batch


@simulated
async def test_a_conversation_that_stays_away_loses_its_seat_and_can_come_back():
    model = bounded(CacheServer(SMALL), 1)
    absent, waiting = (Conversation(model, str(n), row(n)) for n in range(2))
    await absent.turn(calls_tool=True)
    left_at = now()
    await waiting.turn()
    assert 10 < now() - left_at < 13
    await asyncio.sleep(3600)
    await absent.turn()
    assert seats_of(model).seated == 0


@simulated
async def test_a_dialogue_that_has_ended_gives_up_its_seats_at_once():
    model = model_on(CacheServer(SMALL))
    for number in range(2):
        await dialogue(lambda _: model, number, 0)
        assert seats_of(model).seated == 2
        await asyncio.sleep(1)
        assert seats_of(model).seated == 0


@simulated
async def test_quick_tools_cost_another_tenants_slow_ones_no_seat():
    model = model_on(CacheServer(SMALL))
    await Conversation(model, "quick", row(0, "quick")).use_tools(0, 10)
    await Conversation(model, "slow", row(0, "slow")).turn(calls_tool=True)
    await asyncio.sleep(5)
    await Conversation(model, "other", row(1), tools=()).turn()
    assert seats_of(model).seated == 1


@simulated
async def test_an_aside_does_not_hide_the_next_turn_or_take_a_second_seat(monkeypatch):
    known = []
    monkeypatch.setattr(CacheBudget, "note_reuse", lambda _, reuse, *__: known.append(reuse))
    model = model_on(CacheServer(SMALL))
    speaker, aside = (Conversation(model, "a", row(0), tools=()) for _ in range(2))
    for _ in range(4):
        await speaker.turn()
        aside.messages = [*speaker.messages[:-1], message("user", 10, "Take a note.")]
        await aside.turn()
    assert len(known) == 7
    assert known[-2].prefix == known[-3].prefix, "the aside itself is no part of the next turn"
    assert seats_of(model).seated == 1


@simulated
async def test_a_tools_own_calls_do_not_wait_for_its_conversations_seat():
    model = bounded(CacheServer(SMALL), 1)
    item = replace(row(0), position="0.7")
    await Conversation(model, "outer", item).turn(calls_tool=True)
    other_item = asyncio.create_task(Conversation(model, "b", replace(item, position="0.8")).turn())
    await Conversation(model, "inner", replace(item, position="0.0.0.7.0")).turn()
    assert now() < 6
    assert seats_of(model).parked == 1
    await other_item


@simulated
async def test_a_conversation_that_never_ends_starves_nobody():
    model = bounded(Hosted(None), 1)
    endless = asyncio.create_task(Conversation(model, "a", row(0, batch=False)).use_tools(0, 10**6))
    await asyncio.sleep(5)
    async with asyncio.timeout(60):
        await Conversation(model, "b", row(1)).turn()
    assert now() > 20
    endless.cancel()


@simulated
async def test_cancelled_calls_leave_nothing_behind():
    model, batch = await crowded()
    batch.cancel()
    await asyncio.gather(batch, asyncio.sleep(61), return_exceptions=True)
    await Conversation(model, "later", row(100)).turn()
    assert (seats_of(model).seated, seats_of(model).parked) == (0, 0)
    assert model.endpoints[0].running == 0


@simulated
async def test_parked_calls_leave_an_endpoint_that_fails():
    async def refuse(prompt):
        raise Unreachable("refused")

    failing, well = CacheServer(SMALL), CacheServer(SMALL)
    model, batch = await crowded(failing, well, rows=80)
    failing.generate = refuse
    await batch
    assert [each.conversations.parked for each in model.endpoints] == [0, 0]
    for number in range(100, 104):
        await asyncio.sleep(10)
        async with asyncio.timeout(10):  # A lone call is the probe once at most.
            await Conversation(model, str(number), row(number)).turn()
