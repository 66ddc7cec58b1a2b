"""The order in which a server's cache would drop what it holds: least recently used first."""

import bisect
import itertools
from collections.abc import Collection, Mapping
from typing import Generic, NamedTuple, TypeVar

_REMEMBERED = 8192

Entry = TypeVar("Entry")


class Claim(NamedTuple, Generic[Entry]):
    """An answered prompt, as a later one that begins with some of it finds it."""

    stamp: int
    entry: Entry
    prefix: int
    """The tokens that they share."""
    fingerprints: Collection[int]


class Recency(Generic[Entry]):
    """The latest answered prompts, with their sizes in tokens."""

    def __init__(self) -> None:
        self._clock = itertools.count()
        self._stamps: list[int] = []
        self._sizes: list[float] = []
        self._unclaimed: dict[int | None, Claim[Entry]] = {}

    def add(self, prefixes: Mapping[int, int], entry: Entry, tokens: float) -> None:
        """`prefixes` are those by which it may be claimed: the tokens of each, by fingerprint."""
        self._stamps.append(next(self._clock))
        self._sizes.append(tokens)
        for fingerprint, prefix in prefixes.items():
            self._unclaimed[fingerprint] = Claim(self._stamps[-1], entry, prefix, tuple(prefixes))
        if len(self._stamps) > 2 * _REMEMBERED:
            del self._stamps[:_REMEMBERED], self._sizes[:_REMEMBERED]
            first = self._stamps[0]
            self._unclaimed = {k: v for k, v in self._unclaimed.items() if v.stamp >= first}

    def claim(self, fingerprint: int | None) -> Claim[Entry] | None:
        """Only the first to ask for a prompt gets it."""
        if claim := self._unclaimed.get(fingerprint):
            for each in claim.fingerprints:
                self._unclaimed.pop(each, None)
        return claim

    def remove(self, stamp: int) -> tuple[float, float]:
        """Gives the prompt's size, and that of all that came after it."""
        index, size = bisect.bisect_left(self._stamps, stamp), 0.0
        if self._stamps[index : index + 1] == [stamp]:
            del self._stamps[index]
            size = self._sizes.pop(index)
        return size, sum(self._sizes[index:])
