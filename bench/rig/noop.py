"""Tools that do next to nothing, so that what is measured is the platform."""

import asyncio

import baton
from bench.peers import workloads


@baton.tool(side_effects=False)
async def extend(text: str, mark: str) -> str:
    """Add 200 bytes."""
    return workloads.extend(text, mark)


@baton.tool(side_effects=False)
async def rotate(text: str) -> str:
    """Move the first character to the end, which leaves the size as it was."""
    return text[1:] + text[0]


@baton.tool
def rotate_blocking(text: str) -> str:
    """The same as a tool is by default: blocking, and with side effects."""
    return text[1:] + text[0]


@baton.tool(side_effects=False)
async def wait(text: str, seconds: float) -> str:
    """Give the text back later."""
    await asyncio.sleep(seconds)
    return text
