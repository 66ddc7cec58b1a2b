"""Which conversations hold a seat at an endpoint, which is to say a part of its prefix cache.

A conversation keeps its seat while it is away in a tool. If the seats fill the budget, a call that
would need another is parked, and goes back to its queue when one is free. Until there is a budget,
seats are only counted. Single calls need none.

Nobody waits for a seat that is held by something that waits for them. A call whose family has a
seat is given another, and a seat is lost once its conversation, or its whole family, has stayed
away much longer than is usual.
"""

import math
from collections import Counter
from dataclasses import dataclass

from cachetools import LRUCache

from baton.core.shares import Shares
from baton.inference.backend import Completion
from baton.inference.scheduling.cache_budget import CacheBudget, Reuse
from baton.inference.scheduling.habits import MAX_AWAY_S, Habit, Usual
from baton.inference.scheduling.recency import Claim, Recency
from baton.inference.scheduling.thrashing import Call
from baton.inference.scheduling.turns import Family, Queue, Turn, Waiter
from baton.inference.tokens import Tokens

_FAMILY_SEATS = 4
"""More than these are a fan-out, whose branches wait in line."""
_OVERDRAFT = 1.15
_TURNS_AHEAD = 2
"""A seat has room for its conversation's next turn, and for one more: if the seats outgrow the
cache, what is put out stays cached for a round, and the rest must have room to go on meanwhile."""
_ROUNDS_AT_FRONT = 32
"""The call that has been parked longest sits out at most so many turns of each seat."""
_LEAST_OWN = 0.1
"""Of a prompt, since a preamble's tokens are only estimated."""
_KINDS = 4096


@dataclass(slots=True)
class _Answered:
    """A call that a later one may continue."""

    began_at: float
    at: float
    habit: Habit
    seated: Turn | None


@dataclass(slots=True)
class _Visit:
    """A call that waits or runs here."""

    needs_seat: bool
    earlier: Claim[_Answered] | None = None
    kept_seat: bool = False
    began_at: float = 0.0
    is_early: bool = False
    distance: float | None = None
    known: float = 0.0
    """Its size by its last turn's count, or else by estimate."""
    tokens: float = 0.0
    """What it is expected to take of the cache, once it runs."""


class Conversations:
    """Those of one endpoint, on one replica. Time is an argument."""

    def __init__(self) -> None:
        self.budget = CacheBudget()
        self._recency = Recency[_Answered]()
        self._visits: dict[Turn, _Visit] = {}
        self._running_tokens = 0.0
        self._habits = LRUCache[tuple[str, str, bool, bool], Habit](_KINDS)
        self._preambles = LRUCache[int, str](_KINDS)
        """The task that each first came from."""
        self._seats: dict[Turn, float] = {}
        """The tokens set aside for each conversation, by its latest turn."""
        self._taken = 0.0
        self._size = Usual()
        self._kin = Usual(1.0)
        """The seats of a family."""
        self._growth, self._surplus = Usual(), Usual()
        """What a turn proves to add to the last one, and what any other call to its estimate."""
        self._shares = Shares()
        self._lanes = Counter[tuple[str, bool]]()
        self._families: dict[Family, set[Turn]] = {}
        """The seats of each that has any."""
        self._away: dict[Turn, float] = {}
        """Until when each keeps its seat."""
        self._silent: dict[Family, _Answered] = {}
        """Those whose conversations are all away, with their last answers."""
        self._look_at = math.inf
        """No seat is lost before this."""
        self._cut_at = -math.inf
        self._line = Queue(self._shares)
        self._parked: dict[Turn, Waiter] = {}
        """Longest first."""
        self._turns_sat_out = 0

    @property
    def seated(self) -> int:
        return len(self._seats)

    @property
    def parked(self) -> int:
        return len(self._parked)

    @property
    def next_vacancy_at(self) -> float | None:
        """When a seat may next be lost, if its holder stays away."""
        return self._look_at if self._away else None

    def arrive(self, turn: Turn, now: float) -> None:
        """Take note of a call, which must `leave`. It has its conversation's seat, if any."""
        earlier = self._recency.claim(turn.continues)
        self._visits[turn] = visit = _Visit(bool(earlier or turn.has_tools), earlier)
        last = self._silent.pop(turn.family, None)
        if earlier and turn.family not in self._families:  # It has outstayed its seats.
            last = earlier.entry
        if last:
            last.habit.silence.note(now - last.at)
        if earlier is None:
            return
        answered = earlier.entry
        answered.habit.continued += 1
        if (away_s := now - answered.at) > MAX_AWAY_S:  # A cache may expire with time alone.
            self._recency.remove(earlier.stamp)
            visit.earlier = None
        answered.habit.absence.note(away_s)
        if answered.seated in self._seats:
            # What was under way before the cut still crowds the cache, and is no fault of it.
            visit.kept_seat = answered.began_at >= self._cut_at
            self._seat(turn, self._unseat(answered.seated))

    def repeated(self, turn: Turn) -> int:
        """How many of the call's tokens were in its last turn, if a cache is known to keep them."""
        earlier = self._visits[turn].earlier
        return earlier.prefix if earlier and self.budget.knows_cache else 0

    def is_bound(self, turn: Turn) -> bool:
        """Whether the call belongs to a conversation, and this cache has none to spare."""
        return self.budget.tokens is not None and self._needs_seat(turn)

    def must_wait(self, turn: Turn) -> bool:
        if not self.is_bound(turn) or turn in self._seats:
            return False
        if 0 < len(self._families.get(turn.family, ())) < _FAMILY_SEATS:
            return False
        return bool(self._parked) or not self._has_room_for(turn)

    def park(self, waiter: Waiter) -> None:
        self._visits[waiter.turn].kept_seat = False
        self._line.push(waiter)
        self._parked[waiter.turn] = waiter

    def unpark(self, now: float, *, everyone: bool = False) -> list[Waiter]:
        """The parked calls that may now go on."""
        if now >= self._look_at:
            self._unseat_absent(now)
        if not self._parked:
            return []
        if everyone or self.budget.tokens is None:
            self._parked.clear()
            return self._line.take_all()
        going = []
        if self._turns_sat_out > _ROUNDS_AT_FRONT * len(self._seats) > 0:
            going.append(self._call_in(next(iter(self._parked.values()))))
            self._line.remove(going[0])
        while (head := self._line.head()) and (self._has_room_for(head.turn) or self._oust(head)):
            self._line.pop(head.tenant)
            going.append(self._call_in(head))
        return going

    def start(self, turn: Turn, now: float) -> None:
        visit = self._visits[turn]
        visit.began_at, visit.is_early = now, self.budget.note_start(now)
        counted, since = self._recency.remove(visit.earlier.stamp) if visit.earlier else (0, 0)
        visit.known = counted or self._own(turn, turn.read)
        visit.tokens = visit.known + max(self._addition(visit).value, 0)
        if visit.earlier:
            visit.distance = since + self._running_tokens + visit.tokens
        self._running_tokens += visit.tokens
        if self._needs_seat(turn) and turn not in self._seats:
            self._seat(turn)

    def note_answer(self, turn: Turn, completion: Completion, tokens: Tokens, now: float) -> None:
        """The seat is kept if another turn is likely."""
        visit, (read, written, _) = self._visits[turn], tokens
        size = self._own(turn, read + written)
        self._addition(visit).note(size - visit.known)
        call = Call(read, written, now - visit.began_at, visit.is_early)
        away = len(self._silent) / max(len(self._families), 1)
        self.budget.note_call(now, call, crowded=bool(self._parked), away=away)
        habit = self._habit(turn, called=bool(completion.tool_calls))
        stays = turn in self._seats and (completion.tool_calls or habit.goes_on)
        habit.note_answer()
        answered = _Answered(visit.began_at, now, habit, turn if stays else None)
        prefixes = {turn.fingerprint: read}
        if turn.continues and visit.earlier:  # If this was an aside, the next turn skips it.
            prefixes[turn.continues] = visit.earlier.prefix
        self._recency.add(prefixes, answered, size)
        if not visit.needs_seat:
            return
        self._turns_sat_out += bool(self._parked)
        self._size.note(size)
        if kin := len(self._families.get(turn.family, ())):
            self._kin.note(min(kin, _FAMILY_SEATS))
        if stays:
            self._unseat(turn)
            self._seat(turn, size + _TURNS_AHEAD * max(self._growth.value, 0))
            self._note_away(turn, answered)
        if visit.earlier and visit.distance:
            prefix = visit.earlier.prefix
            reuse = Reuse(visit.distance, prefix, completion.cached_tokens, visit.kept_seat)
            was_unbounded = self.budget.tokens is None
            self.budget.note_reuse(reuse, self.seated, self._taken)
            if was_unbounded and self.budget.tokens:
                self._cut_at = now
        if self.budget.tokens:
            self._shed(self.budget.tokens)

    def leave(self, turn: Turn) -> None:
        """The call has ended, however it did, or has gone to another endpoint."""
        self._running_tokens -= self._visits.pop(turn).tokens
        if turn in self._seats and turn not in self._away:
            self._unseat(turn)
        if self._parked.pop(turn, None) and len(self._line) > 2 * len(self._parked):
            self._line.sweep()

    def _needs_seat(self, turn: Turn) -> bool:
        """Asked as late as can be, since a batch's rows arrive before it has shown any habit."""
        visit = self._visits[turn]
        if not visit.needs_seat and turn.requester.batch:
            visit.needs_seat = self._habit(turn, called=False).goes_on
        return visit.needs_seat

    def _addition(self, visit: _Visit) -> Usual:
        return self._growth if visit.earlier else self._surplus

    def _habit(self, turn: Turn, *, called: bool) -> Habit:
        kind = turn.requester.tenant, turn.requester.batch_id, turn.has_tools, called
        if (habit := self._habits.get(kind)) is None:
            habit = self._habits[kind] = Habit()
        return habit

    def _own(self, turn: Turn, tokens: float) -> float:
        """Of a call's tokens, those that are not cached for other tasks too."""
        task_key, (fingerprint, shared) = turn.requester.task_key, turn.preamble
        if not shared or self._preambles.setdefault(fingerprint, task_key) == task_key:
            return tokens
        return max(tokens - shared, _LEAST_OWN * tokens)

    def _note_away(self, turn: Turn, answered: _Answered) -> None:
        self._away[turn] = answered.at + answered.habit.absence.seconds
        if all(each in self._away for each in self._families[turn.family]):
            self._silent[turn.family] = answered
        self._look_at = min(self._look_at, self._kept_until(turn))

    def _kept_until(self, turn: Turn) -> float:
        if last := self._silent.get(turn.family):
            return min(self._away[turn], last.at + last.habit.silence.seconds)
        return self._away[turn]

    def _unseat_absent(self, now: float) -> None:
        for turn in [each for each in self._away if self._kept_until(each) <= now]:
            self._unseat(turn)
        self._look_at = min(map(self._kept_until, self._away), default=math.inf)

    @property
    def _promised(self) -> float:
        """The seats' tokens, and those of the speakers that seated dialogues have yet to hear."""
        to_come = max(self._kin.value * len(self._families) - len(self._seats), 0)
        return self._taken + to_come * self._size.value

    def _has_room_for(self, turn: Turn) -> bool:
        own = max(self._own(turn, turn.read), self._kin.value * self._size.value)
        wanted = self._promised + own / 2
        return not self._seats or wanted <= (self.budget.tokens or wanted)

    def _call_in(self, waiter: Waiter) -> Waiter:
        if waiter.turn is next(iter(self._parked)):
            self._turns_sat_out = 0
        del self._parked[waiter.turn]
        self._seat(waiter.turn)
        return waiter

    def _oust(self, waiter: Waiter) -> bool:
        """Free a seat, if a tenant has more than its share, or a row has one that a task wants."""
        richest = self._richest()
        if self._shares.held(richest) > self._shares.held(waiter.tenant) + 1:
            self._unseat(self._last_of(richest))
        elif not waiter.batch and self._lanes[waiter.tenant, True]:
            self._unseat(self._last_of(waiter.tenant))
        else:
            return False
        return True

    def _shed(self, budget: float) -> None:
        """After a cut, or if conversations have outgrown the budget, the newest have to wait."""
        # The last to be seated need only half fit, and must not be put out again for that.
        if self._promised <= _OVERDRAFT * budget + self._kin.value * self._size.value / 2:
            return
        held: dict[str, list[Turn]] = {}
        for turn in sorted(self._seats, key=_seniority):
            held.setdefault(turn.requester.tenant, []).append(turn)
        while self._promised > budget and len(self._seats) > 1:
            self._unseat(held[self._richest()].pop())

    def _richest(self) -> str:
        return max((tenant for tenant, _ in self._lanes), key=self._shares.held)

    def _last_of(self, tenant: str) -> Turn:
        return max((t for t in self._seats if t.requester.tenant == tenant), key=_seniority)

    def _seat(self, turn: Turn, tokens: float = 0.0) -> None:
        """A conversation that is still short is given room to grow."""
        self._seats[turn] = max(tokens or self._own(turn, turn.read), self._size.value)
        self._taken += self._seats[turn]
        self._shares.take(turn.requester.tenant)
        self._lanes[turn.requester.tenant, turn.requester.batch] += 1
        self._families.setdefault(turn.family, set()).add(turn)

    def _unseat(self, turn: Turn) -> float:
        tokens = self._seats.pop(turn)
        self._taken -= tokens
        self._away.pop(turn, None)
        self._shares.give_back(turn.requester.tenant)
        lane, family = (turn.requester.tenant, turn.requester.batch), turn.family
        self._lanes[lane] -= 1
        if not self._lanes[lane]:
            del self._lanes[lane]
        self._families[family].remove(turn)
        if not self._families[family]:
            del self._families[family]
            self._silent.pop(family, None)
        return tokens


def _seniority(turn: Turn) -> tuple[bool, float]:
    return turn.requester.batch, turn.requester.submitted_at
