"""Files as notes: text and Markdown in pieces, and JSONL a line at a time."""

from pathlib import Path

from baton.core import jsonvalue, limits
from baton.core.errors import BatonError, Code
from baton.formats.encoding import encoding_of
from baton.formats.notes import split_notes


def read_notes(path: Path) -> dict[str, str]:
    """A file's notes by key. Those without one of their own are PATH#1, PATH#2 and so on."""
    text, suffix = _read_text(path), path.suffix.lower()
    if suffix == ".jsonl":
        lines = enumerate(text.split("\n"), 1)
        return dict(_note_in(line, path, number) for number, line in lines if line.strip())
    notes = split_notes(text, markdown=suffix in (".md", ".markdown"))
    return {f"{path}#{number}": note for number, note in enumerate(notes, 1)}


def _read_text(path: Path) -> str:
    not_text = BatonError(Code.INVALID_INPUT, f"{path}: is not text; save it as UTF-8")
    try:
        raw = path.read_bytes()
        text = raw.decode(encoding_of(raw[: limits.MIB], str(path)))
    except OSError as error:
        raise BatonError(Code.INVALID_INPUT, f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise not_text from None
    if "\0" in text:
        raise not_text
    return text


def _note_in(line: str, path: Path, number: int) -> tuple[str, str]:
    try:
        match jsonvalue.loads(line):
            case {"text": str(text), "key": str(key)} if key and text.strip():
                return key, text
            case {"text": str(text), **rest} if "key" not in rest and text.strip():
                return f"{path}#{number}", text
        cause = 'a note is an object with a "text" and, if you like, a "key", both strings'
    except ValueError as error:
        cause = f"is not JSON: {error}"
    raise BatonError(Code.INVALID_INPUT, f"{path}:{number}: {cause}")
