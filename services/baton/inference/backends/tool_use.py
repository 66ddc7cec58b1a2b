"""Tool use for a model whose chat template knows no tools."""

from collections.abc import Sequence
from dataclasses import replace

from baton.core.jsonvalue import Json
from baton.inference.backend import Completion, Finish, Prompt
from baton.inference.backends.prompted import (
    describe_schema,
    describe_tools,
    parameters_of,
    reports_failure,
)
from baton.inference.parsing.answers import fenced_call, split_reasoning
from baton.inference.quirks import code_tool
from baton.mesh.v1.inference_pb2 import ToolOffer

# One fence, in llama.cpp's grammar notation. No line inside it may start with a backtick.
_FENCE_GRAMMAR = r'root ::= "```python\n" (([^`\n] [^\n]*)? "\n")+ "```"'
_CALL_TAG = "<tool_call>"
_OTHER_OPENINGS = " | ".join(f'"{_CALL_TAG[:n]}" [^{each}]' for n, each in enumerate(_CALL_TAG))
_CALLS_OR_TEXT_GRAMMAR = rf"""
root ::= call ("\n"? call)* | ({_OTHER_OPENINGS}) .*
call ::= "{_CALL_TAG}" ([^<"] | string)* "</tool_call>"
string ::= "\"" ([^"\\] | "\\" .)* "\""
"""


def constrain_tool_use(prompt: Prompt) -> Prompt:
    """The prompt with its tools put into words, and decoding held to what this turn allows."""
    if not prompt.tools:
        return describe_tools(prompt)
    plain = describe_tools(prompt if prompt.schema is None else describe_schema(prompt))
    if prompt.must_call_tool and all(tool.name == code_tool(prompt) for tool in prompt.tools):
        return replace(plain, params={**plain.params, "grammar": _FENCE_GRAMMAR})
    if prompt.must_call_tool:
        return replace(plain, schema=_call_or(prompt.tools, []))
    if prompt.schema is not None:
        return replace(plain, schema=_call_or(prompt.tools, [prompt.schema]))
    return plain


def constrain_for_llama_cpp(prompt: Prompt) -> Prompt:
    """As `constrain_tool_use`, and a reply that opens with calls must end with them.

    Left to itself, a small model goes on to make up their results. llama.cpp ends the reply there
    only if the chat template knows tools.
    """
    plain = constrain_tool_use(prompt)
    if plain.schema is not None or all(tool.name == code_tool(prompt) for tool in prompt.tools):
        return plain
    if plain.params.keys() & {"json_schema", "response_format"}:
        return plain
    return replace(plain, params={"grammar": _CALLS_OR_TEXT_GRAMMAR, **plain.params})


def read_tool_use(prompt: Prompt, completion: Completion) -> Completion:
    """The model was told that a fence is run, but one that repeats a program only shows its work.

    After a failure there is no work to show, and any result beside the fence is made up.
    """
    reasoning, text = split_reasoning(prompt, completion)
    call = fenced_call(prompt, text)
    already_run = {ran.arguments_json for message in prompt.messages for ran in message.tool_calls}
    failed = any(map(reports_failure, prompt.messages[-1:]))
    if call is None or (call.arguments_json in already_run and not failed):
        return completion
    finish = Finish.FINISHED if completion.finish is Finish.CUT_OFF else completion.finish
    return replace(completion, text="", reasoning=reasoning, tool_calls=[call], finish=finish)


def _call_or(tools: Sequence[ToolOffer], answers: list[Json]) -> Json:
    """A schema that admits a call of any of the tools, or any of the answers."""
    arguments = {tool.name: parameters_of(tool) for tool in tools}
    calls = [
        {
            "type": "object",
            "properties": {"name": {"const": name}, "arguments": schema},
            "required": ["name", "arguments"],
            "additionalProperties": False,
        }
        for name, schema in arguments.items()
    ]
    # A reference is resolved from the root, so the parts' definitions must be there.
    definitions: dict[str, Json] = {}
    for part in (*arguments.values(), *answers):
        definitions |= part.get("$defs", {}) if isinstance(part, dict) else {}
    return {"anyOf": [*answers, *calls], "$defs": definitions}
