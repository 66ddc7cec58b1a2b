"""What the protocol asks of the world. Each says what it is answered with.

A process may die between any two effects, and any of them may take arbitrarily long.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, TypeVar

from baton.engine.values import Blobs
from baton.mesh.v1.baton_pb2 import Baton, Entry, Header, Hop, State, Stop, Value

SOME_RUN = "?"
"""What a tombstone says if it is only a bit, as a row's is."""


class Record(NamedTuple):
    """A task's state at one revision of its ledger."""

    state: State
    revision: int


class Dispatch(NamedTuple):
    """A baton, and what decides where it goes."""

    header: Header
    hop: Hop
    baton: Baton


@dataclass(slots=True)
class Read:
    """The ledger's latest Record, or None if there is no such ledger in that partition."""

    key: str
    revision: int
    """Any revision of the partition to look in. `placement.find` needs none."""


@dataclass(slots=True)
class ReadFirst:
    """Like Read, but the revision of the ledger's first entry."""

    key: str
    revision: int


@dataclass(slots=True)
class IsErased:
    """Whether the ledger is missing from a copy of its partition that has reached that revision."""

    key: str
    revision: int


@dataclass(slots=True)
class ReadLayout:
    """The `placement.Layout` that is in force."""


@dataclass(slots=True)
class TakeTurn:
    """Wait until no hop of this task is committing in this process. The latest Record that one
    of them saw, or None. Only saves wasted writes: answering None at once is always correct."""

    key: str


@dataclass(slots=True)
class Append:
    """Add an entry if the ledger is still at that revision, or absent if that is its partition's
    origin. The new revision, or None. It may be None although the entry was added."""

    entry: Entry
    revision: int


@dataclass(slots=True)
class Put:
    """Store large values."""

    run: str
    blobs: Blobs


@dataclass(slots=True)
class Get:
    """A large value's bytes, or None if it has been cleared away."""

    run: str
    value: Value


@dataclass(slots=True)
class Perform:
    """Do the hop's work. A Report."""

    state: State
    hop: Hop
    values: Mapping[bytes, bytes]
    """Large values that are at hand, by digest: the plans around the hop, at least."""
    claimed: bool = False
    """Whether this delivery holds the claim, and so may cause the hop's side effect."""
    revision: int = 0
    """The state's, which a function's run goes on from."""


@dataclass(slots=True)
class Offer:
    """Whether this worker would do these hops itself. Any answer is correct."""

    hops: Sequence[Hop]


@dataclass(slots=True)
class Clear:
    """Which of those hops it would set about causing side effects for, as soon as they commit.

    By their ids, whether each needs a claim, not being idempotent. To name none is always correct.
    """

    header: Header
    hops: Sequence[Hop]


@dataclass(slots=True)
class Send:
    """Queue batons durably."""

    dispatches: Sequence[Dispatch]


@dataclass(slots=True)
class Schedule:
    """Durably arrange for a baton to be queued at a time, in seconds since the epoch."""

    dispatch: Dispatch
    at: int


@dataclass(slots=True)
class Park:
    """Durably arrange for a baton to be queued once its batch is not paused."""

    dispatch: Dispatch


@dataclass(slots=True)
class Halt:
    """Tell all workers to abandon hops. Only saves work, so it may be lost."""

    stop: Stop


@dataclass(slots=True)
class ReadTombstone:
    """The run of the recorded task with that id, or SOME_RUN. None if there is no such task."""

    header: Header


@dataclass(slots=True)
class WriteTombstone:
    """Write a recorded task's tombstone."""

    header: Header


@dataclass(slots=True)
class Discard:
    """Remove a run's large values and timers."""

    run: str


@dataclass(slots=True)
class Erase:
    """Remove a ledger, up to and including that revision."""

    key: str
    revision: int


Effect: TypeAlias = (
    Read
    | ReadFirst
    | IsErased
    | ReadLayout
    | TakeTurn
    | Append
    | Put
    | Get
    | Perform
    | Offer
    | Clear
    | Send
    | Schedule
    | Park
    | Halt
    | ReadTombstone
    | WriteTombstone
    | Discard
    | Erase
)

T = TypeVar("T")
Procedure: TypeAlias = Generator[Effect, Any, T]
"""Yields effects, is sent their answers, and returns a T."""
