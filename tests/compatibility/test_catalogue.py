"""Amid an upgrade, two releases describe their tools in one broker."""

import json
import zlib

from baton.broker.jetstream.streams import CATALOGUE
from baton.broker.mesh import join_mesh
from baton.config.settings import Settings
from baton.tools.catalogue import ToolCatalogue, publish_pool
from baton.tools.tool import ToolSpec


def described(name, **more):
    spec = {"name": name, "description": "", "parameters": {}, **more}
    return zlib.compress(json.dumps([spec]).encode())


async def test_each_release_finds_a_description_that_it_can_read(nats_server):
    async with join_mesh(nats_server.url, Settings(), ()) as mesh:
        released = CATALOGUE.subject("default")
        await mesh.bus.append(released, described("old"))
        assert list(await ToolCatalogue(mesh).specs()) == ["old"]

        await publish_pool(mesh, "default", [ToolSpec("new", "", {}, version="1")])
        assert list(await ToolCatalogue(mesh).specs()) == ["new"]
        assert (await mesh.bus.last(CATALOGUE.name, released)).data == described("old")

        await mesh.bus.append(f"{released}.tools", described("later", colour="red"))
        assert list(await ToolCatalogue(mesh).specs()) == ["later"]
