"""Reading a task's state: the tree of what is under way."""

from collections.abc import Iterator

from baton.core.plan import Step
from baton.mesh.v1.baton_pb2 import Hop, Node, State

ROOT = 1
"""The id of the scope that runs the task's own workflow."""


def find_hop(state: State, hop_id: bytes) -> Hop | None:
    """The hop, if it may still commit."""
    for hop in state.pending:
        if hop.id == hop_id:
            return hop
    return None


def lineage(state: State, node_id: int) -> Iterator[tuple[int, Node]]:
    """A node and then its ancestors, with their ids."""
    while node_id:
        node = state.nodes[node_id]
        yield node_id, node
        node_id = node.parent


def path_of(state: State, node: Node) -> str:
    """What users know a node as: "research/summary[3]#2"."""
    if not node.scope or (node.scope == ROOT and state.header.bare_goal):
        return ""
    label = node.step
    if node.HasField("item"):
        label += f"[{node.item}]"
    if node.HasField("sample"):
        label += f"#{node.sample}"
    if node.scope == ROOT:
        return label
    outer = path_of(state, state.nodes[node.scope])
    return f"{outer}/{label}" if outer else label


def is_whole_step(node: Node) -> bool:
    """Whether the node's output is its step's, rather than one item's or sample's."""
    return not (node.HasField("item") or node.HasField("sample"))


def needs_entry(step: Step) -> bool:
    """Whether a step starts with a hop of its own. Others evaluate `when` in their first."""
    return bool(step.each or (step.when and (step.samples > 1 or step.kind == "goal")))
