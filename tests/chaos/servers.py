"""What Baton depends on, in forms that can be taken away."""

import asyncio
import shutil
from contextlib import suppress
from urllib.parse import urlsplit

from baton.broker.bus import connect, retrying
from baton.broker.jetstream.streams import LEDGERS
from tests.support.nats import NatsServer
from tests.support.waiting import free_port

_FORMING_TRIES, _FORMING_S = 4, 20


class Cluster:
    """Three NATS servers on loopback, which sync every write as the chart's do."""

    def __init__(self, folder):
        routes = [f"nats://127.0.0.1:{free_port()}" for _ in range(3)]
        shared = ["--cluster_name", "chaos", "--routes", ",".join(routes)]
        self.nodes = {
            f"n{at}": NatsServer(
                folder / f"n{at}", ["--name", f"n{at}", "--cluster", route, *shared], fsync=True
            )
            for at, route in enumerate(routes)
        }
        self.url = ",".join(node.url for node in self.nodes.values())

    async def __aenter__(self):
        try:
            await self._form()
        except BaseException:
            self.kill()
            raise
        return self

    async def __aexit__(self, *_):
        self.kill()

    async def _form(self):
        """Now and then a new cluster finds no peers to place a stream on."""
        probe = {"name": "PROBE", "num_replicas": len(self.nodes)}
        for _ in range(_FORMING_TRIES):
            await self.start()
            with suppress(TimeoutError):
                async with connect(self.url) as bus, asyncio.timeout(_FORMING_S):
                    await retrying(bus.api, "STREAM.CREATE.PROBE", probe)
                    return
            self.kill()
            for node in self.nodes.values():
                shutil.rmtree(node.folder / "jetstream")
        raise AssertionError("The NATS cluster did not form")

    async def start(self):
        """Start the nodes that are down."""
        down = [n for n in self.nodes.values() if not n.process or n.process.poll() is not None]
        await asyncio.gather(*(asyncio.to_thread(node.start) for node in down))

    def kill(self):
        for node in self.nodes.values():
            node.kill()

    async def leader(self, stream=LEDGERS):
        async with connect(self.url) as bus:
            while True:
                info = await retrying(bus.api, f"STREAM.INFO.{stream.name}")
                if name := info["cluster"].get("leader"):
                    return self.nodes[name]
                await asyncio.sleep(0.1)


class Relay:
    """A way to a server that can be cut: connections are reset, and new ones refused."""

    def __init__(self, url):
        parts = urlsplit(url)
        self._target = parts.hostname, parts.port
        self._port = free_port()
        self._listener = None
        self._writers = set()
        self.url = url.replace(f":{parts.port}/", f":{self._port}/")

    async def __aenter__(self):
        await self.start()
        return self

    async def __aexit__(self, *_):
        await self.stop()

    async def start(self):
        self._listener = await asyncio.start_server(self._relay, "127.0.0.1", self._port)

    async def stop(self):
        self._listener.close()
        for writer in list(self._writers):
            writer.transport.abort()

    async def _relay(self, client_reader, client_writer):
        self._writers.add(client_writer)
        server_reader, server_writer = await asyncio.open_connection(*self._target)
        await asyncio.gather(
            _copy(client_reader, server_writer), _copy(server_reader, client_writer)
        )
        self._writers.discard(client_writer)


async def _copy(reader, writer):
    with suppress(OSError):
        while (data := await reader.read(2**16)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
    writer.close()
