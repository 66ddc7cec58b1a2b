import time

from baton.broker.bus import background, connect
from baton.broker.jetstream.listings import count_by_subject
from baton.broker.jetstream.partitions import Partitions
from baton.broker.jetstream.streams import HELD, HOPS, declare_streams
from baton.broker.presence import Peers
from baton.broker.tasks import timers
from baton.config.settings import NatsSettings
from tests.support.waiting import until

LISTED_AT_ONCE = 100_000


def timer(run, at, lane):
    return HELD.subject(run, "timer", str(at), run, "executor", "default", lane)


async def test_timers_fire_behind_any_number_of_others_that_are_not_listed_again(
    nats_server, monkeypatch
):
    listings = []

    async def listing(*arguments):
        listings.append(await count_by_subject(*arguments))
        return listings[-1]

    async def queued(lane):
        return await count_by_subject(bus, HOPS, HOPS.subject("*", "*", lane))

    monkeypatch.setattr(timers, "count_by_subject", listing)
    async with connect(nats_server.url) as bus:
        await declare_streams(bus, NatsSettings())
        partitions = Partitions(bus, NatsSettings(), Peers(bus, ()))
        later = int(time.time()) + 3600
        for start in range(0, LISTED_AT_ONCE, 2000):
            for number in range(start, start + 1999):
                await bus.send(timer(f"a{number}", later, "batch"))
            await bus.append(timer(f"b{start}", later, "batch"), b"")
        await bus.append(timer("y", 0, "single"), b"listed last")
        async with background(timers.fire_timers(bus, partitions)):
            await until(lambda: queued("single"))
            await bus.append(timer("z", int(time.time()) + 1, "single-new"), b"set since")
            await until(lambda: queued("single-new"))
        assert not await queued("batch")
    assert [len(each) for each in listings] == [LISTED_AT_ONCE + 1]
