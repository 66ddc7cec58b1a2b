import itertools

import pytest

from baton.inference.scheduling.cache_budget import CacheBudget, Reuse
from baton.inference.scheduling.thrashing import Call, ThrashWatch

SIZE, SEATS = 100_000, 20
CALL = Call(read=5000, written=100, seconds=2, is_early=False)


def looks(times, first_miss):
    """What a watch makes of each of some turns."""
    watch = ThrashWatch(0)
    for number, time in enumerate(times):
        watch.note_call(time, CALL)
        watch.note_turn(missed=number >= first_miss)
        yield watch.look()


def test_thrashing_is_seen_within_a_few_misses():
    seen = list(looks(range(1, 106), first_miss=100))
    assert not any(seen[:104])
    assert seen[104].rate == pytest.approx(CALL.tokens)


def test_answers_that_come_in_bursts_do_not_inflate_the_rate():
    times = [2 * (1 + number // 100) + number % 100 / 1e4 for number in range(500)]
    rates = [each.rate for each in looks(times, first_miss=300) if each]
    assert 0.5 < min(rates) / (50 * CALL.tokens) <= max(rates) / (50 * CALL.tokens) < 1.5


def test_misses_are_afforded_while_throughput_grows():
    times = itertools.accumulate(100 * 0.97**number for number in range(120))
    assert not any(looks(times, first_miss=0))


class Bounded:
    """A budget that was set at a turn a second."""

    def __init__(self):
        self.budget, self.time = CacheBudget(), 0
        self.budget.note_start(0)
        self.turns(100, miss_every=0)
        self.turns(5, miss_every=1)
        self.first = self.budget.tokens
        assert self.first == pytest.approx(SIZE, rel=0.1)

    def turns(self, count, *, miss_every, seconds=1, away=0):
        for number in range(count):
            self.time += seconds
            missed = miss_every and number % miss_every == 0
            self.budget.note_call(self.time, CALL, crowded=True, away=away)
            reuse = Reuse(SIZE + (1 if missed else -1), 4000, 0 if missed else 4000, True)
            self.budget.note_reuse(reuse, SEATS, SIZE)
        return self.budget.tokens


@pytest.mark.parametrize("seconds", [1.5, 3])
def test_a_fall_in_throughput_lifts_a_budget_only_if_its_seats_are_away(seconds):
    assert Bounded().turns(200, miss_every=0, seconds=seconds, away=0.2)
    assert Bounded().turns(200, miss_every=0, seconds=seconds, away=0.8) is None


def test_a_budget_that_shrinks_and_cures_nothing_is_lifted():
    bounded = Bounded()
    assert any(bounded.turns(20, miss_every=1, seconds=6) is None for _ in range(20))


def test_more_misses_are_tolerated_where_seats_are_mostly_away():
    busy, idle = Bounded(), Bounded()
    assert busy.turns(200, miss_every=10, away=0.2) < busy.first
    assert idle.turns(200, miss_every=10, away=0.9) > idle.first
