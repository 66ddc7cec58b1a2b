"""Input files as a stream of rows: JSONL, JSON, CSV, TSV or Parquet, gzipped or not."""

import codecs
import gzip
import io
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import IO, Any, Literal

from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import dumps
from baton.formats.delimited_rows import delimited_records
from baton.formats.encoding import encoding_of
from baton.formats.json_rows import NOT_FINITE, json_records
from baton.formats.row import Fields, Record, Row, Unreadable

__all__ = ["Row", "read_rows"]

_FILE_SAMPLE_BYTES = 4 * limits.MIB
_PIPE_SAMPLE_BYTES = 64 * limits.KIB
"""Smaller, because no row is read until the sample is complete."""
_ROWS_SEARCHED_FOR_A_FIELD = 1_000

_GZIP = b"\x1f\x8b"
_PARQUET = b"PAR1\x15"
_SPREADSHEET_OR_ZIP = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

# Valid text never holds a lone surrogate, so one marks a row as damaged without ending the stream.
_MARK_DAMAGE = "baton.mark_damage"
_DAMAGE = re.compile("[\ud800-\udfff]")
codecs.register_error(_MARK_DAMAGE, lambda error: ("\udcff", getattr(error, "end", 0)))


def read_rows(
    source: Path | Literal["-"],
    *,
    wanted: frozenset[str] = frozenset(),
    optional: frozenset[str] = frozenset(),
) -> Iterator[Row]:
    """The rows of a file, or of standard input for "-".

    Columns take the spelling of the `wanted` and `optional` fields. A file that lacks a wanted
    one is refused before the first row. Errors are BatonError(INVALID_INPUT).
    """
    piped = str(source) == "-"
    name = "standard input" if piped else str(source)
    try:
        with ExitStack() as stack:
            file = sys.stdin.buffer if piped else stack.enter_context(Path(source).open("rb"))
            for index, record in enumerate(_records(file, name, Fields(wanted, optional))):
                yield _vetted(index, record)
    except Unreadable as error:
        place = f"{name}:{error.line}" if error.line else name
        raise BatonError(Code.INVALID_INPUT, f"{place}: {error}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise BatonError(Code.INVALID_INPUT, f"{name}: is damaged or cut short: {error}") from None
    except OSError as error:
        cause = error.strerror or error
        raise BatonError(Code.INVALID_INPUT, f"{name}: cannot be read: {cause}") from None


def _records(file: IO[bytes], name: str, fields: Fields) -> Iterator[Record]:
    seekable = file.seekable()
    sample_bytes = _FILE_SAMPLE_BYTES if seekable else _PIPE_SAMPLE_BYTES
    sample, stream = _sampled(file, sample_bytes)
    if compressed := sample.startswith(_GZIP):
        sample, stream = _sampled(gzip.GzipFile(fileobj=stream), sample_bytes)
    suffix = Path(name.lower().removesuffix(".gz")).suffix

    if sample.startswith(_PARQUET) or suffix == ".parquet":
        from baton.formats.parquet import parquet_records

        return parquet_records(file if seekable and not compressed else stream, fields)
    if sample.startswith(_SPREADSHEET_OR_ZIP):
        raise Unreadable(None, "is a spreadsheet or a zip archive; save the rows as CSV")

    encoding = encoding_of(sample, name)
    text = io.TextIOWrapper(stream, encoding, _MARK_DAMAGE, newline="")
    start = sample[:_PIPE_SAMPLE_BYTES].decode(encoding, "replace").lstrip()
    if suffix in (".jsonl", ".ndjson", ".json") or (
        suffix not in (".csv", ".tsv") and start.startswith(("{", "["))
    ):
        return _having(fields, json_records(text, start, by_line=suffix in (".jsonl", ".ndjson")))
    return delimited_records(text, name, fields, tabs=suffix == ".tsv")


def _having(fields: Fields, records: Iterator[Record]) -> Iterator[Record]:
    """JSON has no header, so a field counts as present if any of the first rows has it."""
    held: list[Record] = []
    names: dict[str, None] = {}
    for record in islice(records, _ROWS_SEARCHED_FOR_A_FIELD):
        held.append(record)
        names |= dict.fromkeys(record.value if isinstance(record.value, dict) else ())
        if fields.wanted <= names.keys():
            break
    malformed = next((record for record in held if record.problem), None)
    if malformed and fields.wanted and not names:
        raise Unreadable(malformed.line, f"no row is a JSON object; here: {malformed.problem}")
    if held:
        fields.require(names, "field", None)
    yield from held
    yield from records


def _vetted(index: int, record: Record) -> Row:
    line, value, problem = record
    try:
        if len(dumps(value).encode()) > limits.MAX_VALUE_BYTES:
            problem = f"the row is larger than MAX_VALUE_BYTES ({limits.MAX_VALUE_BYTES:,})"
            value = dumps(value)[: limits.KIB]
    except UnicodeEncodeError:
        problem = "the row holds something that is not a character; save the file as UTF-8"
        value = _DAMAGE.sub("\ufffd", value if isinstance(value, str) else dumps(value))
    except ValueError:  # From Parquet, whose rows have no raw text.
        value, problem = json.dumps(value, ensure_ascii=False), NOT_FINITE
    return Row(index, line, value, problem)


def _sampled(file: IO[bytes] | gzip.GzipFile, size: int) -> tuple[bytes, IO[bytes]]:
    """The start of a file, and the file from its start again. A pipe cannot be rewound."""
    sample = file.read(size)
    return sample, io.BufferedReader(_Joined(io.BytesIO(sample), file))


class _Joined(io.RawIOBase):
    def __init__(self, first: io.BytesIO, rest: Any) -> None:
        self._first = first
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return int(self._first.readinto(buffer) or self._rest.readinto1(buffer))
