"""baton.v1.TaskService, apart from any transport."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from functools import partial

from baton.broker.deadline import api_deadline
from baton.broker.intake import Watermark
from baton.broker.mesh import Mesh
from baton.core import ids, limits
from baton.core.errors import BatonError, Code
from baton.engine import lifetime
from baton.gateway.api.approvals import decide_page
from baton.gateway.api.assignments import Assignments
from baton.gateway.api.live import with_deltas
from baton.gateway.api.questions import deliver_answer
from baton.gateway.api.task_reader import TaskReader
from baton.gateway.api.work import is_same_input, task_of
from baton.gateway.auth.callers import Caller
from baton.gateway.auth.quotas import Backlogs
from baton.gateway.offloading import Offloader, is_heavy
from baton.mesh.v1.baton_pb2 import Header
from baton.records import task_queries
from baton.records.database import Database
from baton.records.task_rows import storable
from baton.steps import program_of
from baton.telemetry import trace_context
from baton.v1 import task_service_pb2 as api
from baton.v1.key_service_pb2 import ROLE_READ
from baton.v1.task_pb2 import Answer, Task
from baton.workflows.submission import check_name


class TaskApi:
    """Each method is the RPC of that name."""

    def __init__(
        self,
        mesh: Mesh,
        database: Database,
        assignments: Assignments,
        backlogs: Backlogs,
        offloader: Offloader,
    ) -> None:
        self._offloader = offloader
        self._mesh = mesh
        self._ledgers = mesh.ledgers
        self._database = database
        self._assignments = assignments
        self._backlogs = backlogs
        self._watermark = Watermark(mesh)
        self._reader = TaskReader(mesh.ledgers, database)

    async def submit_task(
        self, caller: Caller, request: api.SubmitTaskRequest
    ) -> api.SubmitTaskResponse:
        assignment = await self._assignments.of(caller.tenant, request.work)
        header, blobs = await self._offloader.run(
            task_of, assignment, caller.tenant, request, heavy=is_heavy(request.SerializeToString())
        )
        self._ledgers.place(header)
        header.traceparent = trace_context.traceparent.get()
        async with api_deadline():
            if request.task_id and await self._has_ended(header):
                return await self._repeated(header, request)
            await self._watermark.admit(request.ByteSize())
            if request.live:
                await self._mesh.audience.expect(header.key)
            start = partial(self._ledgers.submit, header, assignment.task_plan, blobs, program_of)
            # Shielded: a caller that gives up midway must not leave a task that never starts.
            starting = self._backlogs.admit_task(caller.tenant, header.key, start)
            created = await asyncio.shield(starting)
        if not created:
            return await self._repeated(header, request)
        return api.SubmitTaskResponse(task_id=header.task_id, created=True)

    async def _repeated(
        self, header: Header, request: api.SubmitTaskRequest
    ) -> api.SubmitTaskResponse:
        """The answer for an id that is taken. Its task must not pass for another request's."""
        response = api.SubmitTaskResponse(task_id=header.task_id, created=False)
        try:
            async with api_deadline():
                task = await self._reader.task(header.tenant, header.task_id)
        except BatonError as error:
            if error.code is not Code.NOT_FOUND:
                raise
            return response  # Its record is gone, and with it any result to mistake.
        is_other_goal = header.bare_goal and task.title != storable(header.title)
        inputs = (task.input_json, request.input_json)
        if is_other_goal or not await self._offloader.run(
            is_same_input, *inputs, heavy=any(is_heavy(each.encode()) for each in inputs)
        ):
            what = "goal" if is_other_goal else "input"
            message = f"task {header.task_id!r} has another {what}: give this one a new task_id"
            raise BatonError(Code.CONFLICT, message)
        return response

    async def _has_ended(self, header: Header) -> bool:
        """Whether the id is that of a task that was recorded lately.

        Submitting would tell too, but its first commit could be recorded, as a task that runs for
        ever, before it was withdrawn. A new broker may have yet to be told what the database knows.
        """
        with suppress(BatonError):
            await self._mesh.continuity.require()
            return bool(await self._ledgers.tombstones.read(header))
        with suppress(BatonError, TimeoutError):  # Tasks are accepted while the database is away.
            found = await asyncio.wait_for(task_queries.find_task(self._database, header.key), 1)
            ended_s = found[1].end_time.seconds if found else 0
            return ended_s > time.time() - self._mesh.settings.nats.id_retention_s
        return False

    async def get_task(self, caller: Caller, request: api.GetTaskRequest) -> api.GetTaskResponse:
        wait_s = min(request.wait_s, limits.MAX_WAIT_S)
        return api.GetTaskResponse(
            task=await self._reader.task(caller.tenant, request.task_id, wait_s)
        )

    async def watch_task(
        self, caller: Caller, request: api.WatchTaskRequest
    ) -> AsyncGenerator[api.WatchTaskResponse]:
        if request.live and request.past_only:
            raise BatonError(Code.INVALID_INPUT, "live does not go with past_only")
        follow = not request.past_only
        events = self._reader.events(caller.tenant, request.task_id, request.after, follow=follow)
        if not request.live:
            async with aclosing(events):
                async for event in events:
                    yield api.WatchTaskResponse(event=event)
            return
        async with (
            self._mesh.audience.watching(ids.task_key(caller.tenant, request.task_id)) as inbox,
            aclosing(with_deltas(events, request.after, inbox)) as responses,
        ):
            async for response in responses:
                yield response

    async def list_tasks(
        self, caller: Caller, request: api.ListTasksRequest
    ) -> api.ListTasksResponse:
        for field in ("batch_id", "page_token", "id_suffix"):
            check_name(getattr(request, field), field)
        return await task_queries.list_tasks(self._database, caller.tenant, request)

    async def cancel_task(
        self, caller: Caller, request: api.CancelTaskRequest
    ) -> api.CancelTaskResponse:
        key = ids.task_key(caller.tenant, request.task_id)
        async with api_deadline():
            await self._ledgers.run(lifetime.cancel(key, time.time()))
        task = await self._reader.task(caller.tenant, request.task_id)
        if ROLE_READ not in caller.roles:  # Or cancelling an ended task would be a way to read it.
            task = Task(task_id=task.task_id, state=task.state)
        return api.CancelTaskResponse(task=task)

    async def list_questions(
        self, caller: Caller, request: api.ListQuestionsRequest
    ) -> api.ListQuestionsResponse:
        for field in ("task_id", "batch_id", "page_token"):
            check_name(getattr(request, field), field)
        page = await task_queries.list_questions(self._database, caller.tenant, request)
        if ROLE_READ not in caller.roles:  # A title may be the task's whole goal.
            for question in page.questions:
                question.ClearField("task_title")
        return page

    async def answer_question(
        self, caller: Caller, request: api.AnswerQuestionRequest
    ) -> api.AnswerQuestionResponse:
        await self._deliver(caller, request.answer, request.question_id)
        return api.AnswerQuestionResponse()

    async def decide_approvals(
        self, caller: Caller, request: api.DecideApprovalsRequest
    ) -> api.DecideApprovalsResponse:
        check_name(request.page_token, "page_token")
        deliver = partial(self._deliver, caller, request.answer)
        return await decide_page(self._database, caller.tenant, request, deliver)

    async def _deliver(self, caller: Caller, answer: Answer, question_id: str) -> None:
        async with api_deadline():
            await deliver_answer(self._ledgers, self._reader, caller, question_id, answer)
