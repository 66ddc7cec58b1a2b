"""What servers tell of their prefix caches, and how conversations are known in a whole stack."""

import asyncio

import openai
import pytest

import baton
from baton.broker.presence import Peers
from baton.config.tools import ToolSettings
from baton.inference.backend import Prompt
from baton.inference.backends.openai import responses
from baton.inference.backends.openai.backend import OpenAIBackend
from baton.inference.backends.openai.cache_size import read_cache_size
from baton.inference.scheduling.cache_budget import CacheBudget
from tests.support.model_server import Reply, scripted_model
from tests.support.waiting import until

VLLM = 'vllm:cache_config_info{{block_size="16",num_gpu_blocks="100",{}}} 1.0\n'.format
SGLANG = "sglang:max_total_num_tokens{{{}}} 5000.0\n".format


@pytest.mark.parametrize(
    ("page", "size"),
    [
        ("# HELP other x\nother 1\n" + VLLM('enable_prefix_caching="True"'), 1600),
        (VLLM('engine="0"') + VLLM('engine="1"'), 3200),
        (VLLM('kv_cache_size_tokens="1234"'), 1234),
        (VLLM('enable_prefix_caching="False"'), None),
        (VLLM('engine="0"').replace('"100"', '"None"'), None),
        (SGLANG('tp_rank="0"') + SGLANG('tp_rank="1"'), 5000),
        (SGLANG('dp_rank="0"') + SGLANG('dp_rank="1"'), 10000),
        ("sglang:max_total_num_tokens{ +Inf", None),
        ("<html>Not found</html>", None),
    ],
)
def test_a_caches_size_is_read_from_metrics(page, size):
    assert read_cache_size(page) == size


async def test_the_back_end_passes_on_what_the_server_tells():
    async with scripted_model(lambda _: Reply("hi", cached_tokens=7)) as server:
        backend = OpenAIBackend(server.url, "scripted")
        assert (await backend.generate(Prompt([]))).cached_tokens == 7
        assert await backend.cache_size() is None
        server.metrics = VLLM('engine="0"')
        assert await backend.cache_size() == 1600
    assert await backend.cache_size() is None
    await backend.close()
    usage = {"input_tokens": 9, "input_tokens_details": {"cached_tokens": 8}}
    body = {"status": "completed", "output": [], "usage": usage}
    assert responses.read_response("m", Prompt([]), body).cached_tokens == 8


@baton.tool
async def look() -> str:
    """Looks."""
    return "seen"


@baton.workflow
async def chat(ctx):
    messages = []
    async with openai.AsyncOpenAI(**ctx.openai) as client:
        for text in "abcde":
            messages.append({"role": "user", "content": text})
            answer = await client.chat.completions.create(model="default", messages=messages)
            messages.append(answer.choices[0].message)


async def test_each_turn_of_any_loop_reaches_the_replica_that_knows_it(start_stack, monkeypatch):
    def script(body):
        [tool], length = body.get("tools") or [None], len(body["messages"])
        return Reply(tool_calls=[(tool["function"]["name"], {})]) if tool and length < 9 else "Hm."

    known, replicas = [], []

    def note_reuse(budget, reuse, *_):
        known.append(reuse)
        replicas.append(budget)

    monkeypatch.setattr(CacheBudget, "note_reuse", note_reuse)
    services = ["gateway", "recorder", "executor", "inference"]
    stack = await start_stack(script, services=services, tools=ToolSettings().with_caller(chat))
    await asyncio.gather(stack.start(["inference"]), stack.start(["inference"]))
    await until(lambda: stack.running.mesh.peers("inference") == 3)
    speakers = {name: {"system": f"You are {name}."} for name in "abcde"}

    await stack.run({"loop": {"prompt": "Look.", "tools": ["*.look"]}})
    assert [each.kept_seat for each in known] == [True] * 4
    await stack.run({"talk": {"dialogue": {"speakers": speakers, "max_turns": 13}}})
    assert len(known) == 4 + 8
    assert len(set(replicas[4:])) == 1
    await stack.client.wait(await stack.client.submit(workflow=chat))
    assert len(known) == 4 + 8 + 4

    monkeypatch.setattr(Peers, "choose", lambda *_: "gone")
    assert (await stack.run({"a": {"prompt": "Hi"}})).output == "Hm."
