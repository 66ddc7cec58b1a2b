"""How a workflow, as it is written, names another: `workflow: REFERENCE`."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath

from baton.core.jsonvalue import Json
from baton.core.problems import KeyPath

_REFERENCE = re.compile(r"(?P<module>.+\.py|[\w.]+):(?P<name>[^\W\d]\w*)")


def split_reference(reference: str) -> tuple[str, str] | None:
    """The file or module, and the function's name, if it is FILE.py:NAME or MODULE:NAME."""
    found = _REFERENCE.fullmatch(reference)
    return (found["module"], found["name"]) if found else None


def plan_of_function(source: str, name: str) -> Json:
    """A workflow that does nothing but run that function of that file or module."""
    module = PurePosixPath(source).stem if source.endswith(".py") else source
    return {"name": name, "steps": {name: {"function": f"{module}.{name}"}}}


def replace_references(
    written: Json, at: KeyPath, keys_for: Callable[[KeyPath, str], dict[str, Json]]
) -> Json:
    """A plan as written, and not yet validated, with other keys for each `workflow: TEXT` in it."""
    if not (isinstance(written, dict) and isinstance(written.get("steps"), dict)):
        return written
    steps = {}
    for name, step in written["steps"].items():
        inside = (*at, "steps", name, "workflow")
        match step:
            case {"workflow": str(reference), **rest} if reference:
                steps[name] = rest | keys_for(inside, reference)
            case {"workflow": dict(body)}:
                steps[name] = step | {"workflow": replace_references(body, inside, keys_for)}
            case _:
                steps[name] = replace_references(step, inside[:-1], keys_for)
    return written | {"steps": steps}
