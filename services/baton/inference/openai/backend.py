"""Sends one prompt to one OpenAI-compatible server, and says what its refusals mean."""

import json
from collections import deque
from dataclasses import replace

from yarl import URL

from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json, dumps
from baton.inference.backend import Completion, Ending, Misconfigured, Outage, Overloaded, Prompt
from baton.inference.openai.connections import Connections, Response
from baton.inference.openai.wire import read_error, read_response, read_status, write_request
from baton.inference.quirks import Refusal, classify_http_refusal

_QUOTED_CHARS = 500
_REMEMBERED_SCHEMAS = 64


class OpenAIBackend:
    """A `Backend` that learns which features its server lacks, and then does without them."""

    def __init__(self, url: str, model: str, api_key: str | None = None) -> None:
        base = URL(url)
        path = base.path.rstrip("/").removesuffix("/chat/completions")
        self._url = base.with_path(f"{path}/chat/completions", keep_query=True)
        self._connections = Connections(self._url, api_key)
        self._model = model
        self._api_key = api_key
        self._has_completed = False
        self._refused: set[Refusal] = set()
        # A server that refuses one schema may well take the next.
        self._refused_schemas: deque[Json] = deque(maxlen=_REMEMBERED_SCHEMAS)

    async def generate(self, prompt: Prompt) -> Completion:
        refused = set(self._refused)
        if prompt.schema in self._refused_schemas:
            refused.add(Refusal.NO_SCHEMA)
        request = write_request(self._model, prompt, refused)
        while not isinstance(outcome := await self._ask(prompt, request), Completion):
            refusal = classify_http_refusal(outcome.status, outcome.body)
            if refusal is Refusal.GARBLED:
                return Completion("", ending=Ending.GARBLED, input_tokens=0, output_tokens=0)
            refused.add(refusal)
            reworded = write_request(self._model, prompt, refused)
            if reworded == request:
                raise self._explain(refusal, outcome)
            request = reworded
        # Only now is it known that doing without was the cure.
        self._refused |= refused - {Refusal.NO_SCHEMA}
        if Refusal.NO_SCHEMA in refused and prompt.schema not in self._refused_schemas:
            self._refused_schemas.append(prompt.schema)
        self._has_completed = True
        return outcome

    async def close(self) -> None:
        await self._connections.close()

    async def _ask(self, prompt: Prompt, request: Json) -> Completion | Response:
        """The answer, or else the response that refuses the request."""
        response = await self._connections.post(dumps(request).encode())
        if response.status != 200:
            return response
        try:
            return read_response(prompt, json.loads(response.body))
        except (ValueError, LookupError, TypeError, AttributeError):
            reason = f"the answer is not a chat completion: {self._quote(response)}"
        # Proxies report upstream failures as JSON under status 200; a page means a wrong address.
        if status := read_status(response.body):
            return replace(response, status=status)
        if self._has_completed or not response.body.lstrip().startswith("<"):
            raise Outage(reason)
        raise Misconfigured("url", reason)

    def _explain(self, refusal: Refusal, response: Response) -> Exception:
        said = f"HTTP {response.status}: {self._quote(response)}"
        match refusal:
            case Refusal.OVERLOADED:
                return Overloaded(said, response.retry_after_s)
            case Refusal.TOO_LONG:
                advice = "shorten it or lower max_tokens"
                return BatonError(
                    Code.CONTEXT_OVERFLOW, f"the prompt is too long; {advice} ({said})"
                )
            case Refusal.NO_IMAGES:
                return BatonError(Code.MODEL_REFUSED, f"the model cannot take images ({said})")
            # Once it has answered, a 400 that reads so is about one prompt, and may quote it.
            case Refusal.UNKNOWN_MODEL if response.status == 404 or not self._has_completed:
                return Misconfigured("model", f"the server has no model {self._model!r} ({said})")
            case Refusal.BAD_KEY | Refusal.FORBIDDEN if (
                refusal is Refusal.BAD_KEY or not self._has_completed
            ):
                problem = "refused the key" if self._api_key else "wants a key"
                return Misconfigured("api_key_env", f"the server {problem} ({said})")
            case Refusal.NO_CREDIT:
                return Misconfigured("api_key_env", f"the key's account has no credit ({said})")
            case Refusal.WRONG_PATH if not self._has_completed:
                advice = "most addresses end in /v1"
                return Misconfigured("url", f"nothing is at {self._url.path}; {advice} ({said})")
            case Refusal.OUTAGE | Refusal.WRONG_PATH:
                return Outage(said, response.retry_after_s)
        return BatonError(Code.MODEL_REFUSED, f"the server refused the request ({said})")

    def _quote(self, response: Response) -> str:
        """What the server said, which may include the key that it was sent."""
        said = read_error(response.body)
        if self._api_key:
            said = said.replace(self._api_key, "[key]")
        return " ".join(said.split())[:_QUOTED_CHARS]
