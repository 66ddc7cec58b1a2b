import asyncio
import bisect

import pytest

from baton.core import limits
from baton.core.errors import Code
from baton.inference.backend import Misconfigured, Outage, Overloaded, Unreachable
from tests.inference.scheduling.simulation import Server, ask, ask_many, model_on, now, simulated


def failing(setback, start=0.0, end=float("inf")):
    async def behave(text):
        if start <= now() < end:
            raise setback
        await asyncio.sleep(1)

    return Server(behave)


def busiest_minute(times):
    return max(bisect.bisect_right(times, at + 60) - index for index, at in enumerate(times))


@simulated
async def test_single_tasks_go_before_batch_rows_and_older_before_newer():
    server = Server()
    model = model_on(server, max_concurrency=1)
    await asyncio.gather(
        ask(model, "running"),
        ask(model, "new row", batch=True, submitted_at=2),
        ask(model, "new single", submitted_at=4),
        ask(model, "old row", batch=True, submitted_at=1),
        ask(model, "old single", submitted_at=3),
    )
    assert server.answered == ["running", "old single", "new single", "old row", "new row"]


@pytest.mark.parametrize("servers", [1, 3])
@pytest.mark.parametrize("limit", [{"max_concurrency": 2}, {"requests_per_minute": 30}])
@simulated
async def test_tenants_take_turns_whatever_the_age_and_lane_of_their_calls(servers, limit):
    order = []

    async def behave(text):
        order.append(text[0])
        await asyncio.sleep(1)

    model = model_on(*(Server(behave) for _ in range(servers)), **limit)
    await asyncio.gather(
        *(ask(model, f"a{n}", tenant="a", submitted_at=0) for n in range(100)),
        *(ask(model, f"b{n}", tenant="b", submitted_at=1, batch=True) for n in range(20)),
    )
    assert order.index("b") <= 2 * servers
    assert order[:50].count("b") == 20
    assert order[:30].count("a") >= 15


@pytest.mark.parametrize("replicas", [1, 3])
@simulated
async def test_the_cap_holds_across_replicas(replicas):
    server = Server()
    models = [model_on(server, replicas=replicas, max_concurrency=30) for _ in range(replicas)]
    await asyncio.gather(*(ask_many(model, 300) for model in models))
    assert server.most_running == 30


@pytest.mark.parametrize("replicas", [1, 3])
@simulated
async def test_no_minute_holds_more_requests_than_allowed(replicas):
    server = Server()
    models = [model_on(server, replicas=replicas, requests_per_minute=120) for _ in range(replicas)]
    await asyncio.gather(*(ask_many(model, 200) for model in models))
    assert 110 < busiest_minute(server.started) <= 120


@simulated
async def test_tokens_are_paced_by_what_answers_really_used():
    server = Server()  # Each call is 100 tokens.
    await ask_many(model_on(server, tokens_per_minute=6000), 300)
    assert 55 < busiest_minute(server.started) <= 60


@simulated
async def test_a_call_larger_than_the_token_limit_still_runs():
    await ask_many(model_on(Server(), tokens_per_minute=10), 2)


@simulated
async def test_a_tasks_turns_stay_on_one_endpoint_whichever_replica_asks():
    servers = [Server(), Server(), Server()]
    replicas = [model_on(*servers, replicas=2) for _ in range(2)]
    for turn in range(4):
        await ask_many(replicas[turn % 2], 30)
    assert sum(len(set(server.answered)) for server in servers) == 30
    assert all(server.answered for server in servers)


@simulated
async def test_turns_mostly_stay_on_one_endpoint_under_a_backlog():
    servers = [Server(), Server()]
    model = model_on(*servers, max_concurrency=8)

    async def task(index):
        for _ in range(3):
            await ask(model, index, submitted_at=index)

    await asyncio.gather(*map(task, range(400)))
    assert len(set(servers[0].answered) & set(servers[1].answered)) < 40


@simulated
async def test_calls_spill_over_from_a_full_endpoint():
    servers = [Server(), Server()]
    model = model_on(*servers, max_concurrency=2)
    await asyncio.gather(*(ask(model, index, task_key="same") for index in range(4)))
    assert now() == 1


@simulated
async def test_an_unhealthy_endpoint_is_avoided_until_it_recovers():
    well, ill = Server(), failing(Outage("HTTP 500"), end=60)
    await ask_many(model_on(well, ill, max_concurrency=10), 2000)
    assert len([at for at in ill.started if at < 60]) < 60
    assert len(ill.answered) > 500


@pytest.mark.parametrize("setback", [Overloaded("429"), Outage("500"), Unreachable("refused")])
@simulated
async def test_minutes_of_setbacks_fail_no_call_and_do_not_hammer_the_server(setback):
    server = failing(setback, start=1.5, end=180)
    responses = await ask_many(model_on(server), 1000)
    assert sum(response.usage.model_calls for response in responses) == 1000
    assert len(server.started) < 1150
    assert now() < 240


@simulated
async def test_retry_after_pauses_every_call_to_that_endpoint():
    server = failing(Overloaded("429", retry_after_s=30), end=1)
    model = model_on(server)
    first = asyncio.create_task(ask(model, "first"))
    await asyncio.sleep(5)
    await asyncio.gather(first, ask(model, "second"))
    assert server.started == [0, 30, 30]


@simulated
async def test_an_address_that_never_answered_fails_every_call_within_seconds():
    errors = await ask_many(model_on(failing(Unreachable("refused"))), 500, return_exceptions=True)
    assert {error.code for error in errors} == {Code.INVALID_CONFIG}
    assert "models.default.url" in errors[0].message
    assert now() < 6


@simulated
async def test_a_wrong_key_is_not_tried_for_every_row_and_a_corrected_one_works():
    server = failing(Misconfigured("api_key_env", "refused"), end=10)
    model = model_on(server)
    errors = await ask_many(model, 500, return_exceptions=True)
    assert all("models.default.api_key_env" in error.message for error in errors)
    assert len(server.started) <= 20
    await asyncio.sleep(10)
    await ask_many(model, 50)


@simulated
async def test_one_wrong_address_among_several_fails_no_call():
    server = Server()
    await ask_many(model_on(failing(Unreachable("refused")), server), 500)
    assert len(server.answered) == 500


@simulated
async def test_an_endless_outage_ends_in_an_error_that_names_the_limit():
    errors = await ask_many(model_on(failing(Outage("500"))), 2000, return_exceptions=True)
    assert all("MAX_MODEL_OUTAGE_S" in error.message for error in errors)
    assert now() < limits.MAX_MODEL_OUTAGE_S + 30


@simulated
async def test_a_prompt_that_always_breaks_the_server_fails_alone():
    async def behave(text):
        if text == "0":
            raise Outage("HTTP 500")
        await asyncio.sleep(1)

    model = model_on(Server(behave), max_concurrency=4)
    broken, *others = await ask_many(model, 1200, return_exceptions=True)
    assert broken.code is Code.MODEL_REFUSED
    assert not any(isinstance(other, Exception) for other in others)


@simulated
async def test_a_ten_minute_call_runs_once():
    server = Server(lambda text: asyncio.sleep(600))
    await ask(model_on(server), "slow")
    assert len(server.started) == 1


@simulated
async def test_a_call_that_never_ends_times_out():
    response = await ask(model_on(Server(lambda text: asyncio.Future())), "stuck")
    assert (response.error.code, response.usage.model_calls) == (Code.TIMEOUT, 1)
    assert "MAX_MODEL_CALL_S" in response.error.message
    assert response.usage.estimated_tokens > 0


@simulated
async def test_cancelled_calls_never_reach_the_server_and_free_their_places():
    server = Server()
    model = model_on(server, max_concurrency=2)
    calls = [asyncio.create_task(ask(model, index)) for index in range(10_000)]
    await asyncio.sleep(0.5)
    for call in calls:
        call.cancel()
    await asyncio.wait(calls)
    await ask_many(model, 2)
    assert server.started == [0, 0, 0.5, 0.5]


@simulated
async def test_a_call_cancelled_just_as_it_is_admitted_frees_its_place():
    async def cancel_the_next(text):
        await asyncio.sleep(1)
        asyncio.get_running_loop().call_soon(second.cancel)

    model = model_on(Server(cancel_the_next), max_concurrency=1)
    first, second, third = (asyncio.create_task(ask(model, index)) for index in range(3))
    await asyncio.gather(first, third)
    assert second.cancelled()
    assert now() == 2


@simulated
async def test_a_full_queue_refuses_by_name(monkeypatch):
    monkeypatch.setattr(limits, "MAX_WAITING_MODEL_CALLS", 5)
    *_, last = await ask_many(model_on(Server(), max_concurrency=1), 7, return_exceptions=True)
    assert last.code is Code.OVERLOADED
    assert "MAX_WAITING_MODEL_CALLS" in last.message
