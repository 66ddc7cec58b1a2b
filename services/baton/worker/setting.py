"""Where a hop stands in its task: its step, its limits, and the values that it reads and stores."""

import re

from cachetools import LRUCache

from baton.broker.bus import retrying
from baton.broker.mesh import Mesh
from baton.core import ids, jsonvalue, limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.engine import budgets
from baton.engine.effects import Perform
from baton.engine.flow import Flows, Reads
from baton.engine.tree import ROOT, is_by_planner, lineage, path_of
from baton.engine.values import Blobs, encode, is_set
from baton.mesh.v1.baton_pb2 import HOP_KIND_FINISH, Node, Value
from baton.steps import Program, Step, program_of
from baton.steps.shared.performing import NO_TRANSCRIPT

# Parsing a large list again for each of its items would take quadratic time.
_parsed = LRUCache[bytes, tuple[Json, int]](
    limits.MAX_TRANSCRIPT_BYTES, getsizeof=lambda hit: hit[1]
)


class HopSetting:
    """A hop that is about to be performed, and the state that it works from."""

    def __init__(self, mesh: Mesh, order: Perform) -> None:
        self.mesh = mesh
        self.state = order.state
        self.header = order.state.header
        self.hop = order.hop
        self.node = order.state.nodes[order.hop.node]
        self.flows = Flows(program_of, order.values)
        self._program: Program | None = None
        self._stored: tuple[Json, Value] | None = None
        self._blobs = Blobs()

    @property
    def path(self) -> str:
        return path_of(self.state, self.node)

    @property
    def author(self) -> str:
        """Who wrote the step."""
        return "planner" if is_by_planner(self.state, self.node) else "user"

    @property
    def program(self) -> Program:
        """The plan that holds the step."""
        if self._program is None:
            self._program = self.program_in(self.state.nodes[self.node.scope])
        return self._program

    @property
    def step(self) -> Step:
        return self.program.plan.steps[self.node.step]

    def program_in(self, scope: Node) -> Program:
        """The plan of this hop's node or of one around it."""
        return self.flows.of(self.state, scope)

    def seed(self) -> bytes:
        """What the step's draws follow from. A row's is the same in every task that it has."""
        header = self.header
        which = f"{header.occurrence} {header.trial}" if header.batch_id else header.task_id
        content = (header.input.data or header.input.digest) + header.series.encode()
        # A function's calls are known by what they ask, since their order may vary.
        calls = (node.run.call.place for _, node in lineage(self.state, self.hop.node))
        path = re.sub(r":\d+", "", self.path)
        return ids.digest(content, which.encode(), path.encode(), b"".join(calls))

    def time_left(self) -> tuple[float, BatonError] | None:
        """The seconds until the nearest time limit, and the error of passing it."""
        left = []
        if limit_s := self.header.budget.time_s:
            error = BatonError(Code.BUDGET_EXCEEDED, budgets.refusal("time", limit_s))
            left.append((limit_s - self.hop.clock_s, error))
        for _, node in lineage(self.state, self.hop.node):
            step = self._step_at(node) if node.HasField("attempt") else None
            if step and step.timeout and not step.keeps_own_time:
                error = BatonError(Code.TIMEOUT, f"it passed its timeout of {step.timeout:g} s")
                left.append((step.timeout - (self.hop.clock_s - node.attempt.started_s), error))
        return min(left, key=lambda limit: limit[0]) if left else None

    async def read(self, value: Value) -> bytes:
        """A value's bytes."""
        at_hand = value.data or self.flows.large.get(value.digest)
        return at_hand or await retrying(self.mesh.values.get, self.header.run, value)

    async def load(self, value: Value) -> Json:
        """A value's data. It may be shared with other hops, so it must not be changed."""
        if not value.size:
            return jsonvalue.loads(value.data)
        hit = _parsed.get(value.digest)
        if hit is None:
            hit = jsonvalue.loads(await self.read(value)), value.size
            _parsed[value.digest] = hit
        return hit[0]

    def store(self, data: Json, what: str) -> Value:
        """The data as a value that an outcome can hold. `what` names it in an error."""
        if self._stored is None or self._stored[0] is not data:  # A tool's result is an output too.
            self._stored = data, self._blobs.wrap_json(data, what)
        return self._stored[1]

    def store_transcript(self, transcript: Json) -> Value:
        """Like `store`, with room for a large prompt or call and a large answer together."""
        return self._blobs.wrap(
            encode(transcript, "the step's transcript", limit="MAX_TRANSCRIPT_BYTES")
        )

    def store_bytes(self, data: bytes, inline_bytes: int = limits.INLINE_VALUE_BYTES) -> Value:
        return self._blobs.wrap(data, inline_bytes)

    async def variables(self) -> dict[str, Json]:
        """What the step's templates, expressions and code see: only what they refer to."""
        scope = self.state.nodes[self.node.scope]
        return await self.variables_in(scope, self.program.reads[self.node.step])

    async def variables_in(self, scope: Node, reads: Reads) -> dict[str, Json]:
        """The values that `reads` names, as that scope sees them. A skipped step's is null."""
        state, steps, transcripts = self.state, {}, {}
        for name in reads.steps:
            outputs = self.flows.owner_of(state, scope, name).run.outputs
            steps[name] = await self.load(outputs[name]) if name in outputs else None
        for name in reads.transcripts:
            kept = self.flows.owner_of(state, scope, name).run.trails
            transcripts[name] = await self.load(kept[name]) if name in kept else dict(NO_TRANSCRIPT)
        variables = {"steps": steps, "trail": transcripts}
        if reads.input:
            variables["input"] = await self.input()
        if is_set(scope.run.goal):
            variables["goal"] = await self.load(scope.run.goal)
        if is_set(scope.run.given):
            variables["given"] = await self.load(scope.run.given)
        if self.node.parent != ROOT or self.node.HasField("loop"):
            variables |= await self._positions()
        return variables

    async def input(self) -> Json:
        """That of the nearest workflow."""
        inputs = (node.run.input for _, node in lineage(self.state, self.hop.node))
        return await self.load(next(filter(is_set, inputs), self.header.input))

    async def _positions(self) -> dict[str, Json]:
        """The nearest item, sample and round, looking outwards through groups."""
        found: dict[str, Json] = {}
        child: Node | None = None
        is_finishing = self.hop.kind == HOP_KIND_FINISH
        for _, node in lineage(self.state, self.hop.node):
            if (
                node.HasField("run")
                and (child is not None or is_finishing)
                and (not node.run.nested or is_set(node.run.input))
            ):
                break
            if node.HasField("loop") and "round" not in found:
                previous = node.loop.previous
                found["round"] = node.loop.round
                found["previous"] = await self.load(previous) if is_set(previous) else None
            elif child is not None and is_set(node.fan.items) and "item" not in found:
                found["item"] = (await self.load(node.fan.items))[child.item]
            elif child is not None and node.HasField("fan") and not is_set(node.fan.items):
                found.setdefault("sample", child.sample)
            child = node
        return found

    def _step_at(self, node: Node) -> Step:
        if node.scope == self.node.scope:
            return self.program.plan.steps[node.step]
        return self.program_in(self.state.nodes[node.scope]).plan.steps[node.step]
