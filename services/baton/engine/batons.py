"""Making batons, and sending them now or when they fall due. See `protocol` for when that is."""

import math
from collections.abc import Sequence

from baton.core import limits
from baton.engine.effects import (
    Discard,
    Dispatch,
    Procedure,
    ReadTombstone,
    Record,
    Schedule,
    Send,
)
from baton.mesh.v1.baton_pb2 import Baton, Header, Hop
from baton.v1.task_pb2 import Answer

FORMAT = 2
"""The version of batons and ledgers that this release writes."""


def hand_on(record: Record, hops: Sequence[Hop], committed_at: float | None) -> Procedure[None]:
    """Send batons. Only those straight from their commit carry the state; others may be copies."""
    header = record.state.header
    if hops and record.state.ByteSize() > limits.BATON_STATE_BYTES:
        committed_at = None
    yield from set_timers(record, hops)
    if ready := [hop for hop in hops if not (hop.due or hop.HasField("question"))]:
        yield Send([Dispatch(header, hop, baton_of(record, hop, committed_at)) for hop in ready])


def baton_of(record: Record, hop: Hop, committed_at: float | None = None) -> Baton:
    baton = Baton(format=FORMAT, key=record.state.header.key, hop=hop.id, revision=record.revision)
    if committed_at is not None:
        baton.state.CopyFrom(record.state)
        baton.committed_at = committed_at
    return baton


def tidy(header: Header) -> Procedure[None]:
    """Remove what was just stored, if the task was cleared away meanwhile."""
    if (yield ReadTombstone(header)):
        yield Discard(header.run)


def answer_baton(record: Record, hop: Hop, answer: Answer) -> Dispatch:
    """The baton that brings an answer to a waiting hop."""
    baton = baton_of(record, hop)
    baton.answer.CopyFrom(answer)
    return Dispatch(record.state.header, hop, baton)


def pending_batons(record: Record) -> list[Dispatch]:
    """The batons that should be in the queues, for a task whose own were taken out."""
    return [
        Dispatch(record.state.header, hop, baton_of(record, hop))
        for hop in record.state.pending
        if not hop.HasField("question")
    ]


def set_timers(record: Record, hops: Sequence[Hop]) -> Procedure[None]:
    """For those of the hops that sleep, or wait only so long for an answer."""
    header = record.state.header
    for hop in hops:
        if hop.due:
            yield Schedule(Dispatch(header, hop, baton_of(record, hop)), math.ceil(hop.due))
        elif hop.question.HasField("expire_time"):
            expiry = answer_baton(record, hop, Answer(expired=True))
            yield Schedule(expiry, hop.question.expire_time.seconds)
        else:
            continue
        yield from tidy(header)
