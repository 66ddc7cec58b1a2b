"""A model's turn, with tools: what prompts and dialogues have in common.

A turn that calls tools ends its hop. The calls are committed as `pending` in the attempt's
transcript, each is made by a hop of its own, and the next turn finds their results.
"""

from collections.abc import Awaitable, Callable, Container, Sequence
from typing import TypeVar

from baton.core import jsonvalue, limits
from baton.core.chats import parse_arguments
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.engine.outcomes import Turned
from baton.mesh.v1.inference_pb2 import GenerateRequest
from baton.steps.shared.conversation import Conversation, is_repeating, log_entry
from baton.steps.shared.paging import PagedTranscript
from baton.steps.shared.performing import Context, Narrowing, Variables
from baton.v1.chat_pb2 import Message
from baton.workflows import templates

T = TypeVar("T")


def request_for(model: str, params: dict[str, Json], *, opening_turn: bool) -> GenerateRequest:
    """`tool_choice: required` holds for the opening turn only, or the model could never answer."""
    required = params.get("tool_choice") == "required"
    if required:
        params = {key: value for key, value in params.items() if key != "tool_choice"}
    return GenerateRequest(
        model=model,
        params_json=jsonvalue.dumps(params) if params else "",
        must_call_tool=required and opening_turn,
    )


async def within_context(
    conversation: Conversation,
    request: GenerateRequest,
    keep_first: int,
    send: Callable[[], Awaitable[T]],
    narrow: Narrowing | None = None,
) -> T:
    """Send the request with the conversation, giving up parts of it until the model takes it."""
    while True:
        conversation.put_in(request)
        try:
            return await send()
        except BatonError as error:
            if error.code is Code.MODEL_REFUSED and conversation.drop_pictures():
                continue
            if error.code is Code.CONTEXT_OVERFLOW and narrow:
                await narrow()
                narrow = None
            elif error.code is not Code.CONTEXT_OVERFLOW or not conversation.shrink(keep_first):
                raise


def await_calls(
    paged: PagedTranscript, transcript: dict[str, Json], reply: Message, granted: Container[str]
) -> Turned:
    """The outcome that has the reply's calls made."""
    if len(reply.tool_calls) > limits.MAX_CALLS_PER_TURN:
        raise BatonError(
            Code.INVALID_OUTPUT,
            f"the model made {len(reply.tool_calls)} tool calls at once; the limit is "
            f"{limits.MAX_CALLS_PER_TURN} (MAX_CALLS_PER_TURN)",
        )
    pending = [
        {"id": call.id, "name": call.name, "arguments": call.arguments_json}
        for call in reply.tool_calls
    ]
    # A call that was not granted gets a hop with no tool, which can only refuse it.
    tools = [call.name if call.name in granted else "" for call in reply.tool_calls]
    return Turned(paged.write({**transcript, "pending": pending}), tools)


async def collect_results(
    ctx: Context, transcript: Json, conversation: Conversation, turns_running: int, **about: Json
) -> list[Json]:
    """Show the model what its last calls gave. Returns the tool log with those calls added.

    `turns_running` is how many turns in a row it has called tools.
    """
    results, pending = ctx.node.attempt.results, transcript.get("pending", ())
    log, shown = list(transcript["tool_calls"]), {}
    for position, call in enumerate(pending):
        if position in results:
            logged = await ctx.load(results[position])
        else:  # The last attempt ended before the call did.
            args = parse_arguments(call["arguments"])
            logged = log_entry(call["name"], args, error="the call was interrupted")
        log.append({**logged, **about})
        shown[call["id"]] = logged
    conversation.add_results(shown)
    if turns_running >= limits.MAX_REPEATED_TURNS and pending and is_repeating(log, len(pending)):
        raise BatonError(
            Code.TURN_LIMIT,
            f"the model made the same call to {log[-1]['name']}, with the same result, "
            f"{limits.MAX_REPEATED_TURNS} times running",
        )
    return log


def stopping_call(
    ctx: Context, log: Sequence[Json], stop_when: str | None, variables: Variables
) -> Json:
    """The first of the last turn's successful calls for which the expression holds, or None."""
    if stop_when is None or not (count := ctx.node.attempt.calls):
        return None
    succeeded = (call for call in log[-count:] if call["error"] is None)
    return next(
        (c for c in succeeded if templates.holds(stop_when, {**variables, "call": c})), None
    )
