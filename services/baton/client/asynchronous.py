"""The client for async code."""

import asyncio
import os
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from typing import Self, Unpack

from baton.client.connection import Connection, FilePath
from baton.client.keys import KeyCalls
from baton.client.memory import MemoryCalls
from baton.client.tuning.calls import TuningCalls
from baton.client.views import Decisions, Delta, Event, Question, Task
from baton.client.work import Prepared, WorkOptions, prepare, to_json
from baton.core import limits
from baton.core.jsonvalue import Json
from baton.formats.api_json import number_of
from baton.v1 import event_pb2
from baton.v1 import task_service_pb2 as api
from baton.v1.overview_service_pb2 import GetOverviewRequest
from baton.v1.task_pb2 import Answer, TaskState


class AsyncClient(TuningCalls, MemoryCalls, KeyCalls):
    """Submits tasks to a gateway and reads their results. Errors are `BatonError`s."""

    def __init__(
        self,
        server: str | None = None,
        *,
        api_key: str | None = None,
        ca_file: FilePath | None = None,
    ) -> None:
        """`server` is the gateway's gRPC address, as HOST:PORT or tls://HOST:PORT.

        It defaults to BATON_SERVER, and then to 127.0.0.1:50051. The key defaults to BATON_API_KEY.
        The authorities to trust default to BATON_CA_FILE, and then to the public ones.
        """
        super().__init__(Connection(server, api_key, ca_file))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connection. Tasks carry on."""
        await self._connection.channel.close()

    async def submit(
        self,
        goal: str | None = None,
        *,
        input: Json = None,
        task_id: str | None = None,
        live: bool = False,
        **work: Unpack[WorkOptions],
    ) -> str:
        """Start a task, from a goal or a `workflow`, and return its id.

        If `task_id` is already taken, nothing is started. Set `live` if `watch_live` is to follow.
        """
        return await self.submit_prepared(prepare(goal, **work), input, task_id, live=live)

    async def run(
        self,
        goal: str | None = None,
        *,
        input: Json = None,
        task_id: str | None = None,
        **work: Unpack[WorkOptions],
    ) -> Task:
        """Submit a task and wait for its end. A task that fails is returned, not raised."""
        return await self.wait(await self.submit(goal, input=input, task_id=task_id, **work))

    async def get(self, task_id: str) -> Task:
        """The task as it now stands."""
        response = await self._call(self._tasks.GetTask, api.GetTaskRequest(task_id=task_id))
        return Task.of(response.task)

    async def wait(self, task_id: str, *, timeout: float | None = None) -> Task:
        """The task once it has ended, with its scores. TimeoutError after `timeout` seconds."""
        request = api.GetTaskRequest(task_id=task_id, wait_s=limits.MAX_WAIT_S)
        async with asyncio.timeout(timeout):
            while True:
                task = Task.of((await self._call(self._tasks.GetTask, request)).task)
                if task.state != "running" and not task.scoring:
                    return task

    async def watch(self, task_id: str, *, follow: bool = True) -> AsyncIterator[Event]:
        """The task's trail from its start, each event exactly once.

        It runs to the task's end, or only to the present if not `follow`.
        """
        async for message in self.watch_messages(task_id, follow=follow):
            yield Event.of(message)

    async def watch_live(self, task_id: str) -> AsyncIterator[Event | Delta]:
        """As `watch`, and between the events, what models and tools say as they say it.

        Deltas are never stored. A watcher that comes late or reconnects gets each call under way
        from its start, and only the events of calls that have ended. A slow one slows nobody.
        Submit with `live=True`, or the first call begins unwatched and its text comes in one piece.
        """
        async for message in self.watch_live_messages(task_id):
            yield Event.of(message) if isinstance(message, event_pb2.Event) else Delta.of(message)

    async def list(
        self, *, state: str | None = None, batch_id: str | None = None
    ) -> AsyncIterator[Task]:
        """Tasks, newest first, without their inputs and outputs."""
        request = api.ListTasksRequest(batch_id=batch_id or "")
        if state:
            request.state = number_of(TaskState.DESCRIPTOR, state, "state")
        async for page in self._connection.pages(self._tasks.ListTasks, request):
            for task in page.tasks:
                yield Task.of(task)

    async def cancel(self, task_id: str) -> Task:
        """End the task, unless it has ended, and return it."""
        response = await self._call(self._tasks.CancelTask, api.CancelTaskRequest(task_id=task_id))
        return Task.of(response.task)

    async def pending(
        self, *, task_id: str | None = None, batch_id: str | None = None
    ) -> AsyncIterator[Question]:
        """What waits for a person, oldest first."""
        request = api.ListQuestionsRequest(task_id=task_id or "", batch_id=batch_id or "")
        async for page in self._connection.pages(self._tasks.ListQuestions, request):
            for question in page.questions:
                yield Question.of(question)

    async def approve(self, question_id: str) -> None:
        """Let exactly the call in question be made."""
        await self._answer(question_id, Answer(approve=True))

    async def deny(self, question_id: str, reason: str = "") -> None:
        """Refuse a call or a question. A model that made the call is told the reason."""
        await self._answer(question_id, Answer(deny=reason))

    async def answer(self, question_id: str, value: Json) -> None:
        """Answer an `ask` step, or say what a call of unknown outcome returned."""
        await self._answer(question_id, Answer(value_json=to_json(value, "the answer")))

    async def approve_batch(self, batch_id: str, *, tool: str = "*") -> Decisions:
        """Let every call that now waits for approval in the batch be made, if its tool matches."""
        return await self._decide(batch_id, Answer(approve=True), tool)

    async def deny_batch(self, batch_id: str, reason: str = "", *, tool: str = "*") -> Decisions:
        """Refuse those calls. Like `approve_batch`, it leaves other kinds of question."""
        return await self._decide(batch_id, Answer(deny=reason), tool)

    async def _decide(self, batch_id: str, answer: Answer, tool: str) -> Decisions:
        request = api.DecideApprovalsRequest(batch_id=batch_id, answer=answer, tool=tool)
        decided, left = Counter[str](), 0
        async for page in self._connection.pages(self._tasks.DecideApprovals, request):
            decided.update(dict(page.decided))
            left += page.left
        return Decisions(dict(decided), left)

    async def _answer(self, question_id: str, answer: Answer) -> None:
        request = api.AnswerQuestionRequest(question_id=question_id, answer=answer)
        await self._call(self._tasks.AnswerQuestion, request)

    async def obstacles(self) -> Sequence[str]:
        """What holds up work at the server just now, in words."""
        overview = await self._call(self._overview.GetOverview, GetOverviewRequest(window_s=1))
        return overview.obstacles

    async def submit_prepared(
        self,
        prepared: Prepared,
        task_input: Json = None,
        task_id: str | None = None,
        *,
        live: bool = False,
    ) -> str:
        """As `submit`, for work that was checked before there was a connection."""
        task_input = {} if task_input is None else task_input
        request = api.SubmitTaskRequest(
            # Made here, so that repeating the request cannot start a second task.
            task_id=task_id or os.urandom(12).hex(),
            work=prepared.work,
            input_json=to_json(task_input, "the input"),
            images=prepared.images_for(task_input),
            live=live,
        )
        return (await self._call(self._tasks.SubmitTask, request)).task_id
