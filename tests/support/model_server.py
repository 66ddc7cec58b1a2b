"""A scripted OpenAI-compatible server on loopback.

    async with scripted_model(lambda body: "Hello") as server:
        settings = ModelSettings(backend="openai", url=server.url, model="scripted")

The script, sync or async, is given each request's JSON body. It returns the content as a string,
a `Reply`, a `Fault`, or `DROP`. A token is a word, and the server totals what it reported.
Asked for a stream, it sends a word at a time.
"""

import asyncio
import inspect
import json
import re
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web

from tests.support.serving import serving


@dataclass
class Reply:
    content: str | None = None
    tool_calls: list = field(default_factory=list)
    """(name, arguments), or with an id too. Arguments given as a string are sent as they are."""
    reasoning: str | None = None
    finish_reason: str | None = None
    output_tokens: int | None = None
    cached_tokens: int | None = None
    report_usage: bool = True
    before_word: object = None
    """In a stream, awaited with each word of the content. It may hold that back, or give `DROP`."""


@dataclass
class Fault:
    status: int
    message: str = "scripted fault"
    headers: dict = field(default_factory=dict)
    body: str | None = None
    """Sent in place of the usual JSON error."""


DROP = object()
"""Closes the connection without an answer."""


def text_of(message):
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "") for part in content)


def last_text(body):
    """The text of a request's last message."""
    return text_of(body["messages"][-1])


class ModelServer:
    def __init__(self, script, api_key, host="127.0.0.1"):
        self.script = script
        self.host = host
        self.port = 0
        self.requests = []
        self.metrics = ""
        self.running = 0
        self.most_running = 0
        self.cancelled = 0
        self.answered = 0
        self.input_tokens = 0
        self.output_tokens = 0
        self._api_key = api_key
        self._listening = AsyncExitStack()

    @property
    def url(self):
        return f"http://{self.host}:{self.port}/v1"

    async def start(self):
        """Listen, on the same port as before if it was stopped."""
        app = web.Application(client_max_size=2**28)
        app.router.add_post("/v1/chat/completions", self._handle)
        app.router.add_get("/metrics", self._show_metrics)
        listening = serving(app, self.port, self.host)
        self.port = await self._listening.enter_async_context(listening)

    async def stop(self):
        """Drop every connection and refuse new ones."""
        await self._listening.aclose()

    async def _show_metrics(self, _):
        return web.Response(text=self.metrics)

    async def _handle(self, request):
        body = await request.json()
        self.requests.append(body)
        offered = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if self._api_key and offered != self._api_key:
            return _refuse(Fault(401, f"Incorrect API key provided: {offered}"))
        outcome = await self._run_script(body)
        if outcome is DROP:
            request.transport.abort()
            return web.Response()
        if isinstance(outcome, Fault):
            return _refuse(outcome)
        reply = outcome if isinstance(outcome, Reply) else Reply(outcome)
        answer = self._answer(body, reply)
        if not body.get("stream"):
            return web.json_response(answer)
        try:
            return await _stream(request, body, answer, reply.before_word)
        except asyncio.CancelledError:
            self.cancelled += 1
            raise

    async def _run_script(self, body):
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            outcome = self.script(body)
            return await outcome if inspect.isawaitable(outcome) else outcome
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        except Exception as error:  # noqa: BLE001
            # A 500 would be waited out, so a broken script would hang its test instead of failing.
            return Fault(400, f"the test's script raised {error!r}")
        finally:
            self.running -= 1

    def _answer(self, body, reply):
        self.answered += 1
        message = {"role": "assistant", "content": reply.content}
        if reply.reasoning is not None:
            message["reasoning_content"] = reply.reasoning
        if reply.tool_calls:
            message["tool_calls"] = [
                _tool_call(f"call_{len(body['messages'])}_{index}", *call)
                for index, call in enumerate(reply.tool_calls)
            ]
        finish_reason = reply.finish_reason or ("tool_calls" if reply.tool_calls else "stop")
        answer = {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}]}
        if reply.report_usage:
            read = sum(len(text_of(sent).split()) for sent in body["messages"])
            written = reply.output_tokens
            if written is None:
                written = len((reply.content or "").split()) + len(reply.tool_calls)
            answer["usage"] = {"prompt_tokens": read, "completion_tokens": written}
            if reply.cached_tokens is not None:
                answer["usage"]["prompt_tokens_details"] = {"cached_tokens": reply.cached_tokens}
            self.input_tokens += read
            self.output_tokens += written
        return answer


async def _stream(request, body, answer, before_word):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    [choice] = answer["choices"]
    message = choice["message"]

    async def send(delta, **more):
        chunk = {"choices": [{"index": 0, "delta": delta, **more}]}
        await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

    await send({"role": "assistant"})
    for key in ("reasoning_content", "content"):
        for word in re.findall(r"\s*\S+|\s+", message.get(key) or ""):
            if key == "content" and before_word and await before_word(word.strip()) is DROP:
                request.transport.abort()
                return response
            await send({key: word})
    for index, call in enumerate(message.get("tool_calls", ())):
        name, arguments = call["function"].values()
        await send({"tool_calls": [{**call, "index": index, "function": {"name": name}}]})
        for half in (arguments[:3], arguments[3:]):
            await send({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    await send({}, finish_reason=choice["finish_reason"])
    if "usage" in answer and body.get("stream_options", {}).get("include_usage"):
        await response.write(f"data: {json.dumps(answer | {'choices': []})}\n\n".encode())
    await response.write_eof(b"data: [DONE]\n\n")
    return response


def _tool_call(usual_id, name, arguments, own_id=None):
    call_id = own_id or usual_id
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def _refuse(fault):
    text = json.dumps({"error": {"message": fault.message}}) if fault.body is None else fault.body
    return web.Response(status=fault.status, headers=fault.headers, text=text)


@asynccontextmanager
async def scripted_model(script, *, api_key=None, host="127.0.0.1"):
    server = ModelServer(script, api_key, host)
    await server.start()
    try:
        yield server
    finally:
        await server.stop()
