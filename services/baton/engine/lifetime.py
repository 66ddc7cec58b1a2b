"""What is done to a task from outside its hops: starting it, cancelling it and clearing it away.

These are procedures on its ledger, as those of `protocol` are.
"""

from baton.engine import placement, routing
from baton.engine.batons import hand_on
from baton.engine.effects import (
    Append,
    Discard,
    Erase,
    Halt,
    Procedure,
    Put,
    ReadTombstone,
    Record,
    WriteTombstone,
)
from baton.engine.flow import Compiler, Flows
from baton.engine.protocol import replay
from baton.engine.values import Blobs
from baton.mesh.v1.baton_pb2 import Header, Stop, Value
from baton.v1.task_pb2 import Error


def submit(header: Header, plan: Value, blobs: Blobs, compiler: Compiler) -> Procedure[bool]:
    """Start a task, unless its id is taken. Returns whether it was started."""
    txn = routing.begin(header, plan, Flows(compiler, blobs))
    if blobs:
        yield Put(header.run, blobs)
    run = None
    while run is None:  # In a cluster, an append can lose to a write that cannot be read yet.
        revision = yield from placement.begin(txn.entry)
        record = (
            Record(txn.state, revision) if revision else (yield from placement.find(header.key))
        )
        # Read after writing: a ledger is only erased once its tombstone is there to be seen.
        recorded_run = yield ReadTombstone(header)
        run = recorded_run or (record.state.header.run if record else None)
    if record and record.state.header.run != run:
        yield Discard(record.state.header.run)
        yield Erase(header.key, record.revision)
    elif record and revision:
        yield from hand_on(record, record.state.pending, txn.at)
    elif record:  # Whoever came first may have died before sending anything.
        origin = bytes.fromhex(record.state.header.run)
        yield from replay(record, origin, origin)
    if blobs and (recorded_run or run != header.run):
        yield Discard(header.run)
    return run == header.run


def complete_submission(key: str) -> Procedure[None]:
    """Send a task's first batons, for a submitter that died owing them."""
    record = yield from placement.find(key)
    if record and not (yield ReadTombstone(record.state.header)):
        origin = bytes.fromhex(record.state.header.run)
        yield from replay(record, origin, origin)


def cancel(key: str, at: float, error: Error | None = None) -> Procedure[None]:
    """End a task, as failed if there is an error, unless it has ended."""
    while (record := (yield from placement.find(key))) and not record.state.HasField("result"):
        if (yield ReadTombstone(record.state.header)):
            break  # Any ledger is then a repeated submission's, and doomed.
        if (yield Append(routing.cancel(record.state, at, error).entry, record.revision)):
            break
    yield Halt(Stop(key=key))


def retire(header: Header, revision: int) -> Procedure[None]:
    """Clear a task from the broker, once its whole trail is in the database.

    The ledger goes last, because its final entry is what brings the recorder back after a crash.
    """
    yield WriteTombstone(header)
    yield Discard(header.run)
    yield Erase(header.key, revision)
