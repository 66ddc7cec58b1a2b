"""Registered workflows as models, for the official client."""

import asyncio
from functools import partial

import openai
import pytest

from tests.gateway.calling import GUARDED, WORKING, client, new_key
from tests.support.live import STREAMER, Gate
from tests.support.model_server import DROP, Fault, Reply, last_text
from tests.support.waiting import until

CHAT = {"prompt": "{{ input.messages }}"}
CHECKED = {**CHAT, "checks": [{"regex": "good"}]}


def user(text):
    return [{"role": "user", "content": text}]


def chat_client(stack, key="none needed", **options):
    http_client = openai.DefaultAsyncHttpxClient(trust_env=False)
    base_url = f"http://{stack.running.http}/v1"
    return openai.AsyncOpenAI(base_url=base_url, api_key=key, http_client=http_client, **options)


async def register(baton_client, **workflows):
    for name, steps in workflows.items():
        await baton_client.register_workflow({"steps": steps}, name=name)


def scripts(**replies):
    """Each request gets the next of those under its first message."""
    return lambda body: replies[body["messages"][0]["content"]].pop(0)


async def pieces_of(stream):
    return [text async for chunk in stream if (text := chunk.choices[0].delta.content)]


async def test_a_workflow_answers_whole_and_streamed_with_its_usage(start_stack):
    gate = Gate("there")
    reply = Reply("Hello there", reasoning="Greet.", before_word=gate)
    stack = await start_stack(
        lambda body: reply if last_text(body) == "Hi" else "An aside",
        services=WORKING,
        served_as=STREAMER,
    )
    inner = {"steps": {"say": CHAT}, "output": "{{ steps.say }}"}
    await register(
        stack.client, bot={"first": {"prompt": "Hm"}, "group": inner | {"needs": "first"}}
    )
    await register(
        stack.client, data={"a": {"value": {"n": 1}}}, none={"a": {"value": 1, "keep": "false"}}
    )
    messages = [{"role": "system", "content": "Be {{ brief }}"}, *user("Hi")]

    async with chat_client(stack) as ai:
        create = ai.chat.completions.create
        whole = await create(model="bot", messages=messages, temperature=0.2, user="u")
        usage = {"include_usage": True}
        async with ai.chat.completions.stream(
            model="bot@1", messages=messages, stream_options=usage
        ) as stream:
            async for event in stream:
                if event.type == "content.delta" and event.snapshot == "Hello":
                    gate.open()
            streamed = await stream.get_final_completion()
        data = await create(
            model="data", messages=messages, response_format={"type": "json_object"}
        )
        filtered = await create(model="none", messages=messages)
        listed = [model.id async for model in ai.models.list()]
        assert (await ai.models.retrieve("bot")).created > 0

    for answer in (whole, streamed):
        [choice], task = answer.choices, await stack.client.get(answer.id)
        assert (choice.message.content, choice.finish_reason) == ("Hello there", "stop")
        assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (6, 4)
        assert (task.input, task.usage.model_calls) == ({"messages": messages}, 2)
    assert streamed.choices[0].message.reasoning_content == "Greet."
    assert (whole._request_id, streamed.model) == (whole.id, "bot@1")
    assert stack.model.requests[1]["messages"] == messages
    assert data.choices[0].message.content == '{"n":1}'
    assert filtered.choices[0].finish_reason == "content_filter"
    assert listed == ["bot", "data", "none"]


async def test_text_that_may_yet_be_rejected_or_changed_is_never_sent(start_stack):
    def script(body):
        return "A good one" if "rejected" in last_text(body) else "A bad one"

    stack = await start_stack(script, services=(*WORKING, "verifier"))
    guard = {"value": "{{ steps.say }}", "checks": [{"regex": "good"}]}
    slow_guard = {
        "steps": {"wait": {"sleep": 0.2}, "no": {"value": 1, "needs": "wait"}},
        "keep": "false",
    }
    held = {
        "checked": ({"say": CHECKED}, ["A good one"]),
        "kept": ({"say": CHAT | {"keep": "false"}}, []),
        "extracted": ({"say": CHAT | {"extract": "A (.*)"}}, ["bad one"]),
        "beside": ({"guard": slow_guard, "say": CHAT}, []),
        "sampled": ({"say": CHAT | {"samples": 2, "select": "all"}}, ['["A bad one","A bad one"]']),
        "reworded": (
            {"g": {"steps": {"say": CHAT}, "output": "> {{ steps.say }}"}},
            ["> A bad one"],
        ),
        "after": ({"say": CHAT, "guard": guard}, None),
        "around": ({"g": {"steps": {"say": CHAT}, "checks": guard["checks"]}}, None),
    }
    await register(stack.client, **{name: steps for name, (steps, _) in held.items()})

    async with chat_client(stack) as ai:
        for name, (_, expected) in held.items():
            asking = ai.chat.completions.create(model=name, messages=user("Hi"), stream=True)
            if expected is not None:
                assert await pieces_of(await asking) == expected, name
                continue
            with pytest.raises(openai.InternalServerError) as failed:
                await asking
            assert failed.value.code == "check_failed"
            assert "bad" not in failed.value.message

    assert len(stack.model.requests) == len(held) + 2, "a failed task is not run again"


async def test_a_reply_that_is_begun_again_goes_on_only_if_it_is_the_same(start_stack):
    gates = {name: Gate("three", DROP) for name in ("same", "other")}
    first = {name: Reply("One two three", before_word=gate) for name, gate in gates.items()}
    script = scripts(
        same=[first["same"], "One two three"],
        other=[first["other"], "One too many"],
        long=[Reply("One two", finish_reason="length"), Reply("Short", before_word=Gate("Short"))],
    )
    stack = await start_stack(script, services=WORKING, served_as=STREAMER)
    await register(stack.client, bot={"say": CHAT})

    async def streamed(name):
        stream = await ai.chat.completions.create(model="bot", messages=user(name), stream=True)
        texts[name] = ""
        async for chunk in stream:
            texts[name] += chunk.choices[0].delta.content or ""
            if texts[name] == "One two" and name in gates:
                gates[name].open()
        return chunk.choices[0].finish_reason

    async with chat_client(stack) as ai:
        texts = {}
        assert [await streamed("same"), await streamed("long")] == ["stop", "length"]
        with pytest.raises(openai.APIError, match="begun again"):
            await streamed("other")

    assert texts == {"same": "One two three", "other": "One two", "long": "One two"}


async def test_a_dropped_connection_cancels_its_task_unless_it_can_come_back(start_stack):
    gate = Gate("end")

    async def script(body):
        if not body.get("stream"):
            await gate("end")
        return Reply("The end", before_word=gate)

    async def states():
        return sorted([task.state async for task in stack.client.list()])

    stack = await start_stack(script, services=WORKING, served_as=STREAMER)
    await register(stack.client, bot={"say": CHAT})
    asked, keyed = {"model": "bot", "messages": user("Hi")}, {"Idempotency-Key": "k"}

    async with chat_client(stack) as ai:
        create = ai.chat.completions.create
        for headers in (keyed, {}):
            async with await create(**asked, stream=True, extra_headers=headers) as stream:
                await anext(stream)
        waiting = asyncio.create_task(create(**asked))
        await until(lambda: len(stack.model.requests) == 3)
        waiting.cancel()

        async def two_are_cancelled():
            return await states() == ["cancelled", "cancelled", "running"]

        await until(two_are_cancelled)
        await until(lambda: stack.model.cancelled == 2)
        resumed = await create(**asked, stream=True, extra_headers=keyed)
        gate.open()
        assert "".join(await pieces_of(resumed)) == "The end"
        assert (await create(**asked, extra_headers=keyed)).choices[0].message.content == "The end"
        with pytest.raises(openai.ConflictError, match="other messages"):
            await create(model="bot", messages=user("Bye"), extra_headers=keyed)

    assert len(stack.model.requests) == 3


async def test_a_stopping_gateway_finishes_its_replies_or_says_why_not(start_stack):
    gates = {"brief": Gate("end"), "endless": Gate("end")}

    async def script(body):
        if not body.get("stream"):
            await gates["endless"]("end")
        return Reply("The end", before_word=gates[last_text(body)])

    async def start_gateway(drain_s):
        workers = stack.settings.workers.model_copy(update={"drain_s": drain_s})
        stack.settings = stack.settings.model_copy(update={"workers": workers})
        return await stack.start(["gateway"])

    async def refuses_new_chats():
        with pytest.raises(openai.APIStatusError) as refused:
            await ai.chat.completions.create(model="none", messages=user("Hi"))
        return refused.value.status_code == 503

    stack = await start_stack(script, services=("inference", "executor"), served_as=STREAMER)
    gateway = await start_gateway(600)
    await register(stack.client, bot={"say": CHAT})
    async with chat_client(stack, max_retries=0) as ai:
        brief = await ai.chat.completions.create(model="bot", messages=user("brief"), stream=True)
        stopping = asyncio.create_task(gateway.stop())
        await until(refuses_new_chats)
        gates["brief"].open()
        assert "".join(await pieces_of(brief)) == "The end"
        await stopping

    gateway = await start_gateway(0)
    async with chat_client(stack) as ai:
        create = partial(ai.chat.completions.create, model="bot", messages=user("endless"))
        unfinished = pieces_of(await create(stream=True)), asyncio.create_task(create())
        await until(lambda: len(stack.model.requests) == 3)
        await gateway.stop()
        for each in unfinished:
            with pytest.raises(openai.APIError, match=r"longer than workers\.drain_s"):
                await each
    await until(lambda: stack.model.cancelled == 2)


async def test_keys_tenants_and_mistakes_are_answered_in_openais_terms(start_stack):
    too_long = Fault(400, "This model's maximum context length is 8 tokens")
    stack = await start_stack(
        lambda body: too_long if last_text(body) == "long" else "Hello",
        services=WORKING,
        gateway=GUARDED,
    )
    acme, globex = [await new_key(stack, tenant) for tenant in ("acme", "globex")]
    async with client(stack, acme) as own:
        await register(own, bot={"say": CHAT}, rows={"say": {"prompt": "{{ input.text }}"}})
    tool = {"type": "function", "function": {"name": "look"}}
    refusals = [
        ("none needed", {}, 401, "invalid_api_key"),
        (await new_key(stack, "acme", ["submit"]), {}, 403, "forbidden"),
        (await new_key(stack, "acme", ["read"]), {}, 403, "forbidden"),
        (globex, {}, 404, "model_not_found"),
        (acme, {"model": "llama3:latest", "stream": True}, 404, "model_not_found"),
        (acme, {"model": "rows"}, 400, "invalid_value"),
        (acme, {"messages": []}, 400, "invalid_value"),
        (acme, {"n": 2}, 400, "invalid_value"),
        (acme, {"tools": [tool]}, 400, "invalid_value"),
        (acme, {"messages": user("long"), "stream": True}, 400, "context_length_exceeded"),
        (acme, {"response_format": {"type": "json_object"}, "stream": True}, 500, "invalid_output"),
    ]

    async with chat_client(stack, globex) as ai:
        assert [model async for model in ai.models.list()] == []
        for key, changes, status, code in refusals:
            with pytest.raises(openai.APIStatusError) as refused:
                await ai.with_options(api_key=key).chat.completions.create(
                    **{"model": "bot", "messages": user("Hi")} | changes
                )
            assert (refused.value.status_code, refused.value.code) == (status, code), changes

    assert len(stack.model.requests) == 2
