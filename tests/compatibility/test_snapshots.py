"""Data folders written by earlier releases open whole, and their tasks in flight finish."""

import json
import tarfile
from pathlib import Path

import pytest

from baton.engine.batons import FORMAT
from baton.steps import Plan
from baton.workflows.program import encode_plan
from tests.compatibility.snapshot import LARGE, SETTINGS, script
from tests.support.waiting import until


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
async def test_a_stored_data_folder_opens_and_finishes(start_stack, tmp_path, version):
    with tarfile.open(Path(__file__).with_name(f"data-{version}.tar.xz")) as archive:
        archive.extractall(tmp_path / "data", filter="data")
    stack = await start_stack(script, nats={"url": None}, **SETTINGS)

    for question in await stack.questions(3):
        if question.tool:
            await stack.client.approve(question.question_id)
        else:
            await stack.client.answer(question.question_id, "ada")

    expected = {
        "succeeded": ("HELLO", True),
        "approval": ("It is 42.", False),
        "join": ("10000 ADA", False),
        "unrecorded": (LARGE, False),
        "each": (["A", "B", "C"], False),
        "unverified": (5, True),
        "queued": ("new", False),
    }
    for task_id, result in expected.items():
        task = await stack.client.wait(task_id, timeout=60)
        assert (task.output, task.verified) == result, task
    said = (await stack.client.wait("paged", timeout=60)).output["messages"]
    assert [message["content"] for message in said] == ["Hi", *[LARGE[:2000]] * 7]
    [batch] = [batch async for batch in stack.client.list_batches()]
    assert [row["output"] async for row in stack.client.results(batch.batch_id)] == [1, 2, 3]
    await until(stack.broker_is_clear)
    assert "ZeroDivisionError" in (await stack.client.get("failed")).error.message
    assert [event.checked.passed for event in await stack.events("succeeded", "checked")] == [True]
    assert len(stack.model.requests) == 6


def test_a_plan_is_stored_byte_for_byte_as_it_was_released():
    """A batch's id is a hash of those bytes, so an interrupted one would not be found again."""
    released = (
        b'{"name":"n","steps":{"a":{"when":"input.go","each":"input.xs","concurrency":2,'
        b'"prompt":"p","system":"s","params":{"seed":1},"images":["i"],"model":"m","tools":"t",'
        b'"max_turns":3,"schema":{},"extract":"x","checks":[{"judge":{"criteria":"c"}}],'
        b'"attempts":2,"on_fail":"skip","keep":"output","samples":2,"select":"all","timeout":1.5},'
        b'"b":{"needs":"a","tool":"t","args":{"x":1},"attempts":2},"c":{"dialogue":{"speakers":'
        b'{"u":{"system":"s","tools":"t","note":"n"},"v":{}},"opening":"o","until":"true",'
        b'"max_turns":2},"samples":2}},"output":"o","budget":{"tokens":1}}'
    )
    shuffled = json.loads(json.dumps(json.loads(released), sort_keys=True))
    assert encode_plan(Plan.model_validate(shuffled)) == released
