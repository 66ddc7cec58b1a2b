"""The command as a user meets it: real processes on private stacks."""

import asyncio
import csv
import json
import os
import pty
import re
import signal
from importlib.metadata import version

import psutil
import pytest

from tests.inference.asking import SMALL_MODEL
from tests.support.folder import TIMEOUT_S, user_folder
from tests.support.liveness import is_gone
from tests.support.waiting import until

SHOP = '''
import baton

@baton.tool
def refund(amount: int) -> str:
    """Refund an amount."""
    return f"refunded {amount}"
'''
ASKING = {"tools": {"python": ["shop"]}, "policy": [{"tool": "shop.refund", "decision": "ask"}]}


@pytest.fixture
async def folder(tmp_path):
    async with user_folder(tmp_path) as folder:
        yield folder


def write(folder, name, content):
    (folder.path / name).write_text(content if isinstance(content, str) else json.dumps(content))


def configure(folder, **sections):
    write(folder, "baton.yaml", json.loads((folder.path / "baton.yaml").read_text()) | sections)


async def test_run_prints_progress_apart_from_the_answer_and_show_prints_the_trail(folder):
    step = {"prompt": "say [bold]\x1bhello", "checks": [{"regex": "hello"}]}
    write(folder, "work.yaml", {"steps": {"greet": step}})

    status, out, err = await folder.run("run", "-w", "work.yaml")

    assert (status, out) == (0, "[bold]\x1bhello\n")
    assert "greet: ✓ user's regex check hello" in err
    assert "[bold]\\x1bhello" in err
    task_id = re.search(r"task (\w+) succeeded, verified", err)[1]
    _, tree, _ = await folder.run("show", task_id)
    assert re.search(r"└── greet\n +├── default: .*\n +├── ✓ .*\n +└── verified", tree)


async def test_a_failed_task_exits_1_and_says_why(folder):
    write(
        folder,
        "work.yaml",
        {"steps": {"greet": {"prompt": "say no", "checks": [{"regex": "yes"}]}}},
    )

    status, out, err = await folder.run("run", "-w", "work.yaml")

    assert (status, out) == (1, "")
    assert "failed at greet (check_failed): the regex check 'yes' failed on the output" in err


@pytest.mark.parametrize("command", [("validate",), ("run", "-w")])
async def test_an_invalid_workflow_exits_2_with_its_line_and_a_suggestion(folder, command):
    write(folder, "work.yaml", "steps:\n  a:\n    prompt: hi\n  b:\n    tool: pyton\n")

    status, _, err = await folder.run(*command, "work.yaml")

    assert (status, folder.model.requests) == (2, [])
    assert re.search(r"work\.yaml:5: .*did you mean 'python'", err)


async def test_an_invalid_configuration_exits_2_with_its_line(folder):
    write(folder, "baton.yaml", "log:\n  levle: debug\n")

    status, _, err = await folder.run("run", "anything")

    assert status == 2
    assert re.search(r"baton\.yaml:2: .*did you mean 'level'", err)


async def test_ctrl_c_cancels_the_task_and_leaves_no_child_process(folder):
    folder.held.add("wait")
    steps = {"a": {"prompt": "wait"}, "b": {"code": "import time; time.sleep(600)", "timeout": 900}}
    write(folder, "work.yaml", {"steps": steps})
    process = await folder.start("run", "-w", "work.yaml")
    parent = psutil.Process(process.pid)
    await until(lambda: folder.model.running and len(parent.children()) > 1, TIMEOUT_S)
    children = parent.children(recursive=True)

    process.send_signal(signal.SIGINT)
    _, err = await process.communicate()

    assert (process.returncode, b"cancelled" in err) == (130, True)
    assert [child for child in children if not is_gone(child)] == []


async def test_without_a_terminal_run_says_how_to_approve_from_another(folder):
    configure(folder, **ASKING)
    write(folder, "shop.py", SHOP)
    write(folder, "work.yaml", {"steps": {"pay": {"tool": "shop.refund", "args": {"amount": 7}}}})
    process = await folder.start("run", "-w", "work.yaml")
    await asyncio.wait_for(process.stderr.readuntil(b"baton approve "), TIMEOUT_S)
    question = (await process.stderr.readline()).decode().strip()

    _, listed, _ = await folder.run("pending")
    approved, _, _ = await folder.run("approve", question)

    assert f'call: shop.refund {{"amount":7}}\n  baton approve {question}' in listed
    assert (approved, (await process.communicate())[0]) == (0, b"refunded 7\n")


async def test_on_a_terminal_run_asks_there(folder):
    configure(folder, **ASKING)
    write(folder, "shop.py", SHOP)
    steps = {
        "amount": {"ask": "How much?", "schema": {"type": "integer"}},
        "pay": {"tool": "shop.refund", "args": {"amount": "{{ steps.amount }}"}},
    }
    write(folder, "work.yaml", {"steps": steps})
    keyboard, terminal = pty.openpty()
    process = await folder.start("run", "-w", "work.yaml", stdin=terminal)

    for cue, typed in ((b"Answer: ", b"lots\n"), (b"Answer: ", b"12\n"), (b"[y/n] ", b"y\n")):
        await asyncio.wait_for(process.stderr.readuntil(cue), TIMEOUT_S)
        os.write(keyboard, typed)

    assert (await process.communicate())[0] == b"refunded 12\n"
    for descriptor in (keyboard, terminal):
        os.close(descriptor)


async def test_the_starter_files_run_on_a_real_small_model(folder):
    write(
        folder,
        "baton.yaml",
        {"models": {"default": {"model": SMALL_MODEL, "threads": 1, "params": {"max_tokens": 40}}}},
    )

    _, _, told = await folder.run("init")
    await folder.run(*told.partition("Next: baton ")[2].split(), "--limit", "1")

    assert "kept  baton.yaml" in told
    with (folder.path / "results.csv").open(encoding="utf-8-sig") as file:
        [row] = csv.DictReader(file)
    _, trail, _ = await folder.run("show", row["task_id"], "--json")
    events = [json.loads(line) for line in trail.splitlines()]
    [sort] = [e["value"] for e in events if e["step"] == "sort" and "step_ended" in e]
    assert sort["topic"] in ("billing", "delivery", "fault")


async def test_it_says_its_version(folder):
    assert await folder.run("--version") == (0, f"{version('baton-mesh')}\n", "")
