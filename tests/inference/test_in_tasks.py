"""Prices and outages, as tasks and batches see them."""

import asyncio

import pytest
from prometheus_client import REGISTRY

from baton.broker.jetstream import streams
from baton.config.models import ModelSettings
from baton.core import limits
from baton.formats.training import is_conversation
from tests.support.waiting import until

WORKERS = ["gateway", "recorder", "executor"]


async def test_a_task_and_its_batch_are_charged_for_failed_attempts_too(start_stack):
    answers = iter(["not yet", "right"])
    stack = await start_stack(lambda _: next(answers), services=WORKERS)
    prices = {"price_per_million_tokens": {"input": 2e6, "output": 5e6}}
    stack.settings.models["default"] = ModelSettings(
        **stack.settings.models["default"].model_dump() | prices
    )
    await stack.start(["inference"])
    work = {"steps": {"a": {"prompt": "Say it", "checks": [{"regex": "right"}]}}}

    batch_id = await stack.client.submit_batch(workflow=work, rows=[{}])

    [row] = [row async for row in stack.client.results(batch_id)]
    billed = 2 * stack.model.input_tokens + 5 * stack.model.output_tokens
    assert (row["usage"]["model_calls"], row["usage"]["cost"]) == (2, pytest.approx(billed))
    assert (await stack.client.get_batch(batch_id)).usage.cost == pytest.approx(billed)


async def test_a_call_that_times_out_is_charged_only_if_it_reached_the_server(
    start_stack, monkeypatch
):
    monkeypatch.setattr(limits, "HEARTBEAT_S", 0.05)
    for name in ("SILENT_SERVICE_BEATS", "SILENT_CALLER_BEATS"):
        monkeypatch.setattr(limits, name, 1000)
    stack = await start_stack(lambda _: asyncio.Future(), services=WORKERS)
    keys = {"price_per_million_tokens": {"input": 2e6, "output": 5e6}, "max_concurrency": 1}
    stack.settings.models["default"] = ModelSettings(
        **stack.settings.models["default"].model_dump() | keys
    )
    await stack.start(["inference"])
    step = {"prompt": "x" * 400, "params": {"max_tokens": 10}, "attempts": 1}

    def metered():
        return REGISTRY.get_sample_value("baton_model_cost_total", {"model": "default"})

    before, holder = metered(), await stack.submit({"a": step})
    await until(lambda: stack.model.running)
    queued = await stack.run({"a": step | {"timeout": 0.2}})
    assert (queued.error.code, queued.usage.model_calls, queued.usage.cost) == ("timeout", 0, 0)
    await stack.client.cancel(holder)
    await until(lambda: metered() - before == pytest.approx(250))

    sent = await stack.run({"a": step | {"timeout": 1.5, "attempts": 3}}, budget={"cost": 200})
    usage = sent.usage
    assert sent.error.code == "budget_exceeded"
    assert (usage.model_calls, usage.estimated_tokens, usage.cost) == (1, 110, pytest.approx(250))
    [event] = await stack.events(sent.task_id, "model_called")
    assert (event.model_called.usage.estimated_tokens, is_conversation(event)) == (110, False)


async def test_a_replica_that_starts_during_an_outage_waits_it_out(start_stack, monkeypatch):
    monkeypatch.setattr(limits, "MODEL_FIRST_ANSWER_S", 0.1)
    stack = await start_stack(lambda _: "hi", services=WORKERS)
    first = await stack.start(["inference"])
    await stack.run({"a": {"prompt": "x"}})

    async def is_known():  # Beside the default pool's tools, and their history.
        return await streams.message_count(stack.running.mesh.bus, streams.CATALOGUE) == 3

    await until(is_known)
    await first.stop()
    await stack.model.stop()
    await stack.start(["inference"])
    task_id = await stack.submit({"a": {"prompt": "x"}})
    with pytest.raises(TimeoutError):
        await stack.client.wait(task_id, timeout=1.5)
    await stack.model.start()

    assert (await stack.client.wait(task_id, timeout=30)).output == "hi"
