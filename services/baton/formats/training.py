"""A task's trail as data to fine-tune on: conversations, and pairs of better and worse answers.

Rejected answers and their feedback are left out of a conversation, as are judges, the planner, and
the unchecked steps of a group, sub-workflow or goal whose result was rejected. A Python workflow's
calls that continue one another are one conversation.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from baton.core import jsonvalue
from baton.core.chats import calls_of, parts_of
from baton.core.errors import Code
from baton.core.jsonvalue import Json
from baton.v1.chat_pb2 import Message
from baton.v1.event_pb2 import STEP_STATE_UNVERIFIED, STEP_STATE_VERIFIED, Event

_ASIDES = ("judge", "plan", "note", "tool")
"""The purposes of model calls that are no part of the workflow's own conversations."""
_MODELS_FAULT = (Code.CHECK_FAILED, Code.INVALID_OUTPUT)


@dataclass
class Trajectory:
    """One model's side of one attempt, as if that attempt had been the first."""

    path: str
    speaker: str
    attempt: int
    opening: list[Json]
    messages: list[Json] = field(default_factory=list)
    tools: list[Json] = field(default_factory=list)
    verified: bool = False
    call_id: str = ""
    follows: str = ""
    """In a Python workflow, the id of its first call, and of the one that that goes on from."""

    @property
    def steps(self) -> tuple[str, ...]:
        """The names in its path."""
        return tuple(re.sub(r"\[\d+\]|[#@:]\d+", "", self.path).split("/"))

    def is_of(self, step: str) -> bool:
        """Whether it is that step's, or that of an item, sample, round or step inside it."""
        return step in self.steps

    def goes_on_from(self, other: "Trajectory") -> bool:
        return self.messages[: len(other.messages)] == other.messages


class Trajectories:
    """Those that gave their step's output, and those whose answer was rejected."""

    def __init__(self, events: Iterable[Event]) -> None:
        self.accepted: list[Trajectory] = []
        self._rejected: list[Trajectory] = []
        self._open: dict[str, dict[str, Trajectory]] = {}
        self._latest: dict[tuple[str, str], Trajectory] = {}
        for event, prompt in with_prompts(events):
            if is_conversation(event):
                self._extend(event, prompt)
            elif event.HasField("attempt_failed"):
                self._fail(event)
            elif event.HasField("step_ended"):
                self._close(event)
        self.accepted = _joined(self.accepted)

    def rollouts(self) -> list[Trajectory]:
        """Those that were accepted, and the last words of each step that has none of those."""
        covered = {each.steps for each in self.accepted}
        others = (each for each in self._latest.values() if each.steps not in covered)
        return self.accepted + _joined(others)

    def pairs(self) -> Iterator[tuple[Trajectory, Trajectory]]:
        """Each rejected answer, after one to the same prompt that passed its checks."""
        passed = {_rival_key(each): each for each in self.accepted if each.verified}
        seen = set()
        for worse in self._rejected:
            better, key = passed.get(_rival_key(worse)), jsonvalue.dumps(worse.messages)
            if better and better.messages != worse.messages and key not in seen:
                seen.add(key)
                yield better, worse

    def _extend(self, event: Event, prompt: list[Json]) -> None:
        call, voices = event.model_called, self._open.setdefault(event.step, {})
        voice = call.id if call.purpose == "client" else call.speaker
        so_far = voices.get(voice) or Trajectory(
            event.step, call.speaker, event.attempt, prompt, call_id=call.id, follows=call.follows
        )
        if so_far.attempt != event.attempt and not call.speaker:
            # A retry is shown the rejected answer and the reason. Neither is to be learned.
            so_far.messages = so_far.messages[:-1] if call.continued else list(so_far.opening)
        else:
            so_far.messages = so_far.messages + prompt if call.continued else list(prompt)
        so_far.messages.append(chat_message(call.reply))
        so_far.attempt = event.attempt
        if call.tools_json:
            offered = jsonvalue.loads(call.tools_json)
            so_far.tools = [{"type": "function", "function": tool} for tool in offered]
        voices[voice] = self._latest[event.step, voice] = so_far

    def _fail(self, event: Event) -> None:
        if event.attempt_failed.error.code in _MODELS_FAULT:
            self._reject(event)
        # A Python workflow's next attempt begins again, with none of its clients' conversations.
        voices = self._open.get(event.step, {})
        self._open[event.step] = {v: each for v, each in voices.items() if v == each.speaker}

    def _reject(self, event: Event) -> None:
        last = self._open.get(event.step, {}).get("")
        if last and last.attempt == event.attempt:
            self._rejected.append(
                Trajectory(last.path, "", last.attempt, last.opening, list(last.messages))
            )
        # Any step inside it may be the cause, unless that passed checks of its own.
        inside = f"{event.step}/" if event.step else ""
        self.accepted = [
            each for each in self.accepted if each.verified or not each.path.startswith(inside)
        ]

    def _close(self, event: Event) -> None:
        ending = event.step_ended
        for trajectory in self._open.pop(event.step, {}).values():
            trajectory.verified = ending.state == STEP_STATE_VERIFIED
            unchecked = ending.state == STEP_STATE_UNVERIFIED and not ending.error.code
            if trajectory.verified or unchecked:
                self.accepted.append(trajectory)


def with_prompts(events: Iterable[Event]) -> Iterator[tuple[Event, list[Json]]]:
    """Each event, and any prompt. What a call left out for being in an earlier one is put back."""
    said: dict[str, list[Json]] = {}
    for event in events:
        call = event.model_called
        prompt = said.get(call.follows, [])[: call.shared] + list(map(chat_message, call.prompt))
        if call.id:
            said[call.id] = [*prompt, chat_message(call.reply)]
        yield event, prompt


def is_conversation(event: Event) -> bool:
    """A call that was charged for and gave no reply is no part of one."""
    call = event.model_called
    return bool(call.reply.ByteSize()) and call.purpose not in _ASIDES


def _joined(trajectories: Iterable[Trajectory]) -> list[Trajectory]:
    """A Python workflow's calls that go on from one another are one conversation."""
    joined: list[Trajectory] = []
    places: dict[str, int] = {}
    for each in trajectories:
        place = places.get(each.follows) if each.follows else None
        if place is not None and each.goes_on_from(earlier := joined[place]):
            tools, verified = each.tools or earlier.tools, each.verified and earlier.verified
            joined[place] = replace(earlier, messages=each.messages, tools=tools, verified=verified)
        else:
            place = len(joined)
            joined.append(each)
        places[each.call_id] = place
    return joined


def chat_row(trajectory: Trajectory) -> dict[str, Json]:
    """In the chat format of OpenAI's API, which most trainers read."""
    return {"messages": trajectory.messages, **_tools(trajectory)}


def pair_row(better: Trajectory, worse: Trajectory) -> dict[str, Json]:
    """The messages that the two share, and what each went on to say."""
    shared = _in_common([better.messages[:-1], worse.messages[:-1]])
    while shared and shared[-1]["role"] == "assistant":  # A trainer would continue that message.
        shared.pop()
    return {
        "prompt": shared,
        "chosen": better.messages[len(shared) :],
        "rejected": worse.messages[len(shared) :],
        **_tools(better),
    }


def group_row(rollouts: Sequence[Trajectory]) -> dict[str, Json]:
    """As much of their openings as they share, and the rest of each."""
    shared = _in_common([each.opening for each in rollouts])
    completions = [each.messages[len(shared) :] for each in rollouts]
    return {"prompt": shared, "completions": completions, **_tools(rollouts[0])}


def _in_common(conversations: Sequence[list[Json]]) -> list[Json]:
    turns = zip(*conversations, strict=False)
    return [turn[0] for turn in takewhile(lambda turn: all(m == turn[0] for m in turn), turns)]


def _tools(trajectory: Trajectory) -> dict[str, Json]:
    return {"tools": trajectory.tools} if trajectory.tools else {}


def _rival_key(trajectory: Trajectory) -> tuple[str, str]:
    return re.sub(r"[#@]\d+", "", trajectory.path), jsonvalue.dumps(trajectory.opening)


def chat_message(message: Message) -> dict[str, Json]:
    shown: dict[str, Json] = {"role": message.role or "assistant", "content": message.content}
    if message.parts_json:
        shown["content"] = parts_of(message)
    elif message.images:
        pictures = ({"type": "image_url", "image_url": {"url": url}} for url in message.images)
        shown["content"] = [*pictures, {"type": "text", "text": message.content}]
    if message.name:
        shown["name"] = message.name
    if message.reasoning:
        shown["reasoning_content"] = message.reasoning
    if message.tool_call_id:
        shown["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        shown["tool_calls"] = calls_of(message)
    return shown
