"""A batch's rows on their way out, read one part at a time."""

import asyncio
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import structlog

from baton.client.connection import Connection
from baton.client.work import Prepared, to_json
from baton.core import ids, limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.core.sources import FILES_JOINED_BY, NUMBERED
from baton.core.targets import check_target
from baton.formats.cell_values import as_json
from baton.formats.tabular.inputs import Input, inputs_named
from baton.formats.tabular.row import Fields
from baton.v1.batch_service_pb2 import Row
from baton.v1.workflow_service_pb2 import GetWorkflowInputsRequest, ValidateWorkflowRequest
from baton.v1.workflow_service_pb2_grpc import WorkflowServiceStub

Rows: TypeAlias = str | PathLike[str] | Iterable[Json]
"""What `-i` takes, a list of such names as Path objects, or the inputs themselves."""
Encoding: TypeAlias = str | list[str] | None
"""Of files that are not Unicode: one for all of them, or one for each."""
Sheet: TypeAlias = str | list[str] | None
"""Of workbooks with data in several: one for all of them, or one for each."""

T = TypeVar("T")

_PART_BYTES = 2 * limits.MIB
_PART_S = 1.0
"""Rows from a slow source should not wait for a part to fill."""
_UNSHOWN = "no step shows the pictures to a model; give one `images: '{{ input.image }}'`"

log = structlog.get_logger()


class Chunk(NamedTuple):
    rows: list[Row]
    last: bool


class RowSource:
    """Rows whose first part has been read, so a file that does not suit the work is refused.

    If only the server knows which columns the work reads, `match_columns` asks it.
    """

    name: str
    first: Chunk

    def __init__(
        self,
        prepared: Prepared,
        rows: Rows | None,
        limit: int | None = None,
        encoding: Encoding = None,
        trials: int = 1,
        *,
        sheet: Sheet = None,
        target: int | None = None,
    ) -> None:
        if not 1 <= trials <= limits.MAX_TRIALS:
            message = f"trials must be from 1 to {limits.MAX_TRIALS:,} (MAX_TRIALS)"
            raise BatonError(Code.INVALID_INPUT, message)
        if target is not None:
            check_target(target, has_limit=limit is not None, trials=trials)
        self.target, self.is_numbered = target, rows is None
        if rows is None:
            _check_numbering(prepared, target)
            rows = ()
        self.trials = trials
        self.prepared = prepared
        self.limit = limit
        self.paths = _paths_in(rows)
        self._inputs = rows
        self._files = inputs_named(self.paths, encoding, sheet)
        self.is_file = bool(self._files) and all(file.is_stored for file in self._files)
        if not self._awaits_columns:
            self._open(prepared.fields)

    @property
    def _awaits_columns(self) -> bool:
        return bool(self._files) and self.prepared.awaits_server

    async def match_columns(self, connection: Connection) -> None:
        """Read files by the server's word. A registered workflow is held to that version."""
        if not self._awaits_columns:
            return
        work, stub = self.prepared.work, WorkflowServiceStub(connection.channel)
        if work.HasField("workflow_name"):
            request = GetWorkflowInputsRequest(name=work.workflow_name)
            named = await connection.call(stub.GetWorkflowInputs, request)
            work.workflow_name = f"{named.name}@{named.version}"
            fields = Fields(frozenset(named.required_fields), frozenset(named.optional_fields))
        else:
            valid = await connection.call(stub.ValidateWorkflow, ValidateWorkflowRequest(work=work))
            fields = Fields(frozenset(valid.required_fields), frozenset(valid.optional_fields))
        await _in_thread(lambda: self._open(fields))

    async def next_part(self) -> Chunk:
        return await _in_thread(self._read)

    def lengths(self) -> Iterator[int]:
        """Roughly, of every row of its files, whatever the limit. It reads them again."""
        rows = (row for file in self._files for row in file.rows(self._fields, is_alone=False))
        return (len(str(row.value)) for row in rows)

    def _open(self, fields: Fields) -> None:
        self._fields = fields
        if self._files:
            rows = _rows_in_files(self.prepared, self._files, fields)
        else:
            rows = _rows_given(self.prepared, self._inputs)
        self._rows = islice(rows, self.limit)
        self.first = self._read()
        if self.target and not (self.first.rows or self.is_numbered):
            raise BatonError(Code.INVALID_INPUT, "there are no rows to reach the target from")
        if self.is_numbered:
            self.name = NUMBERED + self.prepared.name[len(NUMBERED) - limits.MAX_TITLE_CHARS :]
        elif self.is_file:
            name = FILES_JOINED_BY.join(file.name for file in self._files)
            self.name = name.encode(errors="replace").decode()
        else:
            opening = (row.input_json.encode() for row in self.first.rows[:1])
            self.name = f"rows {ids.digest(*opening, size=6).hex()}"

    def _read(self) -> Chunk:
        rows, size, deadline = [], 0, time.monotonic() + _PART_S
        for row in self._rows:
            rows.append(row)
            size += row.ByteSize() * self.trials
            if len(rows) == limits.MAX_PAGE_SIZE // self.trials or size > _PART_BYTES:
                return Chunk(rows, last=False)
            if time.monotonic() > deadline:
                return Chunk(rows, last=False)
        return Chunk(rows, last=True)


async def _in_thread(reading: Callable[[], T]) -> T:
    # Not asyncio's threads: a read of a quiet pipe would keep the process from exiting.
    future = Future[T]()
    future.set_running_or_notify_cancel()

    # It holds stdin, or an exiting interpreter would close that in mid-read, and abort.
    def read(_stdin: object) -> None:
        try:
            future.set_result(reading())
        except BaseException as error:  # noqa: BLE001 - the edge of a thread
            future.set_exception(error)

    threading.Thread(target=read, args=[sys.stdin], name="baton-rows", daemon=True).start()
    return await asyncio.wrap_future(future)


def _check_numbering(prepared: Prepared, target: int | None) -> None:
    """The server makes such rows, so they have only an `index`."""
    if target is None:
        message = "give rows, or a target"
    elif fields := sorted(prepared.fields.wanted - {"index"}):
        message = f"the work reads input.{fields[0]}, and without a file a row has only its index"
    elif prepared.images_for({"index": 0}):
        message = "pictures are sent with rows, so give a file of them. One row of {} will do"
    else:
        return
    raise BatonError(Code.INVALID_INPUT, message)


def _paths_in(rows: Rows) -> list[Path]:
    if isinstance(rows, str | PathLike):
        return [Path(rows)]
    if not isinstance(rows, list | tuple) or not any(isinstance(row, PathLike) for row in rows):
        return []
    if not all(isinstance(row, str | PathLike) for row in rows):
        raise BatonError(Code.INVALID_INPUT, "give the rows as files or as inputs, not both")
    paths = [Path(row) for row in rows]
    if paths.count(Path("-")) > 1:
        raise BatonError(Code.INVALID_INPUT, "standard input can be read only once")
    return paths


def _rows_in_files(prepared: Prepared, files: Sequence[Input], fields: Fields) -> Iterator[Row]:
    for position, file in enumerate(files):
        file.check(fields, is_first=position == 0)
    should_warn = not prepared.may_show_images
    for file in files:
        for row in file.rows(fields, is_alone=len(files) == 1):
            if row.pictures and should_warn:
                log.warning(_UNSHOWN)
                should_warn = False
            sent = _row_of(prepared, row.value, row.problem, row.pictures)
            sent.decimal_marks.update(row.decimal_marks or {})
            yield sent


def _rows_given(prepared: Prepared, rows: Any) -> Iterator[Row]:
    if isinstance(rows, Mapping) or hasattr(rows, "columns"):  # These iterate over their keys.
        message = "give the rows as a list of inputs, such as a table's to_dict('records')"
        raise BatonError(Code.INVALID_INPUT, message)
    for given in rows:
        if isinstance(given, Row):  # Another source has read it.
            yield given
            continue
        value = given
        with suppress(TypeError, ValueError, RecursionError):  # Its row will say what is wrong.
            value = as_json(given)
        yield _row_of(prepared, value, None)


def _row_of(
    prepared: Prepared, value: Json, problem: str | None, pictures: dict[str, str] | None = None
) -> Row:
    row = Row(input_json="null", problem=problem or "")
    try:
        row.input_json = to_json(value, "the row")
        pictures = pictures or {}
        if not problem and (images := pictures | prepared.images_for(value, pictures)):
            to_json(images, "the row's images")  # Refuses more than a message could carry.
            row.images.update(images)
    except BatonError as error:
        row.problem = error.message
    return row
