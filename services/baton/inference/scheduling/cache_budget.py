"""Finds how many tokens of conversations an endpoint should have under way, if it needs a bound.

A turn's *distance* is the tokens that the server has been given since its conversation's last turn.
A cache that drops the least recently used keeps the prefix only if that is less than its size. So
the size is the distance that best divides hits from misses. The budget starts there, and is steered
so that few turns miss. Misses that have nothing to do with distance, as at a hosted API, divide
nowhere, and set no budget unless the server has also slowed.

Fitting the cache is not always best: if tools are slow, the few conversations that fit leave the
server idle. So the more they are away, the more misses are tolerated, and a budget whose seats are
mostly away stays only while it gives as much throughput as there was without one.
"""

import itertools
import math
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from baton.inference.scheduling.thrashing import (
    MIN_TURNS,
    STILL_GROWING,
    THRASHING,
    Call,
    ThrashWatch,
)

_EVIDENCE = 256
"""In turns."""
# The share of a prefix that makes a hit. Servers cache whole blocks.
_KEPT = 0.9
# Shares of turns that miss.
_TOLERATED, _MOST_TOLERATED = 0.03, 0.9 * THRASHING
# The budget, as a share of the cache's size. It moves slowly, since a conversation that is let in
# now is at its longest many rounds later.
_LEAST_FILL, _FIRST_FILL, _MOST_FILL = 0.25, 0.95, 2.0
_GAIN = 0.05
# How far beyond the farthest hit the cache is supposed to reach, if no miss says otherwise.
_REACH = 1.4
_BEYOND_CHANCE = 12.0
"""The logarithm of a ratio of likelihoods."""
# Less is enough of a server that is known to gain nothing from more calls.
_SLOWED, _SLOWED_WHEN_FULL = math.log(2), math.log(1.2)
_NOISE = 1.5
"""In the throughput of one call."""
_FORGONE = 32
"""In calls. A budget that costs so many in a round, and half of the throughput, goes at once."""
_IDLE_S = 60.0
# In rounds, each of which is a turn of every seat, and no fewer than MIN_TURNS.
_TRIAL, _BETWEEN_LOOKS = 12, 0.25
_FIRST_PAUSE, _PAUSE_GROWTH, _LONGEST_PAUSE = 4, 4, 256


class Reuse(NamedTuple):
    """A turn that continued an earlier one."""

    distance: float
    prefix: int
    cached: int | None
    kept_seat: bool


@dataclass(slots=True)
class _Round:
    began_at: float
    ended_at: float
    calls: int = 0
    tokens: float = 0.0
    turns: int = 0
    misses: int = 0
    crowded: int = 0
    away_sum: float = 0.0

    @property
    def is_thrashing(self) -> bool:
        return self.misses >= THRASHING * self.turns

    @property
    def away(self) -> float:
        return self.away_sum / self.calls

    @property
    def tolerated(self) -> float:
        """A miss costs the calls in flight, and a seat gains most where the others are away."""
        odds = self.away / max(1 - self.away, 1e-6)
        return min(_TOLERATED * max(odds, 1), _MOST_TOLERATED)

    @property
    def is_binding(self) -> bool:
        return self.crowded > self.calls / 2


class CacheBudget:
    """One replica's, at one endpoint. Time is an argument."""

    def __init__(self) -> None:
        self.tokens: float | None = None
        """None unless a bound helps."""
        self.declared_size: float | None = None
        """This replica's share of the cache, if the server tells its size."""
        self.server_is_full = False
        self.unreported = 0
        """How many turns there have been, if none has had a count of cached tokens."""
        self._reports_hits = False
        self._latest = deque[tuple[float, bool]](maxlen=_EVIDENCE)
        # Kept apart too, so that a long run of hits does not erase where the misses began.
        self._hits = deque[float](maxlen=_EVIDENCE)
        self._misses = deque[float](maxlen=_EVIDENCE)
        self._fill = _FIRST_FILL
        self._round = _Round(-math.inf, -math.inf)
        self._rounds = deque[_Round](maxlen=_TRIAL)
        self._active_at = -math.inf
        self._watch = ThrashWatch(0.0)
        self._unbounded_rate = self._first_tokens = 0.0
        self._is_crowding = False
        """Whether that is known to be the cause of the misses that set the budget."""
        self._pause, self._rounds_to_skip = _FIRST_PAUSE, 0.0

    @property
    def knows_cache(self) -> bool:
        return self._reports_hits or bool(self.declared_size)

    @property
    def is_hitting(self) -> bool:
        """Whether most of the latest calls were turns that found their prefixes."""
        return self._watch.hit_share > 1 / 2

    def note_start(self, now: float) -> bool:
        """True for the first few calls after a lull, which show the server's unloaded speed."""
        if now - self._active_at > _IDLE_S:
            self._round, self._watch = _Round(now, now), ThrashWatch(now)
        self._active_at = now
        return self._watch.note_start()

    def note_call(self, now: float, call: Call, *, crowded: bool, away: float) -> None:
        """Any answered call, whether another waits for a seat, and the share of seats away."""
        self._active_at = now
        self._watch.note_call(now, call)
        this = self._round
        this.ended_at = now
        this.calls += 1
        this.crowded += crowded
        this.away_sum += away
        this.tokens += call.tokens
        # A budget that is far too small would take long to finish even one round.
        calls_forgone = (self._unbounded_rate / _rate(this) - 1) * this.calls
        is_costly = calls_forgone > max(_FORGONE, this.calls)
        if self.tokens and this.is_binding and is_costly and self._may_cost(this):
            self._lift()

    def note_reuse(self, reuse: Reuse, seats: int, taken: float) -> None:
        """For the call just noted, with the seats and their tokens."""
        if (missed := self._has_missed(reuse)) is None:
            return
        self._latest.append((reuse.distance, missed))
        (self._misses if missed else self._hits).append(reuse.distance)
        self._watch.note_turn(missed=missed)
        this, round_turns = self._round, max(MIN_TURNS, seats)
        if self.tokens is None:
            self._rounds_to_skip -= 1 / round_turns
            if missed and self._rounds_to_skip <= 0:
                self._consider_bound(taken)
        elif reuse.kept_seat:  # No budget would have saved the others.
            this.turns += 1
            this.misses += missed
            if this.turns >= round_turns:
                self._round = _Round(this.ended_at, this.ended_at)
                self._steer(this, self.tokens)

    def _has_missed(self, reuse: Reuse) -> bool | None:
        # Some servers leave out a count of 0.
        self._reports_hits |= reuse.cached is not None
        self.unreported = 0 if self._reports_hits else self.unreported + 1
        if self._reports_hits:
            return (reuse.cached or 0) < _KEPT * reuse.prefix
        return reuse.distance > self.declared_size if self.declared_size else None

    def _consider_bound(self, taken: float) -> None:
        """Set a budget, if many turns miss for want of room."""
        if (thrashing := self._watch.look()) is None:
            return
        has_slowed = thrashing.slowdown > (_SLOWED_WHEN_FULL if self.server_is_full else _SLOWED)
        self._is_crowding = self._distance_explains_misses()
        if not (has_slowed or self._is_crowding):
            self._rounds_to_skip = _BETWEEN_LOOKS
            return
        self._unbounded_rate = thrashing.rate
        self._round, self._fill = _Round(self._active_at, self._active_at), _FIRST_FILL
        self.tokens = self._fill * self._cache_size()
        if taken and self._reports_hits and not self._hits:  # Then the size is only a guess.
            self.tokens = min(self.tokens, taken / 2)
        self._first_tokens = self.tokens

    def _steer(self, this: _Round, tokens: float) -> None:
        """Follow the cache's size, and judge the budget once it has found that."""
        self._is_crowding = self._is_crowding or self._distance_explains_misses()
        size, spare = self._cache_size(), this.tolerated - this.misses / this.turns
        if spare >= 0 and self._reports_hits:  # Near hits are no sign that the cache has shrunk.
            size = max(size, tokens / self._fill)
        if self._fill * size > STILL_GROWING * tokens:
            self._rounds.clear()
        elif this.is_binding and not this.is_thrashing:
            self._rounds.append(this)
            doubt = _NOISE / math.sqrt(sum(each.calls for each in self._rounds))
            gain = _rate(*self._rounds) / self._unbounded_rate
            if gain < 1 - doubt and self._may_cost(this):
                self._lift()
                return
            if gain > 1 + doubt and len(self._rounds) == _TRIAL:
                self._pause = _FIRST_PAUSE
        if spare < 0 or this.is_binding:
            self._fill = min(max(self._fill * (1 + _GAIN * spare), _LEAST_FILL), _MOST_FILL)
        self.tokens = self._fill * size

    def _may_cost(self, this: _Round) -> bool:
        """Whether a fall in throughput could be the budget's doing.

        Not if the cache is full of calls in flight, for then the server is not idle. The earlier
        rate was taken before the misses had told in full, or was won from other replicas. A budget
        that has had to halve is no cure, as when it is other programs that crowd the cache.
        """
        has_halved = (self.tokens or 0) < self._first_tokens / 2
        return has_halved or not self._is_crowding or this.away >= 1 / 2

    def _lift(self) -> None:
        self.tokens, self._rounds_to_skip = None, self._pause
        self._pause = min(self._pause * _PAUSE_GROWTH, _LONGEST_PAUSE)
        self._rounds.clear()

    def _cache_size(self) -> float:
        if self.declared_size and not self._reports_hits:
            return self.declared_size
        hits, misses = self._hits, self._misses
        outcomes = sorted([(each, False) for each in hits] + [(each, True) for each in misses])
        within = _count_within([missed for _, missed in outcomes])
        if within == 0:
            return outcomes[0][0] / 2
        reach = outcomes[within - 1][0] * _REACH
        return min(reach, outcomes[within][0]) if within < len(outcomes) else reach

    def _distance_explains_misses(self) -> bool:
        if not self._reports_hits:
            return True
        missed = [missed for _, missed in sorted(self._latest)]
        within = _count_within(missed)
        near, far = missed[:within], missed[within:]
        return _surprise(missed) - _surprise(near) - _surprise(far) > _BEYOND_CHANCE


def _count_within(missed: Sequence[bool]) -> int:
    """Where to divide outcomes, given nearest first, so that the fewest are on the wrong side."""
    leads = list(itertools.accumulate((-1 if each else 1 for each in missed), initial=0))
    return leads.index(max(leads))


def _surprise(outcomes: Sequence[bool]) -> float:
    """Minus the logarithm of their likelihood, if each is a toss of the same coin."""
    return -sum(count * math.log(count / len(outcomes)) for count in Counter(outcomes).values())


def _rate(*rounds: _Round) -> float:
    seconds = sum(each.ended_at - each.began_at for each in rounds)
    return sum(each.tokens for each in rounds) / max(seconds, 1e-6)
