"""Running a Python workflow: its calls are children, and what each gave goes into its journal.

A function has at most one hop, which lasts for as long as the function stays in memory. It has none
while it waits, and whichever commit then ends one of its calls gives it another.
"""

from typing import NamedTuple

from baton.core import limits
from baton.core.errors import Code
from baton.core.safeguards import safeguard
from baton.engine.outcomes import Failed, Interrupted, Outcome, Produced, Waits
from baton.engine.routing import parts, scopes
from baton.engine.routing.transaction import Ending, Transaction
from baton.engine.values import Blobs
from baton.mesh.v1.baton_pb2 import HOP_KIND_RUN, Function, Hop, Node, Part, StepCall, Value
from baton.v1.event_pb2 import STEP_STATE_FAILED, STEP_STATE_UNVERIFIED, STEP_STATE_VERIFIED


class StepRequest(NamedTuple):
    """A step that a function asks for."""

    call: StepCall
    plan: Value
    given: Value
    blobs: Blobs
    clock_s: float


def begin(txn: Transaction, attempt_id: int, attempt: Node) -> None:
    """Give an attempt a function, with an empty journal."""
    node_id, node = txn.add_node(attempt_id, attempt)
    node.function.origin = _run(txn, node_id, node).id


def start_step(txn: Transaction, node_id: int, request: StepRequest) -> None:
    node = txn.state.nodes[node_id]
    scope_id, scope = txn.add_node(node_id, node)
    scope.run.call.CopyFrom(request.call)
    scope.run.call.number = node.function.steps
    node.function.steps += 1
    scope.run.given.CopyFrom(request.given)
    scopes.run(txn, scope_id, request.plan)


def add_to_journal(txn: Transaction, function: Function, part: Part) -> None:
    part.index = function.length
    function.length += 1
    function.clock_s = max(function.clock_s, txn.clock_s)
    journals = sum(node.HasField("function") for node in txn.state.nodes.values())
    page_bytes = max(limits.JOURNALS_INLINE_BYTES // journals, limits.INLINE_VALUE_BYTES)
    parts.keep(txn, function.journal, part, page_bytes)


def on_child_ended(txn: Transaction, node_id: int, child: Node, ending: Ending) -> None:
    node, part = txn.state.nodes[node_id], ending.as_part(0)
    part.key = child.run.call.key
    if child.acted or part.error.code == Code.CRASHED:
        part.effect = child.run.call.effect
    add_to_journal(txn, node.function, part)
    if node.function.waits:
        _wake(txn, node_id, node)


def on_outcome(txn: Transaction, hop: Hop, node: Node, outcome: Outcome) -> None:
    match outcome:
        case Produced(output, verified=verified):
            txn.prune(hop.node)  # Whatever it asked for and did not wait for.
            state = STEP_STATE_VERIFIED if verified else STEP_STATE_UNVERIFIED
            txn.finish(hop.node, Ending(state, output))
        case Failed():
            txn.finish(hop.node, Ending(STEP_STATE_FAILED, error=txn.error_of(node, outcome)))
        case Waits(seen) if _has_seen_all(node.function, seen):
            node.function.waits = True
        case Waits():
            _run(txn, hop.node, node)
        case Interrupted(alone):
            node.function.alone |= alone
            _run(txn, hop.node, node)
        case _:
            raise ValueError(f"a function cannot take {outcome}")


@safeguard("a function does not wait for a call that has ended")
def _has_seen_all(function: Function, seen: int) -> bool:
    return function.length == seen


@safeguard("a call's end wakes its function")
def _wake(txn: Transaction, node_id: int, node: Node) -> None:
    node.function.waits = False
    _run(txn, node_id, node)


def _run(txn: Transaction, node_id: int, node: Node) -> Hop:
    hop = txn.issue(HOP_KIND_RUN, node_id, txn.route_of(node).start.tool)
    hop.clock_s = max(hop.clock_s, node.function.clock_s)
    return hop
