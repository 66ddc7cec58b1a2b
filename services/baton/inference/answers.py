"""Makes a clean assistant message of a raw completion, or says why it cannot be used."""

import itertools
from collections.abc import Sequence

from baton.core.jsonvalue import Json, dumps
from baton.inference import loose_json, quirks
from baton.inference.backend import Completion, Ending, Prompt
from baton.v1.chat_pb2 import Message, ToolCall

# A flaw is shown to the model on its next attempt, and to the user if attempts run out.
_CUT_OFF = "The answer was cut off at the token limit (max_tokens). Give a shorter one."
_GARBLED = "The server could not parse the answer as a tool call or JSON. Keep to the format."
_EMPTY = "The answer was empty."
_UNREADABLE_CALL = 'The tool call was not a JSON object with "name" and "arguments".'
_NO_CALL = "The answer called no tool. Call one of the tools."
_SEVERAL_VALUES = "The answer held several JSON values. Give exactly one."

_PYTHON_TYPES = {"object": dict, "array": list}


class _Flaw(Exception):
    """The answer cannot be used."""


def read_answer(prompt: Prompt, completion: Completion) -> tuple[Message, str]:
    """The message, and its flaw if it has one. A flawed message has no tool calls to act on."""
    reasoning, text = split_reasoning(completion.text)
    message = Message(role="assistant", content=text, reasoning=completion.reasoning or reasoning)
    try:
        if completion.ending is Ending.GARBLED:
            raise _Flaw(_GARBLED)
        if completion.ending is Ending.CUT_OFF and not _is_whole_json(prompt, text):
            raise _Flaw(_CUT_OFF)
        calls = completion.tool_calls
        if prompt.tools and not calls:
            message.content, calls = _split_tool_calls(prompt, text)
        if calls:
            message.tool_calls.extend(_tidy_calls(calls, prompt.messages))
        elif not message.content:
            raise _Flaw(_EMPTY)
        elif prompt.must_call_tool and prompt.tools:
            raise _Flaw(_NO_CALL)
        elif prompt.schema is not None:
            message.content = _bare_json(text, prompt.schema)
    except _Flaw as flaw:
        return message, str(flaw)
    return message, ""


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning that leads a text, and the rest. Tags that an answer only mentions stay."""
    start = text.lstrip()
    for opening, closing in quirks.REASONING_TAGS:
        if start.startswith(opening):
            reasoning, _, rest = start.removeprefix(opening).partition(closing)
            return reasoning.strip(), _trim(rest.lstrip(" "))
        reasoning, found, rest = start.partition(closing)
        ends_line = not rest or rest.startswith("\n") or reasoning.endswith("\n")
        if found and ends_line and opening not in reasoning:
            return reasoning.strip(), _trim(rest.lstrip(" "))
    return "", _trim(text)


def fenced_call(prompt: Prompt, text: str) -> ToolCall | None:
    """The first Python fence in a text, as a call of the tool that runs code, if it is offered."""
    fence = quirks.CODE_FENCE.search(text)
    if fence is None or all(tool.name != quirks.CODE_TOOL for tool in prompt.tools):
        return None
    return ToolCall(name=quirks.CODE_TOOL, arguments_json=dumps({quirks.CODE_ARGUMENT: fence[1]}))


def _trim(text: str) -> str:
    """Without surrounding blank lines. The first line keeps its indent: it may be code."""
    return text.rstrip().lstrip("\r\n")


def _is_whole_json(prompt: Prompt, text: str) -> bool:
    """Constrained decoding can finish a value and then write spaces up to the limit."""
    try:
        return prompt.schema is not None and isinstance(loose_json.parse(text), dict | list)
    except ValueError:
        return False


def _split_tool_calls(prompt: Prompt, text: str) -> tuple[str, list[ToolCall]]:
    for opening, closing in quirks.TOOL_CALL_TAGS:
        prose, *tagged = text.split(opening)
        if tagged:
            calls = [_calls_in(part.rsplit(closing, 1)[0]) for part in tagged]
            if None in calls:
                raise _Flaw(_UNREADABLE_CALL)
            return prose.strip(), [call for found in calls for call in found or ()]
    # Without a tag, JSON is a call only if it is the whole answer and names a tool on offer.
    if text.lstrip().startswith(("{", "[", "```json")):
        offered = {tool.name for tool in prompt.tools}
        if (bare := _calls_in(text)) and all(call.name in offered for call in bare):
            return "", bare
    if prompt.must_call_tool and (call := fenced_call(prompt, text)):
        return "", [call]
    return text, []


def _calls_in(text: str) -> list[ToolCall] | None:
    """None unless the text holds calls and no other JSON."""
    values = loose_json.find_values(text)
    calls = []
    for item in itertools.chain(*(v if isinstance(v, list) else [v] for v in values)):
        if not isinstance(item, dict) or not isinstance(item.get("name"), str):
            return None
        key = next((key for key in quirks.ARGUMENT_KEYS if key in item), None)
        if key is None and len(item) > 1:
            return None
        calls.append(ToolCall(name=item["name"], arguments_json=dumps(item[key]) if key else ""))
    return calls if values else None


def _tidy_calls(calls: Sequence[ToolCall], history: Sequence[Message]) -> list[ToolCall]:
    taken = {call.id for message in history for call in message.tool_calls} | {""}
    # Nine letters and digits, because Mistral's chat template accepts no other id.
    spare = (fresh for n in itertools.count(1) if (fresh := f"call{n:05}") not in taken)
    tidy = []
    for call in calls:
        call_id = next(spare) if call.id in taken else call.id
        taken.add(call_id)
        arguments = _repair_arguments(call.arguments_json)
        tidy.append(ToolCall(id=call_id, name=call.name, arguments_json=arguments))
    return tidy


def _repair_arguments(text: str) -> str:
    """A JSON object if one was plainly meant; otherwise the text, for the tool loop to reject."""
    if text.strip() in ("", "null"):
        return "{}"
    match loose_json.find_values(text):
        case [dict() as arguments]:
            return dumps(arguments)
        case [str() as encoded_twice] if encoded_twice.lstrip().startswith("{"):
            return _repair_arguments(encoded_twice)
    return text


def _bare_json(text: str, schema: Json) -> str:
    values = loose_json.find_values(text)
    if len(values) > 1:
        values = [value for value in values if _resembles(value, schema)] or values
    distinct = {dumps(value) for value in values}
    if len(distinct) > 1:
        raise _Flaw(_SEVERAL_VALUES)
    return distinct.pop() if distinct else text


def _resembles(value: Json, schema: Json) -> bool:
    """Enough to tell an answer from a citation or an aside. The executor validates it."""
    if not isinstance(schema, dict):
        return True
    if not isinstance(value, _PYTHON_TYPES.get(str(schema.get("type")), object)):
        return False
    return not isinstance(value, dict) or all(key in value for key in schema.get("required", ()))
