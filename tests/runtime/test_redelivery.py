from baton.config.settings import NatsSettings
from baton.runtime.bus import connect
from baton.runtime.consumer import Consumer
from baton.runtime.streams import HOPS, declare_streams, message_count
from tests.support.waiting import until


async def test_a_message_that_comes_again_to_its_holder_is_not_worked_twice(nats_server):
    async with connect(nats_server.url) as bus:
        await declare_streams(bus, NatsSettings())
        consumer, received = Consumer(bus, HOPS, "stalled", ack_wait_s=0.1), []

        async def came_thrice():
            await consumer.want(1)
            return (await consumer.info())["delivered"]["consumer_seq"] >= 3

        async def is_gone():
            return not await message_count(bus, HOPS)

        async with consumer.delivering(received.append):  # Without vouching, as if stalled.
            await bus.append(HOPS.subject("any"), b"work")
            await until(came_thrice)
        [delivered] = received
        await consumer.ack(delivered)
        await until(is_gone)
