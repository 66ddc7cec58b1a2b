"""Appends that are made together share a batch, and each still fares as it would alone."""

import asyncio

import pytest

from baton.broker.bus import connect
from baton.broker.jetstream.streams import HOPS, LEDGERS, declare_streams, message_count
from baton.config.settings import NatsSettings
from baton.core import limits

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


@pytest.mark.parametrize("lost", ["a message", "the reply"])
async def test_each_is_stored_once_when_part_of_a_batch_is_lost(nats_server, monkeypatch, lost):
    async with connect(nats_server.url) as bus:
        await declare_streams(bus, NatsSettings())
        send, losses = bus.send, []

        async def lossy(subject, data=b"", reply="", headers=None):
            if lost == "a message" and (headers or {}).get("Nats-Batch-Sequence") == "2":
                losses.append(subject)
                return
            if lost == "the reply" and "Nats-Batch-Commit" in (headers or {}):
                losses.append(subject)
                reply = bus.new_inbox()
            await send(subject, data, reply, headers)

        monkeypatch.setattr(bus, "send", lossy)
        monkeypatch.setattr(limits, "BROKER_REPLY_S", 1)
        subjects = [LEDGERS.subject(str(number)) for number in range(MANY)]
        sequences = await asyncio.gather(*(bus.append_after(each, b"", 0) for each in subjects))
        stored = [await bus.last(LEDGERS.name, subject) for subject in subjects]

        assert losses
        assert await message_count(bus, LEDGERS) == MANY
        # What was stored unconfirmed looks like a conflict, after which the protocol reads.
        unconfirmed = [
            lost == "the reply" and bool(each.header("Nats-Batch-Id")) for each in stored
        ]
        assert sequences == [
            None if is_so else each.sequence
            for each, is_so in zip(stored, unconfirmed, strict=True)
        ]
