"""Which partition of the broker holds a task's ledger.

A ledger begins in its key's *home*, which follows from the number of partitions, and never moves.
Each revision says which partition it is in, so only those who have nothing but a key need look.

Raising the number gives some keys a new home. Each partition then gets a *fence*, its last revision
at that moment. In a key's former home, only a ledger that began within the fence counts. All of
those exist before any begins in the new home, so a submitter that looks there first misses none.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from baton.core import ids
from baton.core.safeguards import safeguard
from baton.engine.effects import Append, Erase, Procedure, Read, ReadFirst, ReadLayout, Record
from baton.mesh.v1.baton_pb2 import Entry

_SEQUENCE_BITS = 48


def origin_of(partition: int) -> int:
    """The revision from which a partition counts. To append after it is to begin a ledger there."""
    return partition << _SEQUENCE_BITS


def partition_of(revision: int) -> int:
    return revision >> _SEQUENCE_BITS


def home_of(key: str, count: int) -> int:
    """By jump consistent hashing, so as the count grows, a key never returns to a former home."""
    home = following = 0
    state = int.from_bytes(ids.digest(key.encode(), size=8)) if count > 1 else 0
    while count > 1 and following < count:
        home, state = following, (state * 2862933555777941757 + 1) % 2**64
        following = ((home + 1) << 31) // ((state >> 33) + 1)
    return home


class Layout(NamedTuple):
    """How many partitions there are, and have been."""

    partitions: int = 1
    eras: Sequence[Sequence[int]] = ()
    """For each earlier count whose ledgers may remain, oldest first, its partitions' fences."""

    def fences(self, key: str) -> dict[int, float]:
        """By partition, for each home of the key. The present one has none, and comes last."""
        homes = ((home_of(key, len(era)), era) for era in self.eras)
        former: dict[int, float] = {home: era[home] for home, era in homes}
        return former | {home_of(key, self.partitions): math.inf}


def begin(entry: Entry) -> Procedure[int | None]:
    """Append a first entry unless its key has a ledger in any partition. Answers as `Append`."""
    key = entry.state.header.key
    layout: Layout = yield ReadLayout()
    if (yield from _former_home(key, layout)) is not None:
        return None
    home = home_of(key, layout.partitions)
    revision: int | None = yield Append(entry, origin_of(home))
    latest: Layout = yield ReadLayout()
    if revision and latest is not layout and _is_past(revision, latest.fences(key).get(home, 0)):
        yield Erase(key, revision)
        return None
    return revision


def find(key: str) -> Procedure[Record | None]:
    """The latest record of the key's ledger, wherever that is."""
    while True:
        layout: Layout = yield ReadLayout()
        home = yield from _former_home(key, layout)
        record: Record | None = yield Read(
            key, origin_of(home_of(key, layout.partitions) if home is None else home)
        )
        if _still_holds(layout, (yield ReadLayout())):
            return record


@safeguard("a ledger is looked for in its key's former homes")
def _former_home(key: str, layout: Layout) -> Procedure[int | None]:
    """The one in which the key has a ledger that counts, if any."""
    for home, fence in layout.fences(key).items() if layout.eras else ():
        if fence < math.inf:
            first = yield ReadFirst(key, origin_of(home))
            if first and not _is_past(first, fence):
                return home
    return None


@safeguard("a ledger that began past its partition's fence does not count")
def _is_past(first: int, fence: float) -> bool:
    return first > fence


@safeguard("a reader looks again if the partitions have changed")
def _still_holds(layout: Layout, latest: Layout) -> bool:
    return latest.partitions == layout.partitions
