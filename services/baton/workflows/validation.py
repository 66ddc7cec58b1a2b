"""Everything that can be known to be wrong with a plan before it runs, reported all at once."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from graphlib import CycleError, TopologicalSorter
from itertools import chain, islice
from typing import NamedTuple, Self

from pydantic import ValidationError

from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.ids import DEFAULT_MODEL
from baton.core.jsonvalue import Json, dumps
from baton.core.patterns import compile_pattern
from baton.core.problems import KeyPath, Problem, problems_of, suggest
from baton.core.schemas import compile_schema
from baton.workflows.options import Distinct, Score
from baton.workflows.plan import Plan, Step
from baton.workflows.program import Program
from baton.workflows.references import TASK_VARIABLES, Reference, references_in
from baton.workflows.router import Router
from baton.workflows.schema_lint import ignored_keywords
from baton.workflows.sources import Source, Visible, source_of, sources_in

_SUGGESTIONS = 20
"""Each one compares a name with all the others, so only the first few problems get one."""

_WHERE_DEFINED = {
    "item": "in a step with each, apart from its when, each and keep",
    "output": "in checks, keep, repeat, scores and distinct",
    "sample": "in a step with samples, apart from its when, each, keep and select",
    "round": "in a step with repeat, apart from its when, each, keep and select",
    "previous": "in a step with repeat, apart from its when, each, keep and select",
    "call": "in stop_when",
    "messages": "in a dialogue's until, system and note",
    "notes": "in a dialogue's until, system and note",
}


@dataclass(frozen=True, slots=True)
class Catalogue:
    """The names that a plan may use. None leaves that sort of name unchecked."""

    models: frozenset[str] | None = None
    tools: frozenset[str] | None = None
    functions: frozenset[str] | None = None
    for_function: bool = False
    """For a step that a Python workflow asks for, which also sees `given`."""
    any_schema_keyword: bool = False
    """For a plan that was accepted earlier, and must still run."""
    any_workflow_name: bool = False
    """For a plan whose sub-workflows have yet to be looked up."""

    def with_default(self, model: str) -> Self:
        """The names that a plan may use when that model stands in for the default."""
        if self.models is None:
            return self
        if model not in self.models:
            message = f"no model named {model!r} is configured{suggest(model, self.models)}"
            raise BatonError(Code.INVALID_INPUT, message)
        return replace(self, models=self.models | {DEFAULT_MODEL})


class InvalidPlan(BatonError):
    """A plan that cannot run."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__(Code.INVALID_WORKFLOW, "\n".join(map(str, self.problems)))


def check_plan(data: Json, catalogue: Catalogue, *, planned: bool = False) -> Plan:
    """The plan that `data` describes. One that was `planned` may also use the variable `goal`."""
    if refusal := _oversize(data):
        raise InvalidPlan([Problem((), refusal)])
    configured = catalogue.models
    if configured is not None and isinstance(data, dict) and data.get("route"):
        catalogue = replace(catalogue, models=configured | {DEFAULT_MODEL})
    review = _Review(catalogue, planned)
    try:
        plan = Plan.model_validate(data)
    except ValidationError as error:
        problems = problems_of(error, Plan)
        if isinstance(data, dict) and isinstance(data.get("steps"), dict):
            steps = data["steps"]
            problems += review.problems(steps, _well_formed(steps), data.get("output"))
        raise InvalidPlan(problems) from None
    review.scores(plan.scores, plan.steps)
    if plan.distinct:
        review.distinct(plan.distinct)
    if plan.route:
        review.route(plan.route, configured)
    if problems := review.problems(plan.steps, plan.steps, plan.output):
        raise InvalidPlan(problems)
    return plan


def _oversize(data: Json) -> str | None:
    try:
        size = len(dumps(data).encode())
    except (TypeError, ValueError, RecursionError) as error:
        return f"a plan holds only what JSON can: {error}"
    if size > limits.MAX_PLAN_BYTES:
        return f"the plan is larger than MAX_PLAN_BYTES ({limits.MAX_PLAN_BYTES:,})"
    steps = data.get("steps") if isinstance(data, dict) else None
    if isinstance(steps, dict) and len(steps) > limits.MAX_PLAN_STEPS:
        return f"the plan has more steps than MAX_PLAN_STEPS ({limits.MAX_PLAN_STEPS:,})"
    level, count = [data], 1
    for _ in range(limits.MAX_NESTING):
        containers = [value for value in level if isinstance(value, dict | list | tuple)]
        level = [part for c in containers for part in (c.values() if isinstance(c, dict) else c)]
        if (count := count + len(level)) > limits.MAX_YAML_VALUES:
            return f"the plan has more values than MAX_YAML_VALUES ({limits.MAX_YAML_VALUES:,})"
    return f"the plan is nested deeper than MAX_NESTING ({limits.MAX_NESTING})" if level else None


def _well_formed(steps: dict[str, Json]) -> dict[str, Step]:
    """The steps that can still be reviewed when others are malformed."""
    valid = {}
    for name, step in steps.items():
        with suppress(ValidationError):
            valid[name] = Step.model_validate(step)
    return valid


class _Place(NamedTuple):
    """Where in a document some steps are, and what they can refer to."""

    at: KeyPath
    names: frozenset[str]
    """Theirs, and those of the steps around them."""
    variables: Visible


class _Review:
    """One pass over a plan's steps, collecting what is wrong."""

    def __init__(self, catalogue: Catalogue, planned: bool) -> None:
        self._catalogue = catalogue
        # A planner passes on its caller's schema, which was reviewed when it was given.
        self._lints_schemas = not (planned or catalogue.any_schema_keyword)
        more = {"goal"} if planned else {"given"} if catalogue.for_function else set()
        self._top = _Place((), frozenset(), TASK_VARIABLES | more)
        self._problems: list[Problem] = []

    def problems(
        self, names: Collection[str], steps: dict[str, Step], output: Json
    ) -> list[Problem]:
        self._steps(self._top, names, steps, output)
        return list(dict.fromkeys(self._problems))

    def route(self, router: Router, configured: frozenset[str] | None) -> None:
        self._known(("route", "small"), "model", router.small, configured)
        self._known(("route", "large"), "model", router.large, configured)

    def scores(self, scores: dict[str, Score], steps: Collection[str]) -> None:
        place = self._top._replace(names=frozenset(steps))
        for name, score in scores.items():
            source = source_of(score)
            path = ("scores", name, *source.path)
            for variable, key, _ in self._references(place, path, source):
                if variable in ("steps", "trail") and key is not None:
                    self._known(path, "step", key, place.names)
            if score.judge:
                self._known((*path, "model"), "model", score.judge.model, self._catalogue.models)

    def distinct(self, distinct: Distinct) -> None:
        variables = TASK_VARIABLES | {"output"}
        source = Source(("distinct", "by"), distinct.by, "expression", variables)
        read = {each.variable for each in self._references(self._top, source.path, source)}
        if read & {"steps", "trail"}:
            self._report(source.path, "sees only output and input; put this in the output")
        elif not (read or self._problems):
            self._report(source.path, "is the same for every row; give one such as output.question")

    def _steps(
        self, around: _Place, names: Collection[str], steps: dict[str, Step], output: Json
    ) -> list[tuple[KeyPath, str]]:
        """Review a plan or a group. Returns what it refers to in the steps around it."""
        place = around._replace(names=around.names.union(names))
        wanted = {name: self._step(place, name, step) for name, step in steps.items()}
        in_output = [
            ((*place.at, *source.path), reference.key)
            for source in sources_in({"output": output}, place.variables)
            for reference in self._references(place, (*place.at, *source.path), source)
            if reference.variable in ("steps", "trail") and reference.key is not None
        ]
        for path, other in in_output:
            self._known(path, "step", other, place.names)
        self._cycles(place, {name: [other for _, other in refs] for name, refs in wanted.items()})
        outer = around.names.difference(names)
        return [each for each in chain(in_output, *wanted.values()) if each[1] in outer]

    def _step(self, place: _Place, name: str, step: Step) -> list[tuple[KeyPath, str]]:
        """Review a step. Returns the steps that it depends on, and where it says so."""
        at = (*place.at, "steps", name)
        for path, model in step.named_models():
            self._known((*at, *path), "model", model, self._catalogue.models)
        for path, glob in step.named_tools():
            self._tool((*at, *path), glob, is_name=glob == step.start.tool)
        for path, function in step.named_functions():
            self._function((*at, *path), function)
        self._schema((*at, "schema"), step.output_schema)
        self._compiles((*at, "extract"), compile_pattern, step.pattern)
        for index, check in enumerate(step.checks):
            self._compiles((*at, "checks", index, "regex"), compile_pattern, check.regex)

        wanted: list[tuple[KeyPath, str]] = [((*at, "needs"), other) for other in step.needs]
        for source in step.sources(place.variables):
            path = (*at, *source.path)
            wanted += [
                (path, other) for other in self._steps_named(place, path, source, name, step)
            ]
        wanted += self._body(place, at, step)
        for path, other in wanted:
            self._known(path, "step", other, place.names)
            if other == name:
                self._report(path, "a step cannot depend on itself; its checks see it as `output`")
        return [each for each in wanted if each[1] != name]

    def _body(self, place: _Place, at: KeyPath, step: Step) -> list[tuple[KeyPath, str]]:
        inside = _Place((*at, *step.body_path), frozenset(), TASK_VARIABLES)
        if (body := step.body) is None:
            if step.body_path and not self._catalogue.any_workflow_name:
                self._report(inside.at, "cannot be looked up from here; write it in its place")
            return []
        if step.body_sees_around:
            inside = _Place(inside.at, place.names, step.inner_variables(place.variables))
        before = len(self._problems)
        wanted = self._steps(inside, body.steps, body.steps, body.output)
        if isinstance(given := step.body_input, dict) and len(self._problems) == before:
            for field in sorted(Program.of(body).input_fields.difference(given)):
                self._report((*at, "input"), f"needs the key {field!r}, which the workflow reads")
        return wanted

    def _schema(self, path: KeyPath, schema: dict[str, Json] | None) -> None:
        if self._compiles(path, compile_schema, schema) and schema and self._lints_schemas:
            for problem in islice(ignored_keywords(schema), _SUGGESTIONS):
                self._report((*path, *problem.path), problem.message)

    def _steps_named(
        self, place: _Place, path: KeyPath, source: Source, name: str, step: Step
    ) -> Iterator[str]:
        for variable, key, _ in self._references(place, path, source):
            if variable not in ("steps", "trail"):
                continue
            if key is None and not step.needs:
                advice = f'write {variable}["NAME"], or list the steps under needs'
                self._report(path, f"cannot tell which steps this reads; {advice}")
            elif key is not None and not (
                variable == "trail" and key == name and source.sees_own_attempt
            ):
                yield key

    def _references(self, place: _Place, path: KeyPath, source: Source) -> list[Reference]:
        try:
            references = sorted(references_in(source.text, source.language), key=str)
        except BatonError as error:
            lead = "" if source.language == "python" else f"invalid {source.language}: "
            self._report(path, lead + error.message)
            return []
        variables = source.variables
        for variable in sorted({reference.variable for reference in references} - variables):
            if variable in _WHERE_DEFINED:
                hint = f"; it exists only {_WHERE_DEFINED[variable]}"
            elif variable in place.names:
                hint = f"; did you mean 'steps.{variable}'?"
            else:
                hint = suggest(variable, variables) or f"; did you mean 'input.{variable}'?"
            self._report(path, f"unknown variable {variable!r}{hint}")
        return references

    def _known(self, path: KeyPath, what: str, name: str, known: Collection[str] | None) -> None:
        if known is not None and name not in known:
            self._report(path, f"unknown {what} {name!r}{self._hint(what, name, known)}")

    def _tool(self, path: KeyPath, glob: str, *, is_name: bool) -> None:
        tools = self._catalogue.tools
        if is_name or not any(wildcard in glob for wildcard in "*?["):
            self._known(path, "tool", glob, tools)
        elif tools is not None and not any(fnmatchcase(tool, glob) for tool in tools):
            self._report(path, f"{glob!r} matches no tool{self._hint('tool', glob, tools)}")

    def _function(self, path: KeyPath, name: str) -> None:
        known = self._catalogue.functions
        if known is not None and name not in known:
            wanted, *others = (":".join(each.rsplit(".", 1)) for each in (name, *known))
            advice = "; it needs @baton.workflow, and on a server its module in tools.python"
            hint = suggest(wanted, others) or advice
            self._report(path, f"no executor has the Python workflow {wanted!r}{hint}")

    def _hint(self, what: str, name: str, known: Collection[str]) -> str:
        if len(self._problems) >= _SUGGESTIONS:
            return ""
        names = sorted(map(str, known))
        listing = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
        return suggest(name, names) or (f"; the {what}s are {listing}" if names else "")

    def _compiles(self, path: KeyPath, compiler: Callable[[Json], object], source: Json) -> bool:
        try:
            if source is not None:
                compiler(source)
        except BatonError as error:
            self._report(path, error.message)
            return False
        return True

    def _cycles(self, place: _Place, dependencies: dict[str, list[str]]) -> None:
        for _ in range(_SUGGESTIONS):
            try:
                return TopologicalSorter(dependencies).prepare()
            except CycleError as error:
                cycle = error.args[1][::-1]
            shown = cycle if len(cycle) <= 20 else [*cycle[:10], "...", *cycle[-9:]]
            at = (*place.at, "steps", cycle[0])
            self._report(at, f"steps wait for each other: {' -> '.join(shown)}")
            for name in cycle:
                dependencies[name] = []
        return None

    def _report(self, path: KeyPath, message: str) -> None:
        self._problems.append(Problem(path, message))
