"""Prices and outages, as tasks and batches see them."""

import pytest

from baton.broker.jetstream import streams
from baton.config.models import ModelSettings
from baton.core import limits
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
