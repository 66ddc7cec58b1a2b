import asyncio

from baton.broker.mesh import join_mesh
from baton.broker.methods import EMBED
from baton.config.settings import Settings
from baton.core import limits
from baton.mesh.v1.call_pb2 import Origin
from baton.mesh.v1.inference_pb2 import EmbedRequest, EmbedResponse
from tests.support.waiting import until


async def test_more_calls_than_one_heartbeat_can_name_are_kept_or_stopped(nats_server, monkeypatch):
    begun, stopped, sizes, gate = [], [], [], asyncio.Event()

    async def embed(request, _):
        begun.append(name := request.texts[0])
        try:
            await gate.wait()
        except asyncio.CancelledError:
            stopped.append(name)
            raise
        return EmbedResponse(model=name)

    async def overhear(message):
        sizes.append(len(message.data))

    monkeypatch.setattr(limits, "MESSAGE_BYTES", 1000)
    monkeypatch.setattr(limits, "HEARTBEAT_S", 0.05)
    for name in ("SILENT_SERVICE_BEATS", "SILENT_CALLER_BEATS"):
        monkeypatch.setattr(limits, name, 1000)
    names = [f"{number:03}" for number in range(300)]
    async with (
        join_mesh(nats_server.url, Settings(), ["inference"]) as mesh,
        mesh.answer({EMBED: embed}),
        mesh.bus.listen("_INBOX.>", overhear),
    ):
        calls = [
            asyncio.create_task(mesh.call(EMBED, EmbedRequest(texts=[name]), Origin()))
            for name in names
        ]
        await until(lambda: len(begun) == len(names))
        sizes.clear()
        for call in calls[::2]:
            call.cancel()
        await until(lambda: len(stopped) >= len(names) / 2)
        gate.set()
        assert [each.model for each in await asyncio.gather(*calls[1::2])] == names[1::2]

    assert (sorted(begun), sorted(stopped)) == (names, names[::2])
    assert 0 < max(sizes) <= limits.MESSAGE_BYTES
