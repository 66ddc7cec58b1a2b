r"""Makes a clean assistant message of a raw completion, or says why it cannot be used.

A reply that could mean two things is flawed. Nothing here picks the likelier meaning.

- Reasoning is a field of its own, or tags that lead the answer. A lone closing tag ends it only on
  a line of its own, outside code, if no colon introduces it and the conversation does not mention
  it.
- JSON is the one object in a fence or amid prose, or the one array that is set off from it, but
  never a piece of broken JSON. Python's spelling and a trailing comma are read. Several values, a
  key with two values, or a lone backslash as in \frac or C:\temp, are flaws.
- A call written as text counts if it ends the reply. One in code, or in a sentence that goes on, is
  text. One in an unknown notation, or that may only be quoted, is a flaw.
- So is an empty answer, one that was cut off, and one with an unknown finish reason.
"""

import itertools
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from baton.core import schemas
from baton.core.errors import BatonError
from baton.core.jsonvalue import Json, dumps
from baton.inference import quirks
from baton.inference.backend import Completion, Finish, Prompt
from baton.inference.parsing import loose_json
from baton.inference.parsing.written_calls import BadCall, is_in_code, split_calls
from baton.inference.translation import translated
from baton.mesh.v1.inference_pb2 import GenerateResponse
from baton.v1.chat_pb2 import Message, ToolCall

# A flaw is shown to the model on its next attempt, and to the user if attempts run out.
CUT_OFF = "The answer was cut off at the token limit (max_tokens). Give a shorter one."
_GARBLED = "The server could not parse the answer as a tool call or JSON. Keep to the format."
_UNFINISHED = "The answer may not be whole: the server ended it with the finish reason {!r}."
_STRAY_CALL = "The answer called a tool, but none is on offer. Answer directly."
_EMPTY = "The answer was empty."
_NO_CALL = "The answer called no tool. Call one of the tools."
_SEVERAL_VALUES = "The answer held several JSON values. Give exactly one."
_AMBIGUOUS = "The JSON was ambiguous: {}."

_JSON_TYPES: dict[type, str] = {dict: "object", list: "array"}
_CITATION_OR_CHECKBOX = re.compile(r"\[[\d\s,]*\]")
_FOOTNOTE_OR_BOX = re.compile(r"\[(?:\d+| )\]")


class _Flaw(Exception):
    """The answer cannot be used."""


def read_answer(prompt: Prompt, completion: Completion) -> tuple[Message, str]:
    """The message, and its flaw if it has one. A flawed message has no tool calls to act on."""
    reasoning, text = split_reasoning(prompt, completion)
    message = Message(role="assistant", content=text, reasoning=reasoning)
    try:
        _check_finished(prompt, completion, text)
        calls = completion.tool_calls
        if prompt.tools and not calls and not completion.is_parsed:
            message.content, calls = split_calls(text, _tool_names(prompt))
        if not calls and prompt.must_call_tool and (call := fenced_call(prompt, text)):
            message.content, calls = "", [call]
        if calls and not prompt.tools and "tools" not in prompt.params:
            raise _Flaw(_STRAY_CALL)
        if calls:
            message.tool_calls.extend(_tidy_calls(prompt, calls))
        elif not message.content:
            raise _Flaw(_EMPTY)
        elif prompt.must_call_tool and prompt.tools:
            raise _Flaw(_NO_CALL)
        elif prompt.schema is not None:
            message.content = _bare_json(text, prompt.schema)
    except (_Flaw, BadCall) as flaw:
        return message, str(flaw)
    except loose_json.Ambiguous as why:
        return message, _AMBIGUOUS.format(why)
    return message, ""


def read_verbatim(prompt: Prompt, completion: Completion) -> GenerateResponse:
    """The answer for a client that runs its own loop, and so judges and repairs for itself."""
    response = GenerateResponse(finish_reason=_unfinished_reason(completion))
    message = response.message
    message.role = "assistant"
    if completion.finish is Finish.REFUSED:
        response.refusal = completion.text
        return response
    message.reasoning, message.content = completion.reasoning, completion.text
    calls = completion.tool_calls
    if not completion.verbatim:
        asked = translated(prompt)
        message.reasoning, message.content = split_reasoning(asked, completion)
        with suppress(_Flaw, BadCall, loose_json.Ambiguous):
            if asked.tools and not calls and not completion.is_parsed:
                message.content, calls = split_calls(message.content, _tool_names(asked))
            if asked.schema is not None and not calls and completion.finish is Finish.FINISHED:
                message.content = _bare_json(message.content, asked.schema)
    spare = _spare_ids(_taken_ids(prompt) | {call.id for call in calls})
    for call in calls[:1] if prompt.params.get("parallel_tool_calls") is False else calls:
        message.tool_calls.add(
            id=call.id or next(spare), name=call.name, arguments_json=call.arguments_json
        )
    return response


def split_reasoning(prompt: Prompt, completion: Completion) -> tuple[str, str]:
    """A completion's reasoning, and the rest of its text. Tags that it only mentions stay."""
    start = completion.text.lstrip()
    for opening, closing in () if completion.is_parsed else quirks.REASONING_TAGS:
        reasoning, found, rest = start.removeprefix(opening).partition(closing)
        if start.startswith(f"{opening}\n") and reasoning.endswith((" ", "`")):
            # Reasoning that opens on a line of its own may mention the tag before it closes so.
            ended = start.removeprefix(opening).partition(f"\n{closing}")
            reasoning, found, rest = ended if ended[1] else (reasoning, found, rest)
        if start.startswith(opening) or (
            found
            and not completion.reasoning
            and _closes_reasoning(reasoning, rest)
            # Whoever writes both tags, or was asked about one, is talking about them.
            and opening not in start
            and not any(opening in m.content or closing in m.content for m in prompt.messages)
        ):
            return completion.reasoning or reasoning.strip(), _trim(rest.lstrip(" "))
    return completion.reasoning, _trim(completion.text)


def fenced_call(prompt: Prompt, text: str) -> ToolCall | None:
    """The first Python fence in a text, as a call of the tool that runs code, if it is offered."""
    fence = quirks.CODE_FENCE.search(text)
    if fence is None or all(tool.name != quirks.code_tool(prompt) for tool in prompt.tools):
        return None
    return ToolCall(name=quirks.CODE_TOOL, arguments_json=dumps({quirks.CODE_ARGUMENT: fence[1]}))


def _closes_reasoning(before: str, after: str) -> bool:
    """As when the chat template wrote the opening tag: on a line of its own, before an answer."""
    stands_alone = (not before or before.endswith("\n")) and after.startswith("\n")
    is_introduced = before.rstrip().endswith(":") or is_in_code(before)
    return stands_alone and not is_introduced


def _trim(text: str) -> str:
    """Without surrounding blank lines. The first line keeps its indent: it may be code."""
    return text.rstrip().lstrip("\r\n")


def _check_finished(prompt: Prompt, completion: Completion, text: str) -> None:
    match completion.finish:
        case Finish.FINISHED:
            return
        case Finish.GARBLED:
            raise _Flaw(_GARBLED)
        case Finish.CUT_OFF:
            # Constrained decoding can finish a value and then write spaces up to the limit.
            if prompt.schema is not None and not completion.tool_calls:
                with suppress(ValueError):
                    value = loose_json.parse(text)
                    if isinstance(value, dict | list) and _suits(value, prompt.schema):
                        return
            raise _Flaw(CUT_OFF)
    raise _Flaw(_UNFINISHED.format(completion.finish_reason))


def _unfinished_reason(completion: Completion) -> str:
    match completion.finish:
        case Finish.CUT_OFF:
            return "length"
        case Finish.REFUSED if quirks.finish_of(completion.finish_reason) is Finish.REFUSED:
            return "content_filter"
        case Finish.UNKNOWN:
            return completion.finish_reason
    return ""


def _tool_names(prompt: Prompt) -> dict[str, str]:
    """Each tool's name, by each name under which the model may have been offered it."""
    names = [tool.name for tool in prompt.tools]
    return {quirks.wire_name(name): name for name in names} | {name: name for name in names}


def _tidy_calls(prompt: Prompt, calls: Sequence[ToolCall]) -> list[ToolCall]:
    names = _tool_names(prompt)
    taken = _taken_ids(prompt) | {""}
    spare = _spare_ids(taken)
    tidy = []
    for call in calls:
        call_id = next(spare) if call.id in taken else call.id
        taken.add(call_id)
        name, arguments = names.get(call.name, call.name), _tidy_arguments(call.arguments_json)
        tidy.append(ToolCall(id=call_id, name=name, arguments_json=arguments))
    return tidy


def _taken_ids(prompt: Prompt) -> set[str]:
    return {call.id for message in prompt.messages for call in message.tool_calls}


def _spare_ids(taken: set[str]) -> Iterator[str]:
    """Nine letters and digits, because Mistral's chat template accepts no other id."""
    return (fresh for n in itertools.count(1) if (fresh := f"call{n:05}") not in taken)


def _tidy_arguments(text: str) -> str:
    """A JSON object if the whole text is one; otherwise the text, for the tool loop to reject."""
    if text.strip() in ("", "null"):
        return "{}"
    match _parsed(text, exact=True):
        case [dict() as arguments]:
            return text if _loses_digits(text) else dumps(arguments)
        case [str() as encoded_twice] if encoded_twice.lstrip().startswith("{"):
            return _tidy_arguments(encoded_twice)
    return text


def _loses_digits(text: str) -> bool:
    """Whether it is JSON with a number that a float would respell. A tool may want a Decimal."""
    numbers: list[str] = []
    try:
        json.loads(text, parse_float=numbers.append)
    except ValueError:
        return False
    return any(number != repr(float(number)) for number in numbers)


def _parsed(text: str, *, exact: bool = False) -> list[Json]:
    """The one value that a text is, or none."""
    try:
        return [loose_json.parse(text, exact=exact)]
    except loose_json.Ambiguous:
        raise
    except ValueError:
        return []


def _bare_json(text: str, schema: Json) -> str:
    """The JSON that is the answer; if there is none, the text, for the executor to judge."""
    wanted = schema.get("type") if isinstance(schema, dict) else None
    if wanted == "string" and not text.startswith('"'):
        return text
    match _parsed(text) or _amid_prose(text, wants_array=wanted == "array"):
        case [value] if _suits(value, schema):
            return dumps(value)
    return text


def _amid_prose(text: str, *, wants_array: bool) -> list[Json]:
    """The one object or array in a text, or none. A broken one beside it may be the real answer."""
    spans = list(loose_json.spans(text))
    if not wants_array:
        spans = [span for span in spans if "{" in text[span]] or spans
    readings = [_parsed(text[span]) for span in spans]
    if len(set(map(dumps, readings))) > 1:
        raise _Flaw(_SEVERAL_VALUES)
    is_set_off = any(_is_set_off(text[: s.start], text[s], text[s.stop :]) for s in spans[-1:])
    return readings[0] if is_set_off else []


def _is_set_off(before: str, piece: str, after: str) -> bool:
    """Whether bracketed text stands apart: not a piece of broken JSON, nor part of a sentence."""
    if any(after.count(close) > after.count(opening) for opening, close in ("{}", "[]")):
        return False
    if re.match(r"""\s*,\s*["']""", after) or re.search(r"""["']\s*:\s*\Z""", before):
        return False
    if piece.startswith("{"):
        return True
    if _FOOTNOTE_OR_BOX.fullmatch(piece) and not is_in_code(before):
        return False
    lead = before[before.rfind("\n") + 1 :].strip()
    is_announced = lead.endswith(":") and not _CITATION_OR_CHECKBOX.fullmatch(piece)
    return (not lead or is_announced) and not after.partition("\n")[0].strip(". \r")


def _suits(value: Json, schema: Json) -> bool:
    """Whether it is the kind of value that is wanted. The executor says what else is amiss."""
    kind = _JSON_TYPES.get(type(value))
    if kind and isinstance(schema, dict) and schema.get("type") == kind:
        return True
    try:
        return not schemas.violation(schema, value)
    except BatonError:  # Whoever gave the malformed schema is told when they apply it.
        return False
