"""A simulated shop. Nothing here changes the world, so rollouts can be repeated freely."""

import baton


@baton.tool(side_effects=False)
def order(number: int, context: baton.ToolContext) -> dict[str, object]:
    """Look up an order: what it was, what was paid, and when it arrived."""
    if number != context.input["order"]["number"]:
        raise LookupError(f"there is no order {number}")
    return dict(context.input["order"])


@baton.tool(side_effects=False)
def refund(number: int, amount: float, context: baton.ToolContext) -> str:
    """Refund an amount on an order."""
    order(number, context)
    return f"refunded {amount:g} on order {number}"
