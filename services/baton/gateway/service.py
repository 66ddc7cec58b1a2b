"""The gateway: the API, on its two addresses."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from starlette.applications import Starlette

from baton.gateway.grpc_server import serve_grpc
from baton.gateway.tasks import TaskApi
from baton.records.database import open_database
from baton.runtime.http import probes, serve_http
from baton.runtime.mesh import Mesh
from baton.v1 import task_service_pb2


class Addresses(NamedTuple):
    """Where a gateway listens, as HOST:PORT."""

    grpc: str
    http: str


@asynccontextmanager
async def serve(mesh: Mesh) -> AsyncIterator[Addresses]:
    """Run a gateway for the length of a block."""
    settings = mesh.settings.gateway
    async with open_database(mesh.settings) as database:
        services = {
            task_service_pb2.DESCRIPTOR.services_by_name["TaskService"]: TaskApi(mesh, database)
        }
        async with (
            serve_grpc(services, settings.grpc) as grpc_address,
            serve_http(Starlette(routes=probes(mesh)), settings.http, "gateway.http") as http,
        ):
            yield Addresses(grpc_address, http)
