"""Writes the data folder that later releases must open: `python -m tests.compatibility.snapshot`.

A snapshot is never rewritten once released. A release that changes a stored format adds another.
"""

import asyncio
import tarfile
import tempfile
from pathlib import Path

from baton.config.settings import Settings
from baton.engine.batons import FORMAT
from tests.support import tools
from tests.support.model_server import Reply, last_text, scripted_model
from tests.support.stack import ANY_PORT, Stack, scripted_settings
from tests.support.waiting import until

LARGE = "0123456789" * 1000
ECHO = {"tool": tools.name("echo"), "args": {"value": "{{ input }}"}}
SETTINGS = {
    "tools": tools.MODULE,
    "policy": [{"tool": "python", "decision": "ask"}],
    "gateway": {"grpc": ANY_PORT, "http": ANY_PORT},
}


def script(body):
    if body["messages"][0]["content"] == "Wait for it." and len(body["messages"]) == 8:
        return Reply(tool_calls=[("python", {"code": "print(6 * 7)"})])
    if body["messages"][0]["content"] in ("Wait for it.", "Talk."):
        return LARGE[:2000]
    if body["messages"][-1]["role"] == "tool":
        return f"It is {last_text(body)}."
    if "tools" in body:
        return Reply(tool_calls=[("python", {"code": "print(6 * 7)"})])
    return last_text(body).upper()


async def fill(stack):
    async def submit(task_id, steps, task_input=None):
        await stack.client.submit(workflow={"steps": steps}, input=task_input, task_id=task_id)

    await stack.start()
    await submit("succeeded", {"a": {"prompt": "hello", "checks": [{"regex": "HELLO"}]}})
    await submit("failed", {"a": {"code": "output = 1 / 0"}})
    for task_id in ("succeeded", "failed"):
        await stack.client.wait(task_id)
    await until(stack.broker_is_clear)
    await submit("approval", {"a": {"prompt": "compute", "tools": "python"}})
    await submit(
        "join",
        {"a": ECHO, "b": {"ask": "Name?"}, "c": {"prompt": "{{ steps.a | length }} {{ steps.b }}"}},
        LARGE,
    )
    speakers = {"a": {"system": "Talk."}, "b": {"system": "Wait for it.", "tools": "python"}}
    await submit(
        "paged", {"a": {"dialogue": {"speakers": speakers, "opening": "Hi", "max_turns": 8}}}
    )
    await stack.questions(3)
    await stack.stop()

    await stack.start(["gateway", "executor"])
    await submit("unrecorded", {"a": ECHO}, LARGE)
    await stack.client.wait("unrecorded")
    await submit(
        "each", {"a": {"each": "input", "prompt": "{{ item }}", "concurrency": 2}}, list("abc")
    )
    await submit("unverified", {"a": {**ECHO, "checks": [{"python": "assert output == 5"}]}}, 5)
    await stack.client.run(workflow={"steps": {"a": {"code": "output = 1"}}})
    await stack.stop()

    await stack.start(["gateway"])
    await submit("queued", {"a": ECHO}, "new")
    await stack.client.submit_batch(workflow={"steps": {"a": ECHO}}, rows=[1, 2, 3])
    await stack.stop()


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


async def main():
    with tempfile.TemporaryDirectory() as folder:
        async with scripted_model(script) as model:
            settings = Settings(
                data_dir=folder,
                models=scripted_settings(model),
                workers={"drain_s": 0.2},
                **SETTINGS,
            )
            await fill(Stack(settings, model))
        with tarfile.open(Path(__file__).with_name(f"data-{FORMAT}.tar.xz"), "w:xz") as archive:
            for path in (*Path(folder).rglob("jetstream"), Path(folder, "baton.db")):
                archive.add(path, path.relative_to(folder), filter=anonymous)


if __name__ == "__main__":
    asyncio.run(main())
