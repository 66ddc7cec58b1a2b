"""Ollama's own chat API. Only there can it be told not to cut a prompt that is too long.

Ollama is recognised by the page above the /v1 in `url`, so a gateway in front of it must pass on /
and /api/chat. Otherwise a cut shows only if fewer tokens were read than the prompt has words.
Ollama ignores `tool_choice`, so an answer without a required call fails the attempt.
"""

from collections.abc import Collection
from dataclasses import replace

from yarl import URL

from baton.core.chats import parts_of
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json, loads
from baton.inference import quirks
from baton.inference.backend import Completion, Finish, Listener, Prompt
from baton.inference.backends.openai import wire
from baton.inference.backends.openai.schema_forms import inlined, map_children
from baton.inference.backends.openai.streams import OllamaStream, Stream
from baton.inference.quirks import Refusal
from baton.mesh.v1.inference_pb2 import ToolOffer
from baton.v1.chat_pb2 import Message

GREETING = "Ollama is running"
"""The page at its root."""

ADVICE = "shorten it, or raise `num_ctx` in `params` or the server's OLLAMA_CONTEXT_LENGTH"

_FINGERPRINT = "fp_ollama"
_DEFAULT_OPTIONS = {"temperature": 1, "top_p": 1}  # As at its /v1, which the user has named.
_THINK = {"none": False, "minimal": "low", "xhigh": "max"}
_REQUEST_PARAMS = ("keep_alive", "think")


def root_of(base: URL) -> URL:
    return base.with_path(f"{base.path.rstrip('/').removesuffix('/v1')}/", keep_query=True)


def url_of(base: URL) -> URL:
    return base.with_path(f"{root_of(base).path}api/chat", keep_query=True)


def write_request(model: str, prompt: Prompt, refused: Collection[Refusal]) -> dict[str, Json]:
    options: dict[str, Json] = {**_DEFAULT_OPTIONS, **prompt.params}
    body = {name: options.pop(name) for name in _REQUEST_PARAMS if name in options}
    for name in ("max_tokens", "max_completion_tokens"):
        if name in options:
            options["num_predict"] = options.pop(name)
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    match options.pop("reasoning", None) or {"effort": options.pop("reasoning_effort", None)}:
        case {"effort": str(effort)}:
            body["think"] = _THINK.get(effort, effort)
    match options.pop("response_format", None):
        case {"json_schema": {"schema": schema}}:
            body["format"] = inlined(schema)
        case {"type": "json_object"}:
            body["format"] = "json"
    if prompt.schema is not None:
        body["format"] = inlined(prompt.schema)
    if prompt.tools:
        body["tools"] = [_write_tool(prompt, tool) for tool in prompt.tools]
    names = {call.id: call.name for message in prompt.messages for call in message.tool_calls}
    messages = [_write_message(model, prompt, sent, names) for sent in prompt.messages]
    whole = {"stream": False, "truncate": False, "shift": False}
    return {**body, **whole, "model": model, "messages": messages, "options": options}


def open_stream(listener: Listener) -> Stream:
    return OllamaStream(listener)


def read_response(model: str, prompt: Prompt, body: Json) -> Completion:
    message = body["message"]
    calls = message.get("tool_calls") or ()
    thinking = wire.read_text(message.get("thinking"))
    finish_reason = wire.read_text(body.get("done_reason")) if body["done"] else "abort"
    read, written = wire.read_usage(body, "prompt_eval_count", "eval_count")
    return Completion(
        text=wire.read_text(message.get("content")),
        reasoning=thinking.strip(),
        tool_calls=[wire.read_call(prompt, call.get("id"), call["function"]) for call in calls],
        finish_reason=finish_reason,
        finish=quirks.finish_of(finish_reason),
        input_tokens=read,
        output_tokens=written,
        echo_json=wire.write_echo(model, prompt, thinking=thinking) if thinking else "",
    )


def unless_cut(prompt: Prompt, body: Json, completion: Completion) -> Completion:
    """For an Ollama behind a gateway that passes on only chat completions.

    A word is at least one token, so a count below that of the words shows that some were not read.
    """
    if body.get("system_fingerprint") != _FINGERPRINT or not completion.input_tokens:
        return completion
    words = sum(len(message.content.split()) for message in prompt.messages)
    if completion.input_tokens >= words:
        return completion
    reason = (
        f"Ollama cut its {words:,} words to {completion.input_tokens:,} tokens. "
        "Shorten it, or raise the server's OLLAMA_CONTEXT_LENGTH"
    )
    return replace(completion, text=reason, finish=Finish.PROMPT_CUT)


def _write_tool(prompt: Prompt, tool: ToolOffer) -> Json:
    written = wire.write_tool(prompt, tool)
    written["function"]["parameters"] = _in_known_keywords(written["function"]["parameters"])
    return written


def _in_known_keywords(schema: Json) -> Json:
    """Of a tool's parameters, Ollama keeps `enum` and `anyOf`, and drops their near synonyms."""
    if not isinstance(schema, dict):
        return schema
    schema = map_children(schema, _in_known_keywords)
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    if "oneOf" in schema:
        schema.setdefault("anyOf", schema.pop("oneOf"))
    return schema


def _write_message(model: str, prompt: Prompt, message: Message, names: dict[str, str]) -> Json:
    media = {part["type"] for part in parts_of(message)} - {"text", "refusal", "image_url"}
    if media:
        raise BatonError(Code.MODEL_REFUSED, f"Ollama cannot be given a part of {min(media)}")
    called = names.get(message.tool_call_id)
    optional = {
        "images": [url.partition(",")[2] for url in message.images],
        "thinking": wire.read_echo(model, message).get("thinking", message.reasoning),
        "tool_calls": [
            {"id": call.id, "function": wire.write_call(prompt, call, arguments=loads)}
            for call in message.tool_calls
        ],
        "tool_call_id": message.tool_call_id,
        "tool_name": called and wire.write_name(prompt, called),
    }
    # Most of its templates skip a role that they do not know.
    role = wire.write_role(message, [Refusal.NO_DEVELOPER])
    return {"role": role, "content": message.content} | {k: v for k, v in optional.items() if v}
