"""A plan made ready to run. Each process does this once for each plan."""

from dataclasses import dataclass
from functools import lru_cache

from baton.core import jsonvalue
from baton.core.graph import Graph
from baton.core.plan import Plan, dump_plan


@dataclass(frozen=True, eq=False)
class Program:
    """A plan, and what routing needs to look up about it."""

    plan: Plan
    graph: Graph
    roots: tuple[str, ...]
    """The steps that wait for no other."""
    trails_read: frozenset[str]
    """The steps whose trails something refers to."""


def encode_plan(plan: Plan) -> bytes:
    """A valid plan as tasks carry it."""
    return jsonvalue.dumps(dump_plan(plan)).encode()


@lru_cache(maxsize=256)
def program_of(encoded: bytes) -> Program:
    """The inverse of `encode_plan`."""
    plan = Plan.model_validate(jsonvalue.loads(encoded))
    graph = Graph.of(plan)
    roots = tuple(name for name in graph.order if not graph.dependencies[name])
    trails = graph.output_reads.trails.union(*(reads.trails for reads in graph.reads.values()))
    return Program(plan, graph, roots, trails)
