"""Writes a conversation as the text that a model was trained on, and learns how it replies.

The format is learned by trying a sample exchange on the template. If the template has no system
role, the system prompt opens the first user message. If it does not show tools, calls or their
results, the tools are described in the system prompt. As with other servers, a special token
written in a message is read as that token.
"""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress

from baton.core import jsonvalue
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.inference import quirks
from baton.inference.backends.triton.formats import FORMATS, JSON, REASONING, Format
from baton.inference.backends.triton.hugging_face import render_jinja_template
from baton.inference.backends.triton.replies import calls_in, parts_of
from baton.inference.parsing import loose_json
from baton.inference.parsing.written_calls import BadCall, split_calls
from baton.mesh.v1.inference_pb2 import ToolOffer
from baton.v1.chat_pb2 import Message, ToolCall

_PROBE = "baton_probe"
_QUESTION = Message(role="user", content="Well, Baton?")
_TOOL = ToolOffer(
    name=_PROBE,
    description="Probes.",
    parameters_json='{"properties":{"depth":{"type":"integer"},"where":{"type":"string"}}}',
)
_ARGUMENTS = {"depth": 1, "where": "down here"}
_CALL = ToolCall(id="1", name=_PROBE, arguments_json=jsonvalue.dumps(_ARGUMENTS))
_RESULT = Message(role="tool", tool_call_id=_CALL.id, content="baton_result")
_EXCHANGE = (_QUESTION, Message(role="assistant", tool_calls=[_CALL]), _RESULT)


class ChatTemplate:
    """A model's chat template. It comes from a stranger, so transformers runs it in a sandbox."""

    def __init__(
        self,
        sources: Mapping[str, str],
        special_tokens: Mapping[str, str],
        response_template: Json = None,
    ) -> None:
        """`sources` holds `default`, and perhaps `tool_use`. Raises if they are unusable."""
        self._sources, source = sources, sources["default"]
        self._special_tokens = special_tokens
        self._wants_parts = self._wants_text_arguments = False
        # Templates skip what they do not expect without a word, so each ability is tried out.
        probe = Message(role="user", content=_PROBE)
        if _PROBE not in self._try([probe]):
            self._wants_parts = True
            if _PROBE not in self._render([probe], (), None):
                raise ValueError("the chat template leaves out the user's message")
        self._knows_system = _PROBE in self._try(
            [Message(role="system", content=_PROBE), _QUESTION]
        )
        if not self._sample_call():
            self._wants_text_arguments = True  # As DeepSeek's do.
        sample = self._sample_call()
        found = self._format_of(sample, response_template) if _PROBE in sample else None
        teaches_calls = _PROBE in sample and _PROBE in self._try([_QUESTION], [_TOOL])

        marked = (
            f for f in FORMATS.values() if f.reply_marks and all(m in source for m in f.reply_marks)
        )
        self.format = found or next(marked, JSON)
        """How the model writes a reply."""
        self.knows_tools = teaches_calls and found is not None
        """Whether it shows tools and their results, and teaches calls that Baton can read."""
        self.has_unknown_calls = teaches_calls and found is None
        """Whether it teaches calls that Baton cannot read."""
        past = self._try(_EXCHANGE)
        self.shows_past_calls = _PROBE in past and _RESULT.content in past
        """Whether it shows calls and their results when no tools are on offer."""
        closings = [tag for _, tag in quirks.REASONING_TAGS if tag in source]
        self.reply_marks = (*self.format.reply_marks, *closings)
        """The tokens without which reasoning could not be told from the answer."""

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolOffer] = (),
        variables: Mapping[str, Json] | None = None,
    ) -> str:
        """The conversation, up to where the model's next message starts."""
        shown = messages if self._knows_system else _fold_system(messages)
        return self._render(shown, tools, variables)

    def _sample_call(self) -> str:
        """What the template writes between a question and the result of a call, if it shows one."""
        text, found, _ = self._try(_EXCHANGE, [_TOOL]).partition(_RESULT.content)
        return text.rpartition(_QUESTION.content)[2] if found else ""

    def _format_of(self, sample: str, response_template: Json) -> Format | None:
        """The format in which the sample reads back as the call that it was made from."""
        header = self._try([_QUESTION], [_TOOL]).rpartition(_QUESTION.content)[2].strip()
        openings = tuple(opening for opening, _ in quirks.TOOL_CALL_TAGS)
        for span in loose_json.spans(sample):
            before = sample[: span.start].strip()
            if before == header or before.endswith(openings):
                with suppress(BadCall):
                    if _is_the_sample(split_calls(sample[span], [_PROBE])[1]):
                        return JSON
        published = [Format(response_template)] if response_template else []
        for form in (*FORMATS.values(), *published):
            with suppress(ValueError):
                if _is_the_sample(list(calls_in(parts_of(form, "", sample, [_TOOL])))):
                    return form
        return None

    def _try(self, messages: Sequence[Message], tools: Sequence[ToolOffer] = ()) -> str:
        with suppress(BatonError):
            return self._render(messages, tools, None)
        return ""

    def _render(
        self,
        messages: Sequence[Message],
        tools: Sequence[ToolOffer],
        variables: Mapping[str, Json] | None,
    ) -> str:
        turns = _turns(messages, self._wants_text_arguments)
        if self._wants_parts:  # As some vision models' templates do.
            turns = [t | {"content": [{"type": "text", "text": t["content"]}]} for t in turns]
        source = self._sources.get("tool_use" if tools else "default", self._sources["default"])
        try:
            rendered = render_jinja_template(
                conversations=[turns],
                tools=[_function(tool) for tool in tools] or None,
                chat_template=source,
                add_generation_prompt=True,
                **{**self._special_tokens, **(variables or {})},
            )
        except Exception as error:  # A template is a program, and can fail in any way.
            raise BatonError(
                Code.MODEL_REFUSED, f"the model's chat template refused the conversation: {error}"
            ) from error
        return rendered[0][0]  # The texts, and the first of those.


def _is_the_sample(calls: Sequence[ToolCall]) -> bool:
    with suppress(ValueError):
        read = [(call.name, loose_json.parse(call.arguments_json)) for call in calls]
        return read == [(_PROBE, _ARGUMENTS)]
    return False


def _turns(messages: Sequence[Message], text_arguments: bool) -> list[Json]:
    names = {call.id: call.name for message in messages for call in message.tool_calls}
    turns = []
    for message in messages:
        role = "system" if message.role == "developer" else message.role
        turn: dict[str, Json] = {"role": role, "content": message.content}
        if message.tool_calls:
            turn["tool_calls"] = [_call(call, text_arguments) for call in message.tool_calls]
            # Reasoning models expect their own thoughts back while they are still using tools.
            if thoughts := jsonvalue.loads(message.echo_json or "{}").get(REASONING):
                turn[REASONING] = thoughts
        if message.role == "tool":
            turn["tool_call_id"] = _short_id(message.tool_call_id)
            turn["name"] = names.get(message.tool_call_id, "")
        turns.append(turn)
    return turns


def _fold_system(messages: Sequence[Message]) -> list[Message]:
    """The conversation with its system prompt at the head of the first user message."""
    preamble = [each.content for each in messages if each.role in ("system", "developer")]
    rest = [each for each in messages if each.role not in ("system", "developer")]
    if rest and rest[0].role == "user":
        preamble.append(rest.pop(0).content)
    return [Message(role="user", content="\n\n".join(preamble)), *rest] if preamble else rest


def _call(call: ToolCall, as_text: bool) -> Json:
    arguments = {}
    # Templates iterate over the arguments, so malformed ones cannot be shown as written.
    with suppress(ValueError):
        if isinstance(written := jsonvalue.loads(call.arguments_json), dict):
            arguments = written
    shown = jsonvalue.as_text(arguments) if as_text else arguments
    function = {"name": call.name, "arguments": shown}
    return {"id": _short_id(call.id), "type": "function", "function": function}


def _short_id(call_id: str) -> str:
    """Mistral's templates insist on nine letters or digits."""
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]


def _function(tool: ToolOffer) -> Json:
    schema = jsonvalue.loads(tool.parameters_json or "{}")
    parameters = {"type": "object", "properties": {}, **schema}
    function = {"name": tool.name, "description": tool.description, "parameters": parameters}
    return {"type": "function", "function": function}
