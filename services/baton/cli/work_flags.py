"""What the flags of `baton run` say about the work."""

from collections.abc import Iterable
from pathlib import Path

from baton.core import jsonvalue
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.formats.yaml_file import read_yaml_text

_CHECK_KINDS = ("regex", "expr", "python", "judge")


def check_of(flag: str) -> dict[str, Json]:
    kind, colon, text = flag.partition(":")
    if not colon or kind not in _CHECK_KINDS:
        message = f"--check is KIND:TEXT, where KIND is one of {', '.join(_CHECK_KINDS)}"
        raise BatonError(Code.INVALID_INPUT, message)
    return {kind: text.lstrip()}


def schema_in(path: Path) -> Json:
    try:
        return jsonvalue.loads(read_yaml_text(path, Code.INVALID_INPUT))
    except ValueError as error:
        raise BatonError(Code.INVALID_INPUT, f"{path} is not JSON: {error}") from None


def budget_of(flags: Iterable[str]) -> dict[str, Json]:
    budget = {}
    for flag in flags:
        key, equals, value = flag.partition("=")
        if not equals:
            raise BatonError(Code.INVALID_INPUT, "--budget is KEY=VALUE, such as tokens=5000")
        try:
            budget[key] = jsonvalue.loads(value)
        except ValueError:
            budget[key] = value  # A duration.
    return budget


def check_detach(server: str | None, *, writes: bool) -> None:
    if server is None:
        message = "--detach needs a server to leave the batch with: give --server"
        raise BatonError(Code.INVALID_INPUT, message)
    if writes:
        message = "--detach writes no results; get them later with `baton results`"
        raise BatonError(Code.INVALID_INPUT, message)
