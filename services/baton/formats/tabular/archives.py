"""Gzip and zip, neither of which may unpack to much more than honest files do.

A workbook is refused by the sizes that it declares, and a gzip file by unpacking its start, both
before any task begins. One that swells only later stops the reading there.
"""

import gzip
import io
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any
from xml.etree.ElementTree import Element, iterparse
from xml.parsers import expat
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from baton.core import limits
from baton.formats.tabular.row import Unreadable

GZIP = b"\x1f\x8b"
ZIP = b"PK\x03\x04"


def check_unpacked(size: int, packed_size: int, remedy: str) -> None:
    if size > max(limits.MAX_UNPACKED_BYTES, limits.MAX_UNPACKED_RATIO * packed_size):
        raise Unreadable(
            None,
            f"unpacks to more than {limits.MAX_UNPACKED_BYTES // limits.MIB} MiB "
            f"(MAX_UNPACKED_BYTES) and {limits.MAX_UNPACKED_RATIO} times its size "
            f"(MAX_UNPACKED_RATIO); if you trust it, {remedy}",
        )


def gunzipped(file: IO[bytes]) -> IO[bytes]:
    """Its start is unpacked once beforehand, so that a bomb is refused before its first row."""
    start = file.read(limits.MAX_UNPACKED_BYTES // limits.MAX_UNPACKED_RATIO)
    trial = _Gunzipped(start, io.BytesIO())
    with suppress(EOFError):
        while trial.read(limits.MIB):
            pass
    return io.BufferedReader(_Gunzipped(start, file))


class Rejoined(io.RawIOBase):
    """A file whose start has been read already. A pipe cannot be rewound."""

    def __init__(self, start: bytes, rest: Any) -> None:
        self.size = 0
        """Of what has been read."""
        self.line = 1
        """The one that reading has reached."""
        self._start = io.BytesIO(start)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        chunk = self._start.read(len(buffer)) or self._rest.read1(len(buffer))
        buffer[: len(chunk)] = chunk
        self.size += len(chunk)
        self.line += chunk.count(b"\n")
        return len(chunk)


class _Gunzipped(io.RawIOBase):
    def __init__(self, start: bytes, rest: IO[bytes]) -> None:
        self._packed = Rejoined(start, rest)
        self._unpacked = gzip.GzipFile(fileobj=io.BufferedReader(self._packed))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._unpacked.readinto1(buffer)
        check_unpacked(self._unpacked.tell(), self._packed.size, "unpack it first")
        return count


class XmlArchive:
    """A zip of XML parts, which is what a workbook is."""

    def __init__(self, file: IO[bytes], *, was_gzipped: bool) -> None:
        self._packed_size = 0 if was_gzipped else file.seek(0, io.SEEK_END)
        self._zip = ZipFile(file)
        self._size = 0
        parts = self._zip.infolist()
        # `zipfile` holds a part to its declared size, but only these can be stopped half-way.
        if any(part.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for part in parts):
            raise Unreadable(None, "is not packed as a workbook is")
        self.grow(sum(part.file_size for part in parts))

    def __contains__(self, part: str) -> bool:
        return part in self._zip.NameToInfo

    def grow(self, size: int) -> None:
        """Count what the XML only stands for, such as a cell that is repeated."""
        self._size += size
        check_unpacked(self._size, self._packed_size, "save the sheet as CSV")

    def elements(self, part: str, *names: str) -> Iterator[tuple[Element, list[Element]]]:
        """Each outermost element of those names, with its ancestors. No other is kept in memory."""
        self._refuse_entities(part)
        ancestors: list[Element] = []
        wanted, held = None, 0
        with self._zip.open(part) as file:
            for event, element in iterparse(file, ("start", "end")):
                if event == "start":
                    ancestors.append(element)
                    if wanted is None and name_of(element) in names:
                        wanted, held = element, 0
                    held += wanted is not None
                    if held > limits.MAX_SHEET_ROW_ELEMENTS or len(ancestors) > limits.MAX_NESTING:
                        limit = "MAX_SHEET_ROW_ELEMENTS or MAX_NESTING"
                        raise Unreadable(None, f"has a row whose XML is past {limit}")
                    continue
                ancestors.pop()
                if wanted is not None and element is wanted:
                    yield wanted, ancestors
                    wanted = None
                if wanted is None and ancestors:
                    ancestors[-1].remove(element)

    def _refuse_entities(self, part: str) -> None:
        """They would unpack further, and no spreadsheet program writes any."""

        def refuse(*_: object) -> None:
            raise Unreadable(None, "defines XML entities, which no workbook does")

        started = []
        parser = expat.ParserCreate()
        parser.EntityDeclHandler = refuse
        parser.StartElementHandler = lambda name, _: started.append(name)
        with self._zip.open(part) as file:
            while not started and (chunk := file.read(4 * limits.KIB)):
                parser.Parse(chunk)


def name_of(element: Element) -> str:
    """Without its namespace, which differs between the versions of a format."""
    return element.tag.rpartition("}")[2]
