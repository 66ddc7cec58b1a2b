"""Tokens on a terminal."""

import asyncio
import io

from rich.console import Console

from baton.cli.display import task_monitor
from baton.client.work import prepare
from tests.gateway.calling import SAY, WORKING
from tests.support.live import STREAMER, Gate
from tests.support.model_server import Reply
from tests.support.waiting import until


async def test_a_terminal_shows_tokens_as_text_and_a_pipe_asks_for_none(start_stack, monkeypatch):
    gate, screen = Gate("end"), io.StringIO()
    reply = Reply("[red]So \x1b[2Jfar end", reasoning="Pondering", before_word=gate)
    stack = await start_stack(lambda _: reply, services=WORKING, served_as=STREAMER)
    await task_monitor.follow(stack.client, prepare(None, workflow=SAY))

    terminal = Console(file=screen, force_terminal=True, force_interactive=True, _environ={})
    monkeypatch.setattr(task_monitor, "Console", lambda **_: terminal)
    async with asyncio.TaskGroup() as group:
        following = group.create_task(
            task_monitor.follow(stack.client, prepare(None, workflow=SAY))
        )
        await until(lambda: "[red]So \\x1b[2Jfar" in screen.getvalue())
        gate.open()

    assert following.result().output == reply.content
    assert "Pondering" in screen.getvalue()
    assert [body.get("stream") for body in stack.model.requests] == [None, True]
