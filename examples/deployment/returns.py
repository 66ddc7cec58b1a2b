"""A shop's tools, and a workflow that waits for a parcel."""

from babel.numbers import format_currency

import baton


@baton.tool
def send_label(order: int) -> str:
    """Send the customer a label with which to return an order."""
    return f"A label for order {order} is on its way."


@baton.tool
def refund(order: int, cents: int) -> str:
    """Refund an amount on an order."""
    return f"Refunded {format_currency(cents / 100, 'EUR', locale='en')} on order {order}."


@baton.workflow
async def take_back(ctx: baton.Context) -> str:
    order = ctx.input["order"]
    await ctx.tool("returns.send_label", args={"order": order})
    if not await ctx.ask(f"Has order {order} come back whole?", schema={"type": "boolean"}):
        return "No refund."
    return str(await ctx.tool("returns.refund", args={"order": order, "cents": ctx.input["cents"]}))
