"""Tasks as Python sees them."""

from dataclasses import asdict, dataclass
from typing import Literal, Self, TypeAlias

from baton.core import jsonvalue
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.v1 import task_pb2

State: TypeAlias = Literal["running", "succeeded", "filtered", "failed", "cancelled"]

STATES: dict[task_pb2.TaskState.ValueType, State] = {
    task_pb2.TASK_STATE_RUNNING: "running",
    task_pb2.TASK_STATE_SUCCEEDED: "succeeded",
    task_pb2.TASK_STATE_FILTERED: "filtered",
    task_pb2.TASK_STATE_FAILED: "failed",
    task_pb2.TASK_STATE_CANCELLED: "cancelled",
}


def state_number(state: str) -> task_pb2.TaskState.ValueType:
    """The inverse of STATES. Raises BatonError for any other word."""
    for number, name in STATES.items():
        if name == state:
            return number
    raise BatonError(Code.INVALID_INPUT, f"a state is one of {', '.join(STATES.values())}")


@dataclass(frozen=True)
class Error:
    """Why a task failed."""

    code: str
    step: str | None
    message: str


@dataclass(frozen=True)
class Usage:
    """What a task spent on models, failed attempts included."""

    model_calls: int
    input_tokens: int
    output_tokens: int
    cost: float


@dataclass(frozen=True, kw_only=True)
class Task:
    """A task as it stood when it was read."""

    task_id: str
    state: State
    title: str
    input: Json
    output: Json
    verified: bool
    error: Error | None
    filtered_by: str | None
    usage: Usage

    @classmethod
    def _of(cls, task: task_pb2.Task) -> Self:
        error, usage = task.error, task.usage
        return cls(
            task_id=task.task_id,
            state=STATES[task.state],
            title=task.title,
            input=jsonvalue.loads(task.input_json or "null"),
            output=jsonvalue.loads(task.output_json or "null"),
            verified=task.verified,
            error=Error(error.code, error.step or None, error.message) if error.code else None,
            filtered_by=task.filtered_by or None,
            usage=Usage(usage.model_calls, usage.input_tokens, usage.output_tokens, usage.cost),
        )


def result_row(index: int, task: Task) -> dict[str, Json]:
    """A task as a line of a results file."""
    return {
        "index": index,
        "task_id": task.task_id,
        "state": task.state,
        "input": task.input,
        "output": task.output,
        "verified": task.verified,
        "error": asdict(task.error) if task.error else None,
        "usage": asdict(task.usage),
    }
