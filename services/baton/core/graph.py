"""Which steps wait for which, worked out from what each one refers to."""

from collections.abc import Iterable
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import chain

from baton.core.plan import Plan
from baton.core.references import references_in
from baton.core.sources import Source, sources_of, sources_of_output


@dataclass(frozen=True, slots=True)
class Reads:
    """What must be at hand to evaluate a step's templates, expressions, code and checks."""

    steps: frozenset[str] = frozenset()
    trails: frozenset[str] = frozenset()
    """Includes the step's own name if its checks or `keep` read the attempt's trail."""
    input: bool = False


@dataclass(frozen=True, slots=True)
class Graph:
    """The shape of a valid plan."""

    order: tuple[str, ...]
    """The steps as written, which need not be the order in which they run."""
    index: dict[str, int]
    dependencies: dict[str, frozenset[str]]
    dependents: dict[str, tuple[str, ...]]
    reads: dict[str, Reads]
    output_reads: Reads
    input_fields: frozenset[str]
    """The input's fields that every task needs: used unconditionally, and with no default."""
    optional_fields: frozenset[str]
    """The input's other fields that the plan names."""

    @classmethod
    def of(cls, plan: Plan) -> "Graph":
        """Work out the graph. This parses every template, so keep the result with the plan."""
        order = tuple(plan.steps)
        sources = {name: list(sources_of(name, step)) for name, step in plan.steps.items()}
        reads = {name: _reads(sources[name], step.needs) for name, step in plan.steps.items()}
        dependencies = {
            name: (reads[name].steps | reads[name].trails | set(step.needs)) - {name}
            for name, step in plan.steps.items()
        }
        dependents: dict[str, list[str]] = {name: [] for name in order}
        for name in order:
            for dependency in dependencies[name]:
                dependents[dependency].append(name)
        output = list(sources_of_output(plan.output))
        always = output + _always_evaluated(plan, sources, dependencies)
        needed = _input_fields(always, only_required=True)
        named = _input_fields(chain(output, *sources.values()), only_required=False)
        last_step = Reads(steps=frozenset(order[-1:]))
        return cls(
            order=order,
            index={name: position for position, name in enumerate(order)},
            dependencies=dependencies,
            dependents={name: tuple(names) for name, names in dependents.items()},
            reads=reads,
            output_reads=last_step if plan.output is None else _reads(output, order),
            input_fields=needed,
            optional_fields=named - needed,
        )


def _reads(sources: Iterable[Source], reachable: tuple[str, ...]) -> Reads:
    """`reachable` is what a use of `steps` or `trail` reads if it names no step."""
    names: dict[str, set[str]] = {"steps": set(), "trail": set()}
    reads_input = False
    for source in sources:
        for variable, key, _ in references_in(source.text, source.language):
            reads_input |= variable == "input"
            if variable in names:
                names[variable].update(reachable if key is None else [key])
    return Reads(frozenset(names["steps"]), frozenset(names["trail"]), reads_input)


def _always_evaluated(
    plan: Plan, sources: dict[str, list[Source]], dependencies: dict[str, frozenset[str]]
) -> list[Source]:
    conditional: set[str] = set()
    evaluated = []
    for name in TopologicalSorter(dependencies).static_order():
        if dependencies[name] and dependencies[name] <= conditional:
            conditional.add(name)
        elif plan.steps[name].when:
            conditional.add(name)
            evaluated += [source for source in sources[name] if source.path[2] == "when"]
        else:
            evaluated += sources[name]
    return evaluated


def _input_fields(sources: Iterable[Source], *, only_required: bool) -> frozenset[str]:
    return frozenset(
        key
        for source in sources
        for variable, key, required in references_in(source.text, source.language)
        if variable == "input" and key is not None and (required or not only_required)
    )
