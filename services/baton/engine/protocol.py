"""How a task survives: commit, then publish, then acknowledge.

Each task has a ledger, to which entries are appended by compare-and-set. An entry holds the
task's whole state, including the hops that are pending. To commit is to append an entry in which
one's own hop is no longer pending and its successors are. So:

- A hop commits once. Whoever comes second finds it no longer pending, throws their own outcome
  away, and sends the batons of the successors that the first may have died before sending.
- Branches join with no owner, since each commit sees all earlier ones.
- A task ends once, since its last entry has nothing pending. When the ledger is later erased,
  no revision that anybody holds can match again.

A worker may run its successors locally rather than send their batons, which halves the writes. It
then leaves the baton that it holds unacknowledged until they have committed too: that is their
anchor. Whoever else receives it commits that they are no longer local, and sends theirs.

A side effect comes straight after a commit, which claims it unless it is idempotent. For a local
hop, that can be the very commit that made the hop, so a chain of side effects costs one write each.

A Python workflow's run is one long hop, which commits each of its calls as it goes: see `calls`.

None of this relies on the broker's duplicate window, on clocks, or on a dead worker staying dead.
These procedures do no I/O: they yield effects, for the broker or a simulator to carry out.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.safeguards import safeguard
from baton.engine import routing
from baton.engine.batons import baton_of, hand_on, tidy
from baton.engine.effects import (
    Append,
    Clear,
    Dispatch,
    Get,
    Halt,
    IsErased,
    Offer,
    Park,
    Perform,
    Procedure,
    Put,
    Read,
    ReadTombstone,
    Record,
    TakeTurn,
)
from baton.engine.flow import Compiler, Flow, Flows
from baton.engine.outcomes import (
    Asked,
    Devised,
    Failed,
    Heard,
    Intends,
    Interrupted,
    Postponed,
    Report,
)
from baton.engine.tree import find_hop, is_acting, lineage
from baton.mesh.v1.baton_pb2 import HOP_KIND_RUN, Baton, Entry, Hop, State, Stop


class Delivery(NamedTuple):
    """What a worker knows about how a baton arrived."""

    token: str
    """Different for every delivery of every baton."""
    number: int
    """1 for a baton's first delivery."""
    fresh: bool
    """Whether it was sent so recently that its task is very likely as it says."""
    at: float
    held: bytes
    """The hop of the baton that is yet to be acknowledged. For a local hop, an ancestor."""
    strikes: int = 0
    """How often it was tried under suspicion, and its worker died."""
    cleared: bool = False
    """As in `LocalHop`, and only the first time that it is handled."""


class LocalHop(NamedTuple):
    """A successor that the worker is to handle itself."""

    baton: Baton
    cleared: bool
    """Whether the commit that made it also lets it cause its side effect."""


def handle(baton: Baton, delivery: Delivery, compiler: Compiler) -> Procedure[Sequence[LocalHop]]:
    """Take a baton through its hop. Returns its local successors, to handle in turn.

    When none is left to handle, and only then, the held baton may be acknowledged.
    """
    try:
        return (yield from _handle(baton, delivery, compiler))
    except BatonError:
        if baton.hop == delivery.held:
            raise
    # With a baton of its own, a local hop is tried again without waiting for the rest of its leg.
    yield from replay(Record(baton.state, baton.revision), baton.hop, delivery.held)
    return ()


def _handle(baton: Baton, delivery: Delivery, compiler: Compiler) -> Procedure[Sequence[LocalHop]]:
    record: Record | None
    if _is_current(delivery) and baton.HasField("state"):
        record = Record(baton.state, baton.revision)
    else:
        record = yield from _read(baton.key, baton.revision)
    hop = find_hop(record.state, baton.hop) if record else None
    if record is None or hop is None:
        yield from replay(record, baton.hop, delivery.held)
        return ()
    plans = yield from _load_plans(record.state, hop)
    if plans is None:
        return ()
    report: Report | None
    if hop.HasField("question"):
        report = Report(Heard(baton.answer), delivery.at)
    else:
        record, report = yield from _perform(record, hop, plans, delivery)
    flows = Flows(compiler, plans)
    return (yield from conclude(record, baton.hop, report, flows, delivery.held, delivery.token))


@safeguard("a redelivered hop reads the ledger")
def _is_current(delivery: Delivery) -> bool:
    """Whether the state in the baton is worth working from."""
    return delivery.fresh and delivery.number == 1


def _load_plans(state: State, hop: Hop) -> Procedure[dict[bytes, bytes] | None]:
    """The large plans of the scopes around a hop. They cannot change while it is pending."""
    plans = {}
    for _, node in lineage(state, hop.node):
        if (plan := node.run.plan).size:
            plans[plan.digest] = yield Get(state.header.run, plan)
    if None not in plans.values():
        return plans
    if not (yield ReadTombstone(state.header)):
        raise BatonError(Code.UNAVAILABLE, f"a plan of {state.header.key} cannot be read just now")
    return None


def _perform(
    record: Record, hop: Hop, plans: dict[bytes, bytes], delivery: Delivery
) -> Procedure[tuple[Record, Report | None]]:
    """Do the work. There is no report if the hop is over or parked, or needs a baton of its own."""
    if _has_struck_out(hop, delivery):
        message = f"the worker died or froze each of the last {delivery.strikes} times that it ran"
        code = Code.OUTCOME_UNKNOWN if is_acting(hop) else Code.CRASHED
        return record, Report(Failed(code, message), delivery.at)
    if hop.kind == HOP_KIND_RUN and hop.claim:
        return record, Report(Interrupted(), delivery.at)
    report: Report = yield Perform(record.state, hop, plans, delivery.cleared, record.revision)
    record = report.latest or record
    if isinstance(report.outcome, Intends):
        return (yield from _claim_and_act(record, hop, report.outcome, plans, delivery))
    if not isinstance(report.outcome, Postponed):
        return record, report
    if hop.id == delivery.held:
        yield Park(Dispatch(record.state.header, hop, baton_of(record, hop)))
        yield from tidy(record.state.header)
    return record, None


@safeguard("a hop that kills its workers fails")
def _has_struck_out(hop: Hop, delivery: Delivery) -> bool:
    """One that has been claimed has a further try, in which to ask a person."""
    return delivery.strikes >= limits.MAX_STRIKES + bool(hop.claim)


def _claim_and_act(
    record: Record, seen: Hop, intent: Intends, plans: dict[bytes, bytes], delivery: Delivery
) -> Procedure[tuple[Record, Report | None]]:
    """An idempotent call commits too, claiming nothing: that keeps a stopped task from acting."""
    question = intent.if_claimed
    token = "" if question is None else delivery.token
    record = yield from _await_turn(record)
    while True:
        entry = Entry(state=record.state)
        hop = find_hop(entry.state, seen.id)
        if hop is not None and token and hop.claim == token:  # Only the confirmation was lost.
            break
        if hop is None or not _is_in_hand(hop, delivery.held):
            return record, None
        if question is not None and _is_claimed(hop):
            if _was_outrun(seen, hop):
                return (yield from _perform(record, hop, plans, delivery))
            return record, Report(Asked(question), delivery.at)
        _claim(hop, token, delivery.held)
        if revision := (yield Append(entry, record.revision)):
            record = Record(entry.state, revision)
            break
        record = yield from catch_up(record)
    return record, (yield Perform(record.state, hop, plans, claimed=True))


@safeguard("a claim is respected")
def _is_claimed(hop: Hop) -> bool:
    return bool(hop.claim)


@safeguard("a worker sees a claim before a person hears of it")
def _was_outrun(seen: Hop, now: Hop) -> bool:
    """Whether another has only just claimed it. A worker that is shown a claim waits it out."""
    return seen.claim != now.claim


@safeguard("a local claim says that no baton was sent")
def _claim(hop: Hop, token: str, held: bytes) -> None:
    hop.claim, hop.hosted = token, bool(token) and hop.id != held


def conclude(
    record: Record,
    hop_id: bytes,
    report: Report | None,
    flows: Flows[Flow],
    held: bytes,
    token: str,
) -> Procedure[Sequence[LocalHop]]:
    """Commit the report and hand on its successors, or else those of whoever came first.

    `held` and `token` are as in `Delivery`.
    """
    header = record.state.header
    stored = bool(report and (report.blobs or report.claim))  # A run stores as it goes.
    if report and report.blobs:
        yield Put(header.run, report.blobs)
        if isinstance(report.outcome, Devised):
            flows = Flows(flows.compile, {**flows.large, **report.blobs})
    record = yield from _await_turn(record)
    while report and (hop := find_hop(record.state, hop_id)):
        if hop.kind == HOP_KIND_RUN and _is_anothers(hop, report):
            report = Report(Interrupted(), report.at)
        txn = routing.advance(record.state, hop, report, flows)
        if txn.blobs:
            stored = True
            yield Put(header.run, txn.blobs)
        successors = _successors(txn.state, hop_id)
        is_local = _may_run_locally(hop, held, successors) and (yield Offer(successors))
        cleared: Mapping[bytes, bool] = (yield Clear(header, successors)) if is_local else {}
        for each in successors:
            each.anchor, each.local = held, is_local
            if cleared.get(each.id):
                _claim(each, token, held)
        if committed := (yield from _commit(txn.entry, record.revision)):
            record = committed
        else:
            record = yield from catch_up(record)
            successors = _successors(record.state, hop_id)
            if not _bears_claims(successors, token):
                continue
        if txn.stopped:
            yield Halt(Stop(key=header.key, hops=txn.stopped))
        if isinstance(report.outcome, Interrupted):
            break
        if is_local:
            return [LocalHop(baton_of(record, h, report.at), h.id in cleared) for h in successors]
        yield from hand_on(record, successors, report.at)
        yield from _unanchor(record, successors, held)
        return ()
    yield from replay(record, hop_id, held)
    if stored:
        yield from tidy(header)
    return ()


def _successors(state: State, hop_id: bytes) -> list[Hop]:
    return [hop for hop in state.pending if hop.parent == hop_id]


@safeguard("only its own commit clears a worker to act")
def _bears_claims(successors: Sequence[Hop], token: str) -> bool:
    """Whether a commit that was not confirmed went through. Handing its claimed hops to others
    would have a person asked about calls that nobody has made."""
    return any(hop.claim == token for hop in successors)


@safeguard("only the run that writes the journal speaks for its function")
def _is_anothers(run: Hop, report: Report) -> bool:
    return run.claim not in ("", report.claim)


@safeguard("commit before publishing")
def _commit(entry: Entry, after: int) -> Procedure[Record | None]:
    """The record from which successors may be sent, or None if the entry may not be there."""
    revision = yield Append(entry, after)
    return Record(entry.state, revision) if revision else None


@safeguard("a worker whose hop was given up runs no more locally")
def _is_in_hand(hop: Hop, held: bytes) -> bool:
    """Once a hop is no longer local, somebody else may have acknowledged the held baton."""
    return hop.id == held or (hop.local and hop.anchor == held)


def _may_run_locally(hop: Hop, held: bytes, successors: Sequence[Hop]) -> bool:
    # The gateway handles an answer too, and the loser would queue the winner's local hops.
    asking = any(each.HasField("question") for each in (hop, *successors))
    # A run needs a baton of its own, and a hop that is not yet due a timer.
    queued = any(each.due or each.kind == HOP_KIND_RUN for each in successors)
    return _is_in_hand(hop, held) and bool(successors) and not (asking or queued)


def _await_turn(record: Record) -> Procedure[Record]:
    if len(record.state.pending) > 1:
        seen: Record | None = yield TakeTurn(record.state.header.key)
        if seen and seen.revision > record.revision:
            return seen
    return record


def catch_up(record: Record) -> Procedure[Record]:
    """The latest record. If the ledger is gone, one in which nothing is pending."""
    header = record.state.header
    latest = yield from _read(header.key, record.revision)
    return latest or Record(State(header=header), 0)


@safeguard("a stale read is not believed")
def _read(key: str, revision: int) -> Procedure[Record | None]:
    """A record no older than one already seen, or None if the task has been cleared away."""
    record: Record | None = yield Read(key, revision)
    if record.revision < revision if record else not (yield IsErased(key, revision)):
        # As from a server that has lost its leadership and does not know yet. Believing it would
        # drop a hop that is still pending.
        raise BatonError(Code.UNAVAILABLE, f"the ledger {key} lacks its revision {revision}")
    return record


def replay(record: Record | None, hop_id: bytes, held: bytes) -> Procedure[None]:
    """Send the batons that a hop's worker owes, or may have died owing."""
    if record is None:
        return
    is_owed = partial(_is_owed, by=hop_id, held=held)
    record = yield from _give_up(record, is_owed)
    if record.state.HasField("result"):
        yield Halt(Stop(key=record.state.header.key))
    owed = list(filter(is_owed, record.state.pending))
    yield from hand_on(record, owed, None)
    yield from _unanchor(record, owed, held)


@safeguard("a redelivered baton sends the hops that were local under it")
def _is_owed(hop: Hop, by: bytes, held: bytes) -> bool:
    if _has_had_baton(hop):  # A second would only cast doubt on the first.
        return False
    if by == held:
        return held in (hop.parent, hop.anchor)
    return hop.anchor == held and by in (hop.id, hop.parent)


@safeguard("a hop that a run claimed gets a baton once that run is over")
def _has_had_baton(hop: Hop) -> bool:
    return bool(hop.claim) and not hop.hosted


@safeguard("a local hop is given up before its baton is sent")
def _give_up(record: Record, chosen: Callable[[Hop], bool]) -> Procedure[Record]:
    """Commit that the chosen hops are no longer local, so that their worker runs no more."""
    return (yield from _clear(record, "local", lambda hop: hop.local and chosen(hop)))


def _unanchor(record: Record, sent: Sequence[Hop], held: bytes) -> Procedure[None]:
    """A baton that stays held for other hops' sake must not have these sent again, much later."""
    if sent and any(hop.local and hop.anchor == held for hop in record.state.pending):
        ids = {hop.id for hop in sent}
        record = yield from _await_turn(record)
        yield from _clear(record, "anchor", lambda hop: hop.id in ids and hop.anchor == held)


def _clear(
    record: Record, field: Literal["local", "anchor"], chosen: Callable[[Hop], bool]
) -> Procedure[Record]:
    """Commit the chosen hops without that field, until none is chosen."""
    while any(map(chosen, record.state.pending)):
        entry = Entry(state=record.state)
        for hop in filter(chosen, entry.state.pending):
            hop.ClearField(field)
        revision = yield Append(entry, record.revision)
        record = Record(entry.state, revision) if revision else (yield from catch_up(record))
    return record
