"""Tools whose effects are lines in a file, which no failure of Baton's can alter."""

import asyncio
import json
from pathlib import Path

import baton


def read_book(path):
    lines = Path(path).read_text().splitlines() if Path(path).exists() else []
    return [json.loads(line) for line in lines]


async def _enter(tool, value, context):
    entry = {"task": context.task_id, "tool": tool, "key": context.idempotency_key, "value": value}
    # Pauses on both sides of the effect, so that a fault finds calls in either state.
    await asyncio.sleep(0.05)
    with Path(context.input["book"]).open("a") as book:
        book.write(json.dumps(entry) + "\n")
    await asyncio.sleep(0.05)
    return value


@baton.tool
async def pay(value: str, context: baton.ToolContext) -> str:
    """Takes effect each time that it is called."""
    return await _enter("pay", value, context)


@baton.tool(idempotent=True)
async def notify(value: str, context: baton.ToolContext) -> str:
    """Takes effect once for each idempotency key."""
    return await _enter("notify", value, context)
