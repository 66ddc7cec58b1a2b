"""What the client returns: frozen copies of the API's messages, under the names that HTTP gives.

An enum is a word, JSON is parsed, and a time is a datetime in UTC. A field that may be None is
None wherever the message leaves it empty.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, partial
from types import NoneType
from typing import Any, Literal, Self, cast, get_args, get_type_hints

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from baton.core.jsonvalue import Json
from baton.formats import api_json
from baton.v1 import event_pb2


class View:
    """Each subclass declares the fields of one message."""

    @classmethod
    def of(cls, message: Message) -> Self:
        """The view of a message."""
        readers = _readers(cast(type, cls), message.DESCRIPTOR)
        return cls(**{name: read(getattr(message, source)) for name, source, read in readers})


@dataclass(frozen=True)
class Error(View):
    """Why a task failed."""

    code: str
    """A stable word, such as `check_failed`."""
    step: str | None
    message: str
    traceback: str
    """Where your own Python code raised. Empty if it did not."""


@dataclass(frozen=True)
class Usage(View):
    """What was spent on models, failed attempts included."""

    model_calls: int
    input_tokens: int
    output_tokens: int
    cost: float
    estimated_tokens: int
    """How many of the tokens Baton estimated, since the server gave no count."""
    reused_calls: int
    """Answers that came from the cache, or from earlier runs of the same rows, at no cost."""


@dataclass(frozen=True, kw_only=True)
class Task(View):
    """A task as it stood when it was read."""

    task_id: str
    state: Literal["running", "succeeded", "filtered", "failed", "cancelled"]
    title: str
    input: Json
    output: Json
    verified: bool
    """Whether all that the output rests on passed your checks, or is a goal whose answers agree."""
    error: Error | None
    filtered_by: str | None
    """The step whose `keep` was false. In a batch's result, also `distinct` or `target`."""
    usage: Usage
    submit_time: datetime | None
    end_time: datetime | None
    batch_id: str | None
    trial: int
    """Which of its row's independent runs it is, from 0."""
    scores: Json
    """By name. Each is a number, or None."""
    score_notes: Json
    """Why a score is None, or was given 0 by a judge or an `assert`."""
    scoring: bool
    """Whether some scores are still to come."""
    duration_s: float
    """Seconds of work, counted as for a `time` budget."""
    waiting: bool
    """Whether it has a question for a person."""


@dataclass(frozen=True, kw_only=True)
class Question(View):
    """What a task waits for a person to answer or decide."""

    question_id: str
    task_id: str
    step: str | None
    kind: Literal["ask", "approval", "outcome_unknown"]
    text: str
    schema: Json
    tool: str | None
    arguments: Json
    expire_time: datetime | None
    task_title: str


@dataclass(frozen=True)
class Decisions:
    """What came of approving or denying a whole batch's calls."""

    decided: dict[str, int]
    """How many calls of each tool."""
    left: int
    """Questions that still wait, being of another kind or about another tool."""


@dataclass(frozen=True, kw_only=True)
class Event:
    """One thing that happened to a task."""

    number: int
    time: datetime
    step: str | None
    attempt: int
    value: Json
    duration_s: float
    reused: bool
    kind: str | None
    """Such as "model_called". None for a kind that is newer than this client."""
    details: dict[str, Json]
    """What HTTP gives under the name of that kind."""

    @classmethod
    def of(cls, message: event_pb2.Event) -> Self:
        """The view of a message."""
        given, kind = api_json.to_json(message), message.WhichOneof("kind")
        details = given.pop(kind) if kind else {}
        del given["identity"]
        given |= {"time": _datetime_of(message.time), "step": message.step or None}
        return cls(**given, kind=kind, details=details)


@dataclass(frozen=True, kw_only=True)
class Delta(View):
    """News of a model call or tool call that is still under way. Nothing in it has been checked."""

    kind: Literal["started", "text", "reasoning", "restarted", "finished", "abandoned"]
    """A call has one `started`, and ends in `finished` or `abandoned`.

    On `restarted`, forget its text so far. `abandoned` means that the text is not whole: the call
    failed or was stopped, or the watcher fell too far behind.
    """
    call_id: str
    """What tells apart calls that run at once."""
    step: str | None
    attempt: int
    text: str
    model: str | None
    purpose: str | None
    speaker: str | None
    is_output: bool
    """Whether the text is to be the task's output, with no check or other step yet to come."""
    cut_off: bool
    """With `abandoned`, whether the text reached `max_tokens`."""
    tool: str | None
    """With `arguments`, for a tool call."""
    arguments: Json


@dataclass(frozen=True, kw_only=True)
class RowCounts(View):
    """How many of a batch's rows are in each state."""

    total: int
    queued: int
    running: int
    waiting: int
    """For a person."""
    succeeded: int
    filtered: int
    failed: int
    cancelled: int
    unsifted: int
    """Ended, and waiting for earlier rows before `distinct` or a target can count them."""


@dataclass(frozen=True, kw_only=True)
class Cause(View):
    """Rows that failed alike, or, with no code, that one step filtered."""

    code: str | None
    step: str | None
    example: str
    rows: int
    traceback: str


@dataclass(frozen=True, kw_only=True)
class BatchBudget(View):
    """The most that a whole batch may spend. Zero is no limit."""

    tokens: int
    cost: float
    model_calls: int


@dataclass(frozen=True, kw_only=True)
class Batch(View):
    """A batch as it stood when it was read."""

    batch_id: str
    name: str
    title: str
    state: Literal["running", "paused", "finished", "cancelled", "deleting"]
    pause_reason: str | None
    sealed: bool
    """Whether all of its rows have arrived."""
    rows: RowCounts
    usage: Usage
    """All that it has spent, earlier tries included, but for `scoring_usage`."""
    causes: tuple[Cause, ...]
    create_time: datetime
    budget: BatchBudget | None
    fresh: bool
    trials: int
    unscored: int
    scoring_usage: Usage
    target: int
    changed: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class RegisteredWorkflow(View):
    """One version of a named workflow."""

    name: str
    version: int
    text: str
    create_time: datetime


@dataclass(frozen=True, kw_only=True)
class MemoryEntry(View):
    """Something that is remembered."""

    id: str
    kind: Literal["note", "plan", "lesson"]
    key: str
    text: str
    detail: str
    source: str
    helped: int
    failed: int
    create_time: datetime


@dataclass(frozen=True, kw_only=True)
class NoteHit(View):
    """A note that a search found."""

    key: str
    text: str
    score: float


@dataclass(frozen=True, kw_only=True)
class FoundNotes(View):
    """The best hits, and whether some notes need `reembed`."""

    hits: tuple[NoteHit, ...]
    stale: bool


@dataclass(frozen=True, kw_only=True)
class Key(View):
    """An API key, without its secret."""

    key_id: str
    tenant: str
    name: str
    roles: tuple[Literal["submit", "read", "approve", "admin"], ...]
    create_time: datetime
    revoke_time: datetime | None


@dataclass(frozen=True, kw_only=True)
class NewKey(View):
    """A key that has just been made."""

    key: Key
    secret: str = field(repr=False)


def as_http(value: object, hint: object = None) -> Json:
    """A view as the JSON that the HTTP API gives for its message."""
    if isinstance(value, View):
        hints = _hints(type(value))
        return {name: as_http(getattr(value, name), hints[name]) for name in hints}
    if isinstance(value, tuple):
        return [as_http(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    return "" if value is None and hint == str | None else value


_hints: Callable[[type], dict[str, Any]] = cache(get_type_hints)


@cache
def _readers(view: type, message: Descriptor) -> list[tuple[str, str, Callable[[Any], Any]]]:
    """Worked out once, since every result row passes through them."""
    fields = api_json.fields_of(message)
    return [(n, fields[n].name, _reader(fields[n], hint)) for n, hint in _hints(view).items()]


def _reader(source: FieldDescriptor, hint: Any) -> Callable[[Any], Any]:
    inner = get_args(hint) or (hint,)
    read: Callable[[Any], Any] = partial(api_json.shown, source)
    if hint in (str, int, float, bool):
        read = hint
    elif inner[0] is datetime:
        read = _datetime_of
    elif source.message_type:
        read = inner[0].of
    if source.is_repeated:
        return lambda items: tuple(map(read, items))
    if NoneType not in inner:
        return read
    if source.message_type:
        return lambda message: read(message) if message.ByteSize() else None
    return lambda text: text or None


def _datetime_of(timestamp: Any) -> datetime:
    return datetime.fromtimestamp(timestamp.seconds, UTC).replace(
        microsecond=timestamp.nanos // 1000
    )
