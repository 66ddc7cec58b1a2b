"""Tools like Restate's steps: async, with side effects that a crash may repeat."""

import baton
from bench.peers import workloads
from bench.peers.tools import run_chain, run_diamond


@baton.tool(idempotent=True)
async def extend(text: str, mark: str) -> str:
    """Add 200 bytes."""
    return workloads.extend(text, mark)


@baton.tool(idempotent=True)
async def join(texts: list[str]) -> str:
    """Merge branches, and add 200 bytes."""
    return workloads.join(texts)


@baton.workflow
async def chain(ctx):
    return await run_chain(ctx, __name__)


@baton.workflow
async def diamond(ctx):
    return await run_diamond(ctx, __name__)
