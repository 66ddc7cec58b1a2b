"""Training data, chosen and labelled by scores."""

import json
from collections import Counter

import openai
import pytest

import baton
from baton import BatonError
from baton.config.tools import ToolSettings
from baton.scores.export import Export
from tests.scores.results import result
from tests.support.model_server import Reply, last_text

GO = {"role": "user", "content": "Go"}
TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
ANSWERS = {"a": ["1", "3", "x"], "b": ["2", "2", "2"]}
RATE = {
    "steps": {"say": {"prompt": "{{ input.x }}", "checks": [{"regex": r"\d"}], "attempts": 1}},
    "scores": {"size": "output | int", "odd": "(output | int) is odd"},
}


def said(content):
    return [{"role": "assistant", "content": content}]


async def test_trials_are_chosen_paired_and_grouped_by_score(start_stack, tmp_path):
    asked = Counter()

    def script(body):
        asked[text := last_text(body)] += 1
        return ANSWERS[text][asked[text] - 1]

    stack = await start_stack(script)
    (rows := tmp_path / "rows.csv").write_text("x\na\nb\n")
    batch_id = await stack.client.submit_batch(workflow=RATE, rows=rows, trials=3)
    results = {row["task_id"]: row async for row in stack.client.results(batch_id)}

    async def export(*shape, **options):
        return [line async for line in stack.client.export(batch_id, *shape, **options)]

    chats = await export()
    assert len(chats) == 5
    for line in chats:
        row = results[line["task_id"]]
        assert line.pop("messages")[1:] == said(row["output"])
        assert line == {key: row[key] for key in ("task_id", "index", "trial", "scores")}
    assert [line["scores"]["size"] for line in await export(score="size", min_score=2)] == [
        3,
        2,
        2,
        2,
    ]

    [pair] = await export("pairs", score="size")
    assert pair["prompt"] == [{"role": "user", "content": "a"}]
    assert (pair["chosen"], pair["rejected"]) == (said("3"), said("x"))
    assert results[pair["rejected_task_id"]]["state"] == "failed"
    assert await export("pairs") == await export("pairs", score="size", min_score=4) == []

    first, second = await export("groups", score="size")
    rewards = zip(first["completions"], first["rewards"], strict=True)
    assert {turns[0]["content"]: reward for turns, reward in rewards} == {"1": 1, "3": 3, "x": 0}
    assert [results[each]["scores"] for each in first["task_ids"]] == first["scores"]
    assert (second["index"], second["trials"], second["rewards"]) == (1, [0, 1, 2], [2, 2, 2])
    with pytest.raises(BatonError, match=r"\(--score\): the batch has size, odd"):
        await export("groups")
    with pytest.raises(BatonError, match="no score 'sise'"):
        await export("pairs", score="sise")

    # The same answers again, reused, under a score that puts the failure's 0 on top.
    before = [line["messages"] for line in await export()]
    edited = {"steps": RATE["steps"] | {"n": {"value": "{{ steps.say }}"}}}
    edited["scores"] = {"s": "-(output | int)"}
    batch_id = await stack.client.submit_batch(workflow=edited, rows=rows, trials=3)
    assert all([row["usage"]["reused_calls"] async for row in stack.client.results(batch_id)])
    assert [line["messages"] for line in await export()] == before
    [pair] = await export("pairs", score="s")
    assert (pair["chosen"], pair["rejected"]) == (said("1"), said("3"))


@pytest.mark.parametrize("shape", ["pairs", "groups"])
def test_a_trial_that_an_outage_ended_is_not_held_against_the_model(shape):
    failures = (result(0, 0, state="failed", error={"code": c}) for c in ("timeout", "unavailable"))
    assert list(map(Export(shape, score="s").wants, failures)) == [True, False]


async def test_a_python_workflows_rollouts_export_with_the_scores_that_it_set(start_stack):
    @baton.workflow
    async def agent(ctx):
        async with openai.AsyncOpenAI(**ctx.openai) as client:

            async def ask(*messages):
                answer = await client.chat.completions.create(
                    model="default", messages=messages, tools=TOOLS
                )
                return answer.choices[0].message

            calling = await ask(GO)
            await ask({"role": "user", "content": "Aside"})
            found = {
                "role": "tool",
                "tool_call_id": calling.tool_calls[0].id,
                "content": f"{ctx.trial}",
            }
            answer = await ask(GO, calling, found)
        ctx.score("own", ctx.trial + 1)
        assert ctx.trial != 2
        return answer.content

    def script(body):
        text = last_text(body)
        return (
            Reply(tool_calls=[("look", {"n": 1})], reasoning="Hm")
            if text == "Go"
            else f"re: {text}"
        )

    stack = await start_stack(script, tools=ToolSettings().with_caller(agent))
    batch_id = await stack.client.submit_batch(workflow=agent, rows=[{}], trials=3)
    scores = [row["scores"] async for row in stack.client.results(batch_id)]
    assert scores == [{"own": 1}, {"own": 2}, {"own": 0}]

    async def export(*shape, **options):
        return [line async for line in stack.client.export(batch_id, *shape, **options)]

    main, aside = await export(min_score=2)
    assert [message["content"] for message in main["messages"]] == ["Go", "", "1", "re: 1"]
    assert (main["messages"][1]["reasoning_content"], main["trial"]) == ("Hm", 1)
    assert json.loads(main["messages"][1]["tool_calls"][0]["function"]["arguments"]) == {"n": 1}
    assert (main["tools"][0]["function"]["name"], len(aside["messages"])) == ("look", 2)

    [pair] = await export("pairs", score="own", trl=True)
    assert (pair["prompt"], pair["trial"], pair["rejected_trial"]) == ([GO], 1, 2)
    assert pair["chosen"][0]["tool_calls"][0]["function"]["arguments"] == {"n": 1}
    groups = await export("groups")
    assert [list(map(len, group["completions"])) for group in groups] == [[3, 3, 3], [1, 1, 1]]
    assert groups[0]["rewards"] == [1, 2, 0]

    [step] = {event.step for event in await stack.events(main["task_id"], "model_called")}
    turns = {"turns": f"trail.{step}.messages | length"}
    await stack.client.score_batch(
        batch_id, workflow={"steps": {step: {"prompt": "x"}}, "scores": turns}
    )
    scores = [row["scores"] async for row in stack.client.results(batch_id)]
    assert scores[1:] == [{"own": 2, "turns": 4}, {"own": 0, "turns": 0}]
