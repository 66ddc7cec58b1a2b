"""Finding a hop's calls among those that earlier runs of its row made.

A call has two names. Its *exact* one holds its attempt and the checks around it, so an unchanged
step is replayed as it went, rejected answers and all. Its *gist* holds neither, and finds the last
usable answer. A first attempt falls back on that, so changed checks meet the kept output first.

Both say where the call is made: the steps, items, samples and rounds above it. So calls that ask
the same each keep an answer of their own.
"""

from collections import Counter
from fnmatch import fnmatchcase
from typing import NamedTuple, Protocol

from cachetools import LRUCache

from baton.core import ids, limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.engine.flow import Flows
from baton.engine.tree import ROOT, lineage
from baton.engine.values import is_set
from baton.mesh.v1.baton_pb2 import HOP_KIND_CALL, Hop, Kept, Node, State, Value
from baton.steps import Program
from baton.steps.shared.performing import Lookup
from baton.v1.event_pb2 import CallIdentity, Event

_CAN_REJECT = {"checks", "extract", "output_schema", "timeout"}


class Values(Protocol):
    async def read(self, value: Value) -> bytes: ...
    async def load(self, value: Value) -> Json: ...


class _Index(NamedTuple):
    kept: Kept
    calls: dict[str, Event]
    """By either name."""
    size_bytes: int


class _Place(NamedTuple):
    where: bytes
    attempts: bytes
    """The attempt of each step around the call, and what can reject it."""
    is_first: bool


_indexes = LRUCache[bytes, _Index](4 * limits.MAX_REUSED_BYTES, lambda index: index.size_bytes)


class EarlierRuns:
    """As one hop sees them."""

    def __init__(self, state: State, hop: Hop, flows: Flows[Program]) -> None:
        self._state, self._hop, self._flows = state, hop, flows
        self._times_asked: Counter[bytes] | None = None
        self._place: _Place | None = None

    async def look_up(
        self,
        values: Values,
        asked: Json,
        gist: Json = None,
        *,
        reads: bool = False,
        consents: bool = False,
    ) -> Lookup:
        """`gist` is what a first attempt would ask, if that differs.

        If the task may cause side effects that those runs did not, it reuses nothing that
        `consents` to them, and nothing that `reads` after one.
        """
        if not self._state.header.HasField("kept"):
            return Lookup()
        self._times_asked = self._times_asked or Counter()
        self._times_asked[request := ids.digest_json(asked)] += 1
        times = self._times_asked[request].to_bytes(8)
        place = self._place = self._place or await self._locate(values)
        loosely = request if gist is None else ids.digest_json(gist)
        identity = CallIdentity(
            exact=ids.digest(place.where, request, times, place.attempts).hex(),
            gist=ids.digest(place.where, loosely, times).hex(),
        )
        kept, calls, _ = await self._index(values)
        if kept.may_act and (consents or (reads and self._state.nodes[ROOT].acted)):
            return Lookup(identity)
        fallback = calls.get(identity.gist) if place.is_first else None
        return Lookup(identity, calls.get(identity.exact, fallback))

    async def refuse_to_repeat(self, values: Values, tool: str, arguments_json: str) -> None:
        """For a call with side effects that cannot be reused. Raises WOULD_REPEAT."""
        if not is_set(self._state.header.kept):
            return
        kept = (await self._index(values)).kept
        if any(fnmatchcase(tool, glob) for glob in kept.barred):
            cause = "has run before and left no result of the same call"
        elif ids.tool_call_key(tool, arguments_json) in kept.made_before_edit:
            cause = "made the same call before it was edited"
        else:
            return
        raise BatonError(
            Code.WOULD_REPEAT,
            f"{tool} has side effects and was not called, since this row {cause}. To run the row "
            f"again, side effects included: baton retry {self._state.header.batch_id}",
        )

    async def _index(self, values: Values) -> _Index:
        value = self._state.header.kept
        if value.digest in _indexes:
            return _indexes[value.digest]
        kept = Kept.FromString(await values.read(value) if is_set(value) else b"")
        oldest_first = reversed(kept.calls)
        calls = {name: e for e in oldest_first for name in (e.identity.exact, e.identity.gist)}
        index = _Index(kept, calls, value.size)
        if value.size:
            _indexes[value.digest] = index
        return index

    async def _locate(self, values: Values) -> _Place:
        state, hop = self._state, self._hop
        own = state.nodes[hop.node]
        # One turn's tool calls can be just like another's. Its model calls cannot.
        where: list[Json] = [hop.kind, hop.call, own.attempt.turns * (hop.kind == HOP_KIND_CALL)]
        retries, rules, child = [], [], None
        for _, node in lineage(state, hop.node):
            if node.HasField("attempt") or child is None:
                where.append([node.step, node.sample, node.round])
            if node.HasField("attempt"):
                retries.append(node.attempt.number - 1)
                rules.append(self._rules_of(node))
            elif node.HasField("run"):
                where.append(node.run.call.place.hex())
                retries.append(node.run.revision)
            elif child is not None and is_set(node.fan.items):
                # Not by its index, so that it can move in its list.
                items = await values.load(node.fan.items)
                where.append([item := items[child.item], items[: child.item].count(item)])
            child = node
        return _Place(ids.digest_json(where), ids.digest_json([retries, rules]), not any(retries))

    def _rules_of(self, node: Node) -> str:
        step = self._flows.of(self._state, self._state.nodes[node.scope]).plan.steps[node.step]
        return step.model_dump_json(include=_CAN_REJECT, exclude_defaults=True)
