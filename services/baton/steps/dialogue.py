"""`dialogue` steps: one speaker's turn for each hop.

Each speaker has a view of its own, in which it is the assistant, the others are the user, and
only its own tool calls appear.
"""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import Field, model_validator

from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.ids import DEFAULT_MODEL
from baton.core.jsonvalue import Json
from baton.engine.outcomes import Outcome, Turned
from baton.mesh.v1.inference_pb2 import GenerateRequest
from baton.steps.shared import turns
from baton.steps.shared.assessment import Assessment
from baton.steps.shared.conversation import Conversation
from baton.steps.shared.paging import PagedTranscript
from baton.steps.shared.performing import Context, Equipment, Narrowing, PerformedStep, Variables
from baton.v1.chat_pb2 import Message
from baton.workflows import templates
from baton.workflows.options import Names, Part, Text, Turns, at_most
from baton.workflows.plan import Named
from baton.workflows.sources import Source, Visible, sources_in

# Goes before a written opening, since many chat templates refuse one that answers nothing.
_CUE = "Begin the conversation."


class Speaker(Part):
    """One party to a dialogue."""

    system: str | None = None
    """Its system prompt. A template that also sees `messages` and `notes`."""
    model: Text = DEFAULT_MODEL
    """The model that speaks."""
    params: dict[str, Json] = {}
    """Parameters passed to the model's server, such as temperature."""
    tools: Names = ()
    """Names or globs of tools that only this speaker uses and sees."""
    max_tool_turns: Turns = limits.DEFAULT_SPEAKER_TOOL_TURNS
    """The most times running that its model may be asked before it must speak."""
    note: Text | None = None
    """A hidden prompt run on its turn; the latest answer is `notes.SPEAKER`. A template.

    It runs after each message that its model writes, and is null before the first.
    """


class Dialogue(Part):
    """Speakers who take turns, in the order written."""

    speakers: Annotated[dict[Text, Speaker], Field(min_length=2), at_most("MAX_SPEAKERS")]
    """Two or more speakers, by name."""
    opening: Text | None = None
    """The first speaker's first message. A template. Without it, that speaker's model begins."""
    until: Text | None = None
    """An expression on `messages` and `notes` that ends the dialogue."""
    max_turns: Turns = 10
    """The dialogue ends after this many messages, the opening included."""
    stop_when: Text | None = None
    """An expression on each successful `call` of a tool. The dialogue ends once it is true."""

    @model_validator(mode="after")
    def _has_a_beginning(self) -> Self:
        if self.opening is None and not next(iter(self.speakers.values())).system:
            raise ValueError("needs an opening, or a system prompt for its first speaker")
        return self


class DialogueStep(PerformedStep):
    kind = "dialogue"
    template_paths = (
        ("dialogue", "opening"),
        ("dialogue", "speakers", "*", "system"),
        ("dialogue", "speakers", "*", "note"),
    )
    refuses = frozenset({"schema", "extract"})

    dialogue: Dialogue
    """Lets models talk. The output is {messages, notes, ended}.

    `messages` is a list of {speaker, content}, `notes` has each speaker's latest, and `ended` is
    "until", "tool" or "max_turns".
    """

    def own_sources(self, variables: Visible) -> Iterator[Source]:
        dialogue, at, talking = self.dialogue, ("dialogue",), variables | {"messages", "notes"}
        yield from sources_in({"opening": dialogue.opening}, variables, at=at)
        yield from sources_in({"until": dialogue.until}, talking, "expression", at)
        yield from sources_in(
            {"stop_when": dialogue.stop_when}, talking | {"call"}, "expression", at
        )
        for name, speaker in dialogue.speakers.items():
            prompts = {"system": speaker.system, "note": speaker.note}
            yield from sources_in(prompts, talking, at=(*at, "speakers", name))

    def own_models(self) -> Named:
        for name, speaker in self.dialogue.speakers.items():
            yield ("dialogue", "speakers", name, "model"), speaker.model

    def named_tools(self) -> Named:
        for name, speaker in self.dialogue.speakers.items():
            yield from ((("dialogue", "speakers", name, "tools"), glob) for glob in speaker.tools)

    def with_model(self, model: str) -> Self:
        speakers = {
            name: speaker.model_copy(update={"model": model})
            for name, speaker in self.dialogue.speakers.items()
        }
        return self.model_copy(
            update={"dialogue": self.dialogue.model_copy(update={"speakers": speakers})}
        )

    async def perform(self, ctx: Context, variables: Variables, equipment: Equipment) -> Outcome:
        dialogue, talk = self.dialogue, _Talk(ctx, self.dialogue, variables)
        if ctx.node.attempt.turns:
            await talk.resume()
        elif dialogue.opening is not None:
            talk.open(templates.render_text(dialogue.opening, variables, "opening"))
        if turns.stopping_call(ctx, talk.log, dialogue.stop_when, talk.variables):
            ended = "tool"
        elif len(talk.messages) < dialogue.max_turns and (calling := await talk.speak(equipment)):
            return calling
        elif dialogue.until is not None and templates.holds(dialogue.until, talk.variables):
            ended = "until"
        elif len(talk.messages) >= dialogue.max_turns:
            ended = "max_turns"
        else:
            return Turned(talk.paged.write(talk.dump()))
        output = {"messages": talk.messages, "notes": talk.notes, "ended": ended}
        transcript = {"messages": talk.messages, "tool_calls": talk.log, "reasoning": ""}
        return await Assessment(ctx, variables, output, transcript).first_look()


class _Talk:
    def __init__(self, ctx: Context, dialogue: Dialogue, variables: Variables) -> None:
        self._ctx = ctx
        self.paged = PagedTranscript(ctx)
        self._dialogue = dialogue
        self._outer = variables
        self._names = list(dialogue.speakers)
        self._views = {name: Conversation() for name in self._names}
        self._tool_turns = 0
        self.messages: list[Json] = []
        self.notes: dict[str, str | None] = {
            name: None for name, speaker in dialogue.speakers.items() if speaker.note
        }
        self.log: list[Json] = []

    @property
    def variables(self) -> Variables:
        return {**self._outer, "messages": self.messages, "notes": self.notes}

    @property
    def _next_name(self) -> str:
        return self._names[len(self.messages) % len(self._names)]

    def open(self, opening: str) -> None:
        name = self._next_name
        self._views[name].add("user", _CUE)
        self._views[name].add("assistant", opening)
        self._announce(name, opening)

    async def resume(self) -> None:
        data = await self.paged.read()
        self.messages, self.notes = list(data["messages"]), dict(data["notes"])
        self._views = {
            name: Conversation(list(data[f"view of {name}"]), unrecorded)
            for name, unrecorded in data["unrecorded"].items()
        }
        self._tool_turns = data["tool_turns"]
        name = self._next_name
        self.log = await turns.collect_results(
            self._ctx, data, self._views[name], self._tool_turns, speaker=name
        )

    def dump(self) -> dict[str, Json]:
        return {
            "messages": self.messages,
            "notes": self.notes,
            "tool_calls": self.log,
            "tool_turns": self._tool_turns,
            "unrecorded": {name: view.unrecorded for name, view in self._views.items()},
            **{f"view of {name}": view.messages for name, view in self._views.items()},
        }

    async def speak(self, equipment: Equipment) -> Turned | None:
        """Have the next speaker say its piece, unless it wants tools called first."""
        name = self._next_name
        speaker, view = self._dialogue.speakers[name], self._views[name]
        # As for a prompt, a retry is not made to call a tool once one has had an effect.
        retrying = self._ctx.node.attempt.number > 1 and self._ctx.node.acted
        opening = not self._tool_turns and not retrying
        request = turns.request_for(speaker.model, speaker.params, opening_turn=opening)
        request.repeats = self._ctx.node.attempt.number - 1  # Speakers are given no feedback.
        heard = self.messages[-1]["content"] if self.messages else speaker.system or ""
        narrow = await equipment.offer(request, speaker.tools, heard)
        reply = await self._ask(name, view, request, "speaker", narrow)
        view.add_reply(reply)
        if reply.tool_calls:
            self._tool_turns += 1
            if self._tool_turns >= speaker.max_tool_turns:
                message = (
                    f"{name} was still calling tools after max_tool_turns ({self._tool_turns})"
                )
                raise BatonError(Code.TURN_LIMIT, message)
            granted = await equipment.granted(speaker.tools)
            return turns.await_calls(self.paged, self.dump(), reply, granted)
        self._tool_turns = 0
        self._announce(name, reply.content)
        await self._take_note(name, speaker)
        return None

    def _announce(self, name: str, content: str) -> None:
        self.messages.append({"speaker": name, "content": content})
        heard = content if len(self._names) == 2 else f"{name}: {content}"
        for other, view in self._views.items():
            if other == name:
                continue
            if view.messages and view.messages[-1]["role"] == "user":  # Roles must alternate.
                joined = f"{view.messages[-1]['content']}\n\n{heard}"
                view.messages[-1] = {"role": "user", "content": joined}
            else:
                view.add("user", heard)

    async def _take_note(self, name: str, speaker: Speaker) -> None:
        if speaker.note is not None:
            view = self._views[name]
            aside = Conversation(list(view.messages), view.unrecorded)
            aside.add("user", templates.render_text(speaker.note, self.variables, f"{name}/note"))
            request = turns.request_for(speaker.model, speaker.params, opening_turn=False)
            self.notes[name] = (await self._ask(name, aside, request, "note")).content

    async def _ask(
        self,
        name: str,
        view: Conversation,
        request: GenerateRequest,
        purpose: str,
        narrow: Narrowing | None = None,
    ) -> Message:
        system = self._dialogue.speakers[name].system

        async def send() -> Message:
            recorded = view.recorded
            if system is not None:
                content = templates.render_text(system, self.variables, f"{name}/system")
                request.messages.insert(0, Message(role="system", content=content))
                recorded += bool(recorded)
            return await self._ctx.generate_usable(
                request, purpose, speaker=name, recorded=recorded
            )

        return await turns.within_context(view, request, 1, send, narrow)
