"""Keeping a fixed number of tasks under way. The peers' environment imports this too."""

import asyncio


async def in_lanes(count, run, items):
    """`await run(item)` for each item, `count` at a time. Gives the results in order."""
    results, remaining = [None] * len(items), enumerate(items)

    async def lane():
        for index, item in remaining:
            results[index] = await run(item)

    await asyncio.gather(*(lane() for _ in range(count)))
    return results
