"""Finds how many calls a server should have in flight, by trying.

The limit is held for a trial, and the trial is compared with the one before. If more calls gave
more throughput, it goes up; if they only queued, or slowed the server, it goes down. Latency alone
would not do: on a GPU it grows with the batch long before throughput stops growing.

At first the limit doubles, for as long as calls finish faster. Counting them is rough, but it has
an answer within one call's time. After that it moves in steps that shrink at each turn and grow on
a run, and throughput is taken from Little's law: the calls in flight times the speed of one. Speed
is in tokens, so longer answers are not taken for a slower server, and it is averaged in logarithms,
so one straggler cannot decide a trial.
"""

import math
from dataclasses import dataclass

_FIRST_LIMIT = 20
_DOUBLING_MUST_GAIN = 1.35
# Steps are logarithms of the factor by which the limit changes.
_MIN_STEP, _FIRST_STEP, _MAX_STEP = 0.06, 0.15, 0.7
_RUN_BEFORE_GROWING = 4
# A tenth more calls must give this share of a tenth more throughput.
_WORTHWHILE_GAIN = 0.15
_MIN_CALLS, _MAX_CALLS = 32, 400
_STANDARD_ERRORS = 1.5
# Below this share of the limit, demand decides the throughput and a trial says nothing.
_IN_USE = 0.8
_BACK_OFF = 0.75
_SETTLE = 1.0
_ROUNDS = 0.5


@dataclass(slots=True)
class _Trial:
    """The calls that finished under one limit."""

    began_at: float
    ended_at: float = 0.0
    calls: int = 0
    running_sum: int = 0
    log_speed_sum: float = 0.0
    log_speed_squares: float = 0.0

    def add(self, now: float, speed: float, running: int) -> None:
        self.ended_at = now
        self.calls += 1
        self.running_sum += running
        self.log_speed_sum += math.log(speed)
        self.log_speed_squares += math.log(speed) ** 2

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


class AdaptiveLimit:
    """One replica's limit on the calls in flight at one endpoint. Time is an argument."""

    def __init__(self, ceiling: int) -> None:
        self.value = min(_FIRST_LIMIT, ceiling)
        self._ceiling = ceiling
        self._doubling = True
        self._step = _FIRST_STEP
        self._direction = 1
        self._run = 0
        self._before: _Trial | None = None
        self._trial: _Trial | None = None
        self._calls_to_settle = 0
        self._calls_until_back_off = 0

    def completed(
        self, now: float, seconds: float, tokens: float, running: int, replicas: int
    ) -> None:
        """Take note of an answered call, one of `running` that this replica had in flight."""
        self._calls_until_back_off -= 1
        if self._calls_to_settle > 0:  # They ran mostly under the previous limit.
            self._calls_to_settle -= 1
            return
        trial = self._trial = self._trial or _Trial(now - seconds)
        trial.add(now, tokens / max(seconds, 1e-6), running)
        if trial.calls < max(_MIN_CALLS, self.value * (1 if self._doubling else _ROUNDS)):
            return
        if trial.running < _IN_USE * self.value:
            self._before = self._trial = None
        elif self._doubling:
            self._double_or_stop(trial)
        elif self._before is None:
            self._move(self._direction)
        else:
            self._compare(self._before, trial, replicas)

    def overloaded(self, running: int) -> None:
        """Back off, but once for a burst of refusals: an outage must not shrink it to nothing."""
        if self._calls_until_back_off > 0:
            return
        self._doubling = False
        self._step, self._direction, self._run = _MIN_STEP, 1, 0
        self._set(min(self.value, running) * _BACK_OFF)
        self._before = None
        self._calls_until_back_off = max(self.value // 2, 1)

    def _double_or_stop(self, trial: _Trial) -> None:
        before = self._before
        gain = trial.calls_per_second / before.calls_per_second if before else math.inf
        if gain >= _DOUBLING_MUST_GAIN and self.value < self._ceiling:
            self._set(self.value * 2)
            self._trial, self._calls_to_settle = _Trial(trial.ended_at), 0
            return
        # The server had room for about as many more calls as it gave more throughput.
        self._doubling = False
        self._direction = 1 if gain > 1 else -1
        self._set(self.value / 2 * min(max(gain, _BACK_OFF), 2))
        self._before = None

    def _compare(self, before: _Trial, trial: _Trial, replicas: int) -> None:
        # The server's load changed by only this replica's part of it. Judging by its own
        # throughput, each replica would gain by crowding out the others, without end.
        more_load = math.log(trial.running / before.running) / replicas
        gain = trial.log_speed - before.log_speed + (1 - _WORTHWHILE_GAIN) * more_load
        clear = abs(gain) >= _STANDARD_ERRORS * math.sqrt(trial.variance + before.variance)
        if clear or trial.calls >= min(_MAX_CALLS, 2 * before.calls):
            self._move(self._direction if gain > 0 else -self._direction)

    def _move(self, direction: int) -> None:
        if self.value in (1, self._ceiling):
            direction = 1 if self.value == 1 else -1
        self._run = self._run + 1 if direction == self._direction else 0
        if self._run == 0:
            self._step = max(self._step / 2, _MIN_STEP)
        elif self._run >= _RUN_BEFORE_GROWING:
            self._step = min(self._step * 2, _MAX_STEP)
        self._direction = direction
        change = abs(self.value * math.expm1(direction * self._step))
        self._set(self.value + direction * max(change, 1))

    def _set(self, value: float) -> None:
        previous, self.value = self.value, min(max(round(value), 1), self._ceiling)
        self._before, self._trial = self._trial, None
        self._calls_to_settle = max(previous, self.value) * _SETTLE
