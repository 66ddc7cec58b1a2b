"""Maps, votes, dialogues, budgets and cancellation."""

import asyncio
import itertools
import json

import psutil
import pytest

from tests.support import tools
from tests.support.model_server import Reply, last_text, text_of
from tests.support.waiting import until


def by_sample(*answers):
    """A model that gives sample N, whose prompt is N, the Nth answer. None never comes."""

    async def script(body):
        answer = answers[int(body["messages"][0]["content"])]
        return await asyncio.Event().wait() if answer is None else answer

    return script


def sampled(count, **options):
    return {"solve": {"prompt": "{{ sample }}", "samples": count, "attempts": 1, **options}}


async def test_each_gives_results_in_order_within_its_concurrency(start_stack):
    async def script(body):
        await asyncio.sleep(0.03 * (int(last_text(body)) % 3))
        return f"got {last_text(body)}"

    stack = await start_stack(script)
    step = {"each": "input", "prompt": "{{ item }}", "concurrency": 3, "checks": [{"regex": "got"}]}

    task = await stack.run({"map": step}, list(range(12)))

    assert (task.output, task.verified) == ([f"got {n}" for n in range(12)], True)
    assert 1 < stack.model.most_running <= 3


async def test_a_wide_each_of_large_results_comes_back_whole(start_stack):
    stack = await start_stack(tools=tools.MODULE)
    step = {
        "each": "range(300) | list",
        "tool": tools.name("echo"),
        "args": {"value": "{{ item }}{{ input }}"},
    }

    task = await stack.run({"map": step}, "x" * 1000)

    assert task.output == [f"{n}{'x' * 1000}" for n in range(300)]
    await until(stack.broker_is_clear)


async def test_on_fail_applies_to_each_item(start_stack):
    stack = await start_stack(tools=tools.MODULE)
    step = {"each": "input", "tool": tools.name("echo"), "args": {"value": "{{ item }}"}}

    for on_fail, state, output in (
        ("skip", "succeeded", [1, None, 3]),
        ("accept", "succeeded", [1, 2, 3]),
        ("fail", "failed", None),
    ):
        task = await stack.run(
            {"map": {**step, "checks": [{"expr": "output != 2"}], "on_fail": on_fail}}, [1, 2, 3]
        )

        assert (task.state, task.output, task.verified) == (state, output, False)
        assert task.error is None or task.error.step == "map[1]"


async def test_each_takes_an_empty_list_and_refuses_what_is_no_list(start_stack):
    stack = await start_stack()
    steps = {"map": {"each": "input.rows", "prompt": "{{ item }}"}}

    assert (await stack.run(steps, {"rows": []})).output == []
    assert "must give a list" in (await stack.run(steps, {"rows": "abc"})).error.message


@pytest.mark.parametrize(
    ("answers", "select", "output"),
    [
        (("7", "no", "no", "no", "8", "8"), "vote", "8"),
        (("no", "9", "8", "8", "9"), "vote", "9"),
        (("7", "9", "8"), "all", ["7", "9", "8"]),
    ],
)
async def test_only_samples_that_pass_are_selected_from(start_stack, answers, select, output):
    stack = await start_stack(by_sample(*answers))

    task = await stack.run(sampled(len(answers), select=select, checks=[{"regex": r"\d"}]))

    assert (task.output, task.verified) == (output, True)


async def test_a_failed_sample_keeps_its_place_in_a_list_that_is_not_verified(start_stack):
    stack = await start_stack(by_sample("7", "no", "8"))
    step = {"select": "all", "checks": [{"regex": r"\d"}]}

    task = await stack.run(sampled(3, **step))
    accepting = await stack.run(sampled(3, **step, on_fail="accept"))
    short = await stack.run(sampled(3, **step, prompt="{{ input[sample] }}"), [0, 2])

    assert (task.output, task.verified) == (["7", None, "8"], False)
    assert (accepting.output, accepting.verified) == (["7", "no", "8"], False)
    assert (short.state, short.error.code) == ("failed", "template_failed")


async def test_a_step_fails_when_all_its_samples_do(start_stack):
    stack = await start_stack(by_sample("a", "b"))

    task = await stack.run(sampled(2, checks=[{"regex": r"\d"}]))

    assert (task.error.code, task.error.step) == ("check_failed", "solve")
    assert "all 2 samples failed" in task.error.message


async def test_first_takes_the_first_to_pass_and_stops_the_rest(start_stack):
    answer = by_sample(None, "no", "7", None)

    async def script(body):
        await until(lambda: len(stack.model.requests) == 4)
        return await answer(body)

    stack = await start_stack(script)

    task = await stack.run(sampled(4, select="first", checks=[{"regex": r"\d"}]))

    assert task.output == "7"
    await until(lambda: stack.model.cancelled == 2)
    await until(stack.broker_is_clear)


async def test_a_judge_picks_among_samples(start_stack):
    samples = by_sample("dull", "witty", "long")

    async def script(body):
        if "Criteria: The wittiest." in last_text(body):
            return json.dumps({"reason": "It is.", "best": 2})
        return await samples(body)

    stack = await start_stack(script)

    assert (await stack.run(sampled(3, select={"judge": "The wittiest."}))).output == "witty"


async def test_speakers_take_turns_with_their_own_views_tools_and_notes(start_stack):
    def script(body):
        messages = body["messages"]
        if last_text(body) == "Satisfied?":
            return "yes" if any("is 42" in text_of(m) for m in messages) else "no"
        if messages[0]["content"] == "You ask.":
            return "Thanks."
        if messages[-1]["role"] == "tool":
            return f"It is {last_text(body)}."
        return Reply(tool_calls=[("python", {"code": "print(6 * 7)"})])

    stack = await start_stack(script, model_names=["expert"])
    dialogue = {
        "speakers": {
            "customer": {"system": "You ask.", "note": "Satisfied?"},
            "agent": {"system": "You help.", "model": "expert", "tools": ["python"]},
        },
        "opening": "What is {{ input }}?",
        "until": "notes.customer == 'yes'",
    }
    check = {"expr": "trail.talk.tool_calls[0].speaker == 'agent'"}

    task = await stack.run({"talk": {"dialogue": dialogue, "checks": [check]}}, "6 x 7")

    assert task.verified
    assert task.output == {
        "messages": [
            {"speaker": "customer", "content": "What is 6 x 7?"},
            {"speaker": "agent", "content": "It is 42."},
            {"speaker": "customer", "content": "Thanks."},
        ],
        "notes": {"customer": "yes"},
        "ended": "until",
    }
    customer = next(request for request in stack.model.requests if request["model"] == "default")
    assert "tools" not in customer
    assert [(m["role"], m["content"]) for m in customer["messages"][2:]] == [
        ("assistant", "What is 6 x 7?"),
        ("user", "It is 42."),
    ]


async def test_a_dialogue_of_three_ends_at_its_turn_limit(start_stack):
    turns = itertools.count(1)
    stack = await start_stack(lambda _: f"turn {next(turns)}")
    dialogue = {"speakers": {"a": {}, "b": {}, "c": {}}, "opening": "turn 0", "max_turns": 5}

    task = await stack.run({"talk": {"dialogue": dialogue}})

    assert [message["speaker"] for message in task.output["messages"]] == list("abcab")
    assert task.output["ended"] == "max_turns"
    assert last_text(stack.model.requests[1]) == "a: turn 0\n\nb: turn 1"


async def test_a_budget_holds_across_parallel_branches(start_stack):
    stack = await start_stack(lambda _: "one two", services=["gateway", "recorder", "executor"])
    priced = stack.settings.models["default"].model_dump() | {
        "price_per_million_tokens": {"output": 1e6}
    }
    stack.settings.models["default"] = type(stack.settings.models["default"])(**priced)
    await stack.start(["inference"])
    step = {
        "each": "range(100) | list",
        "prompt": "{{ input }} {{ item }}",
        "concurrency": 4,
        "on_fail": "skip",
    }

    for key, limit, most_calls in (
        ("model_calls", 5, 5 + 3),
        ("tokens", 20, 5 + 3),
        ("cost", 10, 5 + 3),
        ("steps", 5, 5),
    ):
        task = await stack.run({"map": step}, key, budget={key: limit})

        assert task.error.code == "budget_exceeded"
        assert f"budget.{key}" in task.error.message
        assert sum(key in last_text(body) for body in stack.model.requests) <= most_calls


async def test_a_task_may_use_its_budget_exactly(start_stack):
    stack = await start_stack(lambda _: "hi")
    steps = {
        "a": {"prompt": "x"},
        "b": {"prompt": "{{ steps.a }}"},
        "c": {"code": "output = steps['b']"},
    }

    assert (await stack.run(steps, budget={"model_calls": 2, "steps": 3})).output == "hi"
    assert (await stack.run(steps, budget={"model_calls": 1})).usage.model_calls == 1


async def test_a_time_budget_interrupts_a_model_call(start_stack):
    stack = await start_stack(lambda _: asyncio.Event().wait())

    task = await stack.run({"a": {"prompt": "x"}}, budget={"time": 0.5})

    assert (task.error.code, task.error.step) == ("budget_exceeded", "a")


@pytest.mark.parametrize("ending", ["cancelled", "failed"])
async def test_ending_a_task_stops_its_calls_tools_and_sandboxes(start_stack, tmp_path, ending):
    stack = await start_stack(lambda _: asyncio.Event().wait(), tools=tools.MODULE)
    marks = str(tmp_path / "marks")
    steps = {
        "model": {"prompt": "x"},
        "tool": {"tool": tools.name("hang"), "args": {"path": marks}},
        "code": {"code": "import time; time.sleep(600)", "timeout": 900},
        "person": {"ask": "Go on?", "timeout": "1d"},
    }
    await stack.run({"start_a_worker": {"tool": tools.name("echo")}})
    before = set(psutil.Process().children(recursive=True))
    task_id = await stack.submit(steps, "x" * 100_000)
    [question] = await stack.questions()
    await until(lambda: stack.model.running and tools.marks(marks))
    await until(lambda: set(psutil.Process().children(recursive=True)) - before)

    if ending == "cancelled":
        await stack.client.cancel(task_id)
    else:
        await stack.client.deny(question.question_id)

    assert (await stack.client.wait(task_id)).state == ending
    await until(lambda: stack.model.cancelled and tools.marks(marks) == ["started", "stopped"])
    await until(lambda: set(psutil.Process().children(recursive=True)) <= before)
    await until(stack.broker_is_clear)
    assert [question async for question in stack.client.pending()] == []


async def test_a_speaker_may_make_the_same_call_on_each_of_its_turns(start_stack):
    def script(body):
        if "tools" in body and body["messages"][-1]["role"] != "tool":
            return Reply(tool_calls=[(body["tools"][0]["function"]["name"], {"value": 1})])
        return "Hm."

    stack = await start_stack(script, tools=tools.MODULE)
    dialogue = {"speakers": {"a": {}, "b": {"tools": tools.name("echo")}}, "opening": "Hi"}

    assert (await stack.run({"talk": {"dialogue": dialogue}})).output["ended"] == "max_turns"


async def test_accepting_all_failed_samples_still_gives_a_list(start_stack):
    stack = await start_stack(by_sample("a", "b"))

    task = await stack.run(sampled(2, select="all", checks=[{"regex": r"\d"}], on_fail="accept"))

    assert (task.output, task.verified) == (["a", "b"], False)
