"""What the flags of `baton run` and `baton plan` say about the work."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import get_args

from baton.client.work import Prepared, WorkOptions
from baton.core import jsonvalue
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.formats.storage.places import FileSet, Place, locate
from baton.formats.yaml_file import read_yaml_text

_FILE_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", ".csv", ".tsv", ".parquet", ".xlsx", ".ods")
_ONE_ROW = """for one row, echo '{"NAME": "VALUE"}' | baton run ... -i -"""


def options_of(
    checks: Iterable[str] | None, schema: Path | None, namespace: str, *, no_memory: bool
) -> WorkOptions:
    """Those that shape a plan."""
    return {
        "checks": [_check_of(check) for check in checks or ()],
        "schema": _schema_in(schema) if schema else None,
        "namespace": namespace,
        "read_memory": not no_memory,
        "write_memory": not no_memory,
    }


def _check_of(flag: str) -> dict[str, Json]:
    from baton.workflows.options import CheckKind

    kinds = get_args(CheckKind)
    kind, colon, text = flag.partition(":")
    if not colon or kind not in kinds:
        message = f"--check is KIND:TEXT, where KIND is one of {', '.join(kinds)}"
        raise BatonError(Code.INVALID_INPUT, message)
    return {kind: text.lstrip()}


def _schema_in(path: Path) -> Json:
    try:
        return jsonvalue.loads(read_yaml_text(path, Code.INVALID_INPUT))
    except ValueError as error:
        raise BatonError(Code.INVALID_INPUT, f"{path} is not JSON: {error}") from None


def budget_of(flags: Iterable[str], option: str = "--budget") -> dict[str, Json]:
    budget: dict[str, Json] = {}
    for flag in flags:
        key, equals, value = flag.partition("=")
        if not equals:
            raise BatonError(Code.INVALID_INPUT, f"{option} is KEY=VALUE, such as tokens=5000")
        if key in budget:
            raise BatonError(Code.INVALID_INPUT, f"{option} gives {key} twice")
        try:
            budget[key] = jsonvalue.loads(value)
        except ValueError:
            budget[key] = value  # A duration.
    return budget


def batch_budget_in(flags: Iterable[str] | None) -> dict[str, Json] | None:
    return budget_of(flags, "--batch-budget") if flags else None


def check_goal(goal: str | None) -> None:
    """A file's name is a forgotten flag, on which a model should not be set to work."""
    if goal and goal.lower().endswith(_FILE_SUFFIXES) and len(goal.split()) == 1:
        message = f"{goal} would be taken as a goal's text: a workflow goes after -w, rows after -i"
        raise BatonError(Code.INVALID_INPUT, message)


def check_files(output: Path | None, rows: Sequence[Path] | None, *others: Path | None) -> None:
    """Results replace the file that they are written to, so it must not be one that is read."""
    names = [str(path) for path in rows or ()]
    if any(name.startswith(('{"', "[{")) for name in names):
        raise BatonError(Code.INVALID_INPUT, f"-i takes a file; {_ONE_ROW}")
    for read in (*("/dev/stdin" if name == "-" else name for name in names), *others):
        with suppress(OSError):  # Whatever opens a missing file says so.
            if output and read and output.is_file() and output.samefile(read):
                message = f"the results would replace {output}, which is read: give -o another name"
                raise BatonError(Code.INVALID_INPUT, message)
    for source in map(locate, names):
        with suppress(OSError):
            if output and _is_among(locate(output), source):
                message = (
                    f"{locate(output)} would be read as rows of {source}: give -o another place"
                )
                raise BatonError(Code.INVALID_INPUT, message)


def _is_among(output: Place, source: Place) -> bool:
    files = FileSet.at(source)
    return files.would_hold(output) if files else output == source and not isinstance(output, Path)


def check_needs_no_input(prepared: Prepared) -> None:
    if fields := sorted(prepared.fields.wanted):
        read = ", ".join(f"input.{field}" for field in fields)
        message = f"the work reads {read}: give a file of rows with -i, or, {_ONE_ROW}"
        raise BatonError(Code.INVALID_INPUT, message)


def check_detach(server: str | None, *, writes: bool) -> None:
    if server is None:
        message = (
            "--detach needs a server to leave the batch with: give --server, or start `baton up`"
        )
        raise BatonError(Code.INVALID_INPUT, message)
    if writes:
        message = "--detach writes no results; get them later with `baton results`"
        raise BatonError(Code.INVALID_INPUT, message)
