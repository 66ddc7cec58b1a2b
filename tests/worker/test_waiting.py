"""Hops that wait for a model."""

import asyncio
import weakref

import pytest

from baton.core import limits
from baton.worker.context import HopContext
from tests.support.model_server import last_text
from tests.support.waiting import until

TWICE = {"a": {"prompt": "{{ input }}"}, "b": {"prompt": "{{ steps.a }}!"}}


@pytest.fixture
def gate():
    return asyncio.Event()


async def test_hops_nap_through_their_calls_and_no_answer_is_lost_or_asked_for_twice(
    start_stack, monkeypatch, gate
):
    async def script(body):
        await gate.wait()
        return last_text(body).upper()

    def begin(self, *arguments, real=HopContext.__init__):
        real(self, *arguments)
        in_memory.add(self)

    in_memory = weakref.WeakSet()
    monkeypatch.setattr(HopContext, "__init__", begin)
    monkeypatch.setattr(limits, "AWAKE_HOPS", 0)
    stack = await start_stack(script)
    kept, cancelled = [await stack.submit(TWICE, text) for text in "xy"]
    batch_id = await stack.client.submit_batch(workflow={"steps": TWICE}, rows=["z"])
    await until(lambda: len(stack.model.requests) == 3)
    assert not in_memory

    await stack.client.cancel(cancelled)
    await stack.client.pause_batch(batch_id)
    await asyncio.sleep(0.1)  # For the trail to show.
    gate.set()
    assert (await stack.client.wait(kept)).output == "X!"
    assert (await stack.events(kept, "model_called"))[0].duration_s > 0.1

    async def has_kept_the_paused_row_s_answer():
        return (await stack.client.get_batch(batch_id)).usage.model_calls == 1

    await until(has_kept_the_paused_row_s_answer)
    await stack.client.resume_batch(batch_id)
    assert [row["output"] async for row in stack.client.results(batch_id)] == ["Z!"]
    assert sorted(map(last_text, stack.model.requests)) == ["X!", "Z!", "x", "y", "z"]
    await until(stack.broker_is_clear)


async def test_a_started_task_goes_on_while_every_slot_waits_for_a_model(
    start_stack, monkeypatch, gate
):
    async def script(body):
        if last_text(body) == "slow":
            await gate.wait()
        return "done"

    monkeypatch.setattr(limits, "SLOW_MODEL_CALL_S", 0.05)
    stack = await start_stack(script, workers={"slots": 1})
    started = await stack.submit({"ask": {"ask": "Go?"}, "a": {"prompt": "{{ steps.ask }}"}})
    [question] = await stack.questions()
    slow = [await stack.submit({"a": {"prompt": "slow"}}) for _ in range(2)]
    await until(lambda: stack.model.requests)
    await stack.client.answer(question.question_id, "quick")
    assert (await stack.client.wait(started, timeout=20)).output == "done"
    assert list(map(last_text, stack.model.requests)) == ["slow", "quick"]
    gate.set()
    assert [(await stack.client.wait(each)).output for each in slow] == ["done"] * 2
