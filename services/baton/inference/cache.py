"""Answers kept on disk, for models with `cache: true`, so that a second run pays for none.

A batch's row is run again only because its result was not wanted. So the cache notes which task of
a row was given each answer, and a later task of that row gets a new one, which replaces it.
"""

import asyncio
import hashlib
import sqlite3
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, TypeVar
from weakref import WeakValueDictionary

import structlog

from baton.config.models import ModelSettings
from baton.core import limits
from baton.inference.admission import Caller
from baton.mesh.v1.inference_pb2 import GenerateRequest, GenerateResponse
from baton.v1.chat_pb2 import Message

log = structlog.get_logger()

T = TypeVar("T")

_SETTINGS_THAT_SHAPE_ANSWERS = {"backend", "url", "model", "path", "tokenizer", "params"}
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS answers (key BLOB NOT NULL UNIQUE, message BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS given (key BLOB, row TEXT, task TEXT NOT NULL, UNIQUE (key, row));
"""
_UNLESS_GIVEN = """
SELECT message FROM answers WHERE NOT EXISTS
    (SELECT 1 FROM given WHERE given.key = answers.key AND row = ? AND task != ?) AND key = ?
"""


def cache_key(tenant: str, settings: ModelSettings, request: GenerateRequest) -> bytes:
    """The request includes its `variant`, so separate samples and attempts never share a key."""
    parts = (
        tenant.encode(),
        settings.model_dump_json(include=_SETTINGS_THAT_SHAPE_ANSWERS).encode(),
        request.SerializeToString(deterministic=True),
    )
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).digest()


class ResponseCache:
    """The newest answers, in a SQLite file that is opened on first use and is safe to delete."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, "baton-cache")
        self._database: sqlite3.Connection | None = None
        self._has_warned = False
        self._being_answered: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()

    async def get_or_generate(
        self, key: bytes, caller: Caller, generate: Callable[[], Awaitable[GenerateResponse]]
    ) -> GenerateResponse:
        """A kept answer has no usage. Like requests made together cost one call."""
        async with self._being_answered.setdefault(key, asyncio.Lock()):
            if kept := await self._run(lambda: self._take(key, caller)):
                return GenerateResponse(message=Message.FromString(kept))
            response = await generate()
            usable = not response.flaw and not response.HasField("error")
            if usable and response.ByteSize() <= limits.MAX_CACHED_ANSWER_BYTES:
                message = response.message.SerializeToString()
                await self._run(lambda: self._keep(key, caller, message))
            return response

    async def close(self) -> None:
        if self._database:
            await self._run(self._database.close)
        self._thread.shutdown()

    async def _run(self, operation: Callable[[], T]) -> T | None:
        """A broken cache costs money but must not fail a task."""
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, operation)
        except (sqlite3.Error, OSError) as error:
            if not self._has_warned:
                self._has_warned = True
                log.warning("response cache unusable", path=str(self._path), reason=str(error))
            return None

    def _open(self) -> sqlite3.Connection:
        if self._database is None:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            database = sqlite3.connect(self._path)
            database.executescript(_SCHEMA)
            self._database = database
        return self._database

    def _take(self, key: bytes, caller: Caller) -> bytes | None:
        with self._open() as database:
            found = database.execute(_UNLESS_GIVEN, (caller.row, caller.task_key, key)).fetchone()
            if found and caller.row:
                _put(database, "given", key, caller.row, caller.task_key)
        return bytes(found[0]) if found else None

    def _keep(self, key: bytes, caller: Caller, message: bytes) -> None:
        with self._open() as database:
            _put(database, "answers", key, message)
            if caller.row:
                _put(database, "given", key, caller.row, caller.task_key)


def _put(
    database: sqlite3.Connection, table: Literal["answers", "given"], *values: bytes | str
) -> None:
    """Add or replace a record, and drop the oldest past the limit."""
    places = ", ".join("?" * len(values))
    database.execute(f"INSERT OR REPLACE INTO {table} VALUES ({places})", values)
    database.execute(
        f"DELETE FROM {table} WHERE rowid <= last_insert_rowid() - ?", (limits.MAX_CACHED_ANSWERS,)
    )
