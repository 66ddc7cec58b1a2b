"""What other tests assume of the servers that the fixtures give them."""

import asyncpg
import nats
import pytest


@pytest.mark.parametrize("end", ["stop", "kill"])
async def test_a_restarted_broker_has_the_same_address_and_store(nats_server, end):
    async with await nats.connect(nats_server.url) as client:
        await client.jetstream().add_stream(name="kept", subjects=["kept"])
        await client.jetstream().publish("kept", b"message")

    getattr(nats_server, end)()
    nats_server.start()

    async with await nats.connect(nats_server.url) as client:
        assert (await client.jetstream().get_msg("kept", 1)).data == b"message"


@pytest.mark.parametrize("repeat", range(2))
async def test_each_test_has_an_empty_database_with_pgvector(postgres_url, repeat):
    connection = await asyncpg.connect(postgres_url)
    try:
        await connection.execute("CREATE EXTENSION vector")
        assert await connection.fetchval("SELECT '[0,3]'::vector <-> '[4,0]'::vector") == 5
    finally:
        await connection.close()
