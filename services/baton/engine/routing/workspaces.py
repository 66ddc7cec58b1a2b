"""Who sees the variables and files that the `python` tool leaves: its workspace.

A workspace is a value, committed with the call that left it. Running earlier code again would be
simpler, but would give other random numbers and cost more with every call. A step works on a copy
of the one around it, and hands that back if it succeeds. So a failed step leaves nothing, and steps
that run side by side never see each other's work half done. Items, samples and a planner's steps
hand nothing back, since they are meant to be independent.

Calls that share a workspace take turns. One that ran on an old copy all the same is made again,
which is harmless because the sandbox has no side effects.
"""

from baton.engine.outcomes import WorkspaceChange
from baton.engine.routing.transaction import Transaction
from baton.engine.tree import ROOT, is_by_planner, lineage
from baton.mesh.v1.baton_pb2 import Hop, State, Value

TOOL = "python"
CLASH = Value(data=b"clash")
"""Replaces a workspace that two steps changed at once. Either's version would be silently wrong."""


def seen_by(state: State, node_id: int) -> Value:
    copies = (node.workspace for _, node in lineage(state, node_id) if node.HasField("workspace"))
    return next((copy.contents for copy in copies), Value())


def has_readers(state: State, node_id: int) -> bool:
    """Whether any later call could see what this node's call leaves."""
    return bool(state.nodes[node_id].attempt.calls or _heir_of(state, node_id))


def commit(txn: Transaction, hop: Hop, change: WorkspaceChange) -> bool:
    """False if the workspace has changed under the call, which has then been issued again."""
    if change.before != seen_by(txn.state, hop.node):
        _issue_like(txn, hop)
        return False
    if change.after != change.before:
        txn.state.workspace_bytes += change.after.size
    _write(txn.state, hop.node, change.after)
    return True


def hand_back(txn: Transaction, node_id: int) -> None:
    """The node has ended with an output."""
    state, copy = txn.state, txn.state.nodes[node_id].workspace
    if copy.contents != copy.base and (heir := _heir_of(state, node_id)):
        _write(state, heir, copy.contents if seen_by(state, heir) == copy.base else CLASH)


def take_turns(txn: Transaction) -> None:
    """Leave one call pending for each workspace, and put the others in line."""
    state = txn.state
    if not state.in_line and all(hop.tool != TOOL for hop in state.pending):
        return
    calls = [hop for hop in state.pending if hop.tool == TOOL]
    # One that was reissued, as for an answer, has an origin and has not lost its turn.
    arrivals = {hop.id: hop for hop in calls if hop.id in txn.issued and not hop.origin}
    busy = {_shared_by(state, hop) for hop in calls if hop.id not in arrivals}
    for hop in list(state.in_line):
        if (shared := _shared_by(state, hop)) not in busy:
            busy.add(shared)
            _issue_like(txn, hop)
            state.in_line.remove(hop)
    for hop in arrivals.values():
        if (shared := _shared_by(state, hop)) in busy:
            state.in_line.add(
                kind=hop.kind, node=hop.node, tool=TOOL, call=hop.call, clock_s=hop.clock_s
            )
            state.pending.remove(hop)
        busy.add(shared)


def _issue_like(txn: Transaction, hop: Hop) -> None:
    again = txn.issue(hop.kind, hop.node, hop.tool, hop.call)
    again.origin, again.clock_s = hop.origin or hop.id, hop.clock_s
    if hop.HasField("answer"):
        again.answer.CopyFrom(hop.answer)


def _shared_by(state: State, call: Hop) -> int:
    """The node whose workspace the call is about to change."""
    is_by_model = state.nodes[call.node].attempt.calls
    return call.node if is_by_model else _heir_of(state, call.node) or call.node


def _heir_of(state: State, node_id: int) -> int | None:
    """The step, item or sample around the node, or else the task."""
    node = state.nodes[node_id]
    if state.nodes[node.parent].HasField("fan") or is_by_planner(state, node):
        return None
    return next(
        at
        for at, above in lineage(state, node.parent)
        if at == ROOT or above.HasField("attempt") or state.nodes[above.parent].HasField("fan")
    )


def _write(state: State, node_id: int, contents: Value) -> None:
    node = state.nodes[node_id]
    if not node.HasField("workspace"):
        node.workspace.base.CopyFrom(seen_by(state, node_id))
    node.workspace.contents.CopyFrom(contents)
