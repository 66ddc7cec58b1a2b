"""What spans say, in the words of OpenTelemetry's GenAI conventions where those have any."""

from collections.abc import Iterable, Sequence

from google.protobuf.message import Message as Proto
from opentelemetry.trace import Span, StatusCode

from baton.config.settings import Settings
from baton.core import jsonvalue, limits
from baton.core.ids import DEFAULT_MODEL
from baton.core.jsonvalue import Json
from baton.engine.outcomes import TrailNote
from baton.mesh.v1.baton_pb2 import State
from baton.mesh.v1.inference_pb2 import EmbedRequest, GenerateRequest, GenerateResponse
from baton.v1.chat_pb2 import Message
from baton.v1.task_pb2 import TASK_STATE_FAILED, TaskState

_OPERATION = "gen_ai.operation.name"


class Conventions:
    """Text from a task, a model or a tool enters a span only through `_quote`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._content = settings.tracing.content

    def task(self, span: Span, state: State) -> None:
        header, result = state.header, state.result
        if header.bare_goal:  # Its title is its prompt.
            _name(span, "invoke_agent")
            self._quote(span, "baton.goal", header.title)
        else:
            _name(span, "invoke_workflow", header.title)
            span.set_attribute("gen_ai.agent.name", header.title)
        ending = TaskState.Name(result.state).removeprefix("TASK_STATE_").lower()
        span.set_attributes(
            {
                "baton.task.id": header.task_id,
                "baton.task.state": ending,
                "baton.task.verified": result.verified,
                "baton.tenant": header.tenant,
            }
        )
        if header.batch_id:
            span.set_attribute("baton.batch.id", header.batch_id)
        if result.state == TASK_STATE_FAILED:
            self.failure(span, result.error.code, result.error.message)

    def notes(self, span: Span, tool: str, notes: Iterable[TrailNote]) -> None:
        """What a hop added to the trail. `tool` is the hop's, so never a name a model made up."""
        for event, value in notes:
            if event.HasField("checked"):
                check = event.checked
                verdict = {
                    "gen_ai.evaluation.name": check.kind,
                    "gen_ai.evaluation.score.label": "pass" if check.passed else "fail",
                }
                span.add_event("gen_ai.evaluation.result", verdict)
            elif event.HasField("policy_decided"):
                span.set_attribute("baton.policy.decision", event.policy_decided.decision)
            elif event.HasField("tool_called"):
                called = event.tool_called
                _name(span, "execute_tool", tool)
                span.set_attribute("gen_ai.tool.name", tool)
                self._quote(span, "gen_ai.tool.call.arguments", called.arguments_json)
                if value is not None and value.data:
                    self._quote(span, "gen_ai.tool.call.result", value.data.decode())
                if called.HasField("error"):
                    self.failure(span, called.error.code, called.error.message)

    def request(self, span: Span, request: Proto) -> None:
        if isinstance(request, EmbedRequest):
            embedding = self._settings.embedding
            _name_model(span, "embeddings", embedding.backend, embedding.model)
        elif isinstance(request, GenerateRequest):
            name = request.model or DEFAULT_MODEL
            span.set_attribute("baton.model", name)
            if model := self._settings.models.get(name):
                _name_model(span, "chat", model.backend, model.model or name)
            if self._content:
                self._quote(span, "gen_ai.input.messages", _transcript(request.messages))

    def response(self, span: Span, response: Proto) -> None:
        if isinstance(response, GenerateResponse):
            span.set_attribute("gen_ai.usage.input_tokens", response.usage.input_tokens)
            span.set_attribute("gen_ai.usage.output_tokens", response.usage.output_tokens)
            if self._content:
                self._quote(span, "gen_ai.output.messages", _transcript([response.message]))

    def failure(self, span: Span, code: str, message: str) -> None:
        """A message counts as content, since it may quote an output."""
        span.set_attribute("error.type", str(code))
        span.set_status(StatusCode.ERROR, _clip(message) if self._content else None)

    def _quote(self, span: Span, attribute: str, text: str) -> None:
        if self._content:
            span.set_attribute(attribute, text[: limits.SPAN_ATTRIBUTE_CHARS])


def _name(span: Span, operation: str, subject: str = "") -> None:
    span.update_name(f"{operation} {subject}".strip())
    span.set_attribute(_OPERATION, operation)


def _name_model(span: Span, operation: str, backend: str, model: str) -> None:
    _name(span, operation, model)
    span.set_attributes({"gen_ai.provider.name": backend, "gen_ai.request.model": model})


def _clip(text: str) -> str:
    return text[: limits.SPAN_ATTRIBUTE_CHARS // 8]


def _transcript(messages: Sequence[Message]) -> str:
    """As many of the latest messages as fit an attribute, so that it stays valid JSON."""
    kept: list[str] = []
    room = limits.SPAN_ATTRIBUTE_CHARS - 1
    for message in reversed(messages):
        text = jsonvalue.dumps({"role": message.role, "parts": _parts(message)})
        room -= len(text) + 1
        if room < 0:
            break
        kept.append(text)
    return f"[{','.join(reversed(kept))}]"


def _parts(message: Message) -> list[Json]:
    text = _clip(message.content)
    if message.role == "tool":
        return [{"type": "tool_call_response", "id": message.tool_call_id, "response": text}]
    parts: list[Json] = [{"type": "text", "content": text}] if text else []
    for call in message.tool_calls:
        arguments = _clip(call.arguments_json)
        parts.append(
            {"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments}
        )
    return parts
