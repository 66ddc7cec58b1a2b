"""How many tokens a call took: as its server counted them, or else by estimate."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from baton.core.jsonvalue import dumps
from baton.inference.backend import Completion, Finish, Prompt
from baton.v1.chat_pb2 import ToolCall

# Of UTF-8, which keeps the estimate near the truth for Chinese too.
_BYTES_PER_TOKEN = 4
_TOKENS_PER_PICTURE = 768


class Tokens(NamedTuple):
    read: int
    written: int
    estimated: int
    """How many of those."""


def count_tokens(prompt: Prompt, completion: Completion) -> Tokens:
    """A count of 0 for something that was read or written is no count. Some servers give that."""
    read = completion.input_tokens or estimate_input(prompt)
    written = completion.output_tokens or _estimate_output(prompt, completion)
    reported = (completion.input_tokens or 0) + (completion.output_tokens or 0)
    return Tokens(read, written, estimated=read + written - reported)


def estimate_unanswered(prompt: Prompt, read: int, usually_written: float) -> Tokens:
    """For a request that was given up. Its server says nothing, and may bill a whole answer."""
    written = round(min(usually_written, _most_written(prompt) or math.inf))
    return Tokens(read, written, estimated=read + written)


def estimate_input(prompt: Prompt) -> int:
    texts = [] if prompt.schema is None else [dumps(prompt.schema)]
    for tool in prompt.tools:
        texts += tool.name, tool.description, tool.parameters_json
    for message in prompt.messages:
        texts += message.content, *_texts_of(message.tool_calls)
    pictures = sum(len(message.images) for message in prompt.messages)
    return _estimate(texts) + pictures * _TOKENS_PER_PICTURE


def _estimate_output(prompt: Prompt, completion: Completion) -> int:
    if completion.finish is Finish.CUT_OFF and (most := _most_written(prompt)):
        return most  # They may all have gone on reasoning that is not shown.
    return _estimate([completion.text, completion.reasoning, *_texts_of(completion.tool_calls)])


def _most_written(prompt: Prompt) -> int | None:
    most = prompt.params.get("max_tokens") or prompt.params.get("max_completion_tokens")
    return most if isinstance(most, int) and 0 < most < 2**32 else None


def _texts_of(calls: Iterable[ToolCall]) -> list[str]:
    return [call.name + call.arguments_json for call in calls]


def _estimate(texts: Iterable[str]) -> int:
    return math.ceil(sum(len(text.encode(errors="replace")) for text in texts) / _BYTES_PER_TOKEN)
