"""Committing a hop's model calls while the hop goes on.

A hop's report normally carries what it spent. But a tool may call models for minutes, and its
report is lost if its worker dies or its task is stopped.
"""

from collections.abc import Sequence
from typing import NamedTuple

from baton.engine import budgets, placement
from baton.engine.effects import Append, Procedure, Record, TakeTurn
from baton.engine.routing import Transaction
from baton.engine.tree import find_hop
from baton.mesh.v1.baton_pb2 import Header
from baton.v1.chat_pb2 import Usage
from baton.v1.event_pb2 import Event

_TOKENS_KEPT = 4
"""More than one, since a worker that was thought dead may be spending on the same hop."""


class Spending(NamedTuple):
    """What a hop has spent and noted since it last said."""

    token: str
    """One word, new each time. It shows that an append whose confirmation was lost did succeed."""
    usage: Usage
    events: Sequence[Event]
    at: float


def commit(header: Header, hop_id: bytes, spending: Spending) -> Procedure[None]:
    """Add to the task's usage and trail, once, unless the hop is over."""
    record: Record | None = yield TakeTurn(header.key)
    if not (record and find_hop(record.state, hop_id)):  # It may be from before the hop was made.
        record = yield from placement.find(header.key)
    while record and (hop := find_hop(record.state, hop_id)):
        if spending.token in (tokens := hop.spent.split()):
            return
        txn = Transaction(record.state, hop_id, spending.at)
        budgets.add(txn.state.usage, spending.usage)
        for event in spending.events:
            txn.note(txn.state.nodes[hop.node], event)
        spent = " ".join([*tokens, spending.token][-_TOKENS_KEPT:])
        next(each for each in txn.state.pending if each.id == hop_id).spent = spent
        if (yield Append(txn.entry, record.revision)):
            return
        record = yield from placement.find(header.key)
