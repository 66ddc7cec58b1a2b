"""HTTP for every process: a server, and the routes that operators rely on."""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from baton.config.settings import split_address
from baton.core.errors import BatonError, Code
from baton.runtime.mesh import Mesh
from baton.runtime.scrape import MetricsPage
from baton.runtime.tls import Identity

_STUCK_CHILD = "an executor's process does not answer"


def probes(mesh: Mesh, *, with_metrics: bool = True) -> list[Route]:
    """/healthz (is it worth keeping?), /readyz (can it work now?) and /metrics."""
    page = MetricsPage(mesh)

    async def metrics(_: Request) -> Response:
        try:
            return Response(await page.render(), media_type=CONTENT_TYPE_LATEST)
        except TimeoutError:
            return _verdict(_STUCK_CHILD)

    async def healthz(_: Request) -> Response:
        try:
            await mesh.ask_children()
        except TimeoutError:
            return _verdict(_STUCK_CHILD)
        return _verdict(None)  # The event loop turns, and a dead vital loop ends the process.

    async def readyz(_: Request) -> Response:
        return _verdict(None if mesh.bus.connected else "NATS is unreachable")

    routes = [Route("/healthz", healthz), Route("/readyz", readyz)]
    return [*routes, Route("/metrics", metrics)] if with_metrics else routes


def serve_probes(mesh: Mesh) -> AbstractAsyncContextManager[str]:
    """Serve those routes alone, on `workers.http` or else any port. Gives the address."""
    address = mesh.settings.workers.http or "127.0.0.1:0"
    return serve_http(Starlette(routes=probes(mesh)), address, "workers.http")


def _verdict(trouble: str | None) -> Response:
    return PlainTextResponse(f"{trouble or 'ok'}\n", status_code=503 if trouble else 200)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the process, which stops its services in order."""
        yield


@asynccontextmanager
async def serve_http(
    app: ASGIApp, address: str, setting: str, tls: Identity | None = None
) -> AsyncIterator[str]:
    """Serve an app for the length of a block. Gives the address that it listens on."""
    host, port = split_address(address)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        message = f"cannot listen on {address} ({error.strerror}); change {setting}"
        raise BatonError(Code.INVALID_CONFIG, message) from None
    config = uvicorn.Config(
        app, log_config=None, log_level="warning", lifespan="off", timeout_graceful_shutdown=1
    )
    config.load()
    config.ssl = tls.context if tls else None
    server = _Server(config)
    with listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield f"{address.rpartition(':')[0]}:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await serving
