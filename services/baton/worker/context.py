"""What a hop does besides reading and storing values: its calls, its trail and its report."""

import asyncio
import os
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from baton.broker.mesh import Mesh
from baton.broker.methods import EMBED, GENERATE, Method, Request, Response
from baton.broker.tasks.pauses import BatchName, Paused
from baton.core import ids, jsonvalue, limits
from baton.core.errors import BatonError, Code
from baton.core.ids import DEFAULT_MODEL
from baton.core.jsonvalue import Json
from baton.engine import budgets
from baton.engine.effects import Perform
from baton.engine.journal import Journal
from baton.engine.outcomes import Intends, Outcome, Postponed, Report, TrailNote, WorkspaceChange
from baton.engine.spending import Spending
from baton.engine.tree import lineage
from baton.mesh.v1.baton_pb2 import HOP_KIND_CALL, HOP_KIND_WORK, Value
from baton.mesh.v1.call_pb2 import Origin
from baton.mesh.v1.inference_pb2 import EmbedRequest, GenerateRequest, GenerateResponse
from baton.mesh.v1.live_pb2 import Label
from baton.steps.shared.performing import Lookup
from baton.v1.chat_pb2 import Message, Usage
from baton.v1.delta_pb2 import Delta
from baton.v1.event_pb2 import Event, ModelCalled, Obtained
from baton.worker.clock import Clock
from baton.worker.labels import label_of
from baton.worker.naps import Nap, current_nap
from baton.worker.reuse import EarlierRuns
from baton.worker.setting import HopSetting
from baton.worker.slots import SharingIfSlow

_WORD_OF_A_PAUSE_S = 0.25
"""Inference may have heard of it before this process."""


class HopContext(HopSetting):
    """Nothing done through a context counts until its report is committed."""

    def __init__(self, mesh: Mesh, order: Perform) -> None:
        super().__init__(mesh, order)
        self.claimed = order.claimed
        self.acted = False
        """To be set once a tool with side effects has succeeded."""
        self.workspace: WorkspaceChange | None = None
        self.clock = Clock()
        self.revision = order.revision
        self.journal: Journal | None = None
        """For a function's run, to be set once it begins."""
        self.scores: Mapping[str, float] | None = None
        self.earlier_runs = EarlierRuns(order.state, order.hop, self.flows)
        self.models_asked: list[str] = []
        """One for each call so far, reused or not."""
        self._calls_begun = 0
        self._notes: list[TrailNote] = []
        self._usage: Usage | None = None
        self._taken: Usage | None = None

    @property
    def notes(self) -> Sequence[TrailNote]:
        """What has been added to the trail so far."""
        return self._notes

    def note(self, event: Event, value: Value | None = None) -> None:
        """Add an event to the trail."""
        self._notes.append(TrailNote(event, value))

    async def look_up(self, asked: Json, gist: Json = None, *, consents: bool = False) -> Lookup:
        """See `EarlierRuns.look_up`."""
        return await self.earlier_runs.look_up(self, asked, gist, consents=consents)

    def note_obtained(self, lookup: Lookup, value: Json) -> None:
        """Put a step's own value in the trail, if a later run could reuse it."""
        if lookup.identity:
            event = lookup.marking(Event(obtained=Obtained()))
            self.note(event, self.store(value, "the step's output"))

    async def call(
        self,
        method: Method[Request, Response],
        request: Request,
        *,
        wait_for_ready: bool = True,
    ) -> Response:
        """Call inference or memory on the task's behalf."""
        origin = self._origin()
        return await self.mesh.call(
            method, request, origin, key=self.hop.id, wait_for_ready=wait_for_ready
        )

    def _origin(self, label: Label | None = None) -> Origin:
        header = self.header
        return Origin(
            tenant=header.tenant,
            task_key=header.key,
            hop=self.hop.id,
            task_id=header.task_id,
            batch=bool(header.batch_id),
            batch_id=header.batch_id,
            submitted_at=header.submitted_at,
            label=label,
        )

    async def embed(self, texts: Sequence[str]) -> list[Sequence[float]]:
        response = await self.call(EMBED, EmbedRequest(texts=texts))
        return [memoryview(vector).cast("f").tolist() for vector in response.vectors]

    def model_for(self, name: str) -> str:
        """The model that answers to a name in this task."""
        is_default = name in ("", DEFAULT_MODEL)
        return (self.header.model or DEFAULT_MODEL) if is_default else name

    async def generate(
        self,
        request: GenerateRequest,
        purpose: str,
        *,
        speaker: str = "",
        recorded: int = 0,
        gist: Callable[[], GenerateRequest] | None = None,
        overheard: bool = False,
    ) -> GenerateResponse:
        """Ask a model, unless an earlier run has. The trail has the first `recorded` messages."""
        request.model = self.model_for(request.model)
        began_s, lookup = self.clock.seconds, Lookup()
        if self.header.HasField("kept"):
            asked = [purpose, speaker, _digest(request)]
            lookup = await self.look_up(
                [*asked, request.repeats], _digest(gist()) if gist else asked
            )
            if request.repeats and not lookup.is_exact:  # The gist's answer may be another call's.
                lookup = Lookup(lookup.identity)
        model = lookup.earlier.model_called.model if lookup.earlier else request.model
        self.models_asked.append(model)
        about = Delta(model=model, purpose=purpose, speaker=speaker)
        count = partial(self._count_call, request, about, recorded, began_s)
        if lookup.earlier:
            response = _reused(lookup.earlier)
        else:
            label = label_of(self, len(self.models_asked), about, overheard=overheard)
            response = await self._ask(
                request, label, lambda usage: self.note(count(GenerateResponse(usage=usage)))
            )
        event = count(response)
        if response.HasField("error"):
            self.note(event)
            raise BatonError(Code.parse(response.error.code), response.error.message)
        self.note(lookup.marking(event, ids.model_callee(model), usable=not response.flaw))
        return response

    def _count_call(
        self,
        request: GenerateRequest,
        about: Delta,
        recorded: int,
        began_s: float,
        response: GenerateResponse,
    ) -> Event:
        """Add it to the usage, and give its event for the trail."""
        self._usage = self._usage or Usage()
        budgets.add(self._usage, response.usage)
        called = ModelCalled(
            model=about.model,
            purpose=about.purpose,
            speaker=about.speaker,
            prompt=request.messages[recorded:],
            continued=recorded > 0,
            reply=response.message,
            usage=response.usage,
            tools_json="" if recorded else _tools_json(request),
            flaw=response.flaw,
            finish_reason=response.finish_reason,
            refusal=response.refusal,
        )
        return Event(model_called=called, duration_s=self.clock.seconds - began_s)

    async def _ask(
        self, request: GenerateRequest, label: Label, if_cancelled: Callable[[Usage], None]
    ) -> GenerateResponse:
        """Within the budget."""
        self._usage = self._usage or Usage()
        used = Usage()
        for part in (self.state.usage, self._taken or Usage(), self._usage):
            budgets.add(used, part)
        used.model_calls = self.state.usage.model_calls + self._calls_begun
        if refusal := budgets.exhausted(self.header.budget, used, wants_more=True):
            raise BatonError(Code.BUDGET_EXCEEDED, refusal)
        if self.header.budget.cost:
            self._require_price(request.model)
        request.variant = self._variant(len(self.models_asked) - 1)
        request.position, request.fresh = self._position(), self.header.fresh
        self._calls_begun += 1
        origin, key, posted = self._origin(label), self.hop.id, None
        if nap := self._own_nap():
            if posted := nap.posted:
                self.clock.add(nap.seconds)
            elif self.hop.kind == HOP_KIND_WORK and self.time_left() is None:
                raise nap.begin(await self.mesh.post(GENERATE, request, origin, key))
        while True:
            with SharingIfSlow():
                response = await self.mesh.call(
                    GENERATE, request, origin, key=key, posted=posted, if_cancelled=if_cancelled
                )
            if not response.withdrawn:
                return response
            posted = None
            await self._sit_out_pause()

    def _own_nap(self) -> Nap | None:
        """Only a hop's first call can have one."""
        nap = current_nap.get()
        return nap if nap and nap.hop == self.hop.id and self._calls_begun <= 1 else None

    async def generate_usable(
        self, request: GenerateRequest, purpose: str, *, speaker: str = "", recorded: int = 0
    ) -> Message:
        """Ask again if the answer is unusable, for callers that have no attempts of their own."""
        for _ in range(limits.MAX_UNUSABLE_ANSWERS):
            response = await self.generate(request, purpose, speaker=speaker, recorded=recorded)
            if not response.flaw:
                return response.message
            request.repeats += 1
        message = f"the model {request.model} gave no usable answer: {response.flaw}"
        raise BatonError(Code.INVALID_OUTPUT, message)

    def take_spending(self) -> Spending:
        """What has been spent so far, for the caller to commit. The report will leave it out."""
        usage, self._usage = self._usage or Usage(), Usage()
        self._taken = self._taken or Usage()
        budgets.add(self._taken, usage)
        events = [event for event, value in self._notes if value is None]
        self._notes = [note for note in self._notes if note.value is not None]
        return Spending(os.urandom(8).hex(), usage, events, time.time())

    def raise_if_paused(self) -> None:
        """A call that has been claimed, or napped through, is already under way."""
        if (self.header.tenant, self.header.batch_id) in self.mesh.pauses and not self.claimed:
            nap = self._own_nap()
            if not (nap and nap.posted):
                raise Paused

    async def _sit_out_pause(self) -> None:
        """Give up the hop if that loses nothing. Otherwise, keep it until the batch is resumed."""
        if self._calls_begun == 1 and self.hop.kind != HOP_KIND_CALL:
            raise Paused
        with self.clock.stopped():
            await asyncio.sleep(_WORD_OF_A_PAUSE_S)
            await self.mesh.pauses.resumed(BatchName(self.header.tenant, self.header.batch_id))

    def report(self, outcome: Outcome | Intends | Postponed) -> Report:
        worked_s = self.clock.seconds
        report = Report(
            outcome, time.time(), worked_s, self._usage, self._notes, self._blobs, self.acted
        )
        report.workspace = self.workspace
        if self.journal:
            report.claim, report.latest = self.journal.token, self.journal.record
            report.scores = self.scores
        return report

    def _require_price(self, name: str) -> None:
        """A model with a key is probably paid for, and would spend past the budget unseen."""
        model = self.mesh.settings.models.get(name)
        if model and model.api_key_env and not model.is_priced:
            raise BatonError(
                Code.INVALID_CONFIG,
                f"budget.cost cannot limit a model with no price. Set models.{name}."
                "price_per_million_tokens, to {input: 0, output: 0} if it is free",
            )

    def _variant(self, earlier_calls: int) -> str:
        """What sets a call apart from equal ones that must not share its answer, if anything."""
        counts = [earlier_calls]
        for _, node in lineage(self.state, self.hop.node):
            counts += node.sample, max(node.attempt.number - 1, 0), node.run.revision
            counts += [node.loop.round] if node.HasField("loop") else []
            counts += [node.run.call.repeats] if node.run.HasField("call") else []
        counts += [self.hop.call] if self.node.HasField("function") else []
        return _dotted(counts) + (f" trial {self.header.trial}" if self.header.trial else "")

    def _position(self) -> str:
        items = (node.item for _, node in lineage(self.state, self.hop.node))
        return _dotted([self.header.row, *items])


def _digest(request: GenerateRequest) -> str:
    """Of what it asks, and not of who asks or how often."""
    asked = GenerateRequest()
    asked.CopyFrom(request)
    asked.variant, asked.position, asked.fresh, asked.repeats = "", "", False, 0
    return ids.digest(asked.SerializeToString(deterministic=True)).hex()


def _reused(event: Event) -> GenerateResponse:
    called = event.model_called
    return GenerateResponse(
        message=called.reply,
        usage=Usage(reused_calls=1),
        flaw=called.flaw,
        finish_reason=called.finish_reason,
        refusal=called.refusal,
    )


def _dotted(counts: list[int]) -> str:
    return ".".join(map(str, counts)) if any(counts) else ""


def _tools_json(request: GenerateRequest) -> str:
    tools = [
        {
            "name": tool.name,
            "description": tool.description,
            "parameters": jsonvalue.loads(tool.parameters_json or "{}"),
        }
        for tool in request.tools
    ]
    return jsonvalue.dumps(tools) if tools else ""
