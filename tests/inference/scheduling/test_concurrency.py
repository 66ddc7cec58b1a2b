import asyncio
import random

import pytest

from baton.inference.backend import Overloaded
from baton.inference.scheduling.concurrency import AdaptiveLimit
from tests.inference.scheduling.simulation import Server, ask, ask_many, model_on, now, simulated
from tests.support.slot_server import SlotServer


async def keep_busy(models, callers, seconds):
    async def requester(index):
        for turn in range(10**9):
            await ask(models[index % len(models)], f"{index} {turn}", submitted_at=now())

    tasks = [asyncio.create_task(requester(index)) for index in range(callers)]
    await asyncio.sleep(seconds)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


# A slot server with calls of one second can answer at most `slots` a second.
@pytest.mark.parametrize(("slots", "seconds"), [(16, 300), (128, 120), (512, 120)])
@simulated
async def test_throughput_comes_within_a_tenth_of_the_servers_best(slots, seconds):
    server = Server(SlotServer(slots, 1).work)
    await keep_busy([model_on(server)], 3 * slots, seconds)
    assert len(server.answered) > 0.9 * slots * seconds


@pytest.mark.parametrize(("slots", "callers"), [(16, 28), (128, 224)])
@simulated
async def test_callers_too_few_to_fill_the_limit_do_not_swamp_the_server(slots, callers):
    server = Server(SlotServer(slots, 1).work)
    await keep_busy([model_on(server)], callers, 100)
    assert len(server.answered) > 0.9 * slots * 100


@simulated
async def test_an_unfilled_limit_comes_down_when_the_server_shrinks():
    server = Server(SlotServer(200, 1).work)
    model = model_on(server)
    await keep_busy([model], 100, 20)
    server.behave = SlotServer(40, 1).work
    await keep_busy([model], 100, 60)
    server.answered.clear()
    await keep_busy([model], 100, 60)
    assert len(server.answered) > 0.85 * 40 * 60


@simulated
async def test_a_server_that_keeps_up_has_no_caller_held_back():
    server = Server()
    model = model_on(server)
    await keep_busy([model], 100, 10)
    server.answered.clear()
    await keep_busy([model], 100, 40.5)
    assert len(server.answered) == 100 * 40


@simulated
async def test_it_adapts_when_token_counts_say_nothing_about_time():
    slots = SlotServer(48, 1)

    async def same_tokens(text):
        await slots.work(text)

    server = Server(same_tokens)
    await keep_busy([model_on(server)], 500, 200)
    assert len(server.answered) > 0.85 * 48 * 200


@simulated
async def test_it_keeps_growing_while_latency_and_throughput_both_rise():
    server = Server(lambda text: asyncio.sleep(1 + server.running / 100))
    await keep_busy([model_on(server)], 600, 60)
    assert server.most_running > 250


@pytest.mark.parametrize("slots", [2, 4, 16, 64])
@simulated
async def test_calls_wait_here_in_their_order_and_not_in_the_servers_own_queue(slots):
    free, draw, present = asyncio.Semaphore(slots), random.Random(0), []

    async def behave(_):
        length = draw.uniform(0.5, 1.5)
        present.append(server.running)
        async with free:
            await asyncio.sleep(length)
        return round(200 * length)

    server = Server(behave)
    model = model_on(server)
    await ask(model, "first", tenant="other")
    await ask_many(model, 1000)
    assert max(present[500:]) < 2 * slots
    assert now() < 1000 / slots / 0.95 + 5


@simulated
async def test_a_server_that_batches_is_not_taken_for_one_that_queues():
    async def answered(tenant):
        server = Server(lambda text: asyncio.sleep(1 + server.running / 20))
        model = model_on(server)
        await ask(model, "first", tenant=tenant)
        await keep_busy([model], 200, 400)
        return len(server.answered)

    assert await answered("other") > 0.95 * await answered("")


@simulated
async def test_replicas_do_not_crowd_each_other_out():
    server = Server(SlotServer(60, 1).work)
    await keep_busy([model_on(server, replicas=3) for _ in range(3)], 900, 200)
    assert len(server.answered) > 0.85 * 60 * 200


@pytest.mark.parametrize(("replicas", "first"), [(1, 20), (3, 7), (50, 6)])
@simulated
async def test_replicas_share_the_first_limit(replicas, first):
    server = Server()
    await ask_many(model_on(server, replicas=replicas), 25)
    assert server.most_running == first


def limits_in_step(seconds_at, *, cache_will_bound):
    """Those of one of three replicas that all take the same steps."""
    limit, time, values = AdaptiveLimit(1000), 0, []
    limit.begin_among(3)
    limit.cache_will_bound = cache_will_bound
    for _ in range(5000):
        values.append(running := limit.value)
        seconds = seconds_at(3 * running)
        time += seconds / running
        limit.completed(time, seconds, 100, (running, running), 3)
    return values[-1000:]


def test_replicas_in_step_fill_a_server_that_batches_and_stop_at_one_that_queues():
    assert min(limits_in_step(lambda calls: 1 + calls / 15, cache_will_bound=True)) > 25
    assert max(limits_in_step(lambda calls: calls, cache_will_bound=True)) < 60


def test_chance_takes_no_replica_far_below_its_first_limit():
    draw = random.Random(0)
    values = limits_in_step(lambda n: n**0.5 * draw.lognormvariate(0, 1), cache_will_bound=False)
    assert min(values) >= 4


@pytest.mark.parametrize(("first", "then"), [(40, 10), (10, 40)])
@simulated
async def test_it_follows_a_server_whose_capacity_changes(first, then):
    server = Server(SlotServer(first, 1).work)
    model = model_on(server)
    await keep_busy([model], 150, 30)
    server.behave = SlotServer(then, 1).work
    await keep_busy([model], 150, 100)
    server.answered.clear()
    await keep_busy([model], 150, 60)
    assert len(server.answered) > 0.85 * then * 60


@simulated
async def test_it_backs_off_from_a_server_that_refuses_excess_calls():
    slots = SlotServer(8, 1)

    async def refuse_excess(text):
        if server.running > 8:
            raise Overloaded("busy")
        return await slots.work(text)

    server = Server(refuse_excess)
    await keep_busy([model_on(server)], 100, 200)
    assert len(server.answered) > 0.8 * 8 * 200
    assert len(server.started) < 1.1 * len(server.answered)


@simulated
async def test_an_outage_at_the_start_does_not_slow_the_climb():
    async def behave(text):
        if now() < 60:
            raise Overloaded("HTTP 503")
        await asyncio.sleep(1)

    server = Server(behave)
    await keep_busy([model_on(server)], 400, 75)
    assert server.most_running == 400


@simulated
async def test_a_quiet_spell_does_not_raise_the_limit():
    server = Server()
    model = model_on(server)
    await keep_busy([model], 3, 500)
    await ask_many(model, 30)
    assert server.most_running == 20


@pytest.mark.parametrize("cap", [2, 8, 30])
@simulated
async def test_a_cap_below_the_servers_capacity_is_used_in_full(cap):
    server = Server(SlotServer(100, 1).work)
    await keep_busy([model_on(server, max_concurrency=cap)], 50, 3000 / cap)
    assert len(server.answered) > 0.9 * 3000
