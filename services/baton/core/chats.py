"""Conversations that users bring, in OpenAI's chat format, and the parts of a message."""

from baton.core import jsonvalue
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.v1.chat_pb2 import Message

_ROLES = ("system", "developer", "user", "assistant", "tool")
_TEXT_FIELDS = {"text": "text", "refusal": "refusal"}
_MEDIA_FIELDS = {
    "image_url": "url",
    "audio_url": "url",
    "video_url": "url",
    "file": "file_data",
    "input_audio": "data",
}


def is_chat(value: Json) -> bool:
    """Whether it is meant as a list of messages, well formed or not."""
    return (
        isinstance(value, list)
        and all(isinstance(each, dict) and each.get("role") in _ROLES for each in value)
        and any("content" in each or "tool_calls" in each for each in value)
    )


def read_chat(chat: Json) -> list[Json]:
    """Messages for a transcript. Null is no value, as Parquet and API clients write it."""
    messages = []
    unanswered: list[Json] = []
    for number, given in enumerate(chat, 1):
        try:
            message = _read_message(given, number)
            if message["role"] == "tool":
                message["tool_call_id"] = _answered_id(message, unanswered)
        except ValueError as error:
            raise BatonError(Code.INVALID_INPUT, f"message {number} of the chat: {error}") from None
        unanswered += message.get("tool_calls", ())
        messages.append(message)
    return messages


def parts_of(message: Message) -> list[Json]:
    """Its content as parts: those that it was given in, or else its text, and then any pictures."""
    text = [{"type": "text", "text": message.content}]
    parts: list[Json] = jsonvalue.loads(message.parts_json) if message.parts_json else text
    pictures = iter(message.images)
    for part in parts:
        if part["type"] == "image_url":
            part["image_url"]["url"] = next(pictures)
    return parts + [{"type": "image_url", "image_url": {"url": url}} for url in pictures]


def calls_of(message: Message) -> list[Json]:
    """Its tool calls in OpenAI's format, with their arguments as they were written."""
    return [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments_json},
        }
        for call in message.tool_calls
    ]


def has_media(message: Message) -> bool:
    """Whether it holds anything but text."""
    return any(part["type"] not in _TEXT_FIELDS for part in parts_of(message))


def _read_message(given: Json, number: int) -> dict[str, Json]:
    message: dict[str, Json] = {"role": _text(given, "role")}
    content, calls = _content_of(given), given.get("tool_calls") or []
    if not isinstance(calls, list):
        raise ValueError("`tool_calls` must be a list")
    if message["role"] == "tool" and not (isinstance(content, str) or _are_parts(content)):
        message["content"] = jsonvalue.as_text(content)  # A result that was left as a value.
    elif isinstance(content, list):
        message |= _read_parts(content)
    else:
        message["content"] = "" if calls and content is None else _text(given, "content")
    if calls:
        # Nine letters and digits, because Mistral accepts no other id.
        ids = (f"m{number:04}c{place:03}" for place in range(len(calls)))
        message["tool_calls"] = list(map(_read_call, calls, ids))
    for key in ("name", "tool_call_id", "reasoning", "reasoning_content"):
        if given.get(key):
            message[key.removesuffix("_content")] = _text(given, key)
    return message


def _content_of(given: Json) -> Json:
    """A transcript's own messages have their pictures and parts beside their text."""
    if not (beside := {key: given[key] for key in ("images", "parts_json") if given.get(key)}):
        return given.get("content")
    try:
        return parts_of(Message(content=given.get("content"), **beside))
    except (TypeError, LookupError, StopIteration):
        raise ValueError("`images` must be a list of data: URLs, beside a text") from None


def _are_parts(content: Json) -> bool:
    kinds = (*_TEXT_FIELDS, *_MEDIA_FIELDS)
    return (
        isinstance(content, list)
        and bool(content)
        and all(isinstance(part, dict) and part.get("type") in kinds for part in content)
    )


def _read_parts(given: list[Json]) -> dict[str, Json]:
    if not _are_parts(given):
        kinds = ", ".join((*_TEXT_FIELDS, *_MEDIA_FIELDS))
        raise ValueError(f"`content` must be text, or parts whose `type` is one of {kinds}")
    parts, texts, images = [_without_nulls(part) for part in given], [], []
    for part in parts:
        kind = part["type"]
        if kind in _TEXT_FIELDS:
            texts.append(_text(part, _TEXT_FIELDS[kind]))
            continue
        if isinstance(part.get(kind), str):
            part[kind] = {_MEDIA_FIELDS[kind]: part[kind]}
        data = _text(part.get(kind), _MEDIA_FIELDS[kind])
        if kind != "input_audio" and not data.startswith("data:"):
            raise ValueError(f"its {kind} is no data: URL. Servers never open paths or addresses")
        if kind == "image_url":
            images.append(part[kind].pop("url"))
    return {"content": "\n".join(texts), "images": images, "parts_json": jsonvalue.dumps(parts)}


def _read_call(given: Json, spare_id: str) -> Json:
    # A transcript's own calls have no `function` around them.
    function = given.get("function", given) if isinstance(given, dict) else given
    name, arguments = _text(function, "name"), function.get("arguments")
    return {
        "id": jsonvalue.as_text(given.get("id") or spare_id),
        "name": name,
        "arguments": "{}" if arguments is None else jsonvalue.as_text(arguments),
    }


def _answered_id(result: Json, unanswered: list[Json]) -> str:
    """Many data sets leave ids out, and give results in the order of the calls."""
    key, wanted = "id", result.get("tool_call_id")
    if not wanted:
        key, wanted = "name", result.get("name")
    call = next((call for call in unanswered if wanted in (None, call[key])), None)
    if call:
        unanswered.remove(call)
    return str(call["id"] if call else result.get("tool_call_id", ""))


def _text(holder: Json, key: str) -> str:
    if not (isinstance(holder, dict) and isinstance(text := holder.get(key), str)):
        raise ValueError(f"`{key}` must be text")
    return text


def _without_nulls(value: Json) -> Json:
    if not isinstance(value, dict):
        return value
    return {key: _without_nulls(item) for key, item in value.items() if item is not None}


def parse_arguments(arguments_json: str) -> Json:
    """The arguments, or the model's text if it is not JSON, which validation then refuses."""
    try:
        return jsonvalue.loads(arguments_json)
    except ValueError:
        return arguments_json
