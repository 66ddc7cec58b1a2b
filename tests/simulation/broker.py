"""NATS in memory, as unkind as `baton.engine.effects` allows it to be."""

from collections import defaultdict
from dataclasses import dataclass

from baton.engine import effects
from baton.engine.effects import Record
from baton.engine.placement import Layout, home_of, origin_of, partition_of
from baton.mesh.v1.baton_pb2 import Baton, Entry


@dataclass(eq=False)
class Message:
    """A baton, or a ledger entry for the recorder. It stays until it is acknowledged."""

    body: Baton | Entry
    revision: int = 0
    deliveries: int = 0
    holder: object = None


class Broker:
    """Holds one task id's ledger, values, timers, tombstone and queues."""

    def __init__(self, rng, window_s, on_append):
        self.now = 1000.0
        self.trouble = 0.0
        """The chance that an operation goes as badly as it may."""
        self.stale_reads = 0
        self.ledger = []
        self.values = {}
        self.timers = {}
        self.parked = []
        self.tombstone = None
        self.is_row = False
        """Whether its tombstone is only a bit."""
        self.layout = Layout()
        self.strays = set()
        """The revisions of first entries that came past their partition's fence."""
        self.messages = []
        self.window_s = window_s
        self._rng = rng
        self._on_append = on_append
        self._past = defaultdict(lambda: [None])
        """By partition, every answer that a read of the ledger has ever been due."""
        self._home = 0
        self._sent_at = {}

    def latest(self):
        counted = [stored for stored in self.ledger if stored[0] not in self.strays]
        return _record(counted[-1] if counted else None)

    def beside(self, revision):
        """The ledger's entries in that revision's partition."""
        return [each for each in self.ledger if partition_of(each[0]) == partition_of(revision)]

    def raise_partitions(self, by):
        """And forget the earlier counts whose ledgers have gone."""
        count, eras = self.layout
        while eras and not any(
            partition_of(at) < len(eras[0]) and at <= eras[0][partition_of(at)]
            for at, _ in self.ledger
        ):
            eras = eras[1:]
        fences = [origin_of(each) + len(self._past[each]) - 1 for each in range(count)]
        self.layout = Layout(count + by, [*eras, fences])

    def do(self, effect):
        match effect:
            case effects.Read(_, revision):
                past = self._past[partition_of(revision)]
                return _record(self._rng.choice(past[-4:]) if self._lags() else past[-1])
            case effects.ReadFirst(_, revision):
                return next((at for at, _ in self.beside(revision)), None)
            case effects.IsErased(_, revision):
                return not self.beside(revision)
            case effects.TakeTurn():
                return _record(self._rng.choice([None, *self._past[self._home][-2:]]))
            case effects.Append(entry, revision):
                return self._append(entry, revision)
            case effects.Put(run, blobs):
                self.values.setdefault(run, {}).update(blobs)
            case effects.Get(run, value):
                return None if self._lags() else self.value(run, value)
            case effects.Send(dispatches):
                for dispatch in dispatches:
                    self.queue(dispatch.baton)
            case effects.Schedule(dispatch, at):
                self.timers[dispatch.header.run, dispatch.hop.id] = at, dispatch.baton
            case effects.Park(dispatch):
                self.parked.append(dispatch)
            case effects.ReadTombstone():
                return self.tombstone and (effects.SOME_RUN if self.is_row else self.tombstone)
            case effects.WriteTombstone(header):
                self.tombstone = header.run
            case effects.Discard(run):
                self.values.pop(run, None)
                self.parked = [each for each in self.parked if each.header.run != run]
                self.timers = {key: timer for key, timer in self.timers.items() if key[0] != run}
            case effects.Erase(_, revision):
                gone = range(origin_of(partition_of(revision)) + 1, revision + 1)
                self.ledger = [stored for stored in self.ledger if stored[0] not in gone]
                self.messages = [m for m in self.messages if m.revision not in gone]
                self._past[partition_of(revision)].append([None, *self.beside(revision)][-1])
        return None

    def value(self, run, value):
        return self.values.get(run, {}).get(value.digest) if value.size else value.data

    def queue(self, baton):
        message_id = baton.hop, baton.answer.SerializeToString()
        if self.now - self._sent_at.get(message_id, 0) >= self.window_s:
            self._sent_at[message_id] = self.now
            self.messages.append(Message(baton))

    def unpark(self):
        self.messages += [Message(each.baton) for each in self.parked]
        self.parked.clear()

    def fire_timers(self):
        for key, (at, baton) in list(self.timers.items()):
            if at <= self.now:
                self.queue(baton)
                del self.timers[key]

    def ack(self, message):
        """Accepted from anybody who once held the message."""
        if message in self.messages:
            self.messages.remove(message)

    def matches(self, revision):
        entries = self.beside(revision)
        return revision == (entries[-1][0] if entries else origin_of(partition_of(revision)))

    def _append(self, entry, revision):
        # A cluster also refuses while another write, which may come to nothing, is in flight.
        if not self.matches(revision) or self._rng.random() < self.trouble / 2:
            return None
        partition, data = partition_of(revision), entry.SerializeToString()
        is_first = revision == origin_of(partition)
        revision = origin_of(partition) + len(self._past[partition])
        self.ledger.append((revision, data))
        self._past[partition].append(self.ledger[-1])
        if is_first and partition != home_of(entry.state.header.key, self.layout.partitions):
            self.strays.add(revision)
        else:
            self._home, stored = partition, Entry.FromString(data)
            self.messages.append(Message(stored, revision))
            self._on_append(stored)
        return None if self._rng.random() < self.trouble else revision

    def _lags(self):
        lags = self._rng.random() < self.trouble
        self.stale_reads += lags
        return lags


def _record(stored):
    return stored and Record(Entry.FromString(stored[1]).state, stored[0])
