"""`steps` and `trail` as scores see them: read off the recorded trail, so at any later time."""

import re
from collections.abc import Sequence

from baton.core import jsonvalue
from baton.core.chats import parse_arguments
from baton.core.jsonvalue import Json
from baton.formats.training import chat_message, is_conversation, with_prompts
from baton.scores.rubric import Rubric
from baton.steps.shared.conversation import log_entry
from baton.v1.event_pb2 import Event
from baton.workflows.references import references_in
from baton.workflows.sources import source_of

Wanted = set[tuple[str, str | None]]
"""Variables, each with a step's name, or with None for every step."""


def read_by(rubric: Rubric, *variables: str) -> Wanted:
    sources = (source_of(score) for score, _ in rubric.values())
    uses = (use for source in sources for use in references_in(source.text, source.language))
    return {(use.variable, use.key) for use in uses if use.variable in variables}


def readers_of_history(rubric: Rubric) -> Rubric:
    return {name: each for name, each in rubric.items() if read_by({name: each}, "steps", "trail")}


def history_of(events: Sequence[Event], wanted: Wanted) -> dict[str, Json]:
    by_step: dict[str, list[Event]] = {}
    for event in events:
        if event.step:
            by_step.setdefault(re.split(r"[/\[#@]", event.step, maxsplit=1)[0], []).append(event)
    return {
        variable: {
            name: read(own)
            for name, own in by_step.items()
            if wanted & {(variable, name), (variable, None)}
        }
        for variable, read in (("steps", _output), ("trail", _transcript))
    }


def _output(events: Sequence[Event]) -> Json:
    """A step's last event is its end."""
    return jsonvalue.loads(events[-1].value_json or "null")


def _transcript(events: Sequence[Event]) -> Json:
    """Every tool call that was made for a step, and the conversation that it had last."""
    conversations: dict[tuple[str, str], list[Json]] = {}
    transcript: Json = {"messages": [], "tool_calls": [], "reasoning": ""}
    for event, prompt in with_prompts(events):
        if event.HasField("tool_called"):
            called, result = event.tool_called, jsonvalue.loads(event.value_json or "null")
            arguments, error = parse_arguments(called.arguments_json), called.error.message or None
            transcript["tool_calls"].append(log_entry(called.tool, arguments, result, error))
        elif is_conversation(event):
            call = event.model_called
            earlier = conversations.get((event.step, call.speaker), []) if call.continued else []
            messages = [*earlier, *prompt, chat_message(call.reply)]
            conversations[event.step, call.speaker] = messages
            transcript |= {"messages": messages, "reasoning": call.reply.reasoning}
    return transcript
