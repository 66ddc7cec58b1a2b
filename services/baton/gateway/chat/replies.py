"""Answering a chat request by running a task, which lasts only while somebody wants its reply."""

import asyncio
import os
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Self

from baton.broker.mesh import Mesh
from baton.core import ids, jsonvalue, limits, schemas
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.engine import lifetime
from baton.formats import chat_completions
from baton.formats.chat_chunks import Chunks, Preview, withdrawn
from baton.formats.references import split_reference
from baton.gateway.api.assignments import Assignments
from baton.gateway.api.task_reader import TaskReader
from baton.gateway.api.tasks import TaskApi
from baton.gateway.auth.callers import Caller
from baton.gateway.chat.drain import Drain
from baton.gateway.chat.requests import Asked
from baton.mesh.v1.inference_pb2 import GenerateResponse
from baton.records.database import Database
from baton.v1 import task_pb2
from baton.v1.chat_pb2 import Message
from baton.v1.task_pb2 import Task
from baton.v1.task_service_pb2 import SubmitTaskRequest, WatchTaskRequest, Work

_CLOSING_S = 3.0
_QUOTE_NO_OUTPUT = {
    *(Code.CONTEXT_OVERFLOW, Code.BUDGET_EXCEEDED, Code.LIMIT_EXCEEDED, Code.MODEL_REFUSED),
    *(Code.INVALID_CONFIG, Code.UNAVAILABLE, Code.TIMEOUT),
}
"""Other errors may quote text that a check has rejected, and applications show errors to people."""


@dataclass
class Exchange:
    """One request, and how its task stands."""

    caller: Caller
    asked: Asked
    idempotency_key: str
    has_started: bool = False
    has_ended: bool = False

    def __post_init__(self) -> None:
        key = self.idempotency_key.encode()
        name = ids.digest(self.asked.model.encode(), key) if key else os.urandom(16)
        self.task_id = f"chatcmpl-{name.hex()}"

    @property
    def may_be_repeated(self) -> bool:
        """Whether sending it again could help, and could not do anything twice."""
        return not self.has_started or (bool(self.idempotency_key) and not self.has_ended)


class Replies:
    def __init__(
        self, mesh: Mesh, database: Database, tasks: TaskApi, assignments: Assignments
    ) -> None:
        self.drain = Drain()
        self._ledgers = mesh.ledgers
        self._reader = TaskReader(mesh.ledgers, database)
        self._tasks = tasks
        self._assignments = assignments
        self._cancelling: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*self._cancelling), _CLOSING_S)

    async def whole(self, exchange: Exchange) -> Json:
        """The completion. Raises the task's error."""
        async with self.drain.awaiting(), self._running(exchange, live=False):
            while not exchange.has_ended:
                task = await self._read(exchange, limits.MAX_WAIT_S)
        return _completion(exchange, task, _reply_of(task, exchange.asked.schema))

    async def streamed(self, exchange: Exchange) -> AsyncGenerator[bytes]:
        """Its chunks. Only text that nothing is left to reject goes before the task has ended."""
        asked, preview, is_cut_off = exchange.asked, Preview(), False
        created, live = int(time.time()), asked.schema is None
        chunks = Chunks(asked.model, exchange.task_id, created, asked.include_usage)
        watch = WatchTaskRequest(task_id=exchange.task_id, live=live)
        async with (
            self.drain.awaiting(),
            self._running(exchange, live=live),
            aclosing(self._tasks.watch_task(exchange.caller, watch)) as watched,
        ):
            async for news in watched:
                if is_cut_off and news.event.HasField("attempt_failed"):
                    break  # Its tokens are now counted, and another attempt would come too late.
                if news.delta.is_output:
                    preview.add(news.delta)
                    is_cut_off = news.delta.cut_off and bool(preview.content.text)
                    if preview.content.is_contradicted:
                        raise withdrawn()
                    if events := chunks.up_to(0, preview):
                        yield events
            task = await self._read(exchange, 0)
        if is_cut_off:
            sent = Message(content=preview.content.text)
            reply = GenerateResponse(message=sent, finish_reason="length")
        else:
            reply = _reply_of(task, asked.schema)
        yield chunks.rest_of(_completion(exchange, task, reply))

    async def _read(self, exchange: Exchange, wait_s: float) -> Task:
        task = await self._reader.unscored(exchange.caller.tenant, exchange.task_id, wait_s)
        exchange.has_ended = task.state != task_pb2.TASK_STATE_RUNNING
        return task

    @asynccontextmanager
    async def _running(self, exchange: Exchange, *, live: bool) -> AsyncIterator[None]:
        """Leaving the block early cancels the task, unless its client can come back for it."""
        caller, asked = exchange.caller, exchange.asked
        work = await self._work_named(caller, asked.model)
        request = SubmitTaskRequest(
            task_id=exchange.task_id, work=work, input_json=asked.input_json, live=live
        )
        submitting = asyncio.ensure_future(self._tasks.submit_task(caller, request))
        try:
            await _accepted(exchange, asyncio.shield(submitting))
            yield
        finally:
            if not exchange.has_ended:
                self._cancelling.add(task := asyncio.create_task(self._leave(exchange, submitting)))
                task.add_done_callback(self._cancelling.discard)

    async def _leave(self, exchange: Exchange, submitting: Awaitable[object]) -> None:
        await asyncio.gather(submitting, return_exceptions=True)
        if not exchange.idempotency_key:
            key = ids.task_key(exchange.caller.tenant, exchange.task_id)
            await self._ledgers.run(lifetime.cancel(key, time.time()))

    async def _work_named(self, caller: Caller, model: str) -> Work:
        if split_reference(model):
            raise BatonError(Code.NOT_FOUND, f"no workflow is registered as {model!r}")
        work = Work(workflow_name=model)
        outline = await self._assignments.outline_of(caller.tenant, work)
        if others := [f"input.{name}" for name in outline.required_fields if name != "messages"]:
            message = f"model: {model} needs {', '.join(others)}, and a chat gives input.messages"
            raise BatonError(Code.INVALID_INPUT, message)
        return work


async def _accepted(exchange: Exchange, submission: Awaitable[object]) -> None:
    try:
        await submission
    except BatonError as error:
        if error.code is not Code.CONFLICT:
            raise
        exchange.has_started = exchange.has_ended = True
        message = "this Idempotency-Key was used with other messages: give each request its own"
        raise BatonError(Code.CONFLICT, message) from None
    exchange.has_started = True


def _reply_of(task: Task, schema: Json | None) -> GenerateResponse:
    """Raises why the task has no reply."""
    if task.state == task_pb2.TASK_STATE_FILTERED:
        return GenerateResponse(finish_reason="content_filter")
    if task.state == task_pb2.TASK_STATE_CANCELLED:
        raise BatonError(Code.CONFLICT, f"task {task.task_id} was cancelled")
    if task.state != task_pb2.TASK_STATE_SUCCEEDED:
        code, step = Code.parse(task.error.code), task.error.step
        cause = task.error.message if code in _QUOTE_NO_OUTPUT else "its trail has the details"
        raise BatonError(code, f"task {task.task_id} failed{step and f' at {step}'}: {cause}")
    output = jsonvalue.loads(task.output_json)
    text = "" if output is None else output if isinstance(output, str) else task.output_json
    if schema is not None and not _fits(text, schema):
        message = f"the output of task {task.task_id} does not fit the response_format"
        raise BatonError(Code.INVALID_OUTPUT, message)
    return GenerateResponse(message=Message(content=text))


def _fits(text: str, schema: Json) -> bool:
    try:
        return not schemas.violation(schema, jsonvalue.loads(text))
    except ValueError:
        return False


def _completion(exchange: Exchange, task: Task, reply: GenerateResponse) -> Json:
    reply.usage.CopyFrom(task.usage)
    model, created = exchange.asked.model, task.submit_time.seconds
    return chat_completions.completion(model, [reply], task.task_id, created)
