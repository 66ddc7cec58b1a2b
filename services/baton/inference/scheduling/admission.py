"""Decides which waiting call goes next, and to which of a model's endpoints.

A task's key hashes to a home endpoint, the same on every replica, so its turns find their prefix
cached. Each endpoint has a queue of the calls whose home it is. Tenants take turns in it, and each
one's single tasks go before its batch rows, then oldest task first. An endpoint with room serves
its own queue, and takes from another's only if that one cannot: rather than stand idle, or when the
other is stuck, or to let by a single task or a tenant whose turn it is. A call that comes to the
front, and finds no seat for its conversation, steps aside until `conversations` has one.

Nothing polls. A waiting call is a heap entry and a future, and one timer covers every pause.
"""

import asyncio
import hashlib
import itertools
from collections.abc import Callable, Sequence

from baton.config.models import ModelSettings
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.shares import Shares
from baton.inference.scheduling.endpoint import Endpoint
from baton.inference.scheduling.pacing import Pace
from baton.inference.scheduling.turns import Queue, Turn, Waiter

# An endpoint that has taken no call for this long is not worth waiting for, cached prefix or not.
_STUCK_S = 2.0


class Admission:
    """The waiting calls of one model, on one replica."""

    def __init__(
        self, endpoints: Sequence[Endpoint], settings: ModelSettings, replicas: Callable[[], int]
    ) -> None:
        self.waiting = 0
        self._shares = Shares()
        self._queues = {endpoint: Queue(self._shares) for endpoint in endpoints}
        self._replicas = replicas
        self._requests = Pace(settings.requests_per_minute)
        self._tokens = Pace(settings.tokens_per_minute)
        self._arrivals = itertools.count()
        self._timer: asyncio.TimerHandle | None = None

    async def acquire(self, turn: Turn) -> Endpoint | None:
        """Wait for a place, which must be released. None if every endpoint is hopeless."""
        if self.waiting >= limits.MAX_WAITING_MODEL_CALLS:
            reason = f"{self.waiting} calls wait for it already (MAX_WAITING_MODEL_CALLS)"
            raise BatonError(Code.OVERLOADED, reason)
        loop, requester = asyncio.get_running_loop(), turn.requester
        admitted: asyncio.Future[Endpoint | None] = loop.create_future()
        place = requester.batch, requester.submitted_at, next(self._arrivals)
        home = self._home(requester.task_key)
        home.conversations.arrive(turn, loop.time())
        self._queues[home].push(Waiter(*place, requester.tenant, turn, admitted))
        self.waiting += 1
        try:
            self._dispatch()
            return await admitted
        except asyncio.CancelledError:
            if admitted.cancelled():
                home.conversations.leave(turn)
                if home.conversations.parked:  # It may have had a seat.
                    self._dispatch()
            elif endpoint := admitted.result():
                self.release(turn, endpoint, -turn.tokens)
            self._sweep()
            raise
        finally:
            self.waiting -= 1

    def release(self, turn: Turn, endpoint: Endpoint, extra_tokens: float) -> None:
        """Give a place back, saying how many more tokens the call used than it was admitted for."""
        endpoint.running -= 1
        endpoint.conversations.leave(turn)
        self._shares.give_back(turn.requester.tenant)
        self._tokens.correct(extra_tokens, asyncio.get_running_loop().time(), self._replicas())
        self._dispatch()

    def _home(self, task_key: str) -> Endpoint:
        """Rendezvous hashing: an endpoint that falls ill or recovers moves only its own tasks."""
        if len(self._queues) == 1:
            return next(iter(self._queues))
        candidates = [each for each in self._queues if each.healthy] or self._queues
        return max(
            candidates, key=lambda e: hashlib.sha256(f"{task_key} {e.url}".encode()).digest()
        )

    def _dispatch(self) -> None:
        loop = asyncio.get_running_loop()
        now, replicas = loop.time(), self._replicas()
        for endpoint in self._queues:
            endpoint.share_among(replicas)
            endpoint.limit.queue.has_several_tenants = self._shares.tenants > 1
            self._unpark(endpoint, now)
        if all(each.hopeless and now < each.resting_until for each in self._queues):
            self._turn_all_away()
        while (ready_at := max(self._requests.ready_at, self._tokens.ready_at)) <= now:
            if (choice := self._choose(now)) is None:
                break
            home, waiter, endpoint = choice
            self._queues[home].pop(waiter.tenant)
            turn = waiter.turn
            if home.healthy and home.conversations.must_wait(turn):
                home.conversations.park(waiter)
                self._unpark(home, now)
                continue
            if endpoint is not home:
                home.conversations.leave(turn)
                endpoint.conversations.arrive(turn, now)
            endpoint.conversations.start(turn, now)
            self._shares.take(waiter.tenant)
            endpoint.start(now)
            self._requests.spend(1, now, replicas)
            self._tokens.spend(turn.tokens, now, replicas)
            waiter.admitted.set_result(endpoint)
        pauses = [at for at in (ready_at, *(e.resting_until for e in self._queues)) if at > now]
        if not any(self._queues.values()):
            pauses.clear()
        pauses += filter(None, (each.conversations.next_vacancy_at for each in self._queues))
        if self._timer:
            self._timer.cancel()
        if pauses:
            self._timer = loop.call_at(min(pauses), self._dispatch)

    def _unpark(self, endpoint: Endpoint, now: float) -> None:
        """The calls of an endpoint that is failing must be free to go to another."""
        for waiter in endpoint.conversations.unpark(now, everyone=not endpoint.healthy):
            self._queues[endpoint].push(waiter)
        endpoint.reconcile_limits()

    def _choose(self, now: float) -> tuple[Endpoint, Waiter, Endpoint] | None:
        """The most deserving call that can go now, between its home and where it goes."""
        with_room = [endpoint for endpoint in self._queues if endpoint.has_room(now)]
        if not with_room:
            return None
        heads = {home: head for home, queue in self._queues.items() if (head := queue.head())}
        urgency = {home: (self._shares.rank(h.tenant), h.batch) for home, h in heads.items()}
        for home in sorted(heads, key=lambda home: (urgency[home], heads[home])):
            free = self._fit_for(heads[home].turn, with_room)
            # An unhealthy endpoint is home to no new call, so it takes its probes from the others.
            if probed := next((each for each in free if not each.healthy), None):
                return home, heads[home], probed
            if home in free:
                return home, heads[home], home
            stuck = now < home.resting_until or now - home.started_at > _STUCK_S
            if not stuck and home.conversations.is_bound(heads[home].turn):
                continue
            for other in sorted(free, key=lambda each: each.running):
                if other in heads:
                    may_go = urgency[home] < urgency[other]
                else:  # Unless it has parked calls, it is idle.
                    may_go = not other.conversations.parked or not heads[home].batch
                if stuck or may_go:
                    return home, heads[home], other
        return None

    def _fit_for(self, turn: Turn, endpoints: list[Endpoint]) -> list[Endpoint]:
        """A retry comes back just as a probe is due, so it could be the probe every time."""
        if turn.is_retry and any(each.healthy for each in self._queues):
            return [each for each in endpoints if each.healthy]
        return endpoints

    def _sweep(self) -> None:
        """Cancelled calls stay in their heaps until they reach the top, or outnumber the rest."""
        if sum(map(len, self._queues.values())) > 2 * self.waiting:
            for queue in self._queues.values():
                queue.sweep()

    def _turn_all_away(self) -> None:
        for home, queue in self._queues.items():
            for waiter in queue.take_all():
                home.conversations.leave(waiter.turn)
                waiter.admitted.set_result(None)
