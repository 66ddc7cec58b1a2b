"""Rows from CSV and TSV, as spreadsheets and people save them. Cells stay text, as written.

A first line `sep=` names the delimiter. If the header has a space after every delimiter, such
spaces are dropped from the rows too. In a tab-separated file, a stray quote is kept as text.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple, TextIO

from baton.core import limits
from baton.formats.encoding import NAME_THE_ENCODING
from baton.formats.tabular.decimal_marks import with_decimal_marks
from baton.formats.tabular.grid import SAMPLE_LINES, Cells, headings, record_of, warn_of_title
from baton.formats.tabular.row import Fields, RawRow, Unreadable

_DELIMITERS = (",", ";", "\t", "|", ", ", "; ")
"""The last two are typed by hand, and count only if the header has that space throughout."""
_DECLARED_DELIMITER = re.compile(r'"?sep=(.)"?\s*')


class _Layout(NamedTuple):
    """One way to read the start of a file. The greater is the more believable."""

    known_columns: int
    is_table: bool
    earliness: int
    is_divided: bool
    """Every row fits a single column, so `fit` alone would read a ragged table as one."""
    fit: float
    width: int
    preference: tuple[bool, bool]
    delimiter: str
    header_line: int


def delimited_records(text: TextIO, name: str, fields: Fields, *, tabs: bool) -> Iterator[RawRow]:
    """Each row under the header, as an object. `tabs` says that the file's name promises TSV."""
    # The module's limit is one for the whole process, and is 128 KiB unless raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_VALUE_BYTES))
    lines = _lines(text)
    sample = list(islice(lines, SAMPLE_LINES))
    delimiters: tuple[str, ...] = _DELIMITERS
    if sample and (declared := _DECLARED_DELIMITER.fullmatch(sample[0])):
        delimiters, sample[0] = (declared[1],), "\n"
    layouts = (
        layout
        for delimiter in delimiters
        for layout in _layouts(sample, delimiter, fields)
        # A TSV file is taken to be misnamed only if that reveals the workflow's columns.
        if not tabs
        or delimiter == "\t"
        or len(delimiters) == 1
        or (layout.is_table and layout.known_columns)
    )
    if (layout := max(layouts, default=None)) is None:
        return
    above = layout.header_line - 1
    if "".join(sample[:above]).strip(f'{layout.delimiter}" \r\n'):
        warn_of_title(name, layout.header_line)
    rows = _split(chain(sample[above:], lines), layout.delimiter, layout.header_line)
    header = next(rows)
    if header.problem or "\0" in header.raw:
        raise Unreadable(header.line, header.problem or f"is not text; {NAME_THE_ENCODING}")
    names = fields.names_for(header.cells, header.line)
    width = header.width
    records = (
        record_of(row, names, width)
        for row in rows
        # In a file of one column, "" is how an empty value differs from a blank line.
        if row.problem or row.filled or (len(names) == 1 and row.raw.startswith('"'))
    )
    yield from with_decimal_marks(records, layout.delimiter)


def _lines(text: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(limits.MAX_VALUE_BYTES), ""), 1):
        if len(line) == limits.MAX_VALUE_BYTES:
            raise Unreadable(number, f"is longer than MAX_VALUE_BYTES ({len(line):,})")
        yield line


def _split(lines: Iterable[str], delimiter: str, line: int) -> Iterator[Cells]:
    """A row with a stray quote costs only its own line: those it swallowed are read again."""
    unread = iter(lines)
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while (text := again.popleft() if again else next(unread, None)) is not None:
            taken.append(text)
            yield text

    while True:
        try:
            spaced = len(delimiter) > 1
            reader = csv.reader(
                feed(), delimiter=delimiter[0], skipinitialspace=spaced, strict=True
            )
            for cells in reader:
                yield Cells(line, cells, "".join(taken))
                line += len(taken)
                taken.clear()
            return
        except csv.Error:
            raw, *swallowed = taken
        taken.clear()
        again.extendleft(reversed(swallowed))
        # Many programs write TSV with no quoting at all, so there a quote is just a character.
        problem = None if delimiter == "\t" else "a quote is not closed, or not doubled in its cell"
        yield Cells(line, raw.rstrip("\r\n").split(delimiter), raw, problem)
        line += 1


def _layouts(sample: list[str], delimiter: str, fields: Fields) -> Iterator[_Layout]:
    """One for each row that could be the header."""
    rows = [row for row in _split(sample, delimiter, 1) if row.filled]
    spaced = len(delimiter) > 1
    for heading in headings(rows, fields):
        header = heading.header
        if not spaced or 0 < header.raw.count(delimiter) == len(header.cells) - 1:
            recurs = any(len(row.cells) > 1 for row in heading.body)
            yield _Layout(
                known_columns=heading.known_columns,
                is_table=heading.is_table,
                earliness=-header.line,
                is_divided=header.width > 1 and (recurs or delimiter == ","),
                fit=heading.fit,
                width=header.width,
                preference=(spaced, delimiter == ","),
                delimiter=delimiter,
                header_line=header.line,
            )
