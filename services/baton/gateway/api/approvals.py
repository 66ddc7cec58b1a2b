"""Giving one answer to all the approvals that wait in a batch."""

import asyncio
from collections.abc import Awaitable, Callable
from fnmatch import fnmatchcase

from baton.batches.tally import find_tally
from baton.core.errors import BatonError, Code
from baton.core.lists import batched
from baton.records import task_queries
from baton.records.database import Database
from baton.records.paging import bad_token
from baton.v1 import task_service_pb2 as api
from baton.v1.task_pb2 import QUESTION_KIND_APPROVAL, Question

_PAGE_SIZE = 200
_AT_ONCE = 25
_SETTLED_OTHERWISE = (Code.CONFLICT, Code.NOT_FOUND)


async def decide_page(
    database: Database,
    tenant: str,
    request: api.DecideApprovalsRequest,
    deliver: Callable[[str], Awaitable[None]],
) -> api.DecideApprovalsResponse:
    """`deliver` gives the request's answer to the question with that id."""
    if not (request.answer.approve or request.answer.HasField("deny")):
        raise BatonError(Code.INVALID_INPUT, "the answer to approvals is approve or deny")
    page = await _waiting(database, tenant, request)
    chosen = [
        question
        for question in page.questions
        if question.kind == QUESTION_KIND_APPROVAL
        and fnmatchcase(question.tool, request.tool or "*")
    ]
    response = api.DecideApprovalsResponse(
        left=len(page.questions) - len(chosen), next_page_token=page.next_page_token
    )

    async def decide(question: Question) -> None:
        try:
            await deliver(question.question_id)
        except BatonError as error:
            if error.code not in _SETTLED_OTHERWISE:
                raise
        else:
            response.decided[question.tool] += 1

    for some in batched(chosen, _AT_ONCE):
        await asyncio.gather(*map(decide, some))
    return response


async def _waiting(
    database: Database, tenant: str, request: api.DecideApprovalsRequest
) -> api.ListQuestionsResponse:
    """A row that goes on may ask again, and nobody has seen that question. So the first page fixes
    a time, which the tokens carry."""
    async with database.connect() as connection:
        await find_tally(connection, tenant, request.batch_id)
    until, _, token = request.page_token.partition("_")
    try:
        until_s = float(until or await task_queries.last_asked_at(database, tenant))
    except ValueError:
        raise bad_token() from None
    wanted = api.ListQuestionsRequest(
        batch_id=request.batch_id, page_size=_PAGE_SIZE, page_token=token
    )
    page = await task_queries.list_questions(database, tenant, wanted, until_s)
    if page.next_page_token:
        page.next_page_token = f"{until_s!r}_{page.next_page_token}"
    return page
