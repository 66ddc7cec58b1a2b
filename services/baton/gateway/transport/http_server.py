"""The API over HTTP, beside the probes."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Sequence
from contextlib import aclosing
from functools import cache, partial
from itertools import compress
from typing import TypeVar
from urllib.parse import unquote

from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from baton.broker.mesh import Mesh
from baton.config.settings import GatewaySettings
from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.formats import api_json
from baton.gateway.auth.callers import Caller, check_roles
from baton.gateway.auth.exposure import check_keyless_request
from baton.gateway.auth.keyring import Keyring, bearer
from baton.gateway.console.files import console_routes
from baton.gateway.offloading import Offloader, is_heavy
from baton.gateway.transport.decoding import from_json
from baton.gateway.transport.http_responses import (
    EventStream,
    event,
    failure,
    failure_response,
    json_response,
    until_disconnected,
)
from baton.gateway.transport.openapi import openapi_document
from baton.gateway.transport.operations import Operation
from baton.gateway.transport.routes import READ, ROUTES, Rule
from baton.health.http import is_from_owner, metrics_route, probes
from baton.telemetry import trace_context

T = TypeVar("T")

_REFUSALS = {404: Code.NOT_FOUND, 413: Code.LIMIT_EXCEEDED}


def http_app(
    mesh: Mesh, operations: Sequence[Operation], keyring: Keyring, offloader: Offloader
) -> Starlette:
    """The routes under /v1, their description at /openapi.json, the console and the probes."""
    settings = mesh.settings.gateway
    served = [operation.route for operation in operations if operation.route]
    described = cache(lambda: JSONResponse(openapi_document(served)))
    routes = [*probes(mesh), Route("/openapi.json", lambda _: described())]
    for operation in operations:
        if rule := operation.route:
            handler = _Handler(operation, rule, settings, offloader)
            routes.append(Route(rule.path, handler.respond, methods=[rule.verb]))
    routes += console_routes()
    if not mesh.settings.workers.http:
        routes.append(metrics_route(mesh, partial(_unless_reader, keyring, settings)))
    app = Starlette(routes=routes, middleware=[Middleware(_keep_paths_escaped)])
    app.add_exception_handler(HTTPException, _refuse)  # type: ignore[arg-type]
    app.router.redirect_slashes = False
    return app


async def _unless_reader(
    keyring: Keyring, settings: GatewaySettings, request: Request
) -> Response | None:
    """Metrics name tools and models, and say what was spent. The owner needs no key for them."""
    authorization = request.headers.get("authorization")
    try:
        if authorization is None and is_from_owner(request):
            check_keyless_request(request.headers, settings)
        else:
            check_roles(await keyring.identify(bearer(authorization), lambda: False), READ)
    except BatonError as error:
        return failure_response(error)
    return None


class _Handler:
    """One route."""

    def __init__(
        self, operation: Operation, route: Rule, settings: GatewaySettings, offloader: Offloader
    ) -> None:
        self._operation = operation
        self._route = route
        self._settings = settings
        self._offloader = offloader

    async def respond(self, request: Request) -> Response:
        try:
            trace_context.follow(request.headers)
            authorization = request.headers.get("authorization")
            caller = await self._operation.admit(authorization, lambda: is_from_owner(request))
            if authorization is None:
                check_keyless_request(request.headers, self._settings)
            rpc = self._route.rpc
            message = (
                self._read_lines(request) if rpc.client_streaming else await self._read(request)
            )
            if rpc.server_streaming:
                return EventStream(self._events(caller, message))
            call = self._operation.call(caller, message)
            waits = self._route.verb == "GET"
            response = await (unless_abandoned(call, request) if waits else call)
            created = self._route.creates and getattr(response, "created", True)
            return json_response(await self._shown(response), 201 if created else 200)
        except HTTPException:
            raise
        except ClientDisconnect:
            return Response(status_code=400)
        except Exception as error:  # noqa: BLE001 - the edge of a request
            return failure_response(error)

    async def _read(self, request: Request) -> Message:
        kind, query = self._route.rpc.input_type, request.query_params
        texts = {name: query.getlist(name) for name in query}
        message = GetMessageClass(kind)()
        if self._route.verb == "POST":
            if texts:
                raise BatonError(Code.INVALID_INPUT, "a POST takes a JSON body, and no query")
            body, in_path = await body_of(request) or b"{}", [*request.path_params]
            message = await from_json(self._offloader, kind, body, in_path=in_path)
        if self._route.resumes and (last := request.headers.get("last-event-id")):
            texts[self._route.resumes.field] = [last]
        for name, text in request.path_params.items():
            if name in texts:
                raise BatonError(Code.INVALID_INPUT, f"{name} belongs in the path alone")
            texts[name] = [unquote(text)]
        api_json.fill(message, api_json.from_text(kind, texts))
        return message

    async def _read_lines(self, request: Request) -> AsyncIterator[Message]:
        async for number, line in _lines(request):
            yield await from_json(self._offloader, self._route.rpc.input_type, line, number)

    async def _events(self, caller: Caller, request: object) -> AsyncGenerator[bytes]:
        resumes, aside = self._route.resumes, self._route.aside
        async with aclosing(self._operation.stream(caller, request)) as responses:
            async for response in responses:
                if aside and response.HasField(aside):
                    yield event(api_json.encode(getattr(response, aside)), name=aside)
                else:
                    number = resumes.after(response) if resumes else None
                    yield event(await self._shown(response), number=number)

    async def _shown(self, response: Message) -> bytes:
        shown = getattr(response, self._route.gives) if self._route.gives else response
        heavy = is_heavy(shown.SerializeToString())
        return await self._offloader.run(api_json.encode, shown, heavy=heavy)


async def body_of(request: Request) -> bytes:
    _check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        _check_size(len(body))
    return bytes(body)


async def _lines(request: Request) -> AsyncIterator[tuple[int, bytes]]:
    """Those that are not blank, with their numbers."""
    number, rest = 1, bytearray()
    async for chunk in request.stream():
        rest += chunk
        _check_size(len(rest))
        if b"\n" in chunk:
            whole, _, rest = rest.rpartition(b"\n")
            lines = bytes(whole).split(b"\n")
            for numbered in compress(enumerate(lines, number), map(bytes.strip, lines)):
                yield numbered
            number += len(lines)
    if rest.strip():
        yield number, bytes(rest)


def _check_size(size_bytes: int) -> None:
    if size_bytes > limits.MAX_API_MESSAGE_BYTES:
        most = f"{limits.MAX_API_MESSAGE_BYTES:,}"
        raise HTTPException(413, f"a message is at most {most} bytes (MAX_API_MESSAGE_BYTES)")


async def unless_abandoned(call: Awaitable[T], request: Request) -> T:
    """Cancels the call, and raises ClientDisconnect, if the client goes away first."""
    answer = asyncio.ensure_future(call)
    gone = asyncio.create_task(until_disconnected(request.receive))
    try:
        await asyncio.wait([answer, gone], return_when="FIRST_COMPLETED")
        if not answer.done():
            raise ClientDisconnect
        return answer.result()
    finally:
        answer.cancel()
        gone.cancel()


async def _refuse(request: Request, refusal: HTTPException) -> Response:
    """The router's own refusals, in the form of every other failure."""
    hint = "; /openapi.json lists the routes" if refusal.status_code in (404, 405) else ""
    error = BatonError(
        _REFUSALS.get(refusal.status_code, Code.INVALID_INPUT), refusal.detail + hint
    )
    # The router knows only the first route of a path.
    verbs = [r.verb for r in ROUTES if compile_path(r.path)[0].match(request.scope["path"])]
    allow = {"allow": ", ".join(verbs)} if verbs and refusal.status_code == 405 else None
    return json_response(failure(error), refusal.status_code, allow or refusal.headers)


def _keep_paths_escaped(app: ASGIApp) -> ASGIApp:
    """Route /v1 by the path as it was sent, since an id may hold a slash."""

    async def escaped(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith("/v1/"):
            scope = {**scope, "path": scope["raw_path"].decode("latin-1")}
        await app(scope, receive, send)

    return escaped
