"""What tasks can leave in the broker, for a deletion to find."""

from collections.abc import AsyncIterator, Collection
from contextlib import suppress
from itertools import product

from google.protobuf.message import DecodeError

from baton.broker.bus import BrokerError, Bus
from baton.broker.jetstream.listings import count_across, list_messages
from baton.broker.jetstream.partitions import read_partitions
from baton.broker.jetstream.streams import DEAD, HOPS, LEDGERS, UNLEARNED
from baton.broker.tasks.dead_letters import read_letters
from baton.broker.tasks.ledgers import Ledgers
from baton.broker.tasks.pauses import BatchName
from baton.core import ids
from baton.engine import lifetime
from baton.engine.lanes import Lane
from baton.mesh.v1.baton_pb2 import Baton, Header


async def keys_with_ledgers(bus: Bus) -> set[str]:
    return set(await count_across(bus, await read_partitions(bus, LEDGERS), "*"))


async def retire_unrecordable(bus: Bus, ledgers: Ledgers, keys: Collection[str]) -> None:
    """Clear away those of the tasks that the recorder has given up on, and so never will."""
    async for letter in read_letters(bus):
        if letter.is_entry and letter.key in keys:
            while record := await ledgers.read(letter.key):
                await ledgers.run(lifetime.retire(record.state.header, record.revision))
            await bus.delete(DEAD.name, letter.number)


async def drop_batons(bus: Bus, batch: BatchName) -> None:
    """Remove those that hold the state of one of its tasks, whether queued or set aside."""
    tenant = ids.tenant_key(batch.tenant)
    for hops, lane in product(await read_partitions(bus, HOPS), (Lane.BATCH, Lane.BATCH_NEW)):
        queues = hops.subject("*", "*", lane, *filter(None, [tenant]))
        for stream, subjects in (hops, queues), (DEAD, DEAD.subject(queues)):
            async for stored in list_messages(bus, stream, subjects):
                with suppress(DecodeError, BrokerError):  # A worker may have taken it meanwhile.
                    header = Baton.FromString(stored.data).state.header
                    if (header.tenant, header.batch_id) == batch:
                        await bus.delete(stream.name, stored.sequence)


async def unlearned_tasks(bus: Bus, batch: BatchName) -> AsyncIterator[str]:
    """The ids of its tasks that memory has yet to learn from. The queue holds only their names."""
    async for stored in list_messages(bus, UNLEARNED, UNLEARNED.subject(">")):
        name = Header.FromString(stored.data)
        if name.tenant == batch.tenant and name.task_id.startswith(f"{batch.batch_id}-"):
            yield name.task_id
