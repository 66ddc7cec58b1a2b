"""Sends one prompt to one OpenAI-compatible server, and says what its refusals mean."""

import json
import math
import os
import socket
import time
from collections import deque
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cached_property
from typing import Self

import aiohttp
from yarl import URL

from baton.config.models import ModelSettings
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json, dumps
from baton.inference.backend import (
    Completion,
    Misconfigured,
    Outage,
    Overloaded,
    Prompt,
    Unreachable,
)
from baton.inference.openai.wire import read_error, read_response, write_request
from baton.inference.quirks import Refusal, classify_refusal

_QUOTED_CHARS = 500
_REMEMBERED_SCHEMAS = 64
_KEEPALIVE_IDLE_S = 30


@dataclass(frozen=True, slots=True)
class _Response:
    status: int
    body: str
    retry_after_s: float | None


class OpenAIBackend:
    """A `Backend` that learns which features its server lacks, and then does without them."""

    def __init__(self, url: str, model: str, api_key: str | None = None) -> None:
        base = URL(url)
        path = base.path.rstrip("/").removesuffix("/chat/completions")
        self._url = base.with_path(f"{path}/chat/completions", keep_query=True)
        self._model = model
        self._api_key = api_key
        self._has_completed = False
        self._refused: set[Refusal] = set()
        # A server that refuses one schema may well take the next.
        self._refused_schemas: deque[Json] = deque(maxlen=_REMEMBERED_SCHEMAS)

    @classmethod
    def from_settings(cls, settings: ModelSettings, url: str) -> Self:
        """Reads the key from the environment. A missing one is reported by the first call."""
        variable = settings.api_key_env
        return cls(url, settings.model, os.environ.get(variable, "").strip() if variable else None)

    async def generate(self, prompt: Prompt) -> Completion:
        refused = set(self._refused)
        if prompt.schema in self._refused_schemas:
            refused.add(Refusal.NO_SCHEMA)
        request = write_request(self._model, prompt, refused)
        while (response := await self._post(request)).status != 200:
            refusal = classify_refusal(response.status, response.body)
            refused.add(refusal)
            reworded = write_request(self._model, prompt, refused)
            if reworded == request:
                raise self._explain(refusal, response)
            request = reworded
        completion = self._read(prompt, response)
        # Only now is it known that doing without was the cure.
        self._refused |= refused - {Refusal.NO_SCHEMA}
        if Refusal.NO_SCHEMA in refused and prompt.schema not in self._refused_schemas:
            self._refused_schemas.append(prompt.schema)
        self._has_completed = True
        return completion

    async def close(self) -> None:
        if session := vars(self).pop("_session", None):
            await session.close()

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        headers = {"Content-Type": "application/json"}
        if self._api_key is not None:
            # The variable's name is not quoted: people put the key itself there by mistake.
            if not self._api_key or not self._api_key.isprintable():
                reason = "the environment variable that it names is not set, or holds no key"
                raise Misconfigured("api_key_env", reason)
            headers["Authorization"] = f"Bearer {self._api_key}"
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_socket_with_keepalive),
            timeout=aiohttp.ClientTimeout(total=None, connect=limits.MODEL_CONNECT_TIMEOUT_S),
            headers=headers,
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def _post(self, request: Json) -> _Response:
        data = dumps(request).encode()
        try:
            async with self._session.post(self._url, data=data, allow_redirects=False) as response:
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > limits.MAX_VALUE_BYTES:
                        reason = f"the answer is over {limits.MAX_VALUE_BYTES} bytes"
                        raise BatonError(Code.LIMIT_EXCEEDED, f"{reason} (MAX_VALUE_BYTES)")
        except aiohttp.ClientConnectorError as error:
            raise Unreachable(f"cannot connect: {error.os_error}") from None
        except aiohttp.ConnectionTimeoutError:
            raise Unreachable("cannot connect: timed out") from None
        except aiohttp.ClientResponseError:
            raise Unreachable("what listens there does not speak HTTP") from None
        except aiohttp.ClientError as error:
            raise Outage(f"the connection was lost ({type(error).__name__})") from None
        retry_after_s = _parse_retry_after(response.headers.get("Retry-After", ""))
        return _Response(response.status, body.decode(errors="replace"), retry_after_s)

    def _read(self, prompt: Prompt, response: _Response) -> Completion:
        try:
            return read_response(prompt, json.loads(response.body))
        except (ValueError, LookupError, TypeError, AttributeError):
            reason = f"the answer is not a chat completion: {self._quote(response)}"
        # Proxies report upstream failures as JSON under status 200; a page means a wrong address.
        if self._has_completed or not response.body.lstrip().startswith("<"):
            raise Outage(reason)
        raise Misconfigured("url", reason)

    def _explain(self, refusal: Refusal, response: _Response) -> Exception:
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
            case Refusal.WRONG_PATH if not self._has_completed:
                advice = "most addresses end in /v1"
                return Misconfigured("url", f"nothing is at {self._url.path}; {advice} ({said})")
            case Refusal.OUTAGE | Refusal.WRONG_PATH:
                return Outage(said, response.retry_after_s)
        return BatonError(Code.MODEL_REFUSED, f"the server refused the request ({said})")

    def _quote(self, response: _Response) -> str:
        """What the server said, which may include the key that it was sent."""
        said = read_error(response.body)
        if self._api_key:
            said = said.replace(self._api_key, "[key]")
        return " ".join(said.split())[:_QUOTED_CHARS]


def _parse_retry_after(header: str) -> float | None:
    try:
        seconds = float(header)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
        except ValueError:
            return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None


def _socket_with_keepalive(address: aiohttp.AddrInfoType) -> socket.socket:
    """A long call is silent, so only keep-alives show a dead host or hold a NAT entry open."""
    connection = socket.socket(*address[:3])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option in ("TCP_KEEPIDLE", "TCP_KEEPINTVL"):
        if hasattr(socket, option):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), _KEEPALIVE_IDLE_S)
    return connection
