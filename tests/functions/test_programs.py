"""Python workflows as people start them: from a test, a script and the command."""

import asyncio
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

import baton
from baton.config.settings import Settings
from baton.stack.modules import with_modules
from tests.support.waiting import block_until

SHOP = """
import logging, baton

@baton.tool
def refund(order: int) -> str:
    with open("refunds", "a") as book:
        print(order, file=book)
    return "refunded"

@baton.workflow
def support(ctx):
    print("looking at", ctx.input["order"])
    logging.warning("careful")
    return refund(ctx.input["order"]) + "!" * (1 // ctx.input["order"])

if __name__ == "__main__":
    print(baton.run(workflow=support, rows=[{"order": 1}], config={"data_dir": "own"})[0]["output"])
"""


def test_a_test_runs_a_closure_with_a_function_for_a_model(tmp_path):
    calls = []

    @baton.tool
    def note(text: str) -> int:
        calls.append(text)
        return len(calls)

    @baton.workflow
    async def summary(ctx):
        return note(await ctx.prompt(ctx.input["text"]))

    config = {"models": {"default": lambda messages: messages[-1]["content"].upper()}}
    [row] = baton.run(workflow=summary, rows=[{"text": "tea"}], config=config)
    assert (row["output"], row["usage"]["model_calls"], calls) == (1, 1, ["TEA"])
    assert note("outside") == 2

    def counting(step):
        @baton.workflow
        def count(ctx):
            return note(str(step))

        return baton.run(workflow=count, rows=[{}], config={"data_dir": tmp_path})[0]

    calls.clear()
    assert [counting(7)["output"], counting(7)["output"]] == [1, 1]
    assert counting(8)["error"]["code"] == "would_repeat"
    assert calls == ["7"]
    with pytest.raises(TypeError, match=r"put @baton\.workflow above it"):
        baton.run(workflow=counting, rows=[{}])


def test_two_threads_run_their_own_tools_and_close_what_those_left_open():
    writers, together = [], threading.Barrier(2)

    def make(word):
        @baton.tool
        def say() -> str:
            return word

        @baton.workflow
        async def careless(ctx):
            address = urlsplit(ctx.openai["base_url"])
            writers.append((await asyncio.open_connection(address.hostname, address.port))[1])
            await asyncio.to_thread(together.wait, 60)
            return [say(), await ctx.tool(f"{__name__}.say")]

        return careless

    def run(workflow):
        config = {"models": {"default": lambda messages: ""}}
        return baton.run(workflow=workflow, rows=[{}], config=config)[0]["output"]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(run, [make("a"), make("b")])) == [["a", "a"], ["b", "b"]]
    block_until(lambda: all(writer.is_closing() for writer in writers), 10)


def test_the_command_and_a_script_run_the_same_file(tmp_path):
    def python(*arguments):
        return subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True
        )

    (tmp_path / "agents").mkdir()
    (tmp_path / "agents/shop.py").write_text(SHOP)
    (tmp_path / "rows.jsonl").write_text('{"order": 1}\n{"order": 0}\n')
    command = "-m", "baton", "run", "-w", "agents/shop.py:support", "-i", "rows.jsonl"
    ran = python(*command)
    assert [row.get("output") for row in map(json.loads, ran.stdout.splitlines())] == [
        "refunded!",
        None,
    ]
    for shown in ("looking at 1", "careful", 'shop.py", line 14, in support', "ZeroDivisionError"):
        assert shown in ran.stderr

    (tmp_path / "agents/shop.py").write_text(SHOP.replace('"refunded"', '"paid"'))
    refused = python(*command)
    assert "the workflow shop.support" in refused.stderr
    assert "--fresh" in refused.stderr
    assert sorted((tmp_path / "refunds").read_text().split()) == ["0", "1"]

    (tmp_path / "agents/shop.py").write_text(SHOP.replace('"!" * (1 //', '"?" * (1 -'))
    retried = python("-m", "baton", "retry", re.search(r"baton retry (\w+)", ran.stderr)[1])
    assert [json.loads(row)["output"] for row in retried.stdout.splitlines()] == [
        "refunded!",
        "refunded?",
    ]
    assert "the workflow shop.support changed after some rows had run" in retried.stderr

    assert python("agents/shop.py").stdout == "looking at 1\nrefunded\n"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent.py", "there is no file"),
        ("my-agent.py", "a name of letters"),
        ("json.py", "another module is called json"),
        ("app/flows.py", "name the workflow app.flows:NAME"),
    ],
)
def test_a_file_that_python_would_not_import_as_itself_is_refused(tmp_path, name, cause):
    (tmp_path / "app").mkdir()
    if name != "absent.py":
        (tmp_path / name).touch()
    settings = Settings(config_dir=tmp_path, tools={"python": ["app.flows"]})
    with pytest.raises(baton.BatonError, match=cause):
        with_modules(settings, [str(tmp_path / name)])
