"""Bytes as text. Code pages cannot be told apart with certainty, so none is ever guessed."""

import json

from baton.core.errors import BatonError, Code
from baton.core.lists import listed

SAVE_AS_UTF8 = "save it as UTF-8"
NAME_THE_ENCODING = (
    "name its encoding with --encoding (encoding= in Python), such as cp1252, cp1251, gbk, cp932 "
    f"or cp949, or {SAVE_AS_UTF8}"
)


def codec_for(start: bytes, named: str | None = None) -> str:
    """The form of Unicode that a file's first bytes declare, or else `named`, or else UTF-8."""
    declared = json.detect_encoding(start)
    return named if named and declared == "utf-8" else declared


def encodings_for(files: int, named: str | list[str] | None) -> list[str | None]:
    """One for each file, from the one that a user names for all of them or for each."""
    names = listed(named)
    for name in names:
        try:
            "a".encode(name)
        except (LookupError, ValueError):
            message = f"{name!r} is not an encoding; some are utf-8, cp1252, gbk and cp932"
            raise BatonError(Code.INVALID_INPUT, message) from None
    if len(names) == files:
        return [*names]
    if len(names) > 1:
        message = f"name one encoding for all the files, or one for each: not {len(names)}"
        raise BatonError(Code.INVALID_INPUT, message)
    return [names[0] if names else None] * files


def undecodable(error: UnicodeDecodeError) -> str:
    """What is wrong, showing the bytes in their line."""
    before = error.object[max(error.start - 20, 0) : error.start].rpartition(b"\n")[2]
    after = error.object[error.start : error.end + 20].splitlines()[0]
    encoding = "in that encoding" if error.encoding == "charmap" else error.encoding.upper()
    return f"{repr(before + after).removeprefix('b')} is not {encoding}"


def line_of(error: UnicodeDecodeError) -> int:
    """Where the decoding of a whole file failed."""
    return error.object.count(b"\n", 0, error.start) + 1
