"""What a row's result depends on besides its work and its input: its *basis*.

A row is stamped with the basis that it starts on. When a batch is opened again, rows whose basis
has changed are set aside as stale, not deleted, so undoing the change brings their results back.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.batches.identity import DECIDES_ANSWERS, asks_models, models_asked
from baton.batches.tally import Tally
from baton.batches.uploads import cut_at
from baton.config.model_versions import version_of
from baton.config.settings import Settings
from baton.core import ids
from baton.records.tables.batches import STALE, RowState, batch_rows
from baton.steps import program_of
from baton.tools.catalogue import ToolCatalogue, matching
from baton.workflows.submission import Assignment

_position, _basis = batch_rows.c.position, batch_rows.c.basis

_MODEL = "the model"


@dataclass(frozen=True)
class Basis:
    """The tools and models of some work, as Baton now sees them."""

    versions: Mapping[str, str]
    """By a name such as "the tool shop.refund". What cannot be seen just now is left out."""
    acting: frozenset[str]
    """The tools with side effects that the work may call."""
    asks_models: bool
    callees: Mapping[str, str]
    """Every model, and each tool that the work may call: what it is, "/", and its version."""

    @classmethod
    async def of(cls, assignment: Assignment, settings: Settings, tools: ToolCatalogue) -> Self:
        plan, specs = program_of(assignment.encoded_plan).plan, await tools.specs()
        versions, asked = {}, models_asked(assignment, settings.models)
        callees = {
            ids.tool_callee(spec.name): f"/{spec.version}"
            for spec in matching(specs, list(plan.tools))
        }
        for name, model in settings.models.items():
            which, where = model.model_dump_json(include=DECIDES_ANSWERS, exclude_defaults=True), ""
            with suppress(OSError):  # Its file may be on another machine.
                where = version_of(model.anchored_at(settings.config_dir))
            callees[ids.model_callee(name)] = f"{_digest(which)}/{where}"
            if where and name in asked:
                versions[f"{_MODEL} {name}"] = _digest([which, where])
        for glob in plan.tools if tools.is_complete else ():
            granted = sorted((spec.name, spec.version) for spec in matching(specs, [glob]))
            versions["a tool" if glob == "*" else f"the tool {glob}"] = _digest(granted)
        for name, spec in (await tools.functions()).items():
            if name in plan.functions:
                versions[f"the workflow {name}"] = spec.version
        return cls(versions, await tools.acting(plan), asks_models(assignment), callees)

    @property
    def id(self) -> str:
        return _digest(sorted(self.stored.items()))

    @property
    def stored(self) -> Mapping[str, str]:
        return {**self.versions, **self.callees}

    def unchanged_since(self, earlier: Mapping[str, str], *, keep: bool) -> set[str]:
        """The callees whose calls can be reused. With `keep`, their versions may differ."""
        parts = 1 if keep else 2
        return {
            name
            for name, now in self.callees.items()
            if name in earlier and earlier[name].split("/")[:parts] == now.split("/")[:parts]
        }

    def changes_since(self, earlier: Mapping[str, str]) -> set[str]:
        return {name for name, now in self.versions.items() if earlier.get(name, now) != now}


def stood_on(bases: Mapping[str, Mapping[str, str]], tools: frozenset[str]) -> frozenset[str]:
    """Those of the tools that are in any of a batch's bases.

    Its rows may have called others too, which were loaded while they were under way.
    """
    callees = {callee for basis in bases.values() for callee in basis}
    return frozenset(tool for tool in tools if ids.tool_callee(tool) in callees)


async def changes_under(connection: AsyncConnection, tally: Tally, basis: Basis) -> list[str]:
    """What has changed since any of the batch's rows started, but for those already set aside."""
    stale = _stale(tally, basis)
    if not stale:
        return []
    in_use = _basis.in_(stale) & _position.is_distinct_from(STALE)
    found = await connection.scalars(sa.select(_basis).distinct().where(tally.owns, in_use))
    return sorted({name for each in found for name in stale[each]})


async def sort_rows(connection: AsyncConnection, tally: Tally, basis: Basis, *, keep: bool) -> None:
    """Set stale rows aside, or with `keep` take them as current, and bring back any that are."""
    stale, rows = _basis.in_(_stale(tally, basis)), batch_rows.update().where(tally.owns)
    if keep:
        await _adopt(connection, tally, basis)
    misplaced = stale != _position.is_not_distinct_from(STALE)
    if len({*tally.bases, basis.id}) == 1 or not await connection.scalar(
        sa.select(sa.exists().where(tally.owns, misplaced))
    ):
        return
    await cut_at(connection, tally, 0)
    await connection.execute(rows.values(position=sa.case((stale, STALE))))
    # Or a row that is sent again could take one of these in place of its result.
    unstarted = (batch_rows.c.state == RowState.QUEUED) & ~batch_rows.c.stranded
    await connection.execute(batch_rows.delete().where(tally.owns, unstarted))


async def _adopt(connection: AsyncConnection, tally: Tally, basis: Basis) -> None:
    """Take each row's latest result as current."""
    stale, is_aside = _stale(tally, basis), _position.is_not_distinct_from(STALE)
    adopted = batch_rows.update().where(tally.owns).values(basis=basis.id)
    await connection.execute(adopted.where(_basis.in_(stale), ~is_aside))
    contents = sa.select(batch_rows.c.digest).where(tally.owns).correlate(None)
    has_result = batch_rows.c.state.between(RowState.SUCCEEDED, RowState.FAILED)
    lacking = contents.except_(contents.where(_basis.not_in(stale), has_result))
    for earlier in reversed(stale):
        await connection.execute(adopted.where(_basis == earlier, batch_rows.c.digest.in_(lacking)))
    tally.stand_on(basis.id, basis.stored)


def _stale(tally: Tally, basis: Basis) -> dict[str, set[str]]:
    """The changes since each of the batch's bases that has any."""
    changes = {key: basis.changes_since(versions) for key, versions in tally.bases.items()}
    if not (basis.asks_models or tally.batch.usage.model_calls):
        changes = {
            key: {n for n in names if not n.startswith(_MODEL)} for key, names in changes.items()
        }
    return {key: names for key, names in changes.items() if names}


def _digest(facts: object) -> str:
    return ids.digest_json(facts, size=8).hex()
