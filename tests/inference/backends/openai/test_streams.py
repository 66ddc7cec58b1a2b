"""A streamed answer is read as the same answer in one piece would be."""

import asyncio
import json
from functools import partial

import pytest
from aiohttp import web

from baton.core import limits
from baton.core.errors import Code
from baton.inference.backends.openai.ollama import GREETING
from baton.inference.parsing.answers import CUT_OFF
from tests.inference.asking import COLOUR, PAINT, ask, error_of
from tests.inference.backends.openai.providers import completion, provider, refusal
from tests.support.live import STREAMER, Gate, Wire, told, whole
from tests.support.model_server import Reply, scripted_model
from tests.support.waiting import until

USAGE = {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 2}}


@pytest.fixture
def open_registry(open_registry):
    return partial(open_registry, model=STREAMER)


def events(*chunks):
    lines = (chunk if isinstance(chunk, str) else f"data: {json.dumps(chunk)}" for chunk in chunks)
    return web.Response(text="\r\n\r\n".join(lines), content_type="text/event-stream")


def piece(finish_reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish_reason}]}


def call(call_id, arguments, name="wall__paint"):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize(
    ("reply", "asked", "shown"),
    [
        (Reply("\nHi  there\n", reasoning=" Be kind. "), {}, whole("Hi  there", "Be kind.")),
        (Reply("<think>A b</think> C d", report_usage=False), {}, whole("C d", "A b")),
        (Reply('{ "colour": "red" }'), {"schema": COLOUR}, whole('{ "colour": "red" }')),
        (Reply("Now.", [("wall__paint", {}), ("x", "{")]), {"tools": [PAINT]}, whole("Now.")),
        (Reply(" As is\n"), {"verbatim": True}, whole(" As is\n")),
        (Reply("Cut", finish_reason="length"), {}, [*whole("Cut")[:2], ("abandoned", "")]),
        (Reply("Odd", finish_reason="odd"), {}, [*whole("Odd")[:2], ("abandoned", "")]),
        (Reply("No", finish_reason="content_filter"), {}, [*whole("No")[:2], ("abandoned", "")]),
    ],
)
async def test_watching_changes_no_answer(open_registry, reply, asked, shown):
    async with scripted_model(lambda _: reply) as server:
        registry, wire = open_registry(url=server.url), Wire()
        assert await ask(registry, wire=wire, **asked) == await ask(registry, **asked)

    assert told(wire.deltas) == shown
    assert [body.get("stream") for body in server.requests] == [True, None]


async def test_providers_own_ways_of_streaming_come_to_the_same(open_registry):
    signed = {"extra_content": {"google": {"thought_signature": "abc"}}}
    calls = [call("a", '{"colour":"red"}') | signed, call("b", '{"colour":"blue"}')]
    thought = {"type": "reasoning.text", "index": 0, "format": "f"}
    details = [thought | {"text": "Red?", "signature": "s"}, {"type": "x", "data": "d"}]

    def answer(seen):
        if not seen.body.get("stream"):
            more = {"reasoning": "Red?", "reasoning_details": details}
            return completion("A 🙂", tool_calls=calls, **more)
        return events(
            ": still working",
            piece(reasoning="Re", reasoning_details=[thought | {"text": "Re"}]),
            piece(reasoning="d?", reasoning_details=[thought | {"text": "d?", "signature": "s"}]),
            piece(content="A \ud83d", reasoning_details=details[1:]),
            piece(content=[{"type": "text", "text": "\ude42"}]),
            *(piece(tool_calls=[each | {"index": 0}]) for each in calls),
            piece("stop") | {"x_groq": USAGE},
        )

    async with provider(answer) as server:
        registry, wire = open_registry(url=server.url), Wire()
        assert await ask(registry, tools=[PAINT], wire=wire) == await ask(registry, tools=[PAINT])

    assert told(wire.deltas) == whole("A 🙂", "Red?")


async def test_the_responses_api_streams(open_registry):
    said = {"type": "message", "content": [{"type": "output_text", "text": "Hi there"}]}
    thought = {"type": "reasoning", "summary": [{"text": "One."}, {"text": "Two."}]}
    usage = {"input_tokens": 3, "output_tokens": 9}
    body = {"status": "completed", "output": [thought, said], "usage": usage}

    def answer(seen):
        summary = {"type": "response.reasoning_summary_text.delta"}
        return (
            body
            if "stream" not in seen.body
            else events(
                summary | {"summary_index": 0, "delta": "One."},
                summary | {"summary_index": 1, "delta": "Two."},
                {"type": "response.output_item.added", "item": {"phase": "commentary"}},
                {"type": "response.output_text.delta", "delta": "Let me see."},
                {"type": "response.output_item.added", "item": {}},
                {"type": "response.output_text.delta", "delta": "Hi"},
                "event: response.completed",
                {"type": "response.completed", "response": body},
            )
        )

    async with provider(answer) as server:
        registry, wire = open_registry(url=f"{server.url}/responses"), Wire()
        assert await ask(registry, wire=wire) == await ask(registry)

    assert told(wire.deltas) == whole("Hi there", "One.\n\nTwo.")
    assert [delta.text for delta in wire.deltas[-3:-1]] == ["Hi", " there"]


async def test_ollama_streams(open_registry):
    end = {"done": True, "done_reason": "stop", "prompt_eval_count": 3, "eval_count": 2}

    def answer(seen):
        if not seen.body["stream"]:
            return end | {"message": {"thinking": "Hm.", "content": "Hi there"}}
        parts = {"thinking": "Hm."}, {"content": "Hi"}, {"content": " there"}
        lines = [*({"done": False, "message": part} for part in parts), end | {"message": {}}]
        return web.Response(text="\n".join(map(json.dumps, lines)), content_type="text/x-ndjson")

    async with provider(answer, home_page=GREETING) as server:
        registry, wire = open_registry(url=server.url), Wire()
        assert await ask(registry, wire=wire) == await ask(registry)

    assert told(wire.deltas) == whole("Hi there", "Hm.")


@pytest.mark.parametrize(
    "ending",
    [[], ['data: {"choices": [{"del'], [{"error": {"message": "Gone"}}, "data: [DONE]"]],
)
async def test_a_stream_that_breaks_off_is_no_answer_and_watchers_are_told(open_registry, ending):
    answers = iter(
        [
            events(piece(content="Half"), ":", *ending),
            events(piece("stop", content="All"), ":", USAGE),
        ]
    )
    async with provider(lambda _: next(answers)) as server:
        response = await ask(open_registry(url=server.url), wire=(wire := Wire()))

    assert (response.message.content, response.usage.model_calls) == ("All", 1)
    assert told(wire.deltas) == [*whole("Half")[:2], ("restarted", ""), *whole("All")[1:]]


@pytest.mark.parametrize(
    ("reasons", "is_whole"), [(("length", "stop"), False), (("null", "stop"), True)]
)
async def test_a_later_stop_does_not_make_a_cut_answer_whole(open_registry, reasons, is_whole):
    first, last = reasons
    async with provider(lambda _: events(piece(first, content="Hi"), piece(last))) as server:
        response = await ask(open_registry(url=server.url), wire=Wire())

    assert response.flaw == ("" if is_whole else CUT_OFF)


async def test_a_mislabelled_stream_or_whole_answer_is_read_as_what_it_is(open_registry):
    stream, in_one_piece = events("", piece("stop", content="Hi")), {"message": {"content": "Hi"}}
    stream.content_type = "application/json"
    answers = [stream, web.Response(text=json.dumps({"choices": [in_one_piece]}, indent=1))]
    async with provider(lambda _: answers.pop(0) if answers else refusal("Again?")) as server:
        registry = open_registry(url=server.url)
        for wire in (Wire(), Wire()):
            await ask(registry, wire=wire)
            assert told(wire.deltas) == whole("Hi")


async def test_errors_and_limits_hold_within_a_stream(open_registry, monkeypatch):
    monkeypatch.setattr(limits, "MAX_VALUE_BYTES", 1000)
    too_long = {"error": {"code": 400, "message": "It exceeds the context size"}}
    answers = iter([events(too_long), events(*[piece(content="x" * 600)] * 2)])
    async with provider(lambda _: next(answers)) as server:
        registry = open_registry(url=server.url)
        errors = [await error_of(ask(registry, wire=Wire())) for _ in range(2)]

    assert [error.code for error in errors] == [Code.CONTEXT_OVERFLOW, Code.LIMIT_EXCEEDED]


async def test_a_server_that_will_not_stream_and_the_cache_give_one_piece(open_registry):
    def answer(seen):
        if "stream_options" in seen.body:
            return refusal("Unknown parameter: stream_options")
        return (
            refusal("You must be verified to stream") if "stream" in seen.body else completion("Hi")
        )

    async with provider(answer) as server:
        registry = open_registry(url=server.url, cache=True, params={"temperature": 0})
        for text in ("One", "Two", "Two"):
            await ask(registry, text, wire=(wire := Wire()))
            assert told(wire.deltas) == whole("Hi")

    assert len(server.seen) == 4


async def test_reasoning_under_a_misleading_name_is_taken_back_only_once(
    open_registry,
):
    def script(body):
        return "Plain." if "chat_template_kwargs" in body else "Hm.\n</think>\n\nYes."

    async with scripted_model(script) as server:
        registry, first, plain, second = open_registry(url=server.url), Wire(), Wire(), Wire()
        await ask(registry, wire=first)
        await ask(registry, params={"chat_template_kwargs": {"enable_thinking": False}}, wire=plain)
        await ask(registry, "What is </think> for?")
        await ask(registry, wire=second)

    assert told(first.deltas)[2:] == [("restarted", ""), *whole("Yes.", "Hm.")[1:]]
    assert told(plain.deltas) == whole("Plain.")
    assert told(second.deltas) == whole("Yes.", "Hm.")


@pytest.mark.parametrize(
    ("model", "params"),
    [
        ("deepseek-ai/DeepSeek-R1-Distill-Qwen-7B", {}),
        ("Qwen/Qwen3-4B-Thinking-2507", {}),
        ("Qwen/Qwen2.5-7B", {"chat_template_kwargs": {"thinking": True}}),
        ("house", {}),
    ],
)
async def test_the_first_reasoning_of_a_suspect_is_never_text(open_registry, model, params):
    async with scripted_model(lambda body: "Hm, well.\n</think>\n\nYes.") as server:
        await ask(open_registry(url=server.url, model=model), params=params, wire=(wire := Wire()))

    assert told(wire.deltas) == whole("Yes.", "Hm, well.")


async def test_a_model_under_an_alias_streams_once_it_has_given_a_plain_reply(open_registry):
    replies = iter(["Plain.", Reply("One two", before_word=(gate := Gate("two")))])
    async with scripted_model(lambda body: next(replies)) as server:
        registry, wire = open_registry(url=server.url, model="house"), Wire()
        await ask(registry)
        asking = asyncio.create_task(ask(registry, wire=wire))
        await until(lambda: ("text", "One") in told(wire.deltas))
        gate.open()
        await asking

    assert told(wire.deltas) == whole("One two")
