"""What the doctor reports."""

from collections.abc import AsyncIterator
from typing import Literal, NamedTuple, TypeAlias


class Finding(NamedTuple):
    """One fact about a part. Baton works despite a warning, and not despite a failure."""

    verdict: Literal["ok", "warning", "failed"]
    fact: str
    fix: str = ""


Findings: TypeAlias = AsyncIterator[Finding]


def ok(fact: str) -> Finding:
    return Finding("ok", fact)


def warning(fact: str, fix: str) -> Finding:
    return Finding("warning", fact, fix)


def failed(fact: str, fix: str) -> Finding:
    return Finding("failed", fact, fix)
