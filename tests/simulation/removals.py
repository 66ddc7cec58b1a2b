"""Ways to take a safeguard out of the running code, none of which looks at its source.

Where a safeguard is an effect, the effect is tampered with on its way to the broker. Otherwise the
function that bears its `@safeguard` tag is swapped for a stand-in.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import NamedTuple

from baton.core.safeguards import SAFEGUARDS
from baton.engine import lifetime, protocol
from baton.engine.effects import (
    Append,
    Discard,
    Erase,
    Get,
    Park,
    Perform,
    Put,
    Read,
    ReadTombstone,
    Record,
    Schedule,
    Send,
    WriteTombstone,
)
from baton.engine.tree import find_hop
from baton.v1.event_pb2 import STEP_STATE_VERIFIED
from tests.simulation.broker import Broker


class Removal(NamedTuple):
    rule: str
    breaks: str
    """A pattern for the guarantee that must break."""
    stand_in: Callable
    """Is called with the real function, and then that function's arguments."""
    within: Callable | None = None
    """The function to swap, if it is not the one that is tagged with the rule."""
    seed: int = 0
    """Tried first, to spare a long search. If it misses, the test prints one that does not."""

    def apply(self, monkeypatch):
        """Change the function in place, so that every reference to it sees the change."""
        function = self.within or SAFEGUARDS[self.rule]
        real = FunctionType(function.__code__, function.__globals__, None, function.__defaults__)
        real.__kwdefaults__ = function.__kwdefaults__

        def forward(*args, _stand_in, _real, **kwargs):
            return _stand_in(_real, *args, **kwargs)

        monkeypatch.setattr(function, "__code__", forward.__code__)
        monkeypatch.setattr(function, "__kwdefaults__", {"_stand_in": self.stand_in, "_real": real})


# Tampering with effects


@dataclass
class Call:
    """One call of a procedure, and the effects that it has had so far, with their answers."""

    args: tuple
    past: list = field(default_factory=list)

    def answers(self, kind):
        return [answer for effect, answer in self.past if isinstance(effect, kind)]


def tampering(kind, instead, when=lambda call, effect: True):
    """A stand-in for a procedure. It runs `instead` in place of the chosen effects."""

    def stand_in(real, *args):
        call, steps, answer = Call(args), real(*args), None
        while True:
            try:
                effect = steps.send(answer)
            except StopIteration as stop:
                return stop.value
            if isinstance(effect, kind) and when(call, effect):
                answer = yield from instead(call, effect)
            else:
                answer = yield effect
            call.past.append((effect, answer))

    return stand_in


def skip(call, effect):
    yield from ()


def feign_a_tombstone(call, effect):
    return (yield effect) or "another run"


def feign_the_append(call, effect):
    yield from ()
    return effect.revision


def erase_first(call, effect):
    header, revision = call.args
    yield Erase(header.key, revision)
    yield effect


def arrived_late(call, _):
    """The hop had committed before this delivery first read the ledger."""
    effect, record = call.past[0] if call.past else (None, None)
    return isinstance(effect, Read) and record and not find_hop(record.state, call.args[0].hop)


def lost(call, _):
    """The hop was performed, and has not been seen to commit."""
    return call.answers(Perform) and not any(
        isinstance(effect, Append)
        and revision
        and not find_hop(effect.entry.state, call.args[0].hop)
        for effect, revision in call.past
    )


def found_nothing(call, _):
    return not any(call.answers(Append)) and call.answers(Read)[-1:] == [None]


def is_the_claim(call, append):
    baton, delivery, _ = call.args
    hop = find_hop(append.entry.state, baton.hop)
    return hop and hop.claim and hop.claim == delivery.token


def is_the_reports(call, put):
    return any(put.blobs is report.blobs for report in call.answers(Perform))


# Stand-ins for tagged functions


def always(answer):
    return lambda *args, **kwargs: answer


def any_is_enough(real, marks):
    marks = list(marks)
    return any(real({mark}) for mark in marks) if marks else real(set())


def commit_blindly(real, entry, after):
    return (yield from real(entry, after)) or Record(entry.state, after)


def believe_any_read(real, key, revision):
    return (yield Read(key, revision))


def find_nothing(real, *args):
    yield from ()


def give_nothing_up(real, record, chosen):
    yield from ()
    return record


REMOVALS = [
    Removal(
        "compare-and-set",
        "one history|one result",
        lambda real, broker, revision: bool(revision) or not broker.ledger,
        within=Broker.matches,
    ),
    Removal("commit before publishing", "one result|one history", commit_blindly),
    Removal(
        "a redelivered hop sends its successors",
        "never ended",
        tampering(Send, skip, when=arrived_late),
        within=protocol.handle,
    ),
    Removal(
        "a losing hop sends the winner's successors",
        "never ended",
        tampering(Send, skip, when=lost),
        within=protocol.handle,
    ),
    Removal(
        "a redelivered baton sends the hops that were local under it",
        "never ended",
        lambda real, hop, by, held: real(hop, by, held) and (by != held or hop.parent == held),
    ),
    Removal(
        "a local hop is given up before its baton is sent",
        "never ended",
        give_nothing_up,
        seed=2254,
    ),
    Removal("a worker whose hop was given up runs no more locally", "never ended", always(True)),
    Removal(
        "a local claim says that no baton was sent",
        "never ended",
        lambda real, hop, token, held: real(hop, token, hop.id),
    ),
    Removal(
        "only its own commit clears a worker to act",
        "no blind repeats",
        lambda real, successors, token: any(hop.claim for hop in successors),
        seed=426,
    ),
    Removal(
        "a paused hop's baton is parked",
        "never ended",
        tampering(Park, skip),
        within=protocol.handle,
    ),
    Removal(
        "a repeated submission sends the first batons",
        "never ended",
        tampering(Send, skip, when=lambda call, _: not any(call.answers(Append))),
        within=lifetime.submit,
    ),
    Removal(
        "a submission that finds nothing tries again",
        "one result",
        tampering(ReadTombstone, feign_a_tombstone, when=found_nothing),
        within=lifetime.submit,
    ),
    Removal(
        "a submission looks for a tombstone",
        "a resubmission|two submissions",
        tampering(ReadTombstone, skip),
        within=lifetime.submit,
    ),
    Removal("a first commit never ends its task", "resubmission's result", always(False), seed=871),
    Removal(
        "cancelling spares a repeated submission",
        "resubmission made progress",
        tampering(ReadTombstone, skip),
        within=lifetime.cancel,
    ),
    Removal(
        "the tombstone is written first",
        "one result|nothing left",
        tampering(WriteTombstone, erase_first),
        within=lifetime.retire,
    ),
    Removal(
        "the ledger is erased last",
        "nothing left",
        tampering(Discard, erase_first),
        within=lifetime.retire,
    ),
    Removal("a ledger is looked for in its key's former homes", "a second task", find_nothing),
    Removal(
        "a ledger that began past its partition's fence does not count", "one result", always(False)
    ),
    Removal(
        "a reader looks again if the partitions have changed",
        "one result|one history",
        always(True),
        seed=1102,
    ),
    Removal("a stale read is not believed", "never ended", believe_any_read),
    Removal(
        "a missing plan is not believed",
        "never ended",
        tampering(ReadTombstone, feign_a_tombstone, when=lambda call, _: None in call.answers(Get)),
        within=protocol.handle,
    ),
    Removal("a redelivered hop reads the ledger", "little rework", always(True)),
    Removal(
        "values are stored before their commit",
        "unstored value",
        tampering(Put, skip, when=is_the_reports),
        within=protocol.handle,
    ),
    Removal(
        "a late worker clears what it stored",
        "nothing left",
        tampering(Discard, skip, when=lambda call, _: not call.answers(Park | Schedule)),
        within=protocol.handle,
        seed=707,
    ),
    Removal(
        "a deadline is a durable timer",
        "never expire",
        tampering(Schedule, skip),
        within=protocol.handle,
    ),
    Removal("a claim is respected", "nobody approved", always(False)),
    Removal(
        "a worker sees a claim before a person hears of it",
        "needless doubt",
        always(False),
        seed=70,
    ),
    Removal(
        "a claim is committed before its side effect",
        "no blind repeats",
        tampering(Append, feign_the_append, when=is_the_claim),
        within=protocol.handle,
    ),
    Removal("the idempotency key outlasts a wait", "key changed", always(b"")),
    Removal("a hop that kills its workers fails", "for ever", always(False)),
    Removal(
        "successors have ids of their own", "share an id", lambda real, parent, _: real(parent, 0)
    ),
    Removal("a step waits for all that it reads", "one history", any_is_enough),
    Removal(
        "outputs are kept for their readers",
        "one history|honest labels",
        lambda real, graph, *rest: [
            reads for reads in real(graph, *rest) if reads is not graph.output_reads
        ],
    ),
    Removal(
        "a fan waits for all its children",
        "join is not whole",
        lambda real, fan: fan.started == fan.count and (fan.ended or not fan.count),
    ),
    Removal(
        "a turn waits for all its calls",
        "lacks a call's result",
        lambda real, attempt: len(attempt.results) == 1,
    ),
    Removal("one unverified step is enough to be unverified", "honest labels", any_is_enough),
    Removal("a planner's checks verify nothing", "honest labels", always(True)),
    Removal(
        "an accepted failure is unverified",
        "honest labels",
        lambda real, failure: replace(real(failure), state=STEP_STATE_VERIFIED),
    ),
    Removal("a round sees the one before it", "one history: a round", always(None)),
    Removal("only one run writes to a journal", "two runs wrote", always(True), seed=599),
    Removal(
        "only the run that writes the journal speaks for its function",
        "not from the journal's run",
        always(False),
        seed=1437,
    ),
    Removal("a call that is made twice has two keys", "share an answer", always(0)),
    Removal("a call whose commit was not confirmed is looked for", "one history", always(False)),
    Removal(
        "a replay that strays causes no new side effect", "ignores a side effect", always(None)
    ),
    Removal(
        "a hop that a run claimed gets a baton once that run is over",
        "never ended",
        lambda real, hop: bool(hop.claim),
    ),
    Removal("a function does not wait for a call that has ended", "one result", always(True)),
    Removal("a call's end wakes its function", "one result", always(None)),
    Removal("attempts run out", "bounded: attempts", always(False)),
    Removal("revisions run out", "bounded: revisions", always(True), seed=680),
    Removal("the budget ends a task", "bounded: model", always(None)),
]
