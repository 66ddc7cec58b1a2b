"""Appends that are made together share a batch, and each still fares as it would alone."""

import asyncio

from baton.broker.bus import connect
from baton.broker.jetstream.streams import HOPS, LEDGERS, declare_streams, message_count
from baton.config.settings import NatsSettings

MANY = 100


async def test_appends_made_together(nats_server):
    async with connect(nats_server.url) as bus:
        await declare_streams(bus, NatsSettings())
        subjects = [LEDGERS.subject(str(number)) for number in range(MANY)]

        async def append(lasts, word):
            appends = map(bus.append_after, subjects, [word] * MANY, lasts)
            sequences = await asyncio.gather(*appends)
            stored = [await bus.last(LEDGERS.name, subject) for subject in subjects]
            assert sequences == [each.sequence if each.data == word else None for each in stored]
            return sequences, sum(bool(each.header("Nats-Batch-Id")) for each in stored)

        sequences, batched = await append([0] * MANY, b"first")
        assert all(sequences)
        assert batched > MANY / 2

        sequences, _ = await append([*sequences[:-1], 1], b"second")
        assert [sequence is None for sequence in sequences] == [False] * (MANY - 1) + [True]

        headers = [{"Nats-Msg-Id": str(number % (MANY - 1))} for number in range(MANY)]
        queued = await asyncio.gather(*(bus.append(HOPS.subject("a"), b"", h) for h in headers))
        assert queued[0] == queued[-1]
        assert await message_count(bus, HOPS) == MANY - 1
