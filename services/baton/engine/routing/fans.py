"""Running a step for each of its items, or each of its samples, a bounded number at a time."""

from baton.core import limits
from baton.core.safeguards import safeguard
from baton.engine.flow import Route
from baton.engine.outcomes import Outcome
from baton.engine.routing import attempts, parts
from baton.engine.routing.transaction import Ending, Transaction
from baton.engine.values import is_set
from baton.mesh.v1.baton_pb2 import HOP_KIND_GATHER, HOP_KIND_SELECT, Fan, Hop, Node, Value
from baton.v1.event_pb2 import STEP_STATE_FAILED, STEP_STATE_SKIPPED


def spread(
    txn: Transaction, fan_id: int, node: Node, count: int, items: Value | None = None
) -> None:
    """Make the node a fan: over these items, or else over samples."""
    node.fan.count = count
    if items is not None:
        node.fan.items.CopyFrom(items)
    _proceed(txn, fan_id, node, txn.route_of(node))


def on_outcome(txn: Transaction, hop: Hop, node: Node, outcome: Outcome) -> None:
    """Its children's results have been gathered."""
    attempts.conclude(txn, hop.node, outcome)


def on_child_ended(txn: Transaction, fan_id: int, child: Node, ending: Ending) -> None:
    node = txn.state.nodes[fan_id]
    fan, route = node.fan, txn.route_of(node)
    if is_set(fan.items) and ending.state == STEP_STATE_FAILED:
        txn.finish(fan_id, Ending(STEP_STATE_FAILED, error=ending.error))
        return
    fan.ended += 1
    part = ending.as_part(child.item if is_set(fan.items) else child.sample)
    parts.keep(txn, fan.parts, part, limits.INLINE_VALUE_BYTES)
    passed = ending.state not in (STEP_STATE_FAILED, STEP_STATE_SKIPPED)
    if not is_set(fan.items) and route.selection == "first" and passed:
        txn.prune(fan_id)
        fan.count = fan.started = fan.ended
    _proceed(txn, fan_id, node, route)


@safeguard("a fan waits for all its children")
def _is_complete(fan: Fan) -> bool:
    return fan.ended == fan.count


def _proceed(txn: Transaction, fan_id: int, node: Node, route: Route) -> None:
    fan = node.fan
    over_items = is_set(fan.items)
    if _is_complete(fan):
        judged = not over_items and route.selection == "judge"
        txn.issue(HOP_KIND_SELECT if judged else HOP_KIND_GATHER, fan_id)
        return
    width = (route.concurrency if over_items else None) or limits.DEFAULT_CONCURRENCY
    while fan.started < fan.count and fan.started - fan.ended < (1 if txn.crowded else width):
        child = txn.start(fan_id, node)
        if over_items:
            child.item = fan.started
        else:
            child.sample = fan.started
        fan.started += 1
