"""What is given to `-i`: a table, a picture, or the files of a folder or a pattern."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from baton.core.errors import BatonError, Code
from baton.core.lists import listed
from baton.core.sources import with_sheet
from baton.formats.encoding import encodings_for
from baton.formats.storage.places import FileSet, Place, locate, reading
from baton.formats.tabular.documents import document_record, fields_of, is_picture
from baton.formats.tabular.row import Fields, Row
from baton.formats.tabular.rows import TABLES, WORKBOOKS, explaining, read_rows, suffix_of, vetted


class Input:
    """Its files are listed once, so every reading of it gives the same ones."""

    def __init__(self, name: str | PathLike[str], encoding: str | None, sheet: str | None) -> None:
        self.place = place = locate(name)
        self._encoding = encoding
        self._sheet = sheet
        self._sheet_read: str | None = None
        self._is_piped = str(place) == "-"
        with reading(place):
            self._set = None if self._is_piped else FileSet.at(place)
            self._files = self._set.files() if self._set else {place.name: place}
            self.is_stored = bool(self._set) or (place.is_file() and not self._is_piped)
            """Whether it can be read again, as a pipe cannot."""
        self._are_documents = self._holds_documents(self._set)

    @property
    def name(self) -> str:
        """What its batch is known by. A lone workbook's sheet is settled by reading it."""
        if self._set:
            return with_sheet(self._set.name, self._sheet)
        return with_sheet(str(self.place.resolve()), self._sheet_read)

    def check(self, fields: Fields, *, is_first: bool) -> None:
        """Refuse a file that does not suit, of those that are not read before any task starts."""
        if self._are_documents:
            with explaining(self.place):
                names = dict.fromkeys(field for name in self._files for field in fields_of(name))
                fields.require(names, "field", None)
            return
        for place in list(self._files.values())[is_first:]:
            is_pipe = isinstance(place, Path) and (place.is_fifo() or place.is_char_device())
            if not (self._is_piped or is_pipe):
                next(self._table(place, fields), None)

    def rows(self, fields: Fields, *, is_alone: bool) -> Iterator[Row]:
        """A malformed row's problem says where it is."""
        for name, place in self._files.items():
            if self._are_documents:
                yield self._document(name, place)
                continue
            file = "" if is_alone and not self._set else f"{place}, "
            for row in self._table(place, fields):
                if row.problem:
                    where = f"{file}{'row' if row.sheet else 'line'} {row.line}"
                    yield replace(row, problem=f"{where}: {row.problem}")
                else:
                    yield row

    def _table(self, place: Place, fields: Fields) -> Iterator[Row]:
        for row in read_rows(
            place,
            wanted=fields.wanted,
            optional=fields.optional,
            encoding=self._encoding,
            sheet=self._sheet,
        ):
            self._sheet_read = row.sheet
            yield row

    def _document(self, name: str, place: Place) -> Row:
        """A file that cannot be read costs only its own row."""
        try:
            with explaining(name):
                row = vetted(0, document_record(name, place, self._encoding))
            if not row.problem:
                return row
            problem = f"{name}: {row.problem}"
        except BatonError as error:
            problem = error.message
        name, problem = (text.encode(errors="replace").decode() for text in (name, problem))
        return Row(0, 0, {"file": name}, problem)

    def _holds_documents(self, files: FileSet | None) -> bool:
        if files is None:
            return is_picture(self.place.name)
        if not self._files:
            raise BatonError(Code.INVALID_INPUT, f"{self.place}: there are no such files")
        tables = [name for name in self._files if suffix_of(name) in TABLES]
        others = [name for name in self._files if suffix_of(name) not in TABLES]
        if tables and others:
            pattern = files.folder / "**" / f"*{Path(others[0]).suffix}"
            raise BatonError(
                Code.INVALID_INPUT,
                f"{self.place} has both tables of rows, such as {tables[0]}, and files that would "
                f"each be a row, such as {others[0]}; choose with a pattern, as in '{pattern}'",
            )
        return bool(others)

    @property
    def may_have_sheets(self) -> bool:
        """A name that is not a table's leaves the format to the content."""
        suffixes = {suffix_of(name) for name in self._files}
        return not self._are_documents and bool(suffixes - (set(TABLES) - set(WORKBOOKS)))


def inputs_named(
    names: Sequence[str | PathLike[str]],
    encoding: str | list[str] | None,
    sheet: str | list[str] | None,
) -> list[Input]:
    """`encoding` and `sheet` are each one for all of them, or one for each."""
    sheets: list[str | None] = [*listed(sheet)] or [None]
    if len(sheets) == 1:
        sheets *= len(names)
    elif len(sheets) != len(names):
        message = "name one sheet for all the files, or one for each; to read two, repeat the file"
        raise BatonError(Code.INVALID_INPUT, message)
    inputs = list(map(Input, names, encodings_for(len(names), encoding), sheets))
    if sheet and not any(each.may_have_sheets for each in inputs):
        raise BatonError(Code.INVALID_INPUT, "a sheet is named, but no file is a workbook")
    return inputs
