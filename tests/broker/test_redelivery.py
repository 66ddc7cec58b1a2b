from baton.broker.bus import connect
from baton.broker.jetstream.consumer import Consumer
from baton.broker.jetstream.listings import list_consumers
from baton.broker.jetstream.streams import HOPS, LEDGERS, declare_streams, message_count
from baton.broker.mesh import join_mesh
from baton.broker.tasks.ledgers import recorder_consumer
from baton.config.settings import NatsSettings, Settings
from tests.support.waiting import until


async def test_a_message_that_comes_again_to_its_holder_is_not_worked_twice(nats_server):
    async with connect(nats_server.url) as bus:
        await declare_streams(bus, NatsSettings())
        consumer, received = Consumer(bus, HOPS, "stalled", ack_wait_s=0.1), []

        async def came_thrice():
            await consumer.want(1)
            return (await list_consumers(bus, HOPS))[0]["delivered"]["consumer_seq"] >= 3

        async def is_gone():
            return not await message_count(bus, HOPS)

        async with consumer.delivering(received.append):  # Without heartbeating, as if stalled.
            await bus.append(HOPS.subject("any"), b"work")
            await until(came_thrice)
        [delivered] = received
        await consumer.ack(delivered)
        await until(is_gone)


async def test_messages_that_come_again_to_their_holder_use_up_none_of_its_pull(nats_server):
    async with connect(nats_server.url) as bus:
        await declare_streams(bus, NatsSettings())
        consumer, received = Consumer(bus, HOPS, "stalled", ack_wait_s=0.05), []

        async def came_often():
            return (await list_consumers(bus, HOPS))[0]["delivered"]["consumer_seq"] > 4

        async with consumer.delivering(received.append):
            await bus.append(HOPS.subject("any"), b"held")
            await consumer.want(2)
            await until(came_often)
            await bus.append(HOPS.subject("any"), b"new")
            await until(lambda: len(received) == 2)


async def test_erasing_a_ledger_does_not_lose_another_s_unrecorded_entry(nats_server):
    async with join_mesh(nats_server.url, Settings(), ()) as mesh:
        bus = mesh.bus
        consumer, received = recorder_consumer(bus, ack_wait_s=1), []

        async def has_received(count):
            await consumer.want(4)
            return len(received) >= count

        async with consumer.delivering(received.append):
            for key in ("unrecorded", "erased", "recorded"):
                await bus.append(LEDGERS.subject(key), key.encode())
            await until(lambda: has_received(3))
            unrecorded, erased, recorded = received
            await mesh.ledgers.erase("erased", erased.sequence)
            await consumer.ack(erased)
            await consumer.ack(recorded)
            await consumer.nak(unrecorded, delay_s=0.1)
            await until(lambda: has_received(4), 20)

        assert received[3].data == b"unrecorded"
        assert await message_count(bus, LEDGERS) == 2
