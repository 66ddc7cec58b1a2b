"""Bringing a person's answer to the hop that waits for it."""

import re
import time

from baton.broker.bus import retrying
from baton.broker.tasks.ledgers import Ledgers
from baton.core import ids, jsonvalue, limits, schemas
from baton.core.errors import BatonError, Code
from baton.engine import batons, protocol, values
from baton.gateway.api.task_reader import TaskReader
from baton.gateway.auth.callers import Caller
from baton.steps import program_of
from baton.v1.task_pb2 import QUESTION_KIND_APPROVAL, QUESTION_KIND_ASK, Answer, Question
from baton.workflows.submission import parse_json


async def deliver_answer(
    ledgers: Ledgers, reader: TaskReader, caller: Caller, question_id: str, given: Answer
) -> None:
    """Raises unless this answer, or one just like it, is the one that the task goes on with."""
    is_id = re.fullmatch(r"[0-9a-f]{40}", question_id)
    record = await reader.live(ids.key_of_question(question_id)) if is_id else None
    unknown = BatonError(Code.NOT_FOUND, f"no running task has asked a question {question_id!r}")
    if record is None or record.state.header.tenant != caller.tenant:
        raise unknown
    header, answer, since = record.state.header, _checked(given), None
    for hop in record.state.pending:
        if hop.question.question_id == question_id:
            _check_fit(hop.question, answer)
            answer.by, since = caller.name, record
            dispatch = batons.answer_baton(record, hop, answer)
            # Queued first, so that an executor finishes the job if this process dies.
            await retrying(ledgers.queues.send, [dispatch])
            delivery = protocol.Delivery("", number=1, fresh=False, at=time.time(), held=hop.id)
            await ledgers.run(protocol.handle(dispatch.baton, delivery, program_of))
    after = since.state.events if since else 0
    async for event in reader.events(
        header.tenant, header.task_id, after, follow=False, since=since
    ):
        if event.answered.question_id == question_id:
            accepted = event.answered.answer
            answer.by = accepted.by
            if accepted != answer:
                how = accepted.WhichOneof("reply")
                raise BatonError(Code.CONFLICT, f"the question has been settled otherwise ({how})")
            return
    raise unknown


def _checked(given: Answer) -> Answer:
    if given.approve:
        return Answer(approve=True)
    if given.HasField("deny"):
        return Answer(deny=given.deny[: limits.MAX_ANSWER_BYTES // 4])
    if given.HasField("value_json"):
        return Answer(value_json=_compact(given.value_json))
    raise BatonError(Code.INVALID_INPUT, "an answer is one of approve, deny and value_json")


def _compact(value_json: str) -> str:
    # Escapes, such as \u00e9, can make a text several times as long as its value.
    if len(value_json) <= 4 * limits.MAX_ANSWER_BYTES:
        data = values.encode(parse_json(value_json, "value_json"), "it", Code.INVALID_INPUT)
        if len(data) <= limits.MAX_ANSWER_BYTES:
            return data.decode()
    message = f"an answer is at most {limits.MAX_ANSWER_BYTES:,} bytes (MAX_ANSWER_BYTES)"
    raise BatonError(Code.LIMIT_EXCEEDED, message)


def _check_fit(question: Question, answer: Answer) -> None:
    if question.kind == QUESTION_KIND_ASK and answer.approve:
        raise BatonError(Code.INVALID_INPUT, "this question needs a value, not an approval")
    if question.kind == QUESTION_KIND_APPROVAL and answer.value_json:
        raise BatonError(Code.INVALID_INPUT, "this question needs approve or deny, not a value")
    if question.schema_json and answer.value_json:
        schema, value = jsonvalue.loads(question.schema_json), jsonvalue.loads(answer.value_json)
        if violation := schemas.violation(schema, value):
            raise BatonError(Code.INVALID_INPUT, f"the answer breaks the schema: {violation}")
