"""The whole stack in the test's own process, on a real NATS server, with a scripted model.

async def test_something(start_stack):
    stack = await start_stack(lambda body: "Hello", tools={"python": ["tests.support.tools"]})
    task = await stack.run({"greet": {"prompt": "Say hello"}})
"""

import asyncio
import functools
import shutil
from contextlib import AsyncExitStack
from dataclasses import dataclass, field

import pytest

from baton import AsyncClient
from baton.broker.jetstream import streams
from baton.broker.jetstream.partitions import read_partitions
from baton.config.settings import Settings
from baton.records.engines import Location
from baton.records.migrations.upgrade import upgrade
from baton.stack.services import SERVICES, run_services
from tests.support.model_server import ModelServer, scripted_model
from tests.support.waiting import until

ANY_PORT = "127.0.0.1:0"


def scripted_settings(model, /, *names, **more):
    """The `models` section in which each name, and `default`, is served by the scripted server."""
    return {
        name: {"backend": "openai", "url": model.url, "model": name, **more}
        for name in ("default", *names)
    }


class Hosted:
    """Services in a task of their own, so that any task can stop them."""

    def __init__(self, settings, names=SERVICES, pools=()):
        self._started = asyncio.get_running_loop().create_future()
        self._stopping = asyncio.Event()
        self._task = asyncio.create_task(self._host(settings, names, pools))

    async def _host(self, settings, names, pools):
        async with run_services(settings, names, pools) as running:
            self._started.set_result(running)
            await self._stopping.wait()

    async def started(self):
        await asyncio.wait([self._started, self._task], return_when="FIRST_COMPLETED")
        if self._task.done():
            self._task.result()
        return self._started.result()

    async def stop(self):
        self._stopping.set()
        if self._started.done():
            await self._task


@dataclass
class Stack:
    settings: Settings
    model: ModelServer
    client: AsyncClient = None
    running: object = None
    hosts: list = field(default_factory=list)

    async def start(self, names=SERVICES, pools=()):
        """Start more services, on a connection of their own."""
        host = Hosted(self.settings, names, pools)
        self.hosts.append(host)
        running = await host.started()
        if running.grpc:
            if self.client:
                await self.client.close()
            self.running, self.client = running, AsyncClient(running.grpc)
        return host

    async def stop(self):
        while self.hosts:
            await self.hosts.pop().stop()
        if self.client:
            await self.client.close()

    async def submit(self, steps, input=None, **workflow):
        return await self.client.submit(workflow={"steps": steps, **workflow}, input=input)

    async def run(self, steps, input=None, **workflow):
        return await self.client.wait(await self.submit(steps, input, **workflow), timeout=60)

    async def events(self, task_id, kind=None):
        trail = [event async for event in self.client.watch_messages(task_id, follow=False)]
        return [event for event in trail if kind is None or event.HasField(kind)]

    async def questions(self, count=1):
        """Wait until that many questions are pending."""

        async def pending():
            found = [question async for question in self.client.pending()]
            return found if len(found) == count else None

        return await until(pending)

    async def broker_is_clear(self):
        """Whether nothing is left in NATS of any task but its tombstone."""
        return not any((await left_in(self.running.mesh.bus)).values())


async def left_in(bus):
    """How many batons, entries, values and dead letters the broker holds, by stream."""
    kinds = (streams.HOPS, streams.LEDGERS, streams.HELD)
    held = [each for kind in kinds for each in await read_partitions(bus, kind)]
    return {each.token: await streams.message_count(bus, each) for each in (*held, streams.DEAD)}


@functools.cache
def _migrated_data_dir(within):
    """Migrating a new database would be half of the cost of starting a stack."""
    settings = Settings(data_dir=within / "migrated")
    asyncio.run(upgrade(Location.of(settings)))
    return settings.data_dir


@pytest.fixture
async def start_stack(nats_server, tmp_path, tmp_path_factory):
    """`await start_stack(script, services=..., model_names=..., **settings)` gives a Stack."""
    async with AsyncExitStack() as exits:

        async def start(
            script=lambda _: "", *, services=SERVICES, model_names=(), served_as="", **settings
        ):
            model = await exits.enter_async_context(scripted_model(script))
            served = {"model": served_as} if served_as else {}
            sections = {
                "nats": {"url": nats_server.url},
                "gateway": {"grpc": ANY_PORT, "http": ANY_PORT},
                "workers": {"drain_s": 0.2},
            }
            settings = {
                "config_dir": tmp_path,
                "data_dir": tmp_path / "data",
                "models": scripted_settings(model, *model_names, **served),
                **settings,
                **{name: keys | settings.get(name, {}) for name, keys in sections.items()},
            }
            stack = Stack(Settings(**settings), model)
            if "database" not in settings and not stack.settings.data_dir.exists():
                empty = await asyncio.to_thread(_migrated_data_dir, tmp_path_factory.getbasetemp())
                shutil.copytree(empty, stack.settings.data_dir)
            exits.push_async_callback(stack.stop)
            await stack.start(services)
            return stack

        yield start
