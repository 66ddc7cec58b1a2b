"""Result rows as JSONL, CSV, TSV, Parquet or .xlsx, in a file or an object store.

Rows are first spooled to a nameless file. A table needs to see every row before it knows its
columns, and a run that is killed leaves nothing behind. The target is then replaced in one step, so
it holds either its old content or all of the new.
"""

import codecs
import csv
import errno
import gzip
import os
import re
import secrets
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, cast

from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json, as_text, dumps, loads
from baton.core.numbers import readings
from baton.formats.storage.objects import ObjectPath
from baton.formats.storage.places import FileSet, Place, locate
from baton.formats.tabular.rows import suffix_of

_KEYS = (
    "index",
    "task_id",
    "state",
    "input",
    "output",
    "verified",
    "error",
    "filtered_by",
    "usage",
)
_SPARSE = ("scores", "score_notes")
"""These have columns only for what some row holds."""
_PACKED = (".parquet", ".xlsx")
COLUMNAR = (".csv", ".tsv", *_PACKED)
_OTHER_FORMATS = (".xls", ".xlsm", ".ods", ".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z")
_FORMULA = re.compile(r"[\t\r]|\s*[-+=@\uff0d\uff0b\uff1d\uff20]")


class ResultWriter:
    """Takes result rows in the order in which they are to appear."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file = file
        self._name = name

    def write(self, row: dict[str, Json]) -> None:
        """Add one row."""
        # Only a lone surrogate cannot be encoded, and this spells it as JSON would.
        line = dumps(row).encode(errors="backslashreplace") + b"\n"
        with _writing(self._name):
            self._file.write(line)
            self._file.flush()


@contextmanager
def write_results(
    target: Path | None, sources: Iterable[Path] | None = None
) -> Iterator[ResultWriter]:
    """Write to a file in the format that its name gives, or JSONL to standard output.

    The file is replaced only if the block ends without an exception. Results repeat their
    inputs, so a new file is closed to whoever may not read one of those `sources`. If they are not
    known, it is as private as the database that the results come from.
    """
    if target is None:
        yield ResultWriter(sys.stdout.buffer, "standard output")
        return
    place = locate(target)
    suffix, gzipped = suffix_of(place.name), place.name.lower().endswith(".gz")
    if suffix in _OTHER_FORMATS or (gzipped and suffix in _PACKED):
        formats = ".xlsx, .parquet, or .jsonl, .csv or .tsv with or without .gz"
        raise BatonError(Code.INVALID_INPUT, f"{place}: results are {formats}")
    with ExitStack() as stack:
        with _writing(str(place)):
            # A device or a pipe must be written to, not replaced. A folder fails to open.
            device = place if isinstance(place, Path) and _is_special(place) else None
            file = device.open("wb") if device else _spool_for(place)
        stack.callback(_writing(str(place))(file.close))  # Closing retries a write that failed.
        yield ResultWriter(file, str(place))
        if device:
            return
        replacing = (
            _uploading(place) if isinstance(place, ObjectPath) else _replacing(place, sources)
        )
        with _writing(str(place)), replacing as replacement:
            # The default level takes several times as long, and saves next to nothing.
            packing = gzip.GzipFile("", "wb", 6, replacement, mtime=0) if gzipped else None
            with packing or nullcontext(replacement) as content:
                _convert(file, suffix, cast(IO[bytes], content))


def replace_file(target: Path, content: bytes, sources: Iterable[Path]) -> None:
    """Write something else that quotes those files' rows, as safely and privately as results."""
    with (
        _writing(str(target)),
        target.open("wb") if _is_special(target) else _replacing(target, sources) as file,
    ):
        file.write(content)


@contextmanager
def _writing(name: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # The reader has all that it wants, as with `| head`.
    except OSError as error:
        cause = error.strerror or error
        raise BatonError(Code.INVALID_INPUT, f"{name}: cannot be written: {cause}") from None


def _is_special(path: Path) -> bool:
    return path.exists() and not path.is_file()


def _spool_for(target: Place) -> IO[bytes]:
    if isinstance(target, ObjectPath):
        target.check_writable()
        return tempfile.TemporaryFile()
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    return tempfile.TemporaryFile(dir=target.resolve().parent)


@contextmanager
def _uploading(target: ObjectPath) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as file:
        yield file
        file.seek(0)
        target.replace_with(file)


def _mode_within(sources: Iterable[Path] | None) -> int:
    """Who may read an object is not known."""
    models: list[Place] = []
    for place in map(locate, sources or ()):
        files = FileSet.at(place) if isinstance(place, Path) else None
        with suppress(BatonError):  # A folder that has gone since is no reason to lose the results.
            models += [files.folder, *files.files().values()] if files else [place]
    mode = 0o600 if sources is None else 0o666
    for model in models:
        if isinstance(model, ObjectPath):
            return 0o600
        if not (model.is_file() or model.is_dir()):
            continue
        for read, everything in ((stat.S_IRGRP, stat.S_IRWXG), (stat.S_IROTH, stat.S_IRWXO)):
            if not model.stat().st_mode & read:
                mode &= ~everything
    return mode


@contextmanager
def _replacing(target: Path, sources: Iterable[Path] | None) -> Iterator[IO[bytes]]:
    target = target.resolve()
    mode = 0o600 if target.exists() else _mode_within(sources)
    partial = target.with_name(f".baton-{secrets.token_hex(6)}.partial")
    try:
        with open(partial, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _convert(spool: IO[bytes], suffix: str, file: IO[bytes]) -> None:
    def rows() -> Iterator[dict[str, Json]]:
        spool.seek(0)
        return map(loads, spool)

    if suffix in (".csv", ".tsv"):
        header, cells = _in_columns(rows)
        # Excel takes a file for UTF-8 only if it starts with a byte-order mark.
        text = codecs.getwriter("utf-8-sig")(file, "replace")
        table = csv.writer(text, delimiter="," if suffix == ".csv" else "\t")
        table.writerow(header)
        table.writerows(map(_cell, row) for row in cells())
    elif suffix == ".xlsx":
        from baton.formats.tabular.spreadsheets.writer import write_xlsx

        write_xlsx(*_in_columns(rows), file)
    elif suffix == ".parquet":
        from baton.formats.tabular.parquet import write_parquet

        write_parquet(rows, file)
    else:
        spool.seek(0)
        shutil.copyfileobj(spool, file)


def _in_columns(
    rows: Callable[[], Iterable[dict[str, Json]]],
) -> tuple[list[str], Callable[[], Iterator[list[Json]]]]:
    """A header, and the rows' cells under it."""
    columns = _columns(rows())
    spread = {key for key, field in columns if field is not None}

    def cells() -> Iterator[list[Json]]:
        for row in rows():
            objects = {key: row.pop(key) for key in spread if isinstance(row.get(key), dict)}
            yield [
                row.get(key) if field is None else objects.get(key, {}).get(field)
                for key, field in columns
            ]

    return [key if field is None else f"{key}.{field}" for key, field in columns], cells


def _columns(rows: Iterable[dict[str, Json]]) -> list[tuple[str, str | None]]:
    """Each key of a result row, with a column for each field if it holds objects."""
    fields: dict[str, dict[str | None, None]] = {key: {} for key in _KEYS}
    fields["error"] = dict.fromkeys(("code", "step", "message", "traceback"))
    for row in rows:
        for key, value in row.items():
            if key in _SPARSE and not value:
                continue
            seen = fields.setdefault(key, {})
            if value is not None and len(seen) <= limits.MAX_RESULT_COLUMNS:
                seen |= dict.fromkeys(value if isinstance(value, dict) else [None])
    return [
        (key, field)
        for key, seen in fields.items()
        for field in (seen if 0 < len(seen) <= limits.MAX_RESULT_COLUMNS else [None])
    ]


def _cell(value: Json) -> str:
    text = "" if value is None else as_text(value)
    # A spreadsheet would run this text as a formula, unless it starts with an apostrophe.
    risky = isinstance(value, str) and _FORMULA.match(text) and not _only_has_a_sign(text)
    return f"'{text}" if risky else text


def _only_has_a_sign(text: str) -> bool:
    """A number, a percentage or a lone dash, none of which can refer to or call anything."""
    return text == "-" or (text[0] in "-+" and bool(readings(text.removesuffix("%"))))
