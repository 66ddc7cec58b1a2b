"""The race's steps as each sort of Baton tool, and its workloads as Python workflows."""

import asyncio

from bench.peers.workloads import BRANCHES, CHAIN, TOP


async def run_chain(ctx, module):
    text = ctx.input["text"]
    for mark in CHAIN:
        text = await _extend(ctx, module, text, mark)
    return text


async def run_diamond(ctx, module):
    top = await _extend(ctx, module, ctx.input["text"], TOP)
    texts = await asyncio.gather(*(_extend(ctx, module, top, mark) for mark in BRANCHES))
    return await ctx.tool(f"{module}.join", args={"texts": texts})


def _extend(ctx, module, text, mark):
    return ctx.tool(f"{module}.extend", args={"text": text, "mark": mark})
