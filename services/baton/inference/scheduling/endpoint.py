"""One server of a model: how many calls it may have, and whether it is fit to take any."""

import asyncio
import math

import structlog

from baton.core import limits
from baton.inference.backend import (
    Backend,
    Misconfigured,
    Overloaded,
    Setback,
    TellsCacheSize,
    Unreachable,
)
from baton.inference.credentials import without_secrets
from baton.inference.scheduling.concurrency import AdaptiveLimit
from baton.inference.scheduling.conversations import Conversations

log = structlog.get_logger()

_SETBACKS_UNTIL_UNHEALTHY = 3
_MIN_BACKOFF_S, _MAX_BACKOFF_S = 0.05, 5.0
# For this long, calls fail at once on a wrong setting instead of each finding out for itself.
_MISCONFIGURED_REST_S = 2.0
_SYMPTOMS: dict[type[Setback], str] = {
    Unreachable: "cannot be reached",
    Overloaded: "says that it is too busy",
}
# A server is asked for its cache's size once so many turns have not said what was cached.
_UNREPORTED_TURNS = 8
_CACHE_SIZE_KEPT_S = 600.0


def backoff_s(failing_for_s: float) -> float:
    """A pause that grows with the length of the trouble, not with how many calls ran into it."""
    return min(max(failing_for_s / 4, _MIN_BACKOFF_S), _MAX_BACKOFF_S)


class Endpoint:
    """A healthy endpoint takes calls up to its limit; an unhealthy one, a probe now and then."""

    def __init__(self, backend: Backend, url: str, cap: int | None) -> None:
        self.backend = backend
        self.url = url
        self.address = without_secrets(url)
        self.limit = AdaptiveLimit(cap or limits.MAX_MODEL_CONCURRENCY)
        self.conversations = Conversations()
        self.running = 0
        self.started_at = -math.inf
        """When it last took a call."""
        self.answered_at = -math.inf
        self.resting_until = -math.inf
        self.hopeless: Misconfigured | Setback | None = None
        """Why waiting for it is pointless, if it is."""
        self.was_reached = False
        """Whether the address is known to be right, so that silence there is an outage."""
        self._cap = cap
        self._setbacks = 0
        self._symptom = ""
        self._failing_since = math.inf
        self._cache_size: int | None = None
        self._asking: asyncio.Task[None] | None = None
        self._ask_at = -math.inf

    @property
    def healthy(self) -> bool:
        return self._setbacks < _SETBACKS_UNTIL_UNHEALTHY

    def trouble(self, now: float) -> str:
        """Why calls wait for it, if they do. Not in its own words, which may quote a prompt."""
        is_tried = self.running or now < self.resting_until + _MAX_BACKOFF_S
        is_awaited = is_tried and not (self.healthy or self.hopeless)
        return (
            f"its server at {self.address} {self._symptom}" if is_awaited and self._symptom else ""
        )

    def share_among(self, replicas: int) -> None:
        """Take this replica's part of the cap. It needs one place at least to do any work."""
        self.limit.begin_among(replicas)
        if self._cap:
            self.limit.set_ceiling(max(self._cap // replicas, 1))
        self.conversations.budget.declared_size = self._cache_size and self._cache_size / replicas

    def reconcile_limits(self) -> None:
        """Tell the limits on calls and on conversations what each needs to know of the other."""
        budget = self.conversations.budget
        budget.server_is_full = self.limit.server_is_full
        self.limit.cache_will_bound = budget.is_hitting
        self.limit.make_room_for(self.conversations.seated if budget.tokens else 0)

    def ask_cache_size(self, now: float) -> None:
        """In the background, if conversations need to know, and it has not been asked lately."""

        async def ask(backend: TellsCacheSize) -> None:
            self._cache_size = await backend.cache_size() or self._cache_size

        if now >= self._ask_at and self.conversations.budget.unreported >= _UNREPORTED_TURNS:
            self._ask_at = now + _CACHE_SIZE_KEPT_S
            if isinstance(self.backend, TellsCacheSize):
                self._asking = asyncio.create_task(ask(self.backend))

    async def close(self) -> None:
        if self._asking:
            self._asking.cancel()
            await asyncio.wait([self._asking])
        await self.backend.close()

    def has_room(self, now: float) -> bool:
        return now >= self.resting_until and self.running < self.limit.value

    def start(self, now: float) -> None:
        self.running += 1
        self.started_at = now
        if not self.healthy:
            self.hopeless = None
            self._rest(now, backoff_s(now - self._failing_since))

    def note_answer(self, now: float) -> None:
        """It dealt with a prompt, if only by refusing that one."""
        if not self.healthy:
            log.info("model endpoint recovered", endpoint=self.address)
        self.answered_at = now
        self.hopeless = None
        self.was_reached = True
        self._setbacks = 0
        self._failing_since = math.inf

    def note_setback(self, setback: Setback, now: float) -> None:
        was_healthy = self.healthy
        self._symptom = _SYMPTOMS.get(type(setback), "fails every request")
        self._failing_since = min(self._failing_since, now)
        failing_for_s = now - self._failing_since
        if isinstance(setback, Unreachable):
            self._setbacks += _SETBACKS_UNTIL_UNHEALTHY
        else:
            self._setbacks += 1
            self.was_reached = True
        if isinstance(setback, Overloaded):
            self.limit.overloaded(self.running)
        if setback.retry_after_s:
            self._rest(now, min(setback.retry_after_s, limits.MAX_RETRY_AFTER_S))
        if not self.healthy:
            self._rest(now, backoff_s(failing_for_s))
            # Being throttled is routine, and stays out of the user's terminal.
            if was_healthy and not isinstance(setback, Overloaded):
                log.warning("model endpoint failing", endpoint=self.address, reason=str(setback))
        if not self.was_reached and failing_for_s >= limits.MODEL_FIRST_ANSWER_S:
            self.note_misconfigured(Misconfigured("url", f"it has never answered: {setback}"), now)
        elif failing_for_s >= limits.MAX_MODEL_OUTAGE_S:
            self.hopeless = setback

    def note_misconfigured(self, problem: Misconfigured, now: float) -> None:
        self.hopeless = problem
        self._setbacks += _SETBACKS_UNTIL_UNHEALTHY
        self._failing_since = min(self._failing_since, now)
        self._rest(now, _MISCONFIGURED_REST_S)

    def _rest(self, now: float, seconds: float) -> None:
        self.resting_until = max(self.resting_until, now + seconds)
