"""Telling from two plans, before any row starts, what will be reused.

This is for the user to read, and decides whether work with side effects may start. What is in fact
reused, or refused, is decided call by call.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Literal, NamedTuple

from baton.batches.bases import Basis
from baton.batches.identity import models_asked
from baton.batches.reuse.relatives import Family, Relative
from baton.config.models import ModelSettings
from baton.core import ids
from baton.core.ids import DEFAULT_MODEL
from baton.steps import Plan, Program, Step
from baton.tools.builtin import NEVER_REUSED
from baton.tools.catalogue import matching
from baton.tools.tool import ToolSpec
from baton.v1.batch_service_pb2 import Reuse
from baton.workflows.plan import JUDGING_KEYS
from baton.workflows.submission import Assignment

Fate = Literal["kept", "checked", "partly", "changed"]
"""The fields of baton.v1.Reuse."""

_SHARES: Mapping[Fate, int] = {"kept": 3, "checked": 2, "partly": 1, "changed": 0}
_ARRANGING_KEYS = {"when", "needs", "each", "concurrency", "repeat", "samples", "select"}


class _Foreseen(NamedTuple):
    path: str
    fate: Fate
    tools: frozenset[str]
    may_repeat: bool
    """Whether it is likely to make other calls of those tools than before."""


@dataclass(frozen=True)
class Work:
    """What is about to run, and with what."""

    assignment: Assignment
    basis: Basis
    models: Mapping[str, ModelSettings]
    specs: Mapping[str, ToolSpec]
    keeps_results: bool


class Forecast:
    """A batch's work, against each earlier run of its source."""

    def __init__(self, family: Family | None, work: Work) -> None:
        self._family = family
        self._acting = work.basis.acting
        self._steps: list[tuple[Relative, list[_Foreseen]]] = []
        if family is None:
            return
        recent = [each for each in family.recent if each is not family.own]
        for earlier in (family.own, *recent):
            if earlier.bases:
                edit = _Edit(work, earlier)
                self._steps.append((earlier, list(edit.of(family.own.program, earlier.program))))

    def is_relative(self, batch: int) -> bool:
        return bool(self._family and any(each.id == batch for each in self._family.others))

    def spared(self, *, within_batch: bool) -> frozenset[str]:
        """The tools with side effects whose earlier calls should all be reused.

        A run with rows under way spares none: nobody knows which calls those have made.
        """
        spared = frozenset[str]()
        for earlier, steps in self._steps:
            if self._is_own(earlier) == within_batch and not earlier.is_at_work:
                spared |= self._acting.difference(*(s.tools for s in steps if s.may_repeat))
        return spared

    def best_of(self, batches: Sequence[int]) -> set[int]:
        """For each step, the first of these batches that promises as much for it as any."""
        foreseen = {earlier.id: steps for earlier, steps in self._steps}
        best: dict[str, tuple[int, int]] = {}
        for batch in batches:
            for step in foreseen.get(batch, ()):
                if _SHARES[step.fate] > best.get(step.path, (0,))[0]:
                    best[step.path] = _SHARES[step.fate], batch
        return {batch for _, batch in best.values()}

    def for_user(self, *, rows_are_stale: bool) -> Reuse | None:
        """By the run that promises most, of those that had rows which this one has yet to run."""
        done = 0 if rows_are_stale or not self._family else self._family.own.reach
        promised = [
            (earlier.reach * sum(_SHARES[step.fate] for step in steps), earlier, steps)
            for earlier, steps in self._steps
            if earlier.reach > done and (rows_are_stale or not self._is_own(earlier))
        ]
        if not any(share for share, _, _ in promised):
            return None
        _, earlier, steps = max(promised, key=lambda each: each[0])
        reuse = Reuse(batch_id=earlier.batch.batch_id, rows=earlier.reach // earlier.batch.trials)
        for step in steps:
            getattr(reuse, step.fate).append(step.path)
        tools = {tool for step in steps if step.fate != "changed" for tool in step.tools}
        reuse.tools.extend(sorted(tools - NEVER_REUSED - {"memory.add"}))
        return reuse

    def _is_own(self, relative: Relative) -> bool:
        return self._family is not None and relative is self._family.own


class _Edit:
    """From an earlier run's work, on its latest basis, to this."""

    def __init__(self, work: Work, earlier: Relative) -> None:
        self._work = work
        latest = [*earlier.bases.values()][-1]
        self._unchanged = work.basis.unchanged_since(latest, keep=work.keeps_results)
        header = work.assignment.header
        self._default = header.model or DEFAULT_MODEL
        self._has_same_default = header.model == earlier.header.model
        self._has_same_memory = header.memory == earlier.header.memory

    def of(
        self, program: Program, earlier: Program | None, at: str = "", *, steady: bool = True
    ) -> Iterator[_Foreseen]:
        """Each step that has no body. `steady` is whether all around them is as it was."""
        found: dict[str, list[_Foreseen]] = {}
        same: set[str] = set()
        for name in TopologicalSorter(program.dependencies).static_order():
            step, body = program.plan.steps[name], program.routes[name].body
            old = earlier.plan.steps.get(name) if earlier else None
            is_steady = steady and same.issuperset(program.dependencies[name])
            if isinstance(body, Program):
                old_body = Program.of(old.body) if old and old.body else None
                is_steady &= _agree(step, old, () if step.repeat else (step.kind, "output"))
                found[name] = list(self.of(body, old_body, f"{at}{name}/", steady=is_steady))
            else:
                found[name] = [self._step(f"{at}{name}", step, old, steady=is_steady)]
            if is_steady and _agree(step, old) and all(s.fate == "kept" for s in found[name]):
                same.add(name)
        for name in program.order:
            if program.plan.steps[name].kind != "sleep":
                yield from found[name]

    def _step(self, path: str, step: Step, old: Step | None, *, steady: bool) -> _Foreseen:
        globs = list(Plan.model_construct(steps={path: step}).tools)
        tools = frozenset(spec.name for spec in matching(self._work.specs, globs))
        asked = [name for _, name in step.own_models()]
        if step.is_open:
            asked = [DEFAULT_MODEL, *models_asked(self._work.assignment, self._work.models)]
        has_models = all(map(self._is_same_model, asked))
        has_tools = self._unchanged.issuperset(map(ids.tool_callee, tools))
        has_tools &= (self._has_same_memory or not tools) and NEVER_REUSED.isdisjoint(globs)
        has_judges = all(self._is_same_model(name) for _, name in step.named_models())
        is_function = any(step.named_functions())
        can_reuse = is_function or (has_models and (has_tools or asked))
        fate: Fate = "kept"
        if not (can_reuse and _agree(step, old, JUDGING_KEYS | _ARRANGING_KEYS)):
            fate = "changed"
        elif not (steady and has_tools and has_models and _agree(step, old, JUDGING_KEYS)):
            fate = "partly"
        elif not (has_judges and _agree(step, old)):
            fate = "checked"
        # Nobody can tell what a function's edited code will ask.
        shown: Fate = "partly" if is_function and fate != "changed" else fate
        return _Foreseen(path, shown, tools, may_repeat=fate != "kept")

    def _is_same_model(self, name: str) -> bool:
        if name != DEFAULT_MODEL:
            return ids.model_callee(name) in self._unchanged
        return self._has_same_default and ids.model_callee(self._default) in self._unchanged


def _agree(step: Step, old: Step | None, apart_from: Collection[str] = ()) -> bool:
    keys = set(apart_from)
    return old is not None and step.model_dump(exclude=keys) == old.model_dump(exclude=keys)
