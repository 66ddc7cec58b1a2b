"""An OTLP/HTTP receiver on loopback."""

from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.serving import serving


@dataclass
class Span:
    service: str
    name: str
    trace: str
    id: str
    parent: str
    links: list
    attributes: dict
    failed: bool


class Collector:
    def __init__(self):
        self.url = None
        self.spans = []
        self.received = b""

    def named(self, name):
        (span,) = (span for span in self.spans if span.name == name)
        return span

    async def take(self, request):
        data = await request.read()
        self.received += data
        for group in ExportTraceServiceRequest.FromString(data).resource_spans:
            service = _plain(group.resource.attributes)["service.name"]
            self.spans += [_read(service, s) for scope in group.scope_spans for s in scope.spans]
        return web.Response()


def _read(service, span):
    return Span(
        service,
        span.name,
        span.trace_id.hex(),
        span.span_id.hex(),
        span.parent_span_id.hex(),
        [link.span_id.hex() for link in span.links],
        _plain(span.attributes),
        span.status.code == span.status.STATUS_CODE_ERROR,
    )


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


@asynccontextmanager
async def collecting():
    collector, app = Collector(), web.Application(client_max_size=2**26)
    app.router.add_post("/v1/traces", collector.take)
    async with serving(app) as port:
        collector.url = f"http://127.0.0.1:{port}"
        yield collector
