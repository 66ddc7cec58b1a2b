"""Which score a caller means."""

from collections.abc import Collection

from baton.core.errors import BatonError, Code
from baton.core.problems import suggest


def chosen_score(name: str | None, names: Collection[str], owner: str = "batch") -> str:
    """It need not be named if there is only one."""
    if name in names or (not name and len(names) == 1):
        return name or next(iter(names))
    has = f"the {owner} has {', '.join(names) or 'no scores'}"
    message = f"name a score (--score): {has}"
    if name:
        message = f"there is no score {name[:200]!r}{suggest(name[:200], names) or f': {has}'}"
    raise BatonError(Code.INVALID_INPUT, message)
