"""`prompt` steps: one model turn for each hop, until the model answers."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag

from baton.core import chats, jsonvalue
from baton.core.errors import BatonError, Code
from baton.core.ids import DEFAULT_MODEL
from baton.core.jsonvalue import Json
from baton.engine.flow import Start
from baton.engine.outcomes import Failed, Outcome
from baton.engine.values import is_set
from baton.mesh.v1.inference_pb2 import GenerateRequest
from baton.steps.shared import turns
from baton.steps.shared.assessment import Assessment, quote
from baton.steps.shared.conversation import Conversation
from baton.steps.shared.paging import PagedTranscript
from baton.steps.shared.performing import (
    NO_TRANSCRIPT,
    Context,
    Equipment,
    PerformedStep,
    Variables,
)
from baton.workflows import templates
from baton.workflows.options import ONE_OR_MORE, Names, Part, Text, Turns, at_most, form_of
from baton.workflows.plan import Named
from baton.workflows.sources import Source, Visible, sources_in

_REJECTED = "That was rejected: "


class ChatTurn(Part):
    """One message of a prompt."""

    role: Literal["system", "user", "assistant"]
    """Who says it."""
    content: str
    """What is said. A template."""


class PromptStep(PerformedStep):
    kind = "prompt"
    template_paths = (("prompt",), ("system",), ("images",))
    answers_in_text = True

    prompt: Annotated[
        Annotated[Text, Tag("text")]
        | Annotated[list[ChatTurn], Field(min_length=1), Tag("structure")],
        Discriminator(form_of),
    ]
    """Asks a model. A template, a list of chat messages, or one {{ }} that gives such a list.

    Such a list is in OpenAI's chat format, with pictures and files as `data:` URLs. One with a role
    that OpenAI lacks is no chat, and is sent as JSON text.
    """
    system: str | None = None
    """The system prompt. A template."""
    params: dict[str, Json] = {}
    """Parameters passed to the model's server, such as temperature.

    A `seed` is offset for each row, trial, item, sample and attempt. A retry that could repeat a
    request at temperature 0 is made at 0.4, then 0.64, and so on towards 1.
    """
    images: Annotated[list[Text], ONE_OR_MORE] = []
    """Pictures to show the model. Templates.

    Each gives a `data:` URL, or a path that follows from the input alone. The client uploads those
    from the working folder or the workflow's, except for a registered workflow.
    """
    model: Annotated[Names, Field(min_length=1), at_most("MAX_ATTEMPTS")] = (DEFAULT_MODEL,)
    """A model's name, or a list to move along with each failed attempt."""
    tools: Names = ()
    """Names or globs of the tools that the model may call."""
    max_turns: Turns = 8
    """The most model turns in a tool loop."""
    stop_when: Text | None = None
    """An expression on each successful `call`. If it is true, that call's result is the output."""

    @property
    def tries(self) -> int:
        """Enough, whatever `attempts` says, to reach the last model."""
        return max(self.attempts or (3 if self.is_constrained else 2), len(self.model))

    def own_sources(self, variables: Visible) -> Iterator[Source]:
        prompt: Json = self.prompt
        if isinstance(prompt, list):
            prompt = [{"content": turn.content} for turn in prompt]
        texts = {"prompt": prompt, "system": self.system, "images": self.images}
        yield from sources_in(texts, variables)
        yield from sources_in({"stop_when": self.stop_when}, variables | {"call"}, "expression")

    def own_models(self) -> Named:
        return ((("model",), model) for model in self.model)

    def named_tools(self) -> Named:
        return ((("tools",), glob) for glob in self.tools)

    def named_images(self) -> list[str]:
        return self.images

    @property
    def start(self) -> Start:
        return Start(resumes=True)

    @property
    def speaks_its_output(self) -> bool:
        """With tools, only a turn's end shows whether its text is the answer."""
        return not self.tools

    def with_model(self, model: str) -> Self:
        return self.model_copy(update={"model": (model,)})

    async def perform(self, ctx: Context, variables: Variables, equipment: Equipment) -> Outcome:
        attempt, paged = ctx.node.attempt, PagedTranscript(ctx)
        opening = await self._opening(ctx, variables)
        keep_first = len(opening.messages)
        earlier = await paged.read() if is_set(attempt.transcript) else NO_TRANSCRIPT
        conversation = _resume(opening, earlier)
        log = await turns.collect_results(ctx, earlier, conversation, attempt.turns)
        transcript = {"messages": conversation.messages, "tool_calls": log, "reasoning": ""}
        if call := turns.stopping_call(ctx, log, self.stop_when, variables):
            return await Assessment(ctx, variables, call["result"], transcript).first_look()
        if earlier["messages"] and not attempt.turns:
            conversation.add("user", f"{_REJECTED}{attempt.feedback.message}\nTry again.")

        request = self._request(ctx, told_why=bool(earlier["messages"]))
        about = conversation.messages[keep_first - 1]["content"]
        narrow = await equipment.offer(request, self.tools, about)
        gist = partial(self._gist, ctx, request, keep_first)
        response = await turns.within_context(
            conversation,
            request,
            keep_first,
            lambda: ctx.generate(request, "step", recorded=conversation.recorded, gist=gist),
            narrow,
        )

        reply = response.message
        if response.flaw or not self.tools:
            del reply.tool_calls[:]
        conversation.add_reply(reply)
        transcript["reasoning"] = reply.reasoning
        if response.flaw:  # With no output, which `on_fail: accept` could pass off as an answer.
            return Failed(
                Code.INVALID_OUTPUT, response.flaw, transcript=ctx.store_transcript(transcript)
            )
        if not reply.tool_calls:
            return await Assessment(ctx, variables, reply.content, transcript).first_look()
        if attempt.turns + 1 >= self.max_turns:
            message = f"the model was still calling tools after max_turns ({self.max_turns})"
            raise BatonError(Code.TURN_LIMIT, message)
        return turns.await_calls(paged, transcript, reply, await equipment.granted(self.tools))

    def _request(self, ctx: Context, *, told_why: bool) -> GenerateRequest:
        attempt = ctx.node.attempt
        model = self.model[min(attempt.number, len(self.model)) - 1]
        # A retry that was made to call a tool could repeat a side effect, under a new key.
        afresh = not attempt.turns and not ctx.node.acted
        request = turns.request_for(model, self.params, opening_turn=afresh)
        request.repeats = _repeats(self.model, attempt.number, told_why=told_why)
        if self.output_schema is not None and self.extract is None:
            request.schema_json = jsonvalue.dumps(self.output_schema)
        return request

    def _gist(self, ctx: Context, request: GenerateRequest, keep_first: int) -> GenerateRequest:
        """The request as a first attempt would make it: with no rejected answer, nor the reason."""
        messages = request.messages[:keep_first]
        for message in request.messages[keep_first:]:
            if not (message.role == "user" and message.content.startswith(_REJECTED)):
                messages.append(message)
            elif len(messages) > keep_first and messages[-1].role == "assistant":
                messages.pop()
        return GenerateRequest(
            model=" ".join(map(ctx.model_for, self.model)),
            messages=messages,
            tools=request.tools,
            schema_json=request.schema_json,
            params_json=jsonvalue.dumps(self.params),
        )

    async def _opening(self, ctx: Context, variables: Variables) -> Conversation:
        conversation = Conversation()
        if self.system is not None:
            conversation.add("system", templates.render_text(self.system, variables, "system"))
        if isinstance(self.prompt, list):
            for at, turn in enumerate(self.prompt):
                content = templates.render_text(turn.content, variables, f"prompt/{at}")
                conversation.add(turn.role, content)
        elif chats.is_chat(rendered := templates.render(self.prompt, variables, "prompt")):
            for message in chats.read_chat(rendered):
                conversation.add(**message)
        elif isinstance(rendered, str):
            conversation.add("user", rendered)
        else:
            conversation.add("user", templates.render_text(str(self.prompt), variables, "prompt"))
        if self.images:
            images = await _data_urls(ctx, templates.render(self.images, variables))
            conversation.messages[-1].setdefault("images", []).extend(images)
        return conversation


def _repeats(models: Sequence[str], attempt: int, *, told_why: bool) -> int:
    """How many earlier attempts may have put the same request to this attempt's model.

    The first cannot have, if this one is told why the last failed.
    """
    asked = [models[min(number, len(models) - 1)] for number in range(attempt)]
    return asked[told_why:-1].count(asked[-1])


def _resume(opening: Conversation, earlier: Json) -> Conversation:
    """The conversation that this turn continues."""
    if not earlier["messages"]:
        return opening
    if "pending" in earlier:
        return Conversation(list(earlier["messages"]))
    *before, rejected = earlier["messages"]
    if rejected["role"] != "assistant":  # `stop_when` took a tool's result for the output.
        return Conversation(list(earlier["messages"]), unrecorded=1)
    # A model that has used tools must know what it has done, or it would do it again.
    conversation = Conversation(before) if earlier["tool_calls"] else opening
    conversation.add("assistant", rejected["content"] or "(no answer)")
    if earlier["tool_calls"]:
        conversation.unrecorded = 0
    return conversation


async def _data_urls(ctx: Context, images: Json) -> list[str]:
    uploaded = await ctx.load(ctx.header.images) if is_set(ctx.header.images) else {}
    urls = []
    for rendered in images:
        for name in rendered if isinstance(rendered, list) else [rendered]:
            url = uploaded.get(name, name) if isinstance(name, str) else ""
            if not url.startswith("data:image/"):
                raise BatonError(
                    Code.INVALID_INPUT,
                    f"the image {quote(name)} is neither a data: URL nor a picture that the "
                    "client uploaded. Servers never open paths or addresses",
                )
            urls.append(url)
    return urls
