"""One configured model: gets each prompt admitted, answered and counted, through any setbacks."""

import asyncio
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from baton.broker.calls import note_accrued
from baton.config.models import ModelSettings
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.engine import budgets
from baton.inference.backend import (
    Completion,
    Finish,
    Misconfigured,
    Outage,
    Overloaded,
    Prompt,
    Setback,
)
from baton.inference.metrics import Meter
from baton.inference.parsing.answers import read_answer, read_verbatim
from baton.inference.parsing.sieve import Habits
from baton.inference.relay import Relay
from baton.inference.scheduling.admission import Admission
from baton.inference.scheduling.concurrency import effort
from baton.inference.scheduling.endpoint import Endpoint, backoff_s
from baton.inference.scheduling.turns import Requester, Turn
from baton.inference.tokens import Tokens, count_tokens, estimate_unanswered
from baton.mesh.v1.inference_pb2 import GenerateResponse
from baton.v1.chat_pb2 import Usage
from baton.v1.task_pb2 import Error

_FIRST_GUESS_OUTPUT_TOKENS = 256.0


class Model:
    """A key of `models`, with its endpoints and the calls that wait for them."""

    def __init__(
        self,
        name: str,
        settings: ModelSettings,
        endpoints: Sequence[Endpoint],
        replicas: Callable[[], int],
    ) -> None:
        self.name = name
        self.settings = settings
        self.endpoints = endpoints
        self._replicas = replicas
        self._admission = Admission(endpoints, settings, replicas)
        self._usual_output_tokens = _FIRST_GUESS_OUTPUT_TOKENS
        self._habits = Habits(settings.model, may_be_alias=settings.backend == "openai")
        self.meter = Meter(name, settings, lambda: self._admission.waiting)
        for endpoint in endpoints:
            self.meter.watch(endpoint)

    async def generate(
        self, prompt: Prompt, requester: Requester, relay: Relay | None = None
    ) -> GenerateResponse:
        """The model's answer, however long throttling and outages delay it, within the limits.

        A failure is raised, unless tokens were billed: then it is in the response, beside them.
        """
        billed: list[Usage] = []  # No message yet: each takes a kilobyte, and many calls may wait.
        try:
            completion = await self._persist(prompt, requester, billed, relay)
        except BatonError as error:
            self.meter.failed.inc()
            reason = f"model {self.name!r}: {error.message}"
            if not billed:
                raise BatonError(error.code, reason, traceback=error.traceback) from None
            failure = Error(code=error.code, message=reason)
            return GenerateResponse(usage=_as_one_call(billed), error=failure)
        response = GenerateResponse(usage=_as_one_call(billed))
        if prompt.verbatim:
            response.MergeFrom(read_verbatim(prompt, completion))
        else:
            message, response.flaw = read_answer(prompt, completion)
            response.message.CopyFrom(message)
        self._habits.note(prompt, completion, response.message)
        response.message.echo_json = completion.echo_json
        response.sampled = not prompt.is_greedy or "temperature" in completion.dropped_params
        (self.meter.flawed if response.flaw else self.meter.answered).inc()
        return response

    async def close(self) -> None:
        await asyncio.gather(*(endpoint.close() for endpoint in self.endpoints))

    async def _persist(
        self, prompt: Prompt, requester: Requester, billed: list[Usage], relay: Relay | None
    ) -> Completion:
        clock = asyncio.get_running_loop().time
        first_setback_at = last_setback_at = math.inf
        strikes = 0
        while True:
            is_retry = first_setback_at < math.inf
            turn = Turn(prompt, requester, self._usual_output_tokens, is_retry=is_retry)
            async with requester.waiting():
                endpoint = await self._admission.acquire(turn)
            if endpoint is None:
                if error := self._explain_hopeless():
                    raise error
                continue
            if relay and relay.is_wanted:  # Decided only now, since a watcher may come late.
                relay.begins_in_reasoning = self._habits.begins_in_reasoning(prompt)
                prompt = replace(prompt, listener=relay)
            try:
                return await self._attempt(turn, endpoint, prompt, billed)
            except Misconfigured:
                continue  # Another endpoint may be right. If none is, admission says so.
            except Setback as setback:
                # A server that answers others and keeps failing on this prompt always will.
                if endpoint.answered_at > last_setback_at and not isinstance(setback, Overloaded):
                    strikes += 1
                last_setback_at = clock()
                first_setback_at = min(first_setback_at, last_setback_at)
                failing_for_s = last_setback_at - first_setback_at
                _check_may_retry(setback, failing_for_s, strikes)
            # Pausing outside the queue lets other calls show whether the endpoint is well.
            await asyncio.sleep(backoff_s(failing_for_s))

    async def _attempt(
        self, turn: Turn, endpoint: Endpoint, prompt: Prompt, billed: list[Usage]
    ) -> Completion:
        """Ask once, tell the endpoint how that went, and give its place back."""
        clock = asyncio.get_running_loop().time
        started_at, running, used_tokens = clock(), endpoint.running, 0.0
        unanswered = self.meter.price(
            estimate_unanswered(prompt, turn.read, self._usual_output_tokens)
        )
        note_accrued(_as_one_call([*billed, unanswered]))
        try:
            async with asyncio.timeout(limits.MAX_MODEL_CALL_S):
                completion = await endpoint.backend.generate(prompt)
            tokens = count_tokens(prompt, completion)
            billed.append(self.meter.charge(tokens))
            used_tokens = tokens.read + tokens.written
            _check_finish(prompt, completion)
        except Setback as setback:
            self.meter.count_setback(endpoint)
            endpoint.note_setback(setback, clock())
            raise
        except Misconfigured as problem:
            endpoint.note_misconfigured(problem, clock())
            raise
        except BatonError:
            endpoint.note_answer(clock())
            raise
        except TimeoutError:
            billed.append(self.meter.count(unanswered))
            reason = f"no answer in {limits.MAX_MODEL_CALL_S:.0f} s (MAX_MODEL_CALL_S)"
            raise BatonError(Code.TIMEOUT, reason) from None
        except asyncio.CancelledError:
            self.meter.count(unanswered)
            used_tokens = turn.tokens
            raise
        else:
            endpoint.note_answer(clock())
            if completion.finish is not Finish.GARBLED:  # Of that, nobody knows the size.
                self._learn(turn, endpoint, tokens, clock() - started_at, running)
                endpoint.conversations.note_answer(turn, completion, tokens, clock())
                endpoint.ask_cache_size(clock())
            return completion
        finally:
            note_accrued(_as_one_call(billed) if billed else None)
            self._admission.release(turn, endpoint, used_tokens - turn.tokens)

    def _learn(
        self, turn: Turn, endpoint: Endpoint, tokens: Tokens, seconds: float, running: int
    ) -> None:
        """Feed an answer, and the calls in flight at its start, to the search for the limit."""
        read, written, _ = tokens
        self._usual_output_tokens += (written - self._usual_output_tokens) / 10
        work = effort(max(read - endpoint.conversations.repeated(turn), 0), written)
        now = asyncio.get_running_loop().time()
        endpoint.limit.completed(now, seconds, work, (running, endpoint.running), self._replicas())
        self.meter.call_seconds.observe(seconds)

    def _explain_hopeless(self) -> BatonError | None:
        """None if a call that was still in flight has succeeded in the meantime."""
        endpoint = self.endpoints[0]
        match endpoint.hopeless:
            case Misconfigured() as problem:
                address = endpoint.address if self.settings.urls else ""
                return problem.as_error(f"models.{self.name}", address)
            case Setback() as setback:
                return _outage_too_long(setback)
        return None


def _as_one_call(billed: Sequence[Usage]) -> Usage:
    """However often it was sent."""
    usage = Usage(model_calls=1)
    for each in billed:
        budgets.add(usage, each)
    return usage


def _check_finish(prompt: Prompt, completion: Completion) -> None:
    if completion.finish is Finish.ABORTED:
        raise Outage("the server abandoned the answer")
    if completion.finish is Finish.PROMPT_CUT:
        raise BatonError(Code.CONTEXT_OVERFLOW, f"the prompt is too long: {completion.text}")
    is_refused = completion.finish is Finish.REFUSED and not prompt.verbatim
    if is_refused or completion.finish is Finish.REJECTED:
        raise BatonError(Code.MODEL_REFUSED, f"the model refused: {completion.text}")
    if completion.finish is Finish.GARBLED and prompt.verbatim and not completion.text:
        raise BatonError(Code.INVALID_OUTPUT, "the server could not parse what the model wrote")


def _check_may_retry(setback: Setback, failing_for_s: float, strikes: int) -> None:
    if failing_for_s >= limits.MAX_MODEL_OUTAGE_S:
        raise _outage_too_long(setback)
    if strikes >= limits.MAX_PROMPT_FAILURES:
        raise BatonError(
            Code.MODEL_REFUSED,
            f"the server failed on this prompt {strikes} times while it answered others "
            f"(MAX_PROMPT_FAILURES): {setback}",
        )


def _outage_too_long(setback: Setback) -> BatonError:
    return BatonError(
        Code.UNAVAILABLE,
        f"failing for over {limits.MAX_MODEL_OUTAGE_S:.0f} s (MAX_MODEL_OUTAGE_S): {setback}",
    )
