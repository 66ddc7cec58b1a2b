"""Putting the workflows that a workflow names in their places, so that one plan holds them all.

Nothing here opens a file or a database. A client reads the files, and sends their texts along with
the workflow. The gateway looks only among those, and among the tenant's registered workflows.
"""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from baton.core import jsonvalue, limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.core.problems import KeyPath, Problem
from baton.formats.references import plan_of_function, replace_references, split_reference
from baton.formats.yaml_file import Document, parse_yaml
from baton.v1.task_service_pb2 import Work

if TYPE_CHECKING:  # A client that leaves validation to the gateway never loads the language.
    from baton.steps import Plan
    from baton.workflows.validation import Catalogue

_FILE_SUFFIXES = (".yaml", ".yml", ".json")


class WorkflowText(NamedTuple):
    """A workflow as it was written."""

    name: str
    """What messages call it. The files that it names are relative to this."""
    text: str

    @classmethod
    def naming(cls, function: str) -> "WorkflowText":
        """A Python workflow's text is FILE.py:NAME or MODULE:NAME, and nothing else."""
        return cls("workflow", jsonvalue.dumps(function))

    @classmethod
    def of(cls, work: Work) -> "WorkflowText":
        return cls(work.source_name or "workflow", work.workflow)


Registered: TypeAlias = Mapping[str, WorkflowText | None]
"""What each NAME or NAME@VERSION that has been looked up means, or None if it means nothing."""


class Linked:
    """A workflow with its sub-workflows in place, and the file and line of each part."""

    def __init__(
        self, top: WorkflowText, read_file: Callable[[str], str], registered: Registered
    ) -> None:
        self.files: dict[str, str] = {}
        """The texts that were read, by path."""
        self.unresolved: set[str] = set()
        """The registered names that have yet to be looked up. They stay in the plan as names."""
        self.modules: set[str] = set()
        """Those of the Python workflows that it names: files' paths, and modules' names."""
        self._read_file, self._registered = read_file, registered
        self._parsed: dict[WorkflowText, tuple[Document, int]] = {}
        self._placed: dict[KeyPath, Document] = {}
        self._placed[()] = parse_yaml(top.text, top.name, Code.INVALID_WORKFLOW)
        self._functions: set[KeyPath] = set()
        self._problems: list[Problem] = []
        self._size = 0
        self._data = self._expanded(self._placed[()], (), ())

    @property
    def is_whole(self) -> bool:
        """Whether every file that it names could be put in its place."""
        return not self._problems

    @property
    def name(self) -> str:
        """What it calls itself, if it is valid."""
        return str(self._data.get("name", "")) if isinstance(self._data, dict) else ""

    @cached_property
    def keys(self) -> frozenset[str]:
        """Those written anywhere in it."""
        return frozenset(_keys_in(self._data))

    def plan(self, catalogue: "Catalogue") -> "Plan":
        """If it is valid. An error has a `file:line: key: cause` for each problem."""
        from baton.steps import check_plan
        from baton.workflows.validation import InvalidPlan

        problems = list(self._problems)
        try:
            plan = check_plan(self._data, replace(catalogue, any_workflow_name=True))
        except InvalidPlan as error:
            problems += error.problems
        if problems:
            raise self._refusal(problems)
        return plan

    def document_at(self, path: KeyPath) -> tuple[Document, KeyPath]:
        """The document in which a part of the plan was written, and the part's path there."""
        cut = next(cut for cut in range(len(path), -1, -1) if path[:cut] in self._placed)
        return self._placed[path[:cut]], path[cut:]

    def _expanded(self, document: Document, at: KeyPath, users: tuple[str, ...]) -> Json:
        if isinstance(document.data, str) and (
            plan := self._function(document.name, at, document.data)
        ):
            return plan
        return replace_references(document.data, at, partial(self._keys, (*users, document.name)))

    def _function(self, user: str, at: KeyPath, reference: str) -> Json:
        """The plan of the Python workflow that it names, if it names one."""
        if not (named := split_reference(reference)):
            return None
        source, name = named
        is_file = source.endswith(".py")
        self.modules.add(str(PurePosixPath(user).parent / source) if is_file else source)
        self._functions.add(at)
        return plan_of_function(source, name)

    def _keys(self, users: tuple[str, ...], at: KeyPath, reference: str) -> dict[str, Json]:
        """What a step has in place of `workflow: REFERENCE`. The last of `users` holds the step."""
        if plan := self._function(users[-1], at, reference):
            return {"workflow": plan}
        try:
            document = self._document(users, at, reference)
        except BatonError as error:
            self._problems.append(Problem(at, error.message))
            document = None
        if document is None:
            return {"workflow": reference}
        self._placed[at] = document
        return {"workflow": self._expanded(document, at, users)}

    def _document(self, users: tuple[str, ...], at: KeyPath, reference: str) -> Document | None:
        if self._size > limits.MAX_PLAN_BYTES or not (found := self._find(users[-1], reference)):
            return None
        if posixpath.normpath(found.name) in map(posixpath.normpath, users):
            raise _invalid(f"workflows use each other: {' -> '.join((*users, found.name))}")
        if len(at) >= limits.MAX_NESTING:
            raise _invalid(f"workflows are nested deeper than MAX_NESTING ({limits.MAX_NESTING})")
        if found not in self._parsed:
            document = parse_yaml(found.text, found.name, Code.INVALID_WORKFLOW)
            self._parsed[found] = document, len(jsonvalue.dumps(document.data))
        document, size = self._parsed[found]
        if not (isinstance(document.data, dict) or split_reference(str(document.data))):
            raise _invalid(f"{found.name} is not a workflow, which is a mapping with `steps`")
        self._size += size  # Counted for each use, since a few small files can multiply.
        if self._size > limits.MAX_PLAN_BYTES:
            raise _invalid(f"this takes the plan past MAX_PLAN_BYTES ({limits.MAX_PLAN_BYTES:,})")
        return document

    def _find(self, user: str, reference: str) -> WorkflowText | None:
        if names_file(reference):
            path = str(PurePosixPath(user).parent / reference)
            if path not in self.files:
                self.files[path] = self._read_file(path)
            return WorkflowText(path, self.files[path])
        if reference not in self._registered:
            self.unresolved.add(reference)
        elif self._registered[reference] is None:
            advice = f"a file's name ends in {', '.join(_FILE_SUFFIXES)}, or starts with ./"
            raise _invalid(f"no workflow is registered as {reference!r}; {advice}")
        return self._registered.get(reference)

    def _refusal(self, problems: list[Problem]) -> BatonError:
        """File by file and line by line. A file that is used twice has its problems told once."""
        files = dict.fromkeys(document.name for document in self._placed.values())
        order = {name: index for index, name in enumerate(files)}
        lines = {}
        for problem in problems:
            document, path = self.document_at(problem.path)
            line = self._line_for(problem, document, path)
            lines[line] = order[document.name], document.line_of(path)
        return _invalid("\n".join(sorted(lines, key=lines.__getitem__)))

    def _line_for(self, problem: Problem, document: Document, path: KeyPath) -> str:
        """Nobody wrote the plan of a Python workflow, so only the reference to it is shown."""
        if problem.path[-1:] == ("function",) and problem.path[:-3] in self._functions:
            if isinstance(document.data, str):
                return problem.message
            path = path[:-3]
        return f"{document.locate(path)}: {Problem(path, problem.message)}"


def names_file(reference: str) -> bool:
    """Whether a sub-workflow's name is a path, and not a registered name."""
    return reference.lower().endswith(_FILE_SUFFIXES) or "/" in reference


def _keys_in(value: Json) -> Iterator[str]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from _keys_in(part)


def _invalid(message: str) -> BatonError:
    return BatonError(Code.INVALID_WORKFLOW, message)
