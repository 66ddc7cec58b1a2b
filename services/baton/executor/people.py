"""Questions for a person, and `ask` steps."""

import math
import time

from baton.checks.assessment import Assessment, Variables
from baton.core import jsonvalue, templates
from baton.core.errors import BatonError, Code
from baton.core.outcomes import Asked, Outcome
from baton.runtime.job import Job
from baton.v1.task_pb2 import QUESTION_KIND_ASK, Answer, Question


async def ask(job: Job, template: str, variables: Variables) -> Outcome:
    """Put the step's question, or go on with its answer."""
    step, answer = job.step, job.hop.answer
    if job.hop.HasField("answer"):
        raise_if_refused(answer, "the question")
        output = jsonvalue.loads(answer.value_json)
        return await Assessment(job, variables, output).first_look()
    text = templates.render_text(template, variables)
    if rejection := job.node.attempt.feedback.message:
        text += f"\n(The last answer was rejected: {rejection})"
    schema_json = "" if step.output_schema is None else jsonvalue.dumps(step.output_schema)
    return asking(
        Question(kind=QUESTION_KIND_ASK, text=text, schema_json=schema_json), step.timeout
    )


def asking(question: Question, timeout_s: float | None) -> Asked:
    """The outcome that parks a hop until the question is answered, or for that long."""
    if timeout_s is not None:
        question.expire_time.seconds = math.ceil(time.time() + timeout_s)
    return Asked(question)


def raise_if_refused(answer: Answer, what: str) -> None:
    """Raise unless the answer lets the hop go on."""
    if answer.expired:
        raise BatonError(Code.UNANSWERED, f"nobody answered in time about {what}")
    if answer.HasField("deny"):
        reason = f": {answer.deny}" if answer.deny else ""
        raise BatonError(Code.DENIED, f"a person refused {what}{reason}")
