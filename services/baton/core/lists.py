"""Lists as callers give them, and as stores take them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")


def listed(given: str | Iterable[str] | None) -> list[str]:
    """A lone text is one item, and not its letters."""
    return [given] if isinstance(given, str) else list(given or ())


def batched(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    """Python 3.12 has this in itertools."""
    return (items[start : start + size] for start in range(0, len(items), size))
