"""Answers kept on disk, for models with `cache: true`, so that a second run pays for none."""

import asyncio
import hashlib
import sqlite3
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

import structlog

from baton.config.models import ModelSettings
from baton.core import limits
from baton.mesh.v1.inference_pb2 import GenerateRequest, GenerateResponse
from baton.v1.chat_pb2 import Message

log = structlog.get_logger()

T = TypeVar("T")

_SETTINGS_THAT_SHAPE_ANSWERS = {"backend", "url", "model", "path", "tokenizer", "params"}
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS answers (key BLOB NOT NULL UNIQUE, message BLOB NOT NULL);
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
        self, key: bytes, generate: Callable[[], Awaitable[GenerateResponse]]
    ) -> GenerateResponse:
        """A kept answer has no usage. Like requests made together cost one call."""
        async with self._being_answered.setdefault(key, asyncio.Lock()):
            if kept := await self._run(lambda: self._read(key)):
                return GenerateResponse(message=Message.FromString(kept))
            response = await generate()
            if not response.flaw and response.ByteSize() <= limits.MAX_CACHED_ANSWER_BYTES:
                await self._run(lambda: self._write(key, response.message.SerializeToString()))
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
            self._path.parent.mkdir(parents=True, exist_ok=True)
            database = sqlite3.connect(self._path)
            database.executescript(_SCHEMA)
            self._database = database
        return self._database

    def _read(self, key: bytes) -> bytes | None:
        row = self._open().execute("SELECT message FROM answers WHERE key = ?", (key,)).fetchone()
        return bytes(row[0]) if row else None

    def _write(self, key: bytes, message: bytes) -> None:
        with self._open() as database:
            database.execute("INSERT OR REPLACE INTO answers VALUES (?, ?)", (key, message))
            database.execute(
                "DELETE FROM answers WHERE rowid <= last_insert_rowid() - ?",
                (limits.MAX_CACHED_ANSWERS,),
            )
