"""The manual's workflows, commands and programs, run as written but for addresses and ids."""

import asyncio
import json
import os
import re
import sys
from asyncio.subprocess import PIPE
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import baton
from baton.core.errors import Code
from baton.formats.yaml_file import parse_yaml
from tests.docs.pages import blocks
from tests.docs.reference import DOCS
from tests.planner.drafts import draft, is_planning, step
from tests.support.model_server import Reply, last_text
from tests.support.processes import CHECKOUT
from tests.support.stack import scripted_settings
from tests.support.waiting import until

README = DOCS.parent / "README.md"
ROW = {"text": "The kettle leaks.\n\nThe blender broke.", "question": "Refund?", "order": 7}
ROW |= {"messages": [{"role": "user", "content": "Hello"}]}
ROW |= {"topic": "tea", "topics": ["tea", "rain"], "tickets": [{"text": "Where is it?"}]}
TIME_LIMIT_S = 180


def script(body):
    """Whatever lets each example succeed."""
    schema = json.dumps(body.get("response_format", ""))
    if is_planning(body):
        return draft(step("answer"))
    if body["messages"][0]["content"].startswith("You judge"):
        return json.dumps({"reason": "It does.", "pass": True})
    if "sentiment" in schema:
        product = re.search("kettle|blender", last_text(body))[0]
        return json.dumps({"product": product, "sentiment": "negative"})
    if "urgent" in schema:
        return json.dumps({"team": "delivery", "urgent": True})
    if choices := re.search(r'"enum": (\[.*?\])', schema):
        return json.dumps(json.loads(choices[1])[-1])
    if "tools" in body and body["messages"][-1]["role"] != "tool":
        return Reply(tool_calls=[(body["tools"][0]["function"]["name"], {"order": 7, "amount": 5})])
    return (
        "53" if "integer" in schema or "prime above" in str(body) else "Yes, order 7 is refunded."
    )


@pytest.fixture
def page():
    return README


@pytest.fixture
async def stack(start_stack, tmp_path, monkeypatch, page):
    """What `baton up` would run, in a folder with the files that the manual speaks of."""
    files = {
        "triage.yaml": blocks(README, "yaml")[0],
        "polish.yaml": next(
            b for b in blocks(DOCS / "guides/workflows.md", "yaml") if "# polish" in b
        ),
        "shop.py": blocks(DOCS / "guides/tools.md", "python")[0],
        "reviews.csv": "text\nThe kettle leaks.\n",
        "rows.csv": "text\nThe kettle leaks.\n",
        "reviews.jsonl": json.dumps(ROW),
        "rows.jsonl": json.dumps(ROW),
        "guide.md": "Trains leave on the hour.",
        "notes.txt": "The station shuts at midnight.",
        "facts.jsonl": json.dumps({"text": "Bicycles go free."}),
    }
    if page == README:  # Their client is slow to import, and the other pages do without it.
        files["agent.py"] = blocks(README, "python")[0]
        files["shop.py"] = blocks(DOCS / "guides/python.md", "python")[0] + files["shop.py"]
    modules = [name.removesuffix(".py") for name in files if name.endswith(".py")]
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    pq.write_table(pa.Table.from_pylist([ROW]), tmp_path / "reviews.parquet")
    monkeypatch.chdir(tmp_path)
    policy = [{"tool": "shop.refund", "when": "args.amount > 100", "decision": "ask"}]
    stack = await start_stack(
        script, model_names=["large"], tools={"python": modules}, policy=policy
    )
    (tmp_path / "baton.yaml").write_text(json.dumps({"models": scripted_settings(stack.model)}))
    return stack


async def test_the_workflows_succeed(stack):
    texts = [text for page in (README, *DOCS.rglob("*.md")) for text in blocks(page, "yaml")]
    parsed = (parse_yaml(text, "page", Code.INVALID_INPUT).data for text in texts)
    workflows = [data for data in parsed if "steps" in data]
    tasks = [await stack.client.run(workflow=workflow, input=ROW) for workflow in workflows]
    assert len(tasks) >= 6
    assert [task.error for task in tasks] == [None] * len(tasks)


@pytest.mark.parametrize(
    "page",
    [README, "reference/api.md", "guides/batches.md", "guides/planning.md"],
    ids=os.path.basename,
)
async def test_the_programs_run(stack, page):
    def run(program):
        with baton.Client(stack.running.grpc) as client:
            names = {"baton": baton, "client": client}
            exec(re.sub(r"Client\(.*\)", f"Client({stack.running.grpc!r})", program), names)
        rows = names.get("rows") or [names.get("row") or vars(names["task"])]
        return {row["state"] for row in rows}

    programs = [each for each in blocks(DOCS / page, "python") if "@baton.workflow" not in each]
    assert programs
    for program in programs:
        assert await asyncio.to_thread(run, program) == {"succeeded"}, program


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "page",
    [
        README,
        "reference/api.md",
        "guides/batches.md",
        "guides/memory.md",
        "guides/planning.md",
        "explanation/security.md",
        "guides/tools.md",
    ],
    ids=os.path.basename,
)
async def test_the_commands_succeed(stack, page):
    lines = "".join(blocks(DOCS / page, "sh")).splitlines()
    lines = [line for line in lines if re.match(r"baton (?!up)|curl ", line)]
    assert lines
    environment = {
        **os.environ,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(CHECKOUT / "services"),
        "BATON_SERVER": stack.running.local,
    }
    for line in lines:
        command = line.replace("curl ", "curl --fail --noproxy '*' ")
        command = command.replace("localhost:8080", stack.running.http)
        if placeholder := re.search(r"\b(TASK|BATCH|QUESTION|ID)\b", line.partition("#")[0]):
            command = command.replace(placeholder[0], await example_id(stack, line), 1)
        process = await asyncio.create_subprocess_shell(
            command, env=environment, stdout=PIPE, stderr=PIPE
        )
        _, told = await asyncio.wait_for(process.communicate(), TIME_LIMIT_S)
        assert process.returncode == 0, f"{line}\n{told.decode()}"


async def example_id(stack, line):
    """The id of something that the command can act on."""
    refund = {"tool": "shop.refund", "args": {"order": 7, "amount": 500}}
    async with baton.AsyncClient(stack.running.local) as client:
        if "--batch BATCH" in line:
            batch_id = await client.submit_batch(workflow={"steps": {"a": refund}}, rows=[ROW])

            async def waits():
                return (await client.get_batch(batch_id)).rows.waiting

            await until(waits)
            return batch_id
        if "BATCH" in line:
            return (await anext(client.list_batches())).batch_id
        if "TASK" in line:
            return (await anext(client.list())).task_id
        if "QUESTION" not in line:
            return (await client.list_keys())[0].key_id
        task_id = await stack.submit({"a": {"ask": "How many?"} if " answer " in line else refund})

        async def asked():
            return await anext(client.pending(task_id=task_id), None)

        return (await until(asked)).question_id
