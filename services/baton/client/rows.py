"""A batch's rows on their way out, read one part at a time."""

import asyncio
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import NamedTuple, TypeAlias

from baton.client.work import Prepared, to_json
from baton.core import ids, limits
from baton.core.errors import BatonError, Code
from baton.core.graph import Graph
from baton.core.jsonvalue import Json
from baton.formats.rows import read_rows
from baton.v1.batch_service_pb2 import Row

Rows: TypeAlias = str | PathLike[str] | Iterable[Json]
"""A file's path, "-" for standard input, or the inputs themselves."""

_PART_BYTES = 2 * limits.MIB
_PART_S = 1.0
"""Rows from a slow source should not wait for a part to fill."""


class Part(NamedTuple):
    rows: list[Row]
    last: bool


class Source:
    """Rows whose first part has been read, so a file that does not suit the work is refused."""

    def __init__(self, prepared: Prepared, rows: Rows, limit: int | None = None) -> None:
        self.prepared = prepared
        self.is_file = isinstance(rows, str | PathLike) and Path(rows).is_file()
        self.limit = limit
        self._rows = islice(_rows_of(prepared, rows), limit)
        self.first = self._read()
        if isinstance(rows, str | PathLike) and self.is_file:
            self.name = str(Path(rows).resolve()).encode(errors="replace").decode()
        else:
            opening = (row.input_json.encode() for row in self.first.rows[:1])
            self.name = f"rows {ids.digest(*opening, size=6).hex()}"

    async def next_part(self) -> Part:
        # Not asyncio's threads: a read of a quiet pipe would keep the process from exiting.
        future = Future[Part]()
        future.set_running_or_notify_cancel()

        # It holds stdin, or an exiting interpreter would close that in mid-read, and abort.
        def read(_stdin: object) -> None:
            try:
                future.set_result(self._read())
            except BaseException as error:  # noqa: BLE001 - the edge of a thread
                future.set_exception(error)

        threading.Thread(target=read, args=[sys.stdin], name="baton-rows", daemon=True).start()
        return await asyncio.wrap_future(future)

    def _read(self) -> Part:
        rows, size, deadline = [], 0, time.monotonic() + _PART_S
        for row in self._rows:
            rows.append(row)
            size += row.ByteSize()
            if len(rows) == limits.MAX_PAGE_SIZE or size > _PART_BYTES:
                return Part(rows, last=False)
            if time.monotonic() > deadline:
                return Part(rows, last=False)
        return Part(rows, last=True)


def _rows_of(prepared: Prepared, rows: Rows) -> Iterator[Row]:
    if isinstance(rows, str | PathLike):
        graph = Graph.of(prepared.plan)
        for row in read_rows(Path(rows), wanted=graph.input_fields, optional=graph.optional_fields):
            yield _row_of(prepared, row.value, row.problem and f"line {row.line}: {row.problem}")
    elif isinstance(rows, Mapping) or hasattr(rows, "columns"):  # These iterate over their keys.
        message = "give the rows as a list of inputs, such as a table's to_dict('records')"
        raise BatonError(Code.INVALID_INPUT, message)
    else:
        yield from (_row_of(prepared, value, None) for value in rows)


def _row_of(prepared: Prepared, value: Json, problem: str | None) -> Row:
    row = Row(input_json="null", problem=problem or "")
    try:
        row.input_json = to_json(value, "the row")
        if not problem and (images := prepared.images_for(value)):
            to_json(images, "the row's images")  # Refuses more than a message could carry.
            row.images.update(images)
    except BatonError as error:
        row.problem = error.message
    return row
