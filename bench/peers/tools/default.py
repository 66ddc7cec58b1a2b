"""Tools that declare nothing: they block, have side effects, and must never be repeated."""

import baton
from bench.peers import workloads
from bench.peers.tools import run_chain, run_diamond


@baton.tool
def extend(text: str, mark: str) -> str:
    """Add 200 bytes."""
    return workloads.extend(text, mark)


@baton.tool
def join(texts: list[str]) -> str:
    """Merge branches, and add 200 bytes."""
    return workloads.join(texts)


@baton.workflow
async def chain(ctx):
    return await run_chain(ctx, __name__)


@baton.workflow
async def diamond(ctx):
    return await run_diamond(ctx, __name__)
