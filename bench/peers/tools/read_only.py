"""Async tools with no side effects."""

import baton
from bench.peers import workloads


@baton.tool(side_effects=False)
async def extend(text: str, mark: str) -> str:
    """Add 200 bytes."""
    return workloads.extend(text, mark)


@baton.tool(side_effects=False)
async def join(texts: list[str]) -> str:
    """Merge branches, and add 200 bytes."""
    return workloads.join(texts)
