"""Every pool's tools, as its executors last described them. Nobody else loads their code."""

import json
import time
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from baton.broker.bus import retrying
from baton.broker.jetstream.streams import CATALOGUE
from baton.broker.mesh import Mesh
from baton.config.tools import DEFAULT_POOL
from baton.steps import Plan
from baton.tools.history import ToolHistory, note_loaded
from baton.tools.tool import ToolSpec
from baton.workflows.validation import Catalogue

_TRUSTED_S = 2.0


async def publish_pool(mesh: Mesh, pool: str, specs: Iterable[ToolSpec]) -> None:
    """Describe a pool's tools. The description outlives the pool's executors."""
    described = [asdict(spec) for spec in specs]
    await retrying(note_loaded, mesh.bus, pool, [each["name"] for each in described])
    data = zlib.compress(json.dumps(described).encode())
    await retrying(mesh.bus.append, _subject(pool), data)


def _subject(pool: str) -> str:
    """Not the one that 0.1.0 reads: amid an upgrade, its services fail on fields that are new."""
    return CATALOGUE.subject(pool, "tools")


def _spec_of(described: Mapping[str, Any]) -> ToolSpec:
    """Leaves out any field that a later release has added."""
    known = {each.name for each in fields(ToolSpec)}
    return ToolSpec(**{name: value for name, value in described.items() if name in known})


def matching(specs: Mapping[str, ToolSpec], globs: Sequence[str]) -> list[ToolSpec]:
    """The tools that any of the names or globs grants."""
    return [spec for name, spec in specs.items() if any(fnmatchcase(name, glob) for glob in globs)]


class ToolCatalogue:
    """A recent copy of all the pools' descriptions."""

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._pools = {DEFAULT_POOL, *mesh.settings.tools.pools}
        self._described: dict[str, tuple[int, list[ToolSpec]]] = {}
        self._specs: dict[str, ToolSpec] = {}
        self._functions: dict[str, ToolSpec] = {}
        self._trusted_until = 0.0

    async def specs(self) -> Mapping[str, ToolSpec]:
        """The tools of every pool that has ever started, by name."""
        if time.monotonic() > self._trusted_until:
            for pool in sorted(self._pools):
                await retrying(self._refresh, pool)
            described = [spec for _, specs in self._described.values() for spec in specs]
            self._specs = {spec.name: spec for spec in described if not spec.is_workflow}
            self._functions = {spec.name: spec for spec in described if spec.is_workflow}
            if self.is_complete:
                self._trusted_until = time.monotonic() + _TRUSTED_S
        return self._specs

    async def functions(self) -> Mapping[str, ToolSpec]:
        """Likewise the Python workflows."""
        await self.specs()
        return self._functions

    async def names(self) -> Catalogue:
        """What a plan may use. Tools go unchecked until every pool has started once."""
        tools, models = frozenset(await self.specs()), frozenset(self._mesh.settings.models)
        if not self.is_complete:
            return Catalogue(models)
        return Catalogue(models, tools, frozenset(self._functions))

    async def acting(self, plan: Plan) -> frozenset[str]:
        """The plan's tools that change things outside Baton, or may, if a pool is unknown."""
        return await self.acting_among(plan.tools)

    async def acting_among(self, globs: Collection[str]) -> frozenset[str]:
        specs = matching(await self.specs(), list(globs))
        names = {spec.name for spec in specs if spec.side_effects and spec.name != "memory.add"}
        return frozenset(names if self.is_complete else names.union(globs))

    async def history(self) -> ToolHistory:
        return await retrying(ToolHistory.read, self._mesh.bus, self._pools)

    @property
    def is_complete(self) -> bool:
        """Whether every pool had started once, when the descriptions were last read."""
        return len(self._described) == len(self._pools)

    async def _refresh(self, pool: str) -> None:
        read = partial(self._mesh.bus.last, CATALOGUE.name)
        stored = await read(_subject(pool)) or await read(CATALOGUE.subject(pool))
        if stored and stored.sequence != self._described.get(pool, (0,))[0]:
            specs = list(map(_spec_of, json.loads(zlib.decompress(stored.data))))
            self._described[pool] = stored.sequence, specs
