"""How a function's calls are committed, while its run goes on.

A run is one hop. Its first commit claims that hop, and any other delivery that finds the claim
replaces the hop by a new one. So one run at a time writes to a journal, having read all of it.

A step that a function asks for is a scope like any other, whose hops go to any service. But its
first hop is usually *hosted*: the run performs it at once, and one commit both starts and ends the
step. The run's baton is the anchor of every hop that those commits make.
"""

from collections.abc import Callable

from baton.core.safeguards import safeguard
from baton.engine import batons, protocol, routing
from baton.engine.effects import Append, Halt, Offer, Perform, Procedure, Put, Record, TakeTurn
from baton.engine.flow import Flow, Flows
from baton.engine.journal import Journal
from baton.engine.outcomes import Intends, Postponed, Report
from baton.engine.routing import StepRequest, Transaction
from baton.engine.tree import find_hop
from baton.engine.values import Blobs
from baton.mesh.v1.baton_pb2 import HOP_KIND_RUN, Hop, State, Stop


def start_step(
    journal: Journal, request: StepRequest, at: float, flows: Flows[Flow]
) -> Procedure[None]:
    """Take a step as far as this run can. If its batch is paused, it may not even have started."""
    flows = Flows(flows.compile, {**flows.large, **request.blobs})
    node_id, held = journal.hop.node, journal.hop.id
    parents = [routing.call_id(journal.record.state.nodes[node_id], request.call.key)]

    began_with = journal.record.state
    opening = routing.call_step(began_with, node_id, request, at, flows)
    first = [hop for hop in opening.state.pending if hop.parent in parents]
    report: Report | None = None
    if len(first) == 1 and first[0].kind != HOP_KIND_RUN and (yield Offer(first)):
        report = yield Perform(opening.state, first[0], flows.large)
        parents.append(first[0].id)
    if report and isinstance(report.outcome, Postponed):
        return

    def advanced(state: State) -> Transaction:
        txn = opening
        if state is not began_with:
            txn = routing.call_step(state, node_id, request, at, flows)
        if report and (hop := find_hop(txn.state, first[0].id)):
            if not isinstance(report.outcome, Intends):
                txn = routing.advance(txn.state, hop, report, flows)
            else:
                hop.hosted = True
                hop.claim = "" if report.outcome.if_claimed is None else journal.token
        for hop in txn.state.pending:
            if hop.parent in parents:
                hop.anchor = held
        if any(node.run.call.key == request.call.key for node in txn.state.nodes.values()):
            txn.blobs.update(request.blobs)  # A step that has ended needs them no more.
        return txn

    yield from _commit(journal, request.call.key, advanced, report.blobs if report else Blobs())
    made = [hop for hop in journal.record.state.pending if hop.parent in parents]
    if made and made[0].hosted:
        yield from _act(journal, made[0], flows)
    elif made:
        yield from batons.hand_on(journal.record, made, None)


def write(journal: Journal, key: bytes, report: Report, clock_s: float) -> Procedure[None]:
    """Commit what came of a call that is no step."""

    def written(state: State) -> Transaction:
        return routing.journal(state, journal.hop.node, key, report, clock_s)

    yield from _commit(journal, key, written, report.blobs)


def refresh(journal: Journal) -> Procedure[None]:
    """Learn of the steps that others have ended."""
    yield from journal.read((yield from protocol.catch_up(journal.record)))


def _act(journal: Journal, hop: Hop, flows: Flows[Flow]) -> Procedure[None]:
    """Cause the side effect that has just been claimed."""
    record = journal.record
    report: Report = yield Perform(record.state, hop, flows.large, claimed=True)
    yield from protocol.conclude(
        journal.record, hop.id, report, flows, journal.hop.id, journal.token
    )
    yield from _await_turn(journal)


def _commit(
    journal: Journal, key: bytes, change: Callable[[State], Transaction], blobs: Blobs
) -> Procedure[None]:
    """Put a call in the journal, or under way. Raises Superseded."""
    header, stored = journal.record.state.header, set[bytes]()
    yield from _await_turn(journal)
    while not _is_committed(journal, key):
        record = journal.record
        txn = change(record.state)
        if run := find_hop(txn.state, journal.hop.id):
            run.claim = journal.token
        if unstored := Blobs((d, b) for d, b in (txn.blobs | blobs).items() if d not in stored):
            stored.update(unstored)
            yield Put(header.run, unstored)
        if revision := (yield Append(txn.entry, record.revision)):
            if txn.stopped:
                yield Halt(Stop(key=header.key, hops=txn.stopped))
            yield from journal.read(Record(txn.state, revision))
            return
        yield from refresh(journal)


@safeguard("a call whose commit was not confirmed is looked for")
def _is_committed(journal: Journal, key: bytes) -> bool:
    return key in journal


def _await_turn(journal: Journal) -> Procedure[None]:
    seen: Record | None = yield TakeTurn(journal.record.state.header.key)
    if seen and seen.revision > journal.record.revision:
        yield from journal.read(seen)
