"""Keeps what callers send within what the database can hold."""

from baton.core import limits
from baton.core.errors import BatonError, Code


def parse_id(text: str, name: str = "entry id") -> int:
    """An entry's id as SQL has it."""
    if not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise BatonError(Code.INVALID_INPUT, f"{text[:40]!r} is not a memory {name}")
    return int(text)


def check_name(what: str, name: str) -> None:
    """Refuse a name that the database could not hold or index."""
    check_text(what, name, limits.MAX_MEMORY_NAME_CHARS)


def check_text(what: str, text: str, max_chars: int) -> None:
    """Refuse a text that is too long, or is not text."""
    if len(text) > max_chars:
        raise BatonError(
            Code.LIMIT_EXCEEDED, f"the {what} has {len(text)} characters; the limit is {max_chars}"
        )
    if "\0" in text:
        raise BatonError(Code.INVALID_INPUT, f"the {what} holds a NUL character; remove it")


def check_count(what: str, count: int, limit: int = limits.MAX_ENTRIES_PER_CALL) -> None:
    """Refuse a call that is for too many things."""
    if count > limit:
        raise BatonError(Code.LIMIT_EXCEEDED, f"{count} {what} in one call; the limit is {limit}")


def clip(text: str, max_chars: int = limits.MAX_NOTE_CHARS) -> str:
    """A storable form of a text that cannot be refused, because no one is there to mend it."""
    text = text.replace("\0", " ")
    return text if len(text) <= max_chars else f"{text[: max_chars - 1]}…"
