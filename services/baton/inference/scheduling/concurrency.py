"""Finds how many calls a server should have in flight, by trying.

The limit is held for a trial, and the trial is compared with the one before. If more calls gave
more throughput, it goes up; if they only queued, or slowed the server, it goes down. Latency alone
would not do: on a GPU it grows with the batch long before throughput stops growing.

At first the limit doubles, for as long as calls finish faster. Counting them is rough, but it has
an answer within one call's time. After that it moves in steps that shrink at each turn and grow on
a run, and throughput is taken from Little's law: the calls in flight times the speed of one. Speed
is in tokens, so longer answers are not taken for a slower server, and it is averaged in logarithms,
so one straggler cannot decide a trial. What a turn should find in a known cache counts for nothing:
a lower limit holds back new conversations, and would seem faster for leaving only the long ones.

Callers may be too few to fill the limit, and yet too many for the server. So if calls have
slowed, an unfilled limit is put below the demand for one trial, and goes back unless that helps.
"""

import math
from dataclasses import dataclass
from typing import Self

from baton.inference.scheduling.queueing import ENOUGH, QueueWatch

_FIRST_LIMIT = 20
"""Of all replicas together, so that a server's start is no harder for there being several."""
_LEAST_FIRST_LIMIT = 6
"""Of one replica, whose first trial would otherwise be long."""
_DOUBLING_MUST_GAIN = 1.35
# Steps are logarithms of the factor by which the limit changes.
_MIN_STEP, _FIRST_STEP, _MAX_STEP = 0.04, 0.15, 0.4
_RUN_BEFORE_GROWING = 4
# Throughput must grow by at least this share of the growth in calls.
_WORTHWHILE_GAIN = 0.1
_MIN_CALLS, _MAX_CALLS = 32, 400
_STANDARD_ERRORS = 2.5
# Below this share of the limit, it is the callers who decide how many calls are in flight.
_IN_USE = 0.8
_BACK_OFF = 0.75
# When the best limit is out of range or unfilled, this many trials pass between looks.
_TRIALS_AT_BOUND = 10
# A change of speed that the step cannot explain means that the search must begin again.
_SERVER_CHANGED = 0.2
_STEP_PER_NOISE = 0.7
# The least fall in the logarithm of speed that counts as one.
_SLOWED = 0.05
# With such a fall, a server that batches has little more to give.
_CROWDED = math.log(4)
# Roughly how many tokens a server reads in the time that it takes to write one.
_READ_PER_WRITTEN = 50


def effort(read: int, written: int) -> float:
    """The size of a call, in tokens written. Its speed is this over its time."""
    return max(written + read / _READ_PER_WRITTEN, 1)


@dataclass(slots=True)
class _Trial:
    """The calls that finished under one limit."""

    began_at: float
    ended_at: float = 0.0
    calls: int = 0
    running_sum: int = 0
    log_speed_sum: float = 0.0
    log_speed_squares: float = 0.0

    def add(self, now: float, log_speed: float, running: int) -> None:
        self.ended_at = now
        self.calls += 1
        self.running_sum += running
        self.log_speed_sum += log_speed
        self.log_speed_squares += log_speed**2

    @property
    def calls_per_second(self) -> float:
        return self.calls / max(self.ended_at - self.began_at, 1e-6)

    @property
    def running(self) -> float:
        return self.running_sum / self.calls

    @property
    def log_speed(self) -> float:
        return self.log_speed_sum / self.calls

    @property
    def variance(self) -> float:
        """Of `log_speed` as an estimate."""
        return max(self.log_speed_squares / self.calls - self.log_speed**2, 0) / self.calls

    def gain_over(self, before: Self, replicas: int) -> float:
        """The logarithm of the growth in throughput, less what would make a change worthwhile."""
        more_calls = math.log(self.running / before.running)
        # The server's load changed by only this replica's part of it. Judging by its own
        # throughput, each replica would gain by crowding out the others, without end.
        return self.log_speed - before.log_speed + (1 - _WORTHWHILE_GAIN) * more_calls / replicas


class AdaptiveLimit:
    """One replica's limit on the calls in flight at one endpoint. Time is an argument."""

    def __init__(self, ceiling: int) -> None:
        self._first, self._has_begun = _FIRST_LIMIT, False
        self._value = min(self._first, ceiling)
        self._floor, self._ceiling = 1, ceiling
        self._for_seats = 0
        self._doubling = True
        self._step = _FIRST_STEP
        self._direction = 1
        self._run = 0
        self._before: _Trial | None = None
        self._trial: _Trial | None = None
        self._calls_to_settle = 0
        self._calls_until_back_off = 0
        self._has_backed_off = False
        self._best_log_speed = -math.inf
        self._unfilled: int | None = None
        """The limit to go back to, during a look below the demand."""
        self.queue = QueueWatch()
        self.cache_will_bound = False
        """Whether most calls are turns that hit, so that too many would show as misses."""

    @property
    def value(self) -> int:
        value = max(self._value, self._for_seats)
        return min(value, self.queue.cut or value)

    @property
    def server_is_full(self) -> bool:
        """Whether it is throughput that has stopped the limit, and not a cap or refusals."""
        return (
            not (self._doubling or self._has_backed_off) and self._value < _IN_USE * self._ceiling
        )

    def make_room_for(self, seats: int) -> None:
        """Let every seated conversation call, unless the server has shown a limit of its own.

        Cache misses slow calls as crowding does, so the search would take one for the other.
        """
        has_own_limit = self._has_backed_off or self._floor > 1
        self._for_seats = 0 if has_own_limit else min(seats, self._ceiling)

    def begin_among(self, replicas: int) -> None:
        """Take this replica's part of the first limit, unless the search is under way."""
        if not self._has_begun:
            self._first = max(math.ceil(_FIRST_LIMIT / replicas), _LEAST_FIRST_LIMIT)
            self._value = min(self._value, self._first)

    def set_ceiling(self, ceiling: int) -> None:
        self._ceiling = ceiling
        self._value = min(self._value, ceiling)

    def completed(
        self, now: float, seconds: float, tokens: float, running: tuple[int, int], replicas: int
    ) -> None:
        """Take note of an answered call, with this replica's in flight at its start and its end."""
        self._has_begun, was_cut = True, self.queue.cut
        if enough := self.queue.completed(
            now, seconds, tokens, running[0], doubling=self._doubling
        ):
            self._doubling, self._unfilled = False, None
            self._step, self._direction, self._run = _MIN_STEP, 1, 0
            self._floor = round(enough / ENOUGH)  # The slots that have been seen at work.
            self._set(enough)
            self._before, self._calls_to_settle = None, 0
        elif was_cut or self._for_seats > self._value:
            # The search stands still until the limit is its own again.
            self._trial, self._calls_to_settle = None, self._value
        else:
            self._search(now, seconds, tokens, running[1], replicas)

    def _search(
        self, now: float, seconds: float, tokens: float, running: int, replicas: int
    ) -> None:
        self._calls_until_back_off -= 1
        if self._calls_to_settle > 0:  # They ran mostly under the previous limit.
            self._calls_to_settle -= 1
            return
        trial = self._trial = self._trial or _Trial(now - seconds)
        trial.add(now, math.log(tokens / max(seconds, 1e-6)), running)
        if trial.calls < max(_MIN_CALLS, self._value if self._doubling else self._value / 2):
            return
        before = self._before
        at_least = trial.log_speed - _STANDARD_ERRORS * math.sqrt(trial.variance)
        self._best_log_speed = max(self._best_log_speed, at_least)
        if before and self._unfilled:
            self._end_look(self._unfilled, helped=trial.gain_over(before, replicas) > 0)
        elif trial.running < _IN_USE * self._value:
            self._watch_demand(trial)
        elif self._doubling:
            self._double_or_stop(trial)
        elif before is None:
            self._move(self._direction)
        else:
            self._compare(before, trial, replicas)

    def overloaded(self, running: int) -> None:
        """Back off, once for a burst of refusals, and only if the limit could be their cause."""
        if self._calls_until_back_off > 0 or running < self._value / 2:
            return
        # One burst may have been a restart. A second is the server's limit.
        self._doubling &= not self._has_backed_off
        self._has_backed_off, self._floor = True, 1
        self._step, self._direction, self._run = _MIN_STEP, 1, 0
        self._set(min(self._value, running) * _BACK_OFF)
        self._before = self._unfilled = None
        self._calls_until_back_off = max(self._value // 2, 1)

    def _watch_demand(self, trial: _Trial) -> None:
        before, self._before, self._trial = self._before, trial, None
        if before is None:
            return
        steady = abs(math.log(trial.running / before.running)) < _FIRST_STEP
        slowed = max(before.log_speed, trial.log_speed) < self._best_log_speed - _SLOWED
        if steady and slowed and trial.running > self._first:
            self._unfilled = self._value
            self._set(trial.running * _BACK_OFF)
            self._before, self._calls_to_settle = trial, round(trial.running)

    def _end_look(self, unfilled: int, *, helped: bool) -> None:
        self._unfilled = None
        if helped:
            self._doubling = False
            self._step, self._direction, self._run = _FIRST_STEP, -1, 0
            self._move(-1)
        else:
            self._rest()  # First, so that its length suits the calls that are really in flight.
            self._value = min(unfilled, self._ceiling)

    def _rest(self) -> None:
        self._before = self._trial = None
        self._calls_to_settle = _TRIALS_AT_BOUND * max(_MIN_CALLS, self._value)

    def _double_or_stop(self, trial: _Trial) -> None:
        before = self._before
        gain = 2.0  # If calls are as fast as they were, any lower count is bad luck.
        if before and trial.log_speed < before.log_speed - _SLOWED:
            gain = min(trial.calls_per_second / before.calls_per_second, gain)
        if gain >= _DOUBLING_MUST_GAIN and self._value < self._ceiling:
            self._set(self._value * gain)
            self._trial, self._calls_to_settle = _Trial(trial.ended_at), 0
            return
        # The server had room for about as many more calls as it gave more throughput.
        self._doubling = False
        self._direction = 1 if gain > 1 else -1
        if self._value <= 2 * self._first:  # Nothing has yet shown how far down the best is.
            self._step = _MAX_STEP
        self._set(before.running * max(gain, _BACK_OFF) if before else self._value)
        self._before = None

    def _compare(self, before: _Trial, trial: _Trial, replicas: int) -> None:
        more_calls = math.log(trial.running / before.running)
        faster = trial.log_speed - before.log_speed
        # Replicas that step together, or beside idle ones, each take the whole slowdown for the
        # price of their part of it, and all sink. Where it is safe, each looks to its own gain.
        if self.cache_will_bound and trial.log_speed > self._best_log_speed - _CROWDED:
            replicas = 1
        gain = trial.gain_over(before, replicas)
        noise = math.sqrt(trial.variance + before.variance)
        margin = _STANDARD_ERRORS * noise
        if abs(faster) > 2 * abs(more_calls) + margin + _SERVER_CHANGED:
            self._step, self._run = _MAX_STEP, 0
            self._direction = 1 if faster > 0 else -1
            self._move(self._direction)
        elif abs(gain) >= margin or trial.calls >= min(_MAX_CALLS, 2 * before.calls):
            direction = self._direction if gain > 0 else -self._direction
            # Others fill what a replica gives up, so chance alone could leave it with nothing.
            if self._value <= self._first < _FIRST_LIMIT and abs(gain) < margin:
                direction = 1
            # A step whose effect drowns in the noise would be followed by a coin toss.
            self._move(direction, _STEP_PER_NOISE * noise)

    def _move(self, direction: int, least_step: float = 0.0) -> None:
        if self._value == (self._ceiling if direction > 0 else self._floor):
            self._step, self._direction, self._run = _MIN_STEP, -direction, 0
            self._rest()
            return
        self._run = self._run + 1 if direction == self._direction else 0
        if self._run == 0:
            self._step /= 2
        elif self._run >= _RUN_BEFORE_GROWING:
            self._step *= 2
        self._step = min(max(self._step, least_step, _MIN_STEP), _MAX_STEP)
        self._direction = direction
        change = abs(self._value * math.expm1(direction * self._step))
        self._set(self._value + direction * max(change, 1))

    def _set(self, value: float) -> None:
        previous, self._value = self._value, min(max(round(value), self._floor), self._ceiling)
        self._before, self._trial = self._trial, None
        self._calls_to_settle = max(previous, self._value)
