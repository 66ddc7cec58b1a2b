"""The API over gRPC, with the standard health and reflection services."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any, NoReturn, TypeAlias

import grpc
import structlog
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.gateway.callers import Caller

log = structlog.get_logger()

_Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"

_STATUS = {
    Code.INVALID_CONFIG: grpc.StatusCode.FAILED_PRECONDITION,
    Code.INVALID_WORKFLOW: grpc.StatusCode.INVALID_ARGUMENT,
    Code.INVALID_INPUT: grpc.StatusCode.INVALID_ARGUMENT,
    Code.LIMIT_EXCEEDED: grpc.StatusCode.INVALID_ARGUMENT,
    Code.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    Code.CONFLICT: grpc.StatusCode.FAILED_PRECONDITION,
    Code.UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
    Code.OVERLOADED: grpc.StatusCode.RESOURCE_EXHAUSTED,
}
_OPTIONS = (
    ("grpc.so_reuseport", 0),  # Or two gateways would share a port in silence.
    ("grpc.max_receive_message_length", limits.MAX_API_MESSAGE_BYTES),
    # Clients ping to keep quiet watch streams open.
    ("grpc.http2.min_ping_interval_without_data_ms", 10_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.server.max_pending_requests", limits.MAX_OPEN_REQUESTS),
    ("grpc.server.max_pending_requests_hard_limit", limits.MAX_OPEN_REQUESTS),
)
_DETAIL_BYTES = 2_000
"""Details travel percent-encoded in a header, and clients refuse headers past 8 KiB."""
_GRACE_S = 1.0


@asynccontextmanager
async def serve_grpc(
    services: Mapping[ServiceDescriptor, object], address: str
) -> AsyncIterator[str]:
    """Serve each RPC by the method of its name in snake case. Gives the address listened on."""
    server = grpc.aio.server(options=_OPTIONS, maximum_concurrent_rpcs=limits.MAX_OPEN_REQUESTS)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    for service, api in services.items():
        handlers = {method.name: _handler(method, api) for method in service.methods}
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service.full_name, handlers)]
        )
        await checks.set(service.full_name, health_pb2.HealthCheckResponse.SERVING)
    names = [service.full_name for service in services]
    reflection.enable_server_reflection(
        [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    try:
        port = server.add_insecure_port(address)
    except RuntimeError:
        message = f"cannot listen on {address}; is it in use? Change gateway.grpc"
        raise BatonError(Code.INVALID_CONFIG, message) from None
    await server.start()
    try:
        yield f"{address.rpartition(':')[0]}:{port}"
    finally:
        await checks.enter_graceful_shutdown()
        await server.stop(_GRACE_S)


def _handler(method: MethodDescriptor, api: object) -> "grpc.RpcMethodHandler[Any, Any]":
    implementation = getattr(api, re.sub(r"(?<!^)(?=[A-Z])", "_", method.name).lower())

    async def unary(request: Any, context: _Context) -> Any:
        try:
            return await implementation(Caller(), request)
        except Exception as error:  # noqa: BLE001 - the edge of a request
            await _abort(context, error)

    async def streaming(request: Any, context: _Context) -> AsyncIterator[Any]:
        try:
            async with aclosing(implementation(Caller(), request)) as responses:
                async for response in responses:
                    yield response
        except Exception as error:  # noqa: BLE001 - the edge of a request
            await _abort(context, error)

    make = {
        (False, False): grpc.unary_unary_rpc_method_handler,
        (False, True): grpc.unary_stream_rpc_method_handler,
        (True, False): grpc.stream_unary_rpc_method_handler,
        (True, True): grpc.stream_stream_rpc_method_handler,
    }[method.client_streaming, method.server_streaming]
    return make(
        streaming if method.server_streaming else unary,
        GetMessageClass(method.input_type).FromString,
        GetMessageClass(method.output_type).SerializeToString,
    )


async def _abort(context: _Context, error: Exception) -> NoReturn:
    if not isinstance(error, BatonError):
        log.error("a request failed", exc_info=error)
        error = BatonError(Code.INTERNAL, "Baton failed; the gateway's log has the details")
    details = error.message.encode(errors="replace")[:_DETAIL_BYTES].decode(errors="ignore")
    status = _STATUS.get(error.code, grpc.StatusCode.INTERNAL)
    await context.abort(status, details, (("baton-code", error.code.value),))
