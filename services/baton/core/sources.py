"""The names of a batch's sources, from which it is known whether two may have rows in common.

A file is named by its whole path. The files of a folder or a pattern are `FOLDER/./PATTERN`, so
their batch carries on when some are added. A sheet's name follows that of its workbook.
Numbered rows are named for their workflow, as they have nothing else to tell them from another's.
"""

import re
from fnmatch import fnmatchcase

BEFORE_PATTERN = "/./"
WILDCARD = re.compile(r"\*\*/|[*?]|\[.+?\]")
NUMBERED = "numbered rows of "
FILES_JOINED_BY = " + "
"""A batch of several files is named for all their paths, and its id is made from that name."""
_BEFORE_SHEET = " > "


def with_sheet(name: str, sheet: str | None) -> str:
    return f"{name}{_BEFORE_SHEET}{sheet.casefold()}" if sheet else name


def series_of(name: str) -> str:
    """What sets numbered rows' draws apart. A folder does not, so a project may move."""
    return name.removeprefix(NUMBERED).rpartition("/")[2] if name.startswith(NUMBERED) else ""


def fixed_start(name: str) -> str:
    """What the paths of all its files begin with."""
    return name.partition(_BEFORE_SHEET)[0].partition(BEFORE_PATTERN)[0]


def may_overlap(first: str, second: str) -> bool:
    """Errs towards yes: what a pattern matched on another day is not known."""
    (one, _, sheet), (other, _, other_sheet) = (n.partition(_BEFORE_SHEET) for n in (first, second))
    if sheet and other_sheet and sheet != other_sheet:
        return False
    if BEFORE_PATTERN in one and BEFORE_PATTERN in other:
        return all(map(_nest, _ends(one), _ends(other)))
    return one == other or _matches(one, other) or _matches(other, one)


def _matches(path: str, name: str) -> bool:
    folder, _, pattern = name.partition(BEFORE_PATTERN)
    within = path.removeprefix(f"{folder}/")
    return within != path and fnmatchcase(within, pattern.replace("**/", "*"))


def _ends(name: str) -> tuple[str, str]:
    """What comes before its wildcards and, backwards, what comes after them."""
    folder, _, pattern = name.partition(BEFORE_PATTERN)
    fixed = WILDCARD.split(pattern)
    return f"{folder}/{fixed[0]}", fixed[-1][::-1]


def _nest(one: str, other: str) -> bool:
    return one.startswith(other) or other.startswith(one)
