"""The manual's workflows, commands and programs, run as written but for addresses and ids.

A block whose first line is a comment such as `# shop.py` is a file, which every page can use. Each
page runs in a folder of its own, as `baton init` leaves it. They share one `baton up`, which has
the blocks that are named `baton.yaml` as its configuration, and a scripted model at every address.
"""

import asyncio
import json
import os
import re
import shutil
import sys
from asyncio.subprocess import PIPE, STDOUT
from pathlib import Path
from uuid import uuid4

import pytest
import pytest_asyncio
import yaml

import baton
from baton.config.settings import Settings
from tests.docs.pages import DOCS, blocks
from tests.planner.drafts import draft, is_planning, step
from tests.support.model_server import Reply, last_text, scripted_model
from tests.support.nats import NatsServer
from tests.support.processes import CHECKOUT
from tests.support.receiver import SECRET, VARIABLE
from tests.support.stack import ANY_PORT, Stack
from tests.support.waiting import free_port, until

GUIDES = sorted([*DOCS.glob("start/*.md"), *DOCS.glob("guides/*.md")])
RUN_ELSEWHERE = {
    "backup": "tests/deploy/test_guides.py",
    "deploy": "tests/deploy/test_guides.py",
    "own-code": "tests/deploy/test_guides.py",
    "from-langgraph": "tests/examples",
    "triton": "tests/inference/backends/triton/test_whole_task.py",
}
PAGES = [CHECKOUT / "README.md", *(page for page in GUIDES if page.stem not in RUN_ELSEWHERE)]
ON_THEIR_OWN_STACK = ("keys", "webhooks")
ROW = {"id": 7, "text": "The kettle leaks.\n\nThe blender broke.", "topic": "tea"}
ROW |= {"messages": [{"role": "user", "content": "Hello"}]}
TIME_LIMIT_S = 180

shared = pytest.mark.asyncio(loop_scope="module")


def script(body):
    """Whatever lets each example succeed."""
    schema = json.dumps(body.get("response_format", ""))
    if is_planning(body):
        return draft(step("answer"))
    if body["messages"][0]["content"].startswith("You judge"):
        return json.dumps({"reason": "It does.", "pass": True})
    if "sentiment" in schema:
        product = re.search("kettle|blender|backpack", last_text(body))[0]
        return json.dumps({"product": product, "sentiment": "negative"})
    if "topic" in schema:
        return json.dumps({"topic": "delivery"})
    if '"text"' in schema:
        return json.dumps({"text": "Rain falls."})
    if "As a customer" in last_text(body):
        return f"My order is {uuid4()}."
    if "true or false" in last_text(body):
        return "true"
    if "urgent" in schema:
        return json.dumps({"team": "delivery", "urgent": True})
    if choices := re.search(r'"enum": (\[.*?\])', schema):
        return json.dumps(json.loads(choices[1])[-1])
    if "tools" in body and body["messages"][-1]["role"] != "tool":
        return Reply(tool_calls=[(body["tools"][0]["function"]["name"], {"order": 7, "amount": 5})])
    return (
        "53" if "integer" in schema or "prime above" in str(body) else "Yes, order 7 is refunded."
    )


def file_name(block):
    named = re.match(r"# (\S+\.(?:py|yaml))\n", block)
    return named and named[1]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A folder with the files that the manual shows or tells its reader to make."""
    folder, settings = tmp_path_factory.mktemp("project"), {}
    shutil.copytree(CHECKOUT / "services/baton/cli/starter", folder, dirs_exist_ok=True)
    shutil.copy(CHECKOUT / "examples/tickets.csv", folder)
    (folder / "examples").symlink_to(CHECKOUT / "examples")
    for block in (block for page in PAGES for block in blocks(page, "python", "yaml")):
        if file_name(block) == "baton.yaml":
            settings |= yaml.safe_load(block)
        elif name := file_name(block):
            assert not (folder / name).exists(), f"two blocks are named {name}"
            (folder / name).write_text(block)
    settings["tools"]["python"] = [module.stem for module in folder.glob("*.py")]
    return folder, settings


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stack(project, tmp_path_factory):
    folder, written = project
    with NatsServer(tmp_path_factory.mktemp("nats")) as nats, pytest.MonkeyPatch.context() as patch:
        patch.setenv("EXAMPLE_API_KEY", "a key for the tests")
        async with scripted_model(script) as model:
            for each in written["models"].values():
                each["url"] = model.url
            (folder / "baton.yaml").write_text(json.dumps(written))
            settings = Settings(
                **written,
                config_dir=folder,
                data_dir=tmp_path_factory.mktemp("data"),
                nats={"url": nats.url},
                gateway={"grpc": ANY_PORT, "http": ANY_PORT},
                workers={"drain_s": 0.2},
            )
            stack = Stack(settings, model)
            try:
                await stack.start()
                yield stack
            finally:
                await stack.stop()


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_opens_with_its_purpose_and_an_example(page):
    opening = re.split(r"(?m)^## ", page.read_text())[0]

    assert re.match(r"# .+\n\n[A-Z]", opening)
    assert "```" in opening


def test_an_excerpt_is_from_its_file():
    [block] = blocks(DOCS / "start/from-langgraph.md", "python")
    source, excerpt = block.removeprefix("# From ").split("\n", 1)

    assert excerpt in (CHECKOUT / source).read_text()


@shared
async def test_the_workflows_succeed(stack, project, monkeypatch):
    monkeypatch.chdir(project[0])
    parsed = (yaml.safe_load(block) for page in PAGES for block in blocks(page, "yaml"))
    workflows = [data for data in parsed if "steps" in data]

    tasks = await asyncio.gather(*(stack.client.run(workflow=w, input=ROW) for w in workflows))

    assert len(tasks) >= 10
    assert [task.error for task in tasks] == [None] * len(tasks)


@shared
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.stem not in ON_THEIR_OWN_STACK], ids=lambda p: p.stem
)
async def test_a_page_can_be_followed(stack, project, page, tmp_path):
    shutil.copytree(project[0], tmp_path, symlinks=True, dirs_exist_ok=True)
    before = {task.task_id async for task in stack.client.list()}

    await follow(page, stack, tmp_path)

    failed = [task async for task in stack.client.list(state="failed")]
    assert [t.error for t in failed if t.task_id not in before and t.error.code != "denied"] == []


async def test_the_guide_to_keys_can_be_followed(start_stack, tmp_path):
    stack = await start_stack(services=("recorder", "gateway"))

    await follow(DOCS / "guides/keys.md", stack, tmp_path)

    async with baton.AsyncClient(stack.running.local) as client:
        [key] = await client.list_keys()
    assert (key.tenant, bool(key.revoke_time)) == ("acme", True)


async def test_the_webhook_s_receiver_hears_of_a_task(start_stack, monkeypatch):
    monkeypatch.setenv(VARIABLE, SECRET)
    port, page = str(free_port()), DOCS / "guides/webhooks.md"
    settings, program = (each.replace("9000", port) for each in blocks(page, "yaml", "python"))
    receiver = await asyncio.create_subprocess_exec(
        sys.executable, "-uc", program, stdout=PIPE, stderr=STDOUT
    )
    try:
        stack = await start_stack(**yaml.safe_load(settings))
        await receiver.stdout.readuntil(b"running on")
        task = await stack.run({"a": {"value": 1}})
        await asyncio.wait_for(receiver.stdout.readuntil(b"task.succeeded"), TIME_LIMIT_S)
        assert task.task_id in (await receiver.stdout.readline()).decode()
    finally:
        receiver.kill()
        await receiver.wait()


async def follow(page, stack, folder):
    """Runs a page's commands, and then its programs as one. Installing and serving are left out."""
    lines = "".join(blocks(page, "sh")).splitlines()
    lines = [line for line in lines if re.match(r"baton (?!up)|curl |echo ", line)]
    if program := "".join(block for block in blocks(page, "python") if not file_name(block)):
        program += "".join(f"{test}()\n" for test in re.findall(r"def (test_\w+)", program))
        (folder / "program.py").write_text(addressed(program, stack))
        lines.append("python program.py")
    assert lines
    environment = {
        **os.environ,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "PYTHONPATH": str(CHECKOUT / "services"),
        "BATON_SERVER": stack.running.local,
        "NO_PROXY": "127.0.0.1",
    }
    for line in lines:
        command = addressed(line, stack).replace("curl ", "curl --fail --noproxy '*' ")
        if placeholder := re.search(r"\b(TASK|BATCH|QUESTION|ID)\b", line.partition("#")[0]):
            command = command.replace(placeholder[0], await example_id(stack, line), 1)
        process = await asyncio.create_subprocess_shell(
            command, cwd=folder, env=environment, stdout=PIPE, stderr=PIPE
        )
        _, told = await asyncio.wait_for(process.communicate(), TIME_LIMIT_S)
        assert process.returncode == 0, f"{line}\n{told.decode()}"


def addressed(text, stack):
    text = re.sub(r"(localhost|127\.0\.0\.1):8080", stack.running.http, text)
    return text.replace("127.0.0.1:50051", stack.running.grpc)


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
