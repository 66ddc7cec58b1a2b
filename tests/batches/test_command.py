"""`baton run -i` and its companions as real processes, and `baton.run`, on private stacks."""

import asyncio
import json
import os
import signal
import sys
from asyncio.subprocess import PIPE
from collections import Counter

import pytest

import baton
from tests.support.model_server import last_text, scripted_model
from tests.support.stack import scripted_settings
from tests.support.waiting import until

PATIENCE_S = 180
TWO_STEPS = {
    "steps": {
        "first": {"prompt": "first {{ input.x }}"},
        "second": {"prompt": "second {{ steps.first }}"},
    }
}
RUN = ("run", "-w", "work.yaml", "-i", "rows.jsonl", "-o", "out.jsonl")


class Folder:
    """A user's folder, with a model that never answers the prompts in `held`."""

    def __init__(self, path):
        self.path = path
        self.held = set()
        self.answered = Counter()
        self.processes = []

    async def script(self, body):
        if (prompt := last_text(body)) in self.held:
            await asyncio.Future()
        self.answered[prompt] += 1
        return prompt.split()[-1]

    async def start(self, *arguments):
        command = (sys.executable, "-m", "baton", *arguments)
        process = await asyncio.create_subprocess_exec(
            *command, cwd=self.path, stdin=PIPE, stdout=PIPE, stderr=PIPE
        )
        self.processes.append(process)
        return process

    async def run(self, *arguments, given=b""):
        process = await self.start(*arguments)
        out, err = await asyncio.wait_for(process.communicate(given), PATIENCE_S)
        return process.returncode, out.decode(), err.decode()

    def broker_is_alive(self):
        pid = int((self.path / ".baton/nats/server.lock").read_text())
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return False
        return True


@pytest.fixture
async def folder(tmp_path):
    folder = Folder(tmp_path)
    async with scripted_model(folder.script) as folder.model:
        settings = {"models": scripted_settings(folder.model), "nats": {"ack_wait_s": 3}}
        (tmp_path / "baton.yaml").write_text(json.dumps(settings))
        (tmp_path / "work.yaml").write_text(json.dumps(TWO_STEPS))
        yield folder
    for process in folder.processes:
        if process.returncode is None:
            process.kill()
            await process.wait()


async def test_a_batch_outlives_ctrl_c_and_sigkill_and_runs_only_when_asked(folder, rows_file):
    rows_file(range(12))
    output = folder.path / "out.jsonl"
    output.write_text("old")

    async def run_until_stuck_at(*rows):
        folder.held = {f"second {row}" for row in rows}
        process = await folder.start(*RUN)
        expected = 24 - len(rows)
        await until(lambda: folder.answered.total() >= expected, PATIENCE_S)
        await until(lambda: folder.model.running == len(rows), PATIENCE_S)
        return process

    process = await run_until_stuck_at(3, 4, 5)
    process.send_signal(signal.SIGINT)
    _, err = await process.communicate()
    assert (process.returncode, output.read_text()) == (130, "old")
    assert b"Run the same command again" in err
    assert not folder.broker_is_alive()

    process = await run_until_stuck_at(4, 5)
    process.kill()
    await process.wait()
    assert output.read_text() == "old"

    folder.held, before = set(), folder.answered.copy()
    status, out, _ = await folder.run("run", "-w", "work.yaml", "-i", "-", given=b"x\nother\n")
    assert (status, json.loads(out)["output"]) == (0, "other")
    assert set(folder.answered - before) == {"first other", "second other"}

    status, out, err = await folder.run(*RUN)
    assert (status, out) == (0, ""), err
    rows = [json.loads(line) for line in output.read_text().splitlines()]
    assert [row["output"] for row in rows] == [str(number) for number in range(12)]
    assert all(row["usage"]["model_calls"] == 2 for row in rows)
    # Only an answer that arrived in the moment before a signal can have gone uncommitted.
    assert [folder.answered[f"first {row}"] for row in (3, 4, 5)] == [1, 1, 1]


async def test_a_missing_column_is_refused_before_anything_starts(folder):
    status, out, err = await folder.run(
        "run", "Say {{ input.text }}", "-i", "-", given=b"a,b\n1,2\n"
    )

    assert (status, out) == (2, "")
    assert "'text'" in err
    assert not (folder.path / ".baton").exists()


async def test_one_python_call_runs_rows_whose_conversations_can_be_exported(folder):
    def notebook_cell():
        async def with_a_running_loop():
            rows = ({"x": word} for word in ("a", "b"))
            return baton.run(workflow=TWO_STEPS, rows=rows, config=folder.path / "baton.yaml")

        return asyncio.run(with_a_running_loop())

    rows = await asyncio.to_thread(notebook_cell)
    assert [(row["index"], row["output"]) for row in rows] == [(0, "a"), (1, "b")]
    assert not folder.broker_is_alive()

    batch_id = rows[0]["task_id"].partition("-")[0]
    status, out, err = await folder.run("export", batch_id, "--step", "second")
    assert status == 0, err
    assert [json.loads(line)["messages"] for line in out.splitlines()] == [
        [{"role": "user", "content": f"second {x}"}, {"role": "assistant", "content": x}]
        for x in "ab"
    ]
