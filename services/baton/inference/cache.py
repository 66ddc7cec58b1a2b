"""Answers kept on disk, for models with `cache: true`, so that a second run pays for none.

Only an answer given at temperature 0 is cached. One that was sampled belongs to the task that
asked.

It counts as sampled if `params` give no temperature, since servers have their own, or if the model
refuses 0. Changing which model a name stands for, or its `params` or files, leaves its answers
unused. Rows of a batch that was run afresh or retried are given none, and theirs replace the old.
"""

import asyncio
import hashlib
import sqlite3
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

import structlog

from baton.config.model_versions import version_of
from baton.config.models import ModelSettings
from baton.core import limits
from baton.mesh.v1.inference_pb2 import GenerateRequest, GenerateResponse
from baton.system.private_files import make_private
from baton.v1.chat_pb2 import Message, Usage

log = structlog.get_logger()

T = TypeVar("T")
Generate = Callable[[], Awaitable[GenerateResponse]]

_SETTINGS_THAT_SHAPE_ANSWERS = {"backend", "model", "path", "tokenizer", "params"}
_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS answers (key BLOB NOT NULL UNIQUE, message BLOB NOT NULL);
"""


def identity_of(settings: ModelSettings) -> bytes:
    """All that can be seen of what decides a model's answers: its settings, and its files here."""
    identity = settings.model_dump_json(include=_SETTINGS_THAT_SHAPE_ANSWERS)
    with suppress(OSError):  # Then the model cannot load, and says why.
        identity += version_of(settings)
    return identity.encode()


def cache_key(tenant: str, identity: bytes, request: GenerateRequest) -> bytes:
    """The request's `variant` counts, so separate samples and attempts never share a key."""
    asked = GenerateRequest()
    asked.CopyFrom(request)
    asked.position, asked.fresh = "", False
    parts = (tenant.encode(), identity, asked.SerializeToString(deterministic=True))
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
        self, key: bytes, generate: Generate, *, fresh: bool
    ) -> GenerateResponse:
        """A cached answer counts only as reused. Like requests made together cost one call."""
        if fresh:
            return await self._replace(key, generate)
        turn = self._being_answered.setdefault(key, asyncio.Lock())
        is_first = not turn.locked()
        async with turn:
            if cached := await self._run(lambda: self._take(key)):
                return GenerateResponse(
                    message=Message.FromString(cached), usage=Usage(reused_calls=1)
                )
            if is_first:
                return await self._replace(key, generate)
        # The first answer was not one to keep, so the others need not wait for each other.
        return await self._replace(key, generate)

    async def close(self) -> None:
        if self._database:
            await self._run(self._database.close)
        self._thread.shutdown()

    async def _replace(self, key: bytes, generate: Generate) -> GenerateResponse:
        response = await generate()
        is_empty = not (response.message.content or response.message.tool_calls)
        unfit = response.sampled or response.flaw or response.finish_reason or is_empty
        too_large = response.ByteSize() > limits.MAX_CACHED_ANSWER_BYTES
        message = None if unfit or too_large else response.message.SerializeToString()
        await self._run(lambda: self._put(key, message))
        return response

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
            make_private(self._path)
            database = sqlite3.connect(self._path)
            database.executescript(_SCHEMA)
            self._database = database
        return self._database

    def _take(self, key: bytes) -> bytes | None:
        found = self._open().execute("SELECT message FROM answers WHERE key = ?", (key,)).fetchone()
        return bytes(found[0]) if found else None

    def _put(self, key: bytes, message: bytes | None) -> None:
        """Forget the key's answer, keep the new one if any, and drop the oldest past the limit."""
        with self._open() as database:
            database.execute("DELETE FROM answers WHERE key = ?", (key,))
            if message:
                database.execute("INSERT INTO answers VALUES (?, ?)", (key, message))
                database.execute(
                    "DELETE FROM answers WHERE rowid <= last_insert_rowid() - ?",
                    (limits.MAX_CACHED_ANSWERS,),
                )
