"""The ways in which models and their servers differ, as data.

To support one more, add a row here and an example to the tests. `answers` applies the first half
to what models write, and the back ends apply the second half to what servers refuse.
"""

import hashlib
import re
from collections.abc import Mapping
from enum import Enum, auto

from baton.core.jsonvalue import Json
from baton.inference.backend import Finish, Prompt

# What models write

REASONING_FIELDS = ("reasoning_content", "reasoning")
"""Where a server puts reasoning that it has set apart."""

ECHOED_FIELDS = (
    "reasoning_content",  # DeepSeek, Kimi, GLM
    "reasoning",  # vLLM, Groq
    "reasoning_details",  # OpenRouter, MiniMax
    "extra_content",  # Gemini, for its thought_signature
    "thinking_blocks",  # Anthropic, through LiteLLM
)
"""Those of a message or a call that must go back as they came, in the turns that follow."""

REASONING_TAGS = (
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|channel>thought", "<channel|>"),
)
"""Some chat templates write the opening tag themselves, so an answer may have only the closing."""

OPENS_REASONING = re.compile(
    r"r1\b|qwq|think|reason|qwen-?3\.[5-9]|glm-?(4\.[7-9]|[5-9])|kimi-k2\.|minimax-m|nemotron"
    r"|exaone-deep|step-?3",
    re.IGNORECASE,
)
"""In the names of models whose templates may do that unasked."""

KNOWN_FAMILIES = re.compile(
    r"gpt-|\bo\d\b|claude|gemini|gemma|grok|llama-?\d|mi[sx]tral|ministral|codestral|devstral"
    r"|qwen-?\d|phi-?\d|smollm|olmo|granite|command-|nova-|deepseek-(chat|v\d)|kimi-k|glm-?\d",
    re.IGNORECASE,
)
"""In names that `OPENS_REASONING` can be trusted about. Any other may be an alias of any model."""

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

LEGAL_TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")

_FINISH_REASONS = {
    # Some servers never give a reason.
    Finish.FINISHED: ("", "stop", "stop_sequence", "end_turn", "eos", "eos_token", "completed",
                      "tool_calls", "tool_call", "tool_use", "function_call"),
    Finish.CUT_OFF: ("length", "max_tokens", "max_output_tokens", "model_length",
                     "model_context_window_exceeded"),
    Finish.REFUSED: ("content_filter", "refusal", "safety", "sensitive", "recitation"),
    Finish.ABORTED: ("abort", "error", "cancelled", "timeout", "network_error",
                     "insufficient_system_resource"),
}  # fmt: skip
_ENDINGS = {reason: finish for finish, reasons in _FINISH_REASONS.items() for reason in reasons}


def finish_of(finish_reason: str) -> Finish:
    """What a server means by its `finish_reason`."""
    return _ENDINGS.get(finish_reason.lower(), Finish.UNKNOWN)


def code_tool(prompt: Prompt) -> str | None:
    """The tool that a fence calls. A client's own tool of that name may take anything."""
    return CODE_TOOL if prompt.coached else None


def wire_name(name: str) -> str:
    """A tool's name as a hosted API is given it. They refuse dots, and long names."""
    plain = name.replace(".", "__")
    if "__" not in name and LEGAL_TOOL_NAME.fullmatch(plain):
        return plain
    digest = hashlib.sha256(name.encode()).hexdigest()[:8]
    return f"{re.sub(r'[^a-zA-Z0-9_-]', '_', plain)[:55]}_{digest}"


# What servers refuse


class Refusal(Enum):
    """What an error response means."""

    GARBLED = auto()
    CUT_OFF = auto()
    TOO_LONG = auto()
    NO_IMAGES = auto()
    BAD_KEY = auto()
    NO_CREDIT = auto()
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
    NO_STRICT = auto()
    NO_DEVELOPER = auto()
    NO_CHAT = auto()
    NO_CHAT_TOOLS = auto()
    NO_REASONING = auto()
    NEEDS_REASONING = auto()
    NEEDS_SIGNATURE = auto()


_INVALID = (400, 422)
# llama-server, Ollama and vLLM answer 500 to some requests that can never succeed.
_FAILED = (500, 501)
# OpenRouter answers 404 when no provider of a model has what the request needs.
_UNSUPPORTED = (*_INVALID, *_FAILED, 404)

_HTTP_REFUSALS: tuple[tuple[Refusal, tuple[int, ...], *tuple[str, ...]], ...] = (
    # The meaning, its statuses, and patterns for the body, if any. The first row to match decides.
    (
        Refusal.GARBLED,  # First, because these quote the model, which may have said anything.
        (*_INVALID, *_FAILED),
        "failed to parse input at pos",
        "error parsing tool call",
        "tool_use_failed|json_validate_failed",
    ),
    (
        Refusal.GARBLED,  # Ollama has a parser for each family of models, and passes on its error.
        _FAILED,
        "XML syntax error|expected element type|mismatched arg_key",
        r"failed to parse (JSON|XML|Laguna|arguments|function call|value for)",
        r"invalid (tool call|function call|argument( format)?:|object entry)",
        "(empty|undeclared) (Glimmer )?function|parse Glimmer call|Glimmer recipient",
        "empty Laguna tool call|no tool calls? found|tool .{1,80} (not found|is not declared)",
        r'"(error|message)": ?"(EOF|invalid character [^"]*)"',
    ),
    (Refusal.CUT_OFF, _INVALID, "could not finish the (message|tool call) because max_tokens"),
    (Refusal.BAD_KEY, (401,)),
    (Refusal.BAD_KEY, (400,), "(invalid|incorrect|pass a valid) api key|api[ _]key.{0,20}invalid"),
    # OpenRouter sets credit aside for each call until it ends.
    (Refusal.OVERLOADED, (402,), "in_flight_budget_exhausted|in-flight requests"),
    (Refusal.NO_CREDIT, (402,)),
    # Not "exceeded your current quota", which Gemini says of a limit per minute.
    (Refusal.NO_CREDIT, (400, 429), "insufficient_quota", "credit.balance", "API usage limits"),
    (Refusal.FORBIDDEN, (403,)),
    # The calls in llama-server's slots have together filled the context that they share.
    (Refusal.OVERLOADED, (*_INVALID, *_FAILED), "context size has been exceeded"),
    (Refusal.TOO_LONG, (413,)),
    (Refusal.TOO_LONG, (429,), "request too large"),
    (Refusal.TOO_LONG, _FAILED, "exceeds? the (available )?context", "maximum context length"),
    (
        Refusal.TOO_LONG,
        _INVALID,
        "context[ _](length|size|window|limit)",
        "maximum (model|allowed|prompt) length",
        "(prompt|input) is too long",
        "too many (input )?tokens|input token count",
        "reduce the length of the messages",
        "max_tokens must be at least 1, got -",  # Older vLLM: what the prompt leaves for an answer.
    ),
    (
        Refusal.NO_IMAGES,
        _UNSUPPORTED,
        "(image|audio|video|vision|multimodal).{0,40}(not|only) supported",
        "(not|that) support.{0,20}(image|vision|multimodal)",
        "not a multimodal|only supports text input|at most 0 image",
    ),
    (Refusal.NO_CHAT_TOOLS, _INVALID, "function tools.{0,200}/v1/responses"),
    (
        Refusal.NO_CHAT,
        (*_INVALID, 404),
        "only supported in v1/responses|use the (v1/)?responses (API|endpoint)",
        "chatCompletion operation does not work",
    ),
    (Refusal.NEEDS_SIGNATURE, _INVALID, "missing a .?thought_signature"),
    (Refusal.NEEDS_REASONING, _INVALID, "reasoning_content.{0,60}(passed back|is missing)"),
    (
        Refusal.NO_REASONING,
        _INVALID,
        "reasoning(_content)?\\W.{0,60}(is unsupported|not permitted)",
        "encrypted content is not supported",
    ),
    (
        Refusal.NO_DEVELOPER,
        (*_INVALID, *_FAILED),
        "role.{0,80}developer|developer.{0,40}role",
        "(unexpected|unknown|invalid) (message )?role",
    ),
    (
        Refusal.NO_STRICT,
        _INVALID,
        r"\bstrict\b.{0,40}(not supported|unsupported|not permitted)",
        r"(unknown|unsupported|not support).{0,60}\bstrict\b",
        "invalid schema for function",
    ),
    (Refusal.NO_MAX_TOKENS, _INVALID, "use .?max_completion_tokens"),
    (
        Refusal.NO_TOOLS,
        _UNSUPPORTED,
        "(not|that) support tool(s| use)|tool use.{0,20}not supported",
        "tool-call-parser",
        "param requires --jinja",
    ),
    (Refusal.NO_REQUIRED_TOOL, (*_INVALID, 404), "tool_choice"),
    (
        Refusal.NO_SCHEMA,
        (*_INVALID, *_FAILED),
        "response_format|json[ _]schema|guided|grammar|structured[ _]output",
    ),
    (
        Refusal.UNKNOWN_MODEL,
        (*_INVALID, 404),
        "model_not_found|DeploymentNotFound",
        "(unknown|invalid|no such|not a valid) model",
        r"\bmodel\b.{0,200}(not found|not exist)",
    ),
    (Refusal.WRONG_PATH, (*range(300, 400), 404, 405)),
    (Refusal.OUTAGE, (503,), r"\bloading"),
    (Refusal.OVERLOADED, (429, 503, 529)),
    (Refusal.OUTAGE, (408, *range(500, 600))),
)

# An answer made without these still answers what was asked. Without `stop`, it would not.
_SAMPLING_PARAMS = (
    *("top_p", "top_k", "min_p", "temperature", "seed"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty"),
)
_NOT_TAKEN = [
    "unsupported (parameter|value)|unknown parameter|unrecognized request argument",
    "(not supported (on|with)|deprecated for|is allowed for) this model|does not support parameter",
    "cannot both be specified",
]

_STREAMING_REFUSALS = (
    ("stream_options", _INVALID, "stream_options|include_usage"),
    ("stream", _INVALID, r"\bstream(ing)?\b"),
    ("stream", _FAILED, "cannot use tools with stream"),  # Older llama-server
)

# An error on a gRPC stream has no status code, so its words are all there is to go by.
_TRITON_REFUSALS: tuple[tuple[Refusal, *tuple[str, ...]], ...] = (
    (
        Refusal.TOO_LONG,
        "maximum (model|context|input) length",
        "exceeds the available context size",
        "should not exceed max_(num_tokens|seq_len|input_len)",
    ),
    (Refusal.OVERLOADED, "exceeds maximum queue size", "request timeout expired"),
    (
        Refusal.OUTAGE,
        "request for unknown model|not ready|not at ready state",
        "server is exiting|stopping or|request was cancelled",
        "not healthy|unhealthy|engine ?dead|enginecore encountered|background loop",
        "out of memory|cuda error|after shutdown|event loop is closed",
        # vLLM's backend unloads a dead engine, which Triton allows only in explicit mode.
        "explicit model load / unload is not allowed",
    ),
)


def classify_http_refusal(status: int, body: str) -> Refusal:
    """What a server of chat completions means by an error response."""
    for refusal, statuses, *patterns in _HTTP_REFUSALS:
        if status in statuses and _says(body, patterns):
            return refusal
    return Refusal.BAD_REQUEST


def refused_param(status: int, sentence: str, sent: Mapping[str, Json]) -> str | None:
    """The parameter that an error says the model does not take, if it was sent and can go."""
    for name, statuses, pattern in _STREAMING_REFUSALS:
        if sent.get(name) and status in statuses and _says(sentence, [pattern]):
            return name
    if status not in _INVALID or not _says(sentence, _NOT_TAKEN):
        return None
    named = (name for name in _SAMPLING_PARAMS if _says(sentence, [name.replace("_", "_?")]))
    return next((name for name in named if name in sent), None)


def classify_triton_refusal(message: str) -> Refusal:
    """What Triton, or a model in it, means by an error."""
    for refusal, *patterns in _TRITON_REFUSALS:
        if _says(message, patterns):
            return refusal
    return Refusal.BAD_REQUEST


def _says(text: str, patterns: list[str]) -> bool:
    return re.search("|".join(patterns), text, re.IGNORECASE) is not None
