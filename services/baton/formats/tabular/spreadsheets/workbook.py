"""Rows from one sheet of a workbook. Cells become the text that they show, as in CSV.

Hidden rows and columns are read too. The text of a merged cell belongs to its first row and column.
A number with no format has up to 15 digits, however narrow its column.
"""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import IO
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError
from zipfile import BadZipFile

from baton.formats.tabular.archives import XmlArchive
from baton.formats.tabular.decimal_marks import ambiguous_spelling, with_decimal_marks
from baton.formats.tabular.grid import SAMPLE_LINES, Cells, headings, record_of, warn_of_title
from baton.formats.tabular.row import Fields, RawRow, Unreadable
from baton.formats.tabular.spreadsheets import ods
from baton.formats.tabular.spreadsheets.sheet import CONTINUED, RESULTS_SHEET, Sheet, SheetRow

_CHOOSE = "choose one with --sheet (sheet= in Python)"
_RENAME = f"name the one with the results {RESULTS_SHEET!r}"
_DAMAGE = (BadZipFile, ParseError, ExpatError, LookupError, ValueError, RuntimeError)


def workbook_records(
    file: IO[bytes],
    name: str,
    fields: Fields,
    *,
    sheet: str | None,
    are_results: bool,
    was_gzipped: bool,
) -> Iterator[RawRow]:
    """If they `are_results`, cells give their whole values, however they have been formatted."""
    try:
        with tempfile.TemporaryFile() as spool:
            sheets = _sheets_in(XmlArchive(file, was_gzipped=was_gzipped), spool)
            if are_results and not sheet and any(each.name == RESULTS_SHEET for each in sheets):
                sheet = RESULTS_SHEET
            remedy = _RENAME if are_results else _CHOOSE
            if chosen := _named(sheets, sheet) if sheet else _only_one_with_data(sheets, remedy):
                records = _records(chosen.rows(), name, fields, as_stored=are_results)
                for record in with_decimal_marks(records, "\t"):
                    yield record._replace(sheet=chosen.name)
    except _DAMAGE as error:
        raise Unreadable(None, f"is damaged, cut short or locked by a password: {error}") from None


def _sheets_in(archive: XmlArchive, spool: IO[bytes]) -> list[Sheet]:
    if ods.CONTENT in archive:
        sheets = ods.ods_sheets(archive, spool)
    else:
        from baton.formats.tabular.spreadsheets.xlsx import xlsx_sheets

        sheets = xlsx_sheets(archive)
    if not sheets:
        raise Unreadable(
            None,
            "is a zip archive, but no .xlsx or .ods workbook that opens without a password; "
            "save it as one, or unpack it",
        )
    return sheets


def _named(sheets: list[Sheet], name: str) -> Sheet:
    exact = (sheet for sheet in sheets if sheet.name == name)
    alike = (sheet for sheet in sheets if sheet.name.strip().casefold() == name.strip().casefold())
    if sheet := next(chain(exact, alike), None):
        return sheet
    raise Unreadable(None, f"has no sheet {name!r}, only {_listed(sheets)}")


def _only_one_with_data(sheets: list[Sheet], remedy: str) -> Sheet | None:
    filled = [sheet for sheet in sheets if next(sheet.rows(), None)]
    visible = [sheet for sheet in filled if not sheet.is_hidden]
    if len(visible) == 1 or not filled:
        return next(iter(visible), None)
    where = (
        f"the sheets {_listed(visible)}" if visible else f"hidden sheets only: {_listed(filled)}"
    )
    raise Unreadable(None, f"has data in {where}; {remedy}")


def _listed(sheets: list[Sheet]) -> str:
    return ", ".join(repr(sheet.name[:60]) for sheet in sheets[:50])


def _records(
    rows: Iterable[SheetRow], name: str, fields: Fields, *, as_stored: bool
) -> Iterator[RawRow]:
    rows = (row for row in rows if any(cell.shown.strip() for cell in row[1].values()))
    if not (sample := list(islice(rows, SAMPLE_LINES))):
        return
    width = max(max(cells) for _, cells in sample) + 1
    found = headings([_in_line(row, width, as_stored) for row in sample], fields)
    header = max(found, key=lambda each: (each.known_columns, each.is_table)).header
    if header.problem:
        raise Unreadable(header.line, header.problem)
    above = [number for number, _ in sample].index(header.line)
    if above:
        warn_of_title(name, header.line)
    names = fields.names_for(header.cells[: header.width], header.line)
    continuations = {
        column: match[1]
        for column in names
        if (match := CONTINUED.fullmatch(column)) and match[1] in names
    }
    for row in chain(sample[above + 1 :], rows):
        line = _in_line(row, len(names), as_stored)
        record = record_of(line, names + [""] * (len(line.cells) - len(names)), 0)
        if not record.problem:
            for column, first in continuations.items():
                record.value[first] += record.value.pop(column)
        marks = {
            spelling: "." if as_stored else cell.decimal_mark
            for column, cell in row[1].items()
            if cell.decimal_mark and (spelling := ambiguous_spelling(line.cells[column]))
        }
        yield record._replace(decimal_marks=marks or None)


def _in_line(row: SheetRow, width: int, as_stored: bool) -> Cells:
    number, cells = row
    texts = [""] * max(width, max(cells) + 1)
    problem = None
    for column, cell in cells.items():
        texts[column] = cell.stored if as_stored else cell.shown
        if cell.is_pending:
            problem = (
                f"the formula in column {column + 1} has never been calculated; "
                "open the workbook in a spreadsheet program, and save it"
            )
    return Cells(number, texts, "\t".join(texts) if problem else "", problem)
