"""What a running function can ask for: steps, recorded values, and a model's next message."""

import time
from collections import Counter
from contextlib import nullcontext
from functools import partial

from baton.core import ids, jsonvalue
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.engine import calls, routing
from baton.engine.effects import Perform
from baton.engine.journal import Journal, Superseded
from baton.engine.outcomes import Outcome, Postponed, Produced, Report, TrailNote
from baton.engine.values import Blobs, encode, is_set
from baton.executor.functions.conversations import Conversations
from baton.executor.functions.drafts import Draft
from baton.executor.functions.endpoint import Answer
from baton.executor.functions.facilities import Facilities
from baton.executor.functions.journalling import Call, Calls
from baton.executor.functions.requests import Request
from baton.mesh.v1.baton_pb2 import HOP_KIND_WORK, Hop, Part, StepCall
from baton.mesh.v1.inference_pb2 import GenerateRequest, GenerateResponse
from baton.steps.shared.performing import Lookup
from baton.v1.chat_pb2 import Message
from baton.v1.event_pb2 import STEP_STATE_FAILED, STEP_STATE_VERIFIED, Event, Obtained
from baton.worker.context import HopContext


class Methods:
    """Each takes its key at once, and so in the order that the function asked."""

    def __init__(
        self, ctx: HopContext, journal: Journal, made: Calls, facilities: Facilities
    ) -> None:
        self._ctx, self._journal, self._calls = ctx, journal, made
        self._compiler, self._host = facilities.compiler, facilities.host
        self._secrets = facilities.secrets
        self._gists = Counter[bytes]()
        self._recording: dict[str, Lookup] = {}
        self._conversations = Conversations()
        self._last_step: Part | None = None

    async def is_verified(self, output: Json) -> bool:
        """Only the last step's own output can be, since nothing says where another is from."""
        last = self._last_step
        if last is None or last.state != STEP_STATE_VERIFIED:
            return False
        return jsonvalue.dumps(await self._ctx.load(last.output)) == jsonvalue.dumps(output)

    async def step(self, written: Json, folder: str = "") -> Json:
        request = Request(written, folder)
        call = self._journal.ask(self._compiler.digest(request))
        self._gists[gist := request.gist] += 1
        call.place = ids.digest(gist, self._gists[gist].to_bytes(8))
        part = await self._calls.outcome(call.key, partial(self._step, call, request))
        self._last_step = part
        return await self._ctx.load(part.output) if is_set(_passed(part).output) else None

    async def recall(self, request: str, surroundings: str) -> Json:
        """A recorded value's key, whether there is such a value, and the value."""
        key = self._journal.ask(ids.digest(b"record", request.encode())).key
        if key in self._journal:
            return key.hex(), True, await self._ctx.load((await self._calls.turns.of(key)).output)
        asked = key.hex(), surroundings
        lookup = await self._ctx.earlier_runs.look_up(self._ctx, asked, reads=True)
        self._recording[key.hex()] = lookup
        if lookup.earlier:
            return key.hex(), True, await self.keep(key.hex(), lookup.value)
        return key.hex(), False, None

    async def keep(self, key: str, value: Json) -> Json:
        lookup = self._recording.pop(key)

        async def prepare() -> Call:
            blobs, notes = Blobs(), []
            outcome = Produced(blobs.wrap_json(value, "what ctx.record was given"))
            if lookup.identity and self._secrets.hide_in_result(value) == value:
                notes.append(TrailNote(lookup.marking(Event(obtained=Obtained())), outcome.output))
            report = Report(outcome, time.time(), notes=notes, blobs=blobs)
            return Call(partial(self._write, bytes.fromhex(key), report))

        await self._calls.outcome(bytes.fromhex(key), prepare)
        return value

    def generate(self, request: GenerateRequest, digest: bytes, stream: bool) -> Answer:
        call = self._journal.ask(digest)
        key, draft = call.key, Draft()

        async def prepare() -> Call:
            make = partial(self._generate, call, request, draft if stream else None)
            return Call(make, is_overheard=draft.has_begun)

        async def answer() -> GenerateResponse:
            part = _passed(await self._calls.outcome(key, prepare))
            response = GenerateResponse.FromString(await self._ctx.read(part.output))
            self._conversations.remember(self._id_of(key), request.messages, response.message)
            return response

        return Answer(self._id_of(key), self._calls.spawn(answer()), draft)

    async def _step(self, call: StepCall, request: Request) -> Call:
        text, given = request.lifted()
        plan, may_act = await self._compiler.compile(self._ctx, request, text)
        blobs, key, call.effect = Blobs(), call.key, request.label if may_act else ""
        values = blobs.wrap(plan), blobs.wrap(encode(given, "what the step was given"))

        async def make() -> None:
            asked: list[tuple[list[Message], Message]] = []
            step = routing.StepRequest(call, *values, blobs, self._clock_s())
            procedure = calls.start_step(self._journal, step, time.time(), self._ctx.flows)
            await self._host.run(
                self._ctx.header, procedure, lambda report: asked.extend(self._abridge(key, report))
            )
            for prompt, reply in asked if key in self._journal else ():
                self._conversations.remember(self._id_of(key), prompt, reply)

        return Call(make, call.effect)

    async def _generate(self, call: StepCall, given: GenerateRequest, draft: Draft | None) -> None:
        request, reply = GenerateRequest(), Message()
        request.CopyFrom(given)
        self._conversations.restore_echoes(request.messages)

        async def ask(ctx: HopContext) -> Outcome:
            async with draft.overhearing(ctx) if draft else nullcontext():
                response = await ctx.generate(request, "client", overheard=bool(draft))
            reply.CopyFrom(response.message)
            return Produced(ctx.store_bytes(response.SerializeToString()))

        state, node = self._journal.record.state, self._ctx.hop.node
        hop_id = routing.call_id(state.nodes[node], call.key)
        hop = Hop(
            id=hop_id, kind=HOP_KIND_WORK, node=node, call=call.repeats, clock_s=self._clock_s()
        )
        report = await self._host.perform(Perform(state, hop, self._ctx.flows.large), ask)
        if not isinstance(report.outcome, Postponed):
            self._abridge(call.key, report)
            await self._write(call.key, report)
            if draft and not draft.leads_to(reply):
                raise Superseded  # By a replay, which sees only what the journal has.

    async def _write(self, key: bytes, report: Report) -> None:
        await self._host.run(
            self._ctx.header, calls.write(self._journal, key, report, self._clock_s())
        )

    def _abridge(self, key: bytes, report: Report) -> list[tuple[list[Message], Message]]:
        """Shorten the call's own request in the trail. Gives it whole, with its reply."""
        for event, _ in report.notes:
            if (called := event.model_called).purpose in ("step", "client"):
                whole = list(called.prompt)
                called.id = self._id_of(key)
                self._conversations.abridge(called)
                return [(whole, called.reply)]
        return []

    def _id_of(self, key: bytes) -> str:
        """Unique in the task, where samples and items of one function have the same keys."""
        return routing.call_id(self._ctx.node, key)[:8].hex()

    def _clock_s(self) -> float:
        return self._ctx.hop.clock_s + self._ctx.clock.seconds


def _passed(part: Part) -> Part:
    if part.state == STEP_STATE_FAILED:
        error = part.error
        raise BatonError(Code.parse(error.code), error.message, traceback=error.traceback)
    return part
