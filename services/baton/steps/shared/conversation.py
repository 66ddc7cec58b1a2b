"""One model's side of a conversation, as it is carried from hop to hop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from baton.core import jsonvalue, limits
from baton.core.attachments import detach
from baton.core.jsonvalue import Json
from baton.mesh.v1.inference_pb2 import GenerateRequest
from baton.v1.chat_pb2 import Message, ToolCall

_SHORTEST_RESULT_CHARS = 200
_PICTURES = "These are the pictures that the tools returned, in order."
_PICTURE = "[A picture, shown below.]"
_UNSEEN = "[A picture, which cannot be shown.]"
_FILE = "[A file, which cannot be shown.]"


@dataclass
class Conversation:
    """Its messages are plain JSON, because workflows can read them as `trail.NAME.messages`."""

    messages: list[Json] = field(default_factory=list)
    unrecorded: int = 0
    """How many messages at the end the task's trail has yet to see."""

    @property
    def recorded(self) -> int:
        return max(len(self.messages) - self.unrecorded, 0)

    def add(self, role: str, content: str, **more: Json) -> None:
        self.messages.append({"role": role, "content": content, **more})
        self.unrecorded += 1

    def add_reply(self, reply: Message) -> None:
        """Add what the model just said. The trail has that, and all before it."""
        message: dict[str, Json] = {"role": "assistant", "content": reply.content}
        if reply.tool_calls:
            message["tool_calls"] = [
                {"id": call.id, "name": call.name, "arguments": call.arguments_json}
                for call in reply.tool_calls
            ]
        if reply.echo_json:
            message["echo_json"] = reply.echo_json
        self.messages.append(message)
        self.unrecorded = 0

    def add_results(self, results: Mapping[str, Json]) -> None:
        """Show the model how a turn's calls went, given their entries in the tool log by id."""
        pictures = []
        for call_id, logged in results.items():
            content, images, files = detach(logged["result"])
            text = f"Error: {logged['error']}" if logged["error"] else jsonvalue.as_text(content)
            notes = [_PICTURE] * len(images) + [_FILE] * len(files)
            text = "\n".join(filter(None, [_clip(text, limits.TOOL_RESULT_SHOWN_CHARS), *notes]))
            self.add("tool", text, tool_call_id=call_id)
            pictures += images
        if pictures:  # Most servers take pictures only from the user.
            self.add("user", _PICTURES, images=pictures)

    def drop_pictures(self) -> bool:
        """Do without the pictures that tools returned. False if there are none."""
        kept, recorded = [], self.recorded
        for position, message in enumerate(self.messages):
            if message["role"] == "tool":
                kept.append({**message, "content": message["content"].replace(_PICTURE, _UNSEEN)})
            elif not (message["content"] == _PICTURES and message.get("images")):
                kept.append(message)
            elif position >= recorded:
                self.unrecorded -= 1
        if dropped := len(kept) < len(self.messages):
            self.messages[:] = kept
        return dropped

    def put_in(self, request: GenerateRequest) -> None:
        """Make these the request's messages."""
        del request.messages[:]
        for message in self.messages:
            calls = [
                ToolCall(id=call["id"], name=call["name"], arguments_json=call["arguments"])
                for call in message.get("tool_calls", ())
            ]
            request.messages.add(**{**message, "tool_calls": calls})

    def shrink(self, keep_first: int) -> bool:
        """Make room in the model's context window. False if there is nothing left to give up.

        Long tool results go first, then the oldest turns, and then tools' pictures. The first
        `keep_first` messages stay whole.
        """
        return (
            self._halve_results(keep_first) or self._drop_oldest(keep_first) or self.drop_pictures()
        )

    def _halve_results(self, keep_first: int) -> bool:
        results = {
            position: message["content"]
            for position, message in enumerate(self.messages)
            if position >= keep_first and message["role"] == "tool"
        }
        longest = max(map(len, results.values()), default=0)
        if longest <= 2 * _SHORTEST_RESULT_CHARS:
            return False
        for position, text in results.items():
            clipped = _clip(text, longest // 2)
            self.messages[position] = {**self.messages[position], "content": clipped}
        return True

    def _drop_oldest(self, keep_first: int) -> bool:
        # Cut only in front of the model's own turns, so that no result loses its call.
        turns = [
            position
            for position, message in enumerate(self.messages)
            if position >= keep_first and message["role"] == "assistant"
        ]
        if len(turns) < 2:
            return False
        del self.messages[turns[0] : turns[max(len(turns) // 3, 1)]]
        return True


def _clip(text: str, most_chars: int) -> str:
    if len(text) <= most_chars:
        return text
    note = f"\n[Clipped: this is the start of a result of {len(text):,} or more characters.]"
    return text[: most_chars - len(note)] + note


def log_entry(name: str, args: Json, result: Json = None, error: str | None = None) -> Json:
    """One call, as `trail.NAME.tool_calls` shows it."""
    return {"name": name, "args": args, "result": result, "error": error}


def is_repeating(log: Sequence[Json], turn_calls: int) -> bool:
    """Whether the last few turns made the same calls, and got the same results."""
    span = turn_calls * limits.MAX_REPEATED_TURNS
    return (
        len(log) >= span
        and list(log[-span:]) == list(log[-turn_calls:]) * limits.MAX_REPEATED_TURNS
    )
