"""The one family of errors. A code is stable and public; a message says what to do."""

from enum import StrEnum


class Code(StrEnum):
    """Why something failed, as it appears in result rows and API errors."""

    # Refused before anything runs.
    INVALID_CONFIG = "invalid_config"
    """The configuration is at fault, as with a wrong model address or key."""
    INVALID_WORKFLOW = "invalid_workflow"
    """The workflow is not valid. The message names the line."""
    INVALID_INPUT = "invalid_input"
    """A request or a row is malformed, or one of its pictures cannot be read."""
    NOT_FOUND = "not_found"
    """There is no such thing, or it belongs to another tenant."""
    CONFLICT = "conflict"
    """It contradicts what has happened, such as a question that was answered otherwise."""
    LIMIT_EXCEEDED = "limit_exceeded"
    """The limit that the message names was passed."""
    UNAUTHENTICATED = "unauthenticated"
    """No key, or an unknown or revoked one. Without keys: not the gateway's owner."""
    FORBIDDEN = "forbidden"
    """The key lacks the role, or the request is cross-site."""
    RATE_LIMITED = "rate_limited"
    """Requests come too fast."""

    # One attempt at a step went wrong.
    CHECK_FAILED = "check_failed"
    """The output did not pass a check."""
    INVALID_OUTPUT = "invalid_output"
    """The output was empty or cut off, or did not fit `schema` or `extract`."""
    CODE_FAILED = "code_failed"
    """A `code` step or a Python workflow raised, or the step did not set `output`."""
    TOOL_FAILED = "tool_failed"
    """A tool raised an exception, or was given the wrong arguments."""
    TIMEOUT = "timeout"
    """The step, its code, a tool or a model took too long."""
    TURN_LIMIT = "turn_limit"
    """A tool loop reached `max_turns`, or repeated itself."""

    # Another attempt would go the same way.
    TEMPLATE_FAILED = "template_failed"
    """A template or expression failed, most often on a missing field."""
    PLANNING_FAILED = "planning_failed"
    """The planner could not write a valid plan."""
    MODEL_REFUSED = "model_refused"
    """The model or its server refused the request."""
    CONTEXT_OVERFLOW = "context_overflow"
    """The prompt does not fit the model's context window."""
    DENIED = "denied"
    """The policy or a person refused."""
    UNANSWERED = "unanswered"
    """Nobody answered in time."""
    OUTCOME_UNKNOWN = "outcome_unknown"
    """A tool with side effects was cut short, and may have taken effect."""
    BUDGET_EXCEEDED = "budget_exceeded"
    """The task passed its budget."""
    CRASHED = "crashed"
    """A tool ended its process, or the step's worker died or froze each time that it ran."""
    REPLAY_STRAYED = "replay_strayed"
    """A Python workflow was replayed, and went another way after a side effect."""
    WOULD_REPEAT = "would_repeat"
    """The row has run before, and now asks for another side effect."""
    LOST = "lost"
    """NATS or the database was lost or restored, and with it what became of the task."""
    INTERNAL = "internal"
    """A fault in Baton. The log has the details."""

    # The platform, not the request, is the obstacle.
    UNAVAILABLE = "unavailable"
    """Something that it needs, such as NATS, the database or a model, was away for too long."""
    OVERLOADED = "overloaded"
    """There is no room for more work until some has finished."""

    @classmethod
    def parse(cls, word: str) -> "Code":
        """The code that another process sent, which may be of a later release."""
        try:
            return cls(word)
        except ValueError:
            return cls.INTERNAL

    @property
    def retryable(self) -> bool:
        """Whether trying the same thing again can help."""
        return self in _RETRYABLE


UNLUCKY = (Code.UNAVAILABLE, Code.OVERLOADED, Code.INVALID_CONFIG, Code.LOST)
"""Failures that say nothing about the row or the work."""
_RETRYABLE = frozenset(
    {
        Code.CHECK_FAILED,
        Code.INVALID_OUTPUT,
        Code.CODE_FAILED,
        Code.TOOL_FAILED,
        Code.TIMEOUT,
        Code.TURN_LIMIT,
        Code.UNAVAILABLE,
        Code.OVERLOADED,
        Code.RATE_LIMITED,
    }
)


class BatonError(Exception):
    """Anything that Baton reports as having gone wrong.

    `traceback` says where the user's own code raised, if it did. It is for people, not models.
    """

    def __init__(self, code: Code, message: str, *, traceback: str = "") -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.traceback = traceback

    @property
    def retryable(self) -> bool:
        """Whether trying the same thing again can help."""
        return self.code.retryable

    def __str__(self) -> str:
        return self.message
