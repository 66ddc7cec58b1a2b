"""The local back end, on the real 135M model."""

import asyncio
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from baton.core.errors import Code
from baton.inference.backend import Completion, Prompt
from baton.inference.backends.local import weights
from baton.inference.backends.tool_use import read_tool_use
from baton.mesh.v1.inference_pb2 import ToolOffer
from baton.v1.chat_pb2 import Message
from tests.inference.asking import (
    COLOUR,
    PAINT,
    PICTURE,
    SMALL_MODEL,
    ask,
    check_a_clients_constraints_hold,
    error_of,
)
from tests.support.live import Wire, told
from tests.support.waiting import until

PYTHON = ToolOffer(name="python")
GREEDY = {"temperature": 0, "max_tokens": 100}


def model_processes(parent=None):
    return [
        child
        for child in psutil.Process(parent).children()
        if is_alive(child) and "baton.inference.backends.local.server" in child.cmdline()
    ]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture(scope="module")
def gguf():
    return weights.prepare_gguf(SMALL_MODEL)


@pytest.fixture
def registry(open_registry, gguf):
    return open_registry(model=SMALL_MODEL, threads=1, context_tokens=512, params=GREEDY)


async def test_the_model_loads_on_first_use_answers_quietly_and_is_stopped(registry, capfd):
    assert not model_processes()
    response = await ask(registry, "What is the capital of France?")
    assert "Paris" in response.message.content
    assert response.usage.input_tokens > 0 < response.usage.output_tokens
    assert len(model_processes()) == 1
    await registry.close()
    assert not model_processes()
    assert capfd.readouterr() == ("", "")


async def test_schemas_and_required_tool_calls_constrain_decoding(registry):
    answer = await ask(registry, "Pick a colour.", schema=COLOUR)
    assert json.loads(answer.message.content)["colour"] in ("red", "blue")

    painted = await ask(registry, "Paint it.", tools=[PAINT], must_call_tool=True)
    [call] = painted.message.tool_calls
    assert (call.name, list(json.loads(call.arguments_json))) == ("wall.paint", ["colour"])

    coded = await ask(registry, "Print 6 * 7.", tools=[PYTHON], must_call_tool=True)
    [call] = coded.message.tool_calls
    assert "print" in json.loads(call.arguments_json)["code"]

    await check_a_clients_constraints_hold(registry)


async def test_a_reply_that_opens_with_a_call_ends_with_it_and_any_other_is_free(registry):
    async def imitation_of(reply):
        asked = Message(role="user", content="Paint it.")
        chat = [asked, Message(role="assistant", content=reply)] * 2 + [asked]
        return await ask(registry, messages=chat, tools=[PAINT])

    call = '<tool_call>{"name": "wall.paint", "arguments": {"colour": "red"}}</tool_call>'
    painted = await imitation_of(f"{call}\nIt is painted.")
    assert not painted.flaw
    assert {each.name for each in painted.message.tool_calls} == {"wall.paint"}

    assert (await imitation_of("<told> No.")).message.content == "<told> No."


async def test_a_developers_message_is_read_as_a_system_message_is(registry):
    async def tokens_read(role):
        chat = [Message(role=role, content="Be brief. " * 30), Message(role="user", content="Hi")]
        return (await ask(registry, messages=chat, params={"max_tokens": 1})).usage.input_tokens

    assert await tokens_read("developer") == await tokens_read("system")


async def test_what_the_model_cannot_do_is_said_plainly(registry):
    assert "images" in (await error_of(ask(registry, messages=[PICTURE]))).message
    assert (await error_of(ask(registry, "word " * 600))).code is Code.CONTEXT_OVERFLOW
    assert "cut off" in (await ask(registry, "Tell a story.", params={"max_tokens": 2})).flaw


async def test_a_crashed_model_is_started_again(registry):
    await ask(registry, params={"max_tokens": 1})
    model_processes()[0].kill()
    assert (await ask(registry, params={"max_tokens": 1})).usage.output_tokens == 1


async def test_cancelling_stops_generation(open_registry, gguf):
    registry = open_registry(path=gguf, threads=1, max_concurrency=1, context_tokens=8192)
    await ask(registry, params={"max_tokens": 1})
    [process] = model_processes()
    idle = process.cpu_times().user
    endless = asyncio.create_task(ask(registry, params={"max_tokens": 8000, "ignore_eos": True}))
    await until(lambda: process.cpu_times().user > idle + 0.2)
    endless.cancel()
    async with asyncio.timeout(30):  # The only slot would otherwise be taken for minutes.
        await ask(registry, params={"max_tokens": 1})


async def test_the_model_does_not_outlive_a_killed_parent(gguf):
    program = f"""
import asyncio
from baton.config.models import ModelSettings
from baton.inference.backend import Prompt
from baton.inference.backends.local.backend import LocalBackend
from baton.v1.chat_pb2 import Message
async def main():
    backend = LocalBackend(ModelSettings(path={str(gguf)!r}, threads=1, context_tokens=256))
    await backend.generate(Prompt([Message(role="user", content="Hi")], params={{"max_tokens": 1}}))
    print(flush=True)
    await asyncio.Future()
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        try:
            parent.stdout.readline()
            [child] = model_processes(parent.pid)
        finally:
            parent.kill()
    await until(lambda: not is_alive(child))


@pytest.mark.parametrize("content", [None, b"not a model"])
async def test_a_missing_or_damaged_file_names_the_setting(open_registry, tmp_path, content):
    path = tmp_path / "model.gguf"
    if content:
        path.write_bytes(content)
    error = await error_of(ask(open_registry(path=path)))
    assert error.code is Code.INVALID_CONFIG
    assert error.message.endswith("models.default.path")


def test_a_fence_is_run_once_and_then_only_shown():
    completion = Completion("It is 1:\n```python\nprint(1)\n```")
    first = read_tool_use(Prompt([], [PYTHON]), completion)
    assert first.tool_calls[0].arguments_json == '{"code":"print(1)"}'
    history = [Message(role="assistant", tool_calls=first.tool_calls)]
    assert read_tool_use(Prompt(history, [PYTHON]), completion) == completion


def test_a_failed_program_written_again_is_not_taken_for_the_answer():
    completion = Completion("```python\nx\n```\nResult: 12")
    calls = read_tool_use(Prompt([], [PYTHON]), completion).tool_calls
    history = [Message(tool_calls=calls), Message(role="tool", content="Error: x is not defined")]
    assert read_tool_use(Prompt(history, [PYTHON]), completion).tool_calls == calls


def test_concurrent_callers_share_one_conversion_and_never_see_half_a_file(monkeypatch, tmp_path):
    conversions = []

    def convert(name, files, target):
        conversions.append(name)
        target.write_text("half")
        time.sleep(0.05)
        if len(conversions) == 1:
            raise KeyboardInterrupt
        target.write_text("whole")

    monkeypatch.setattr(weights.platformdirs, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(weights.hub, "files_of", lambda name: [])
    monkeypatch.setattr(weights, "convert", convert)
    with pytest.raises(KeyboardInterrupt):
        weights.prepare_gguf("a/b")
    assert {path.suffix for path in (tmp_path / "models").iterdir()} <= {".lock"}
    with ThreadPoolExecutor(4) as pool:
        seen = set(pool.map(lambda name: weights.prepare_gguf(name).read_text(), ["a/b"] * 4))
    assert (seen, len(conversions)) == ({"whole"}, 2)


async def test_a_watched_answer_comes_in_pieces_and_is_the_same(registry):
    wire, question, short = Wire(), "What is the capital of France?", {"max_tokens": 30}

    watched = await ask(registry, question, params=short, wire=wire)

    assert watched == await ask(registry, question, params=short)
    assert told(wire.deltas)[:2] == [("started", ""), ("text", watched.message.content)]
    assert len(wire.deltas) > 4
