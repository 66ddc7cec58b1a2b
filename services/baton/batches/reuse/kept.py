"""What a row's task is handed from the row's earlier runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.batches.bases import stood_on
from baton.batches.reuse.forecast import Forecast, Work
from baton.batches.reuse.relatives import Family
from baton.batches.reuse.twins import Page, Run, forerunners_of, twins_of
from baton.batches.tally import Tally
from baton.core import ids, limits
from baton.mesh.v1.baton_pb2 import Kept
from baton.records.tables.tasks import trails
from baton.records.trail_rows import unpack
from baton.tools.catalogue import ToolCatalogue
from baton.tools.history import ToolHistory
from baton.v1.event_pb2 import Event


class Keeper:
    """For the rows of one release, which must have been stamped with their basis.

    Then of two batches that start twins at the same moment, at least one sees the other's.
    """

    def __init__(self, tally: Tally, family: Family, work: Work, tools: ToolCatalogue) -> None:
        self._tally, self._family, self._work, self._tools = tally, family, work, tools
        self._acting: dict[int, frozenset[str]] = {}
        self._history: ToolHistory | None = None

    @property
    def has_relatives(self) -> bool:
        return bool(self._family.members)

    async def read(self, connection: AsyncConnection, task_ids: Sequence[str]) -> dict[str, bytes]:
        """A serialized Kept for each of the rows that has run before."""
        page = await Page.of(connection, self._tally, task_ids)
        twins = await twins_of(connection, self._family, page)
        forerunners = await forerunners_of(connection, self._family, page)
        same = {task_id: self._most_useful(runs) for task_id, runs in twins.items()}
        edited = {task_id: self._most_useful(runs) for task_id, runs in forerunners.items()}
        spans = await _read_trails(connection, [*chain(*same.values(), *edited.values())])
        found = {}
        for task_id in {*twins, *forerunners}:
            barred = await self._barred_by(twins.get(task_id, ()))
            kept = Kept(barred=sorted(barred), may_act=bool(self._work.basis.acting - barred))
            kept.made_before_edit.extend(self._side_effects(edited.get(task_id, ()), spans))
            calls = self._calls(same.get(task_id, ()), spans)
            # An edit, such as a new date, may be all that shows that a tool has other data now.
            before_edit = self._calls(edited.get(task_id, ()), spans)
            answers = (call for call in before_edit if call.HasField("model_called"))
            kept.calls.extend(_within_limit(chain(calls, answers)))
            found[task_id] = kept.SerializeToString()
        return found

    def _most_useful(self, runs: Sequence[Run]) -> list[Run]:
        """Still latest first. However old, a run is among them if it is the best for some step."""
        since_s = self._family.since_s
        runs = [run for run in runs if run.task and run.began_at_s >= since_s]
        if len(runs) <= limits.REUSED_RUNS:
            return runs
        best = self._forecast.best_of([run.relative.id for run in runs if run.went_well])
        ranked = sorted(range(len(runs)), key=lambda at: runs[at].relative.id not in best)
        return [runs[at] for at in sorted(ranked[: limits.REUSED_RUNS])]

    @cached_property
    def _forecast(self) -> Forecast:
        return Forecast(self._family, self._work)

    async def _barred_by(self, twins: Sequence[Run]) -> frozenset[str]:
        """Whatever their trails show, since a call that was stopped midway is in none."""
        barred = frozenset[str]()
        for twin in twins if self._work.basis.acting else ():
            relative = twin.relative
            if twin.began_at_s >= self._family.own.fresh_at_s:
                if relative.id not in self._acting:
                    self._acting[relative.id] = await self._tools.acting(relative.program.plan)
                barred |= await self._within_reach(twin, self._acting[relative.id])
        return barred

    async def _within_reach(self, run: Run, granted: frozenset[str]) -> frozenset[str]:
        """Those of the tools that were loaded while it ran."""
        if (known := stood_on(run.relative.bases, granted)) == granted:
            return granted
        self._history = self._history or await self._tools.history()
        return known | self._history.may_have_had(granted, *run.span)

    def _side_effects(self, runs: Sequence[Run], spans: Mapping[str, list[bytes]]) -> set[bytes]:
        acting = self._work.basis.acting
        called = (event.tool_called for run in runs if acting for event in _events(run, spans))
        return {
            ids.tool_call_key(call.tool, call.arguments_json)
            for call in called
            if call.tool in acting and not call.error.code
        }

    def _calls(self, runs: Sequence[Run], spans: Mapping[str, list[bytes]]) -> Iterator[Event]:
        """Those whose models and tools are unchanged, last first."""
        basis = self._work.basis
        for run in runs:
            versions = run.relative.bases.get(run.basis, {})
            unchanged = basis.unchanged_since(versions, keep=self._work.keeps_results)
            calls = {event.number: event for event in _events(run, spans) if event.identity.exact}
            # A replay that raced can give two calls one name, and then neither is known.
            names = Counter(event.identity.exact for event in calls.values())
            for _, event in sorted(calls.items(), reverse=True):
                called, identity = event.tool_called, event.identity
                # The error may be why the row failed, and may have passed.
                if called.error.code and not run.went_well and called.tool not in basis.acting:
                    continue
                if names[identity.exact] == 1 and unchanged.issuperset(identity.callees):
                    yield event


async def _read_trails(
    connection: AsyncConnection, runs: Sequence[Run]
) -> Mapping[str, list[bytes]]:
    spans = defaultdict[str, list[bytes]](list)
    if names := {run.task.run for run in runs if run.task}:
        query = sa.select(trails.c.run, trails.c.events).where(trails.c.run.in_(names))
        for name, span in await connection.execute(query):
            spans[name].append(span)
    return spans


def _events(run: Run, spans: Mapping[str, list[bytes]]) -> Iterator[Event]:
    for span in spans[run.task.run] if run.task else ():
        yield from unpack(span)


def _within_limit(calls: Iterator[Event]) -> Iterator[Event]:
    """The first of each name, with only what it gave, up to MAX_REUSED_BYTES."""
    seen, size_bytes = set(), 0
    for event in calls:
        if event.identity.exact in seen:
            continue
        seen.add(event.identity.exact)
        if event.HasField("model_called"):
            event.model_called.ClearField("prompt")
            event.model_called.ClearField("tools_json")
        elif event.HasField("tool_called"):
            event.tool_called.ClearField("arguments_json")
        if (size_bytes := size_bytes + event.ByteSize()) > limits.MAX_REUSED_BYTES:
            return
        yield event
