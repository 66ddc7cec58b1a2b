"""The ways in which models and their servers differ, as data.

To support one more, add a row here and an example to the tests. `answers` applies the first half
to what models write, and the `openai` back end applies the second half to what servers refuse.
"""

import re
from enum import Enum, auto

# What models write

REASONING_FIELDS = ("reasoning_content", "reasoning")
"""Where a server puts reasoning that it has set apart."""

REASONING_TAGS = (
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
)
"""Some chat templates write the opening tag themselves, so an answer may have only the closing."""

TOOL_CALL_TAGS = (
    ("<tool_call>", "</tool_call>"),  # Hermes, Qwen, SmolLM
    ("[TOOL_CALLS]", "</s>"),  # Mistral
    ("<|python_tag|>", "<|eom_id|>"),  # Llama
)
"""What surrounds a JSON call, or a list of them. The end of the text closes a tag too."""

ARGUMENT_KEYS = ("arguments", "parameters", "args")
"""Where such a call keeps its arguments."""

CODE_TOOL, CODE_ARGUMENT = "python", "code"
CODE_FENCE = re.compile(r"^```(?:python3?|py)[ \t]*\n(.*?)\n?```[ \t]*$", re.DOTALL | re.MULTILINE)
"""Small models write far better programs in a fence than in a JSON string."""

JSON_FENCE = re.compile(r"```(?:json)?[ \t]*\n(.*?)\n[ \t]*```", re.DOTALL | re.IGNORECASE)

CUT_OFF_REASONS = ("length", "max_tokens", "model_length")
FILTERED_REASONS = ("content_filter",)
ABORTED_REASONS = ("abort", "error")

# What servers refuse


class Refusal(Enum):
    """What an error response means."""

    TOO_LONG = auto()
    NO_IMAGES = auto()
    BAD_KEY = auto()
    FORBIDDEN = auto()
    UNKNOWN_MODEL = auto()
    WRONG_PATH = auto()
    OVERLOADED = auto()
    OUTAGE = auto()
    BAD_REQUEST = auto()
    # The request can be put another way.
    NO_SCHEMA = auto()
    NO_TOOLS = auto()
    NO_REQUIRED_TOOL = auto()
    NO_MAX_TOKENS = auto()


_INVALID = (400, 422)
# llama-server and Ollama answer 500 to some requests that can never succeed.
_INVALID_OR_FAILED = (*_INVALID, 500, 501)

_REFUSALS = (
    # Statuses, a pattern for the body, and the meaning. The first row that matches decides.
    ((401, 402), "", Refusal.BAD_KEY),
    ((400,), r"api[ _]key.{0,20}(not valid|invalid)|(invalid|incorrect) api key", Refusal.BAD_KEY),
    ((429,), r"insufficient_quota", Refusal.BAD_KEY),
    ((403,), "", Refusal.FORBIDDEN),
    ((413,), "", Refusal.TOO_LONG),
    ((429,), r"request too large", Refusal.TOO_LONG),
    (
        _INVALID,
        r"context[ _](length|size|window)|maximum (model|allowed) length|max_model_len"
        r"|(prompt|input) is too long|too many (input )?tokens|input token count",
        Refusal.TOO_LONG,
    ),
    ((500,), r"exceeds? the (available )?context|maximum context length", Refusal.TOO_LONG),
    (
        _INVALID_OR_FAILED,
        r"(image|vision).{0,40}(not|only) supported|not support.{0,20}(image|vision|multimodal)"
        r"|not a multimodal|missing data required for image",
        Refusal.NO_IMAGES,
    ),
    (_INVALID, r"use .?max_completion_tokens", Refusal.NO_MAX_TOKENS),
    (
        _INVALID_OR_FAILED,
        r"not support tools|tool-call-parser|tools param requires|tool use.{0,20}not supported",
        Refusal.NO_TOOLS,
    ),
    (_INVALID, r"tool_choice", Refusal.NO_REQUIRED_TOOL),
    (
        _INVALID_OR_FAILED,
        r"response_format|json[ _]schema|guided|grammar|structured[ _]output",
        Refusal.NO_SCHEMA,
    ),
    (
        (*_INVALID, 404),
        r"model_not_found|(unknown|invalid|no such) model"
        r"|\bmodel\b.{0,200}(not found|not exist|not a valid)",
        Refusal.UNKNOWN_MODEL,
    ),
    ((*range(300, 400), 404, 405), "", Refusal.WRONG_PATH),
    ((503,), r"loading", Refusal.OUTAGE),
    ((429, 503, 529), "", Refusal.OVERLOADED),
    ((408, *range(500, 600)), "", Refusal.OUTAGE),
)


def classify_refusal(status: int, body: str) -> Refusal:
    """What a server means by an error response."""
    for statuses, pattern, refusal in _REFUSALS:
        if status in statuses and re.search(pattern, body, re.IGNORECASE):
            return refusal
    return Refusal.BAD_REQUEST
