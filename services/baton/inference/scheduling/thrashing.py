"""Notices that many turns miss the cache, and what the server gets done meanwhile.

Every moment of thrashing is lost, so this looks back from each miss, over as few calls as will do:
enough turns to give a share, and the length of a call, since a server answers in bursts.
"""

import bisect
import math
import operator
import statistics
from collections import deque
from typing import NamedTuple

from baton.inference.scheduling.concurrency import effort

MIN_TURNS = 16
THRASHING = 0.3
"""The share of turns that miss."""
STILL_GROWING = 1.2
# Roughly what a written token costs a server that batches, in tokens read.
_READ_PER_WRITTEN = 4
_FIRST_CALLS = 8
_REMEMBERED = 8192


class Call(NamedTuple):
    read: int
    written: int
    seconds: float
    is_early: bool
    """What `note_start` said of it."""

    @property
    def tokens(self) -> float:
        """What it counts for in throughput, whether or not it was cached."""
        return self.read + _READ_PER_WRITTEN * self.written


class Thrashing(NamedTuple):
    rate: float
    """In tokens a second."""
    slowdown: float
    """The logarithm of how much slower calls are than the first ones were."""


class _Totals(NamedTuple):
    """Of the calls that had been answered by some time, or of those between two times."""

    time: float
    calls: float = 0
    tokens: float = 0
    call_seconds: float = 0
    log_speed: float = 0
    turns: float = 0
    misses: float = 0

    def since(self, earlier: "_Totals") -> "_Totals":
        return _Totals(*map(operator.sub, self, earlier))

    @property
    def rate(self) -> float:
        return self.tokens / max(self.time, 1e-6)


class ThrashWatch:
    """The calls at one endpoint since its last lull. Time is an argument."""

    def __init__(self, now: float) -> None:
        self._totals = deque([_Totals(now)], maxlen=_REMEMBERED)
        self._starts = 0
        self._first_log_speeds: list[float] = []

    @property
    def hit_share(self) -> float:
        """Of the latest calls, whether or not they were turns."""
        first = self._totals[-min(len(self._totals), 2 * MIN_TURNS + 1)]
        latest = self._totals[-1].since(first)
        return (latest.turns - latest.misses) / max(latest.calls, 1)

    def note_start(self) -> bool:
        """True for the first few calls, which show the server's unloaded speed."""
        self._starts += 1
        return self._starts <= _FIRST_CALLS

    def note_call(self, now: float, call: Call) -> None:
        log_speed = math.log(effort(call.read, call.written) / max(call.seconds, 1e-6))
        if call.is_early:
            self._first_log_speeds.append(log_speed)
        last = self._totals[-1]
        this = _Totals(now - last.time, 1, call.tokens, call.seconds, log_speed)
        self._totals.append(_Totals(*map(operator.add, last, this)))

    def note_turn(self, *, missed: bool) -> None:
        """The call just noted continued an earlier one."""
        last = self._totals[-1]
        self._totals[-1] = last._replace(turns=last.turns + 1, misses=last.misses + missed)

    def look(self) -> Thrashing | None:
        """None while throughput still grows: a server with room to spare can afford its misses."""
        last = self._totals[-1]
        middle = self._as_of("turns", last.turns - MIN_TURNS)
        latest = last.since(middle)
        if (call_s := latest.call_seconds / latest.calls) > latest.time:
            middle = self._as_of("time", last.time - call_s)
            latest = last.since(middle)
        first = min(
            self._as_of("time", middle.time - latest.time),
            self._as_of("calls", middle.calls - MIN_TURNS),
        )
        before = middle.since(first)
        if latest.misses < THRASHING * max(latest.turns, MIN_TURNS) or before.calls < MIN_TURNS:
            return None
        if latest.rate > STILL_GROWING * before.rate:
            return None
        unloaded = statistics.fmean(self._first_log_speeds or [-math.inf])
        return Thrashing(last.since(first).rate, unloaded - latest.log_speed / latest.calls)

    def _as_of(self, field: str, value: float) -> _Totals:
        """The last totals that had not passed the value, or else the oldest."""
        index = bisect.bisect_right(self._totals, value, key=operator.attrgetter(field))
        return self._totals[max(index - 1, 0)]
