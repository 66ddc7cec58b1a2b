"""A tool that kills its worker, and one that is slow enough to be caught beside it."""

import asyncio
import os
import signal

import baton


@baton.tool(side_effects=False)
async def crash() -> None:
    """End the process."""
    await asyncio.sleep(0.1)
    os.kill(os.getpid(), signal.SIGKILL)


@baton.tool(side_effects=False)
async def linger() -> str:
    """Take longer than a crash does."""
    await asyncio.sleep(0.3)
    return "unharmed"
