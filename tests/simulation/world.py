"""One task's life under one seed: who moves next, and what goes wrong.

A process is a generator of effects, built around the procedures of `baton.engine.protocol`. The
world carries out one effect of one process at a time, so between any two it can kill that process,
put it to sleep and give its message to another, or do anything else.
"""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from unittest import mock

from baton.core import ids, limits
from baton.core.errors import BatonError
from baton.engine import batons, effects, lifetime, protocol, spending
from baton.engine.outcomes import Asked, Intends, Postponed, Report
from baton.engine.values import Blobs
from baton.mesh.v1.baton_pb2 import HOP_KIND_CALL, HOP_KIND_RUN, Baton, Header
from baton.steps import program_of
from baton.v1.chat_pb2 import Usage
from baton.v1.event_pb2 import Event, ModelCalled
from baton.v1.task_pb2 import (
    QUESTION_KIND_APPROVAL,
    QUESTION_KIND_ASK,
    QUESTION_KIND_OUTCOME_UNKNOWN,
    Answer,
    Budget,
)
from tests.simulation.broker import Broker, Message
from tests.simulation.functions import Run
from tests.simulation.oracle import Oracle
from tests.simulation.performer import Performance
from tests.simulation.plans import plan_number

KEY = ids.task_key("default", "task")
_SEEDS_PER_PLAN = 8
_STORM_EVENTS = 600
"""After this many, faults stop, and the task must come to its end."""
_MOST_EVENTS = 20_000


@dataclass(eq=False)
class Process:
    name: str
    steps: object = None
    message: Message | None = None
    hop: bytes = b""
    baton: Baton | None = None
    leg: list = field(default_factory=list)
    """The processes of one worker that hold the same delivery, this one included."""
    effect: object = None
    """What it does next."""
    began: int = 0
    misled: bool = False
    seen_claim: str = ""
    """That of its hop, when it last performed it."""
    asleep_until: int = 0
    litter: set = field(default_factory=set)
    """The runs for which it has stored something that only it knows to clear away."""


class World:
    def __init__(self, seed, say=None):
        self.rng = rng = random.Random(seed)
        self._tools_spend = seed % 3 == 0
        self.oracle = Oracle()
        self.broker = Broker(rng, rng.choice([0, 10]), self._on_append)
        self.oracle.broker = self.broker
        self.broker.is_row = seed % 4 == 0
        self._is_contested = seed % 4 == 2
        self._raise_rate = 0 if seed % 2 else 0.2
        self.failure_rate = rng.choice([0.05, 0.2, 0.5])
        self.events = 0
        self._say = say
        self._plan = plan_number(seed // _SEEDS_PER_PLAN)
        self._budget = rng.choices(
            [Budget(steps=60), Budget(steps=rng.choice([1, 1, 3, 6])), Budget(model_calls=3)],
            (10, 1, 1),
        )[0]
        self._input = b'"%s"' % (b" " * rng.choice([0, 0, 0, 5 * limits.KIB]))
        self._fault_rate = rng.choice([0.01, 0.05, 0.15])
        self._poisoned_node = rng.randint(2, 6) if rng.random() < 0.05 else None
        self._local_rate = rng.choice([0, 0.5, 0.9, 1])
        self._may_cancel = rng.random() < 0.2
        self.paused = False
        self._processes, self._current = [], None
        self._recorded, self._excused = {}, set()
        self._deliveries = Counter()

    @property
    def is_stormy(self):
        return self.events <= _STORM_EVENTS

    def run(self):
        self.broker.trouble = self.rng.choice([0, 0.05, 0.2])
        parallel = self.rng.choice([3, 512, 512])
        # Journals here are short, and must still come in pages.
        with mock.patch.multiple(limits, MAX_PARALLEL=parallel, JOURNALS_INLINE_BYTES=0):
            self._submit()
            if self._is_contested:
                self._meddle()
            while self._move():
                self.events += 1
                self.broker.now += 0.01
                assert self.events < _MOST_EVENTS, "bounded: the task goes on for ever"
                if not self.is_stormy:
                    self.broker.trouble = 0
                elif self.rng.random() < self._fault_rate:
                    self._misbehave()
        self.oracle.at_rest(self._recorded, self._excused)
        return self

    def _move(self):
        """Let one thing happen. False once nothing can."""
        rng, current = self.rng, self._current
        if current in self._processes and not current.asleep_until and rng.random() < 0.6:
            self._step(current)
            return True
        ready = [process for process in self._processes if process.asleep_until <= self.events]
        ready += [message for message in self.broker.messages if message.holder is None]
        if not ready:
            return self._pass_time()
        chosen = rng.choice(ready)
        if isinstance(chosen, Message):
            self._deliver(chosen)
        else:
            self._step(chosen)
        return True

    def _pass_time(self):
        waiting = self._questions()
        # Nobody need answer a question that expires.
        owed = [hop for hop in waiting if not hop.question.HasField("expire_time")]
        if self.broker.parked and self.oracle.state.pending:
            self.paused = False
            self.broker.unpark()
        elif owed or (waiting and self.rng.random() < 0.5):
            self._answer()
        elif (waiting or self._is_asleep()) and self.broker.timers:
            self._tell("a timer falls due")
            self.broker.now = max(self.broker.now, min(at for at, _ in self.broker.timers.values()))
            self.broker.fire_timers()
        elif self._processes:
            self._step(self.rng.choice(self._processes))
        else:
            assert not waiting, "one result: a question will never expire"
            return False
        return True

    # Processes

    def _start(self, process, steps):
        process.steps, process.began = steps, self.oracle.commits
        self._processes.append(process)
        self._resume(process, None)

    def _step(self, process):
        self._current, effect, broker = process, process.effect, self.broker
        process.asleep_until = 0
        self._tell(f"{process.name}: {type(effect).__name__}")
        answer, stale_reads = None, broker.stale_reads
        match effect:
            case effects.Perform(hop=hop) if hop.node == self._poisoned_node and not hop.answer.by:
                return self._kill(process)
            case effects.Perform(claimed=False) if self.paused:
                answer = Report(Postponed(), broker.now)
            case effects.Perform(hop=hop) if hop.kind == HOP_KIND_RUN:
                process.steps = _then(Run(self, effect).report(), process.steps)
            case effects.Perform():
                process.seen_claim = effect.hop.claim
                self.oracle.on_perform(effect, process.began, process.misled)
                answer = Performance(self, effect).report()
                if self._asks_models(effect.hop, answer):
                    process.steps, answer = _then(self._spend(effect, answer), process.steps), None
            case effects.Send(dispatches) if len(dispatches) > 1:  # They go one by one.
                broker.do(effects.Send(dispatches[:1]))
                process.effect = effects.Send(dispatches[1:])
                return None
            case effects.Offer():
                answer = process.message is not None and self.rng.random() < self._local_rate
            case effects.Clear(_, hops):
                acting = [hop for hop in hops if hop.tool not in ("", "read")]
                ready = [hop for hop in acting if self.rng.random() < 0.8]
                answer = {hop.id: hop.tool != "idempotent" for hop in ready}
            case effects.Halt(stop):
                self._halt(stop)
            case _:
                answer = broker.do(effect)
                self._note_litter(process, effect)
                if isinstance(effect, effects.WriteTombstone | effects.Erase) and process.message:
                    self._meddle()
        process.misled |= broker.stale_reads > stale_reads
        return self._resume(process, answer)

    def _resume(self, process, answer):
        try:
            process.effect = process.steps.send(answer)
            while isinstance(process.effect, effects.ReadLayout):
                process.effect = process.steps.send(self._read_layout())
        except StopIteration:
            self._processes.remove(process)
        except BatonError as error:
            self._tell(f"{process.name}: gives up, as {error}")
            self._kill(process)

    def _read_layout(self):
        """The worst moment to add partitions is just after somebody has counted them."""
        layout = self.broker.layout
        may_raise = self._raise_rate and self.is_stormy and layout.partitions < 64
        if may_raise and self.rng.random() < self._raise_rate:
            self.broker.raise_partitions(by=self.rng.choice([1, layout.partitions]))
            self._tell(f"-- {self.broker.layout.partitions} partitions")
        return layout

    def _note_litter(self, process, effect):
        if isinstance(effect, effects.Put | effects.Schedule | effects.Park):
            run = effect.run if isinstance(effect, effects.Put) else effect.dispatch.header.run
            if self.broker.tombstone or run != self.oracle.run:
                process.litter.add(run)

    def _on_append(self, entry):
        process = self._current
        if any(e.asked.kind == QUESTION_KIND_OUTCOME_UNKNOWN for e in entry.trail.events):
            assert process.seen_claim, "no needless doubt: nobody waited for the claim's owner"
        self.oracle.on_append(entry, process.hop)
        if entry.state.header.run == self.oracle.run:
            process.litter.clear()
        else:
            process.litter.add(entry.state.header.run)

    def _kill(self, process):
        self._tell(f"{process.name}: dies")
        self._release(process)
        for each in process.leg or [process]:
            self._processes.remove(each)
            self._excused |= each.litter
        if process.name == "gateway":  # The client repeats its request.
            self._submit()

    def _release(self, process):
        if process.message and process.message.holder is process.leg:
            process.message.holder = None

    def _deliver(self, message):
        message.deliveries += 1
        if isinstance(message.body, Baton):
            self._deliveries[message.body.hop] += 1
            message.holder = []
            self._take_up(message.body, message, message.holder)
        else:
            process = Process(f"recorder {message.revision}", message=message)
            message.holder = process.leg
            self._start(process, self._record(process, message.body))

    def _take_up(self, baton, message, leg, cleared=False):
        name = f"worker {baton.hop[:2].hex()}/{message.deliveries}"
        process = Process(name, message=message, hop=baton.hop, baton=baton, leg=leg)
        leg.append(process)
        self._start(process, self._work(process, cleared=cleared))

    def _work(self, process, halted=False, cleared=False):
        message, baton, now = process.message, process.baton, self.broker.now
        local = baton is not message.body
        number = 1 if local else message.deliveries
        fresh = not halted and now - baton.committed_at < limits.FRESH_BATON_S
        # With no duplicate window, a slow sender's fresh baton can arrive after a copy of it. And
        # a worker that has lost the baton that it held learns so only when it next commits.
        outrun = not self.broker.window_s or (local and self._deliveries[message.body.hop] > 1)
        process.misled |= fresh and number == 1 and outrun
        strikes = max(number - limits.SUSPECT_DELIVERIES, 0)  # The most that it can have.
        token = str(self.rng.random())
        delivery = protocol.Delivery(token, number, fresh, now, message.body.hop, strikes, cleared)
        assert message.body.ByteSize() < limits.BATON_STATE_BYTES + limits.KIB, "bounded: a baton"
        for each in (yield from protocol.handle(baton, delivery, program_of)):
            self._take_up(each.baton, message, process.leg, each.cleared)
        yield "acknowledge"
        process.leg.remove(process)
        if not process.leg:
            self.broker.ack(message)

    def _asks_models(self, hop, report):
        """Whether a tool did. They look at the budget themselves, so these have none."""
        ran = hop.kind == HOP_KIND_CALL and not isinstance(report.outcome, Asked | Intends)
        is_stored = any(each.id == hop.id for each in self.oracle.state.pending) or hop.anchor
        return ran and is_stored and self._tools_spend and not self._budget.model_calls

    def _spend(self, order, report):
        """A tool commits each of its model calls before it gives its report."""
        for _ in range(self.rng.randint(1, 2)):
            token = str(self.rng.random())
            called = Event(model_called=ModelCalled(model=token))
            spent = spending.Spending(token, Usage(model_calls=1), [called], self.broker.now)
            stale_reads = self.broker.stale_reads
            yield from spending.commit(order.state.header, order.hop.id, spent)
            self.oracle.on_spent(order.hop, token, misled=self.broker.stale_reads > stale_reads)
        return report

    def _record(self, process, entry):
        """What the recorder service does with an entry."""
        message, state = process.message, entry.state
        yield "load"
        needed = [state.header.input, *entry.values.values()]
        if any(self.broker.value(state.header.run, value) is None for value in needed):
            assert self.broker.tombstone, "one history: a value went before it was recorded"
            yield effects.Erase(KEY, message.revision)
        elif state.header.run == self.oracle.run or state.HasField("result"):
            self._recorded |= {event.number: event for event in entry.trail.events}
            if state.HasField("result"):
                self.oracle.on_recorded_result(state)
                if len(self._recorded) < state.events:
                    self._release(process)
                    return
                yield from lifetime.retire(state.header, message.revision)
        self.broker.ack(message)

    def _submit(self):
        process, blobs, now = Process("gateway"), Blobs(), self.broker.now
        run = ids.run_id(now, self.rng.randbytes(9))
        header = Header(
            key=KEY, run=run, submitted_at=now, input=blobs.wrap(self._input), budget=self._budget
        )

        def submit():
            created = yield from lifetime.submit(header, blobs.wrap(self._plan), blobs, program_of)
            if process.misled:  # It may not have been shown its own ledger.
                self._excused |= process.litter
            self.oracle.on_acknowledged(created)

        self._start(process, submit())

    def _questions(self):
        pending = self.oracle.state.pending if self.oracle.state else ()
        return [hop for hop in pending if hop.HasField("question")]

    def _is_asleep(self):
        return self.oracle.state and any(hop.due for hop in self.oracle.state.pending)

    def _answer(self):
        """What the gateway does with a person's answer."""
        if not (waiting := self._questions()):
            return
        hop, record = self.rng.choice(waiting), self.broker.latest()
        replies = {
            QUESTION_KIND_ASK: [{"value_json": "1"}],
            QUESTION_KIND_APPROVAL: [{"approve": True}],
        }.get(hop.question.kind, [{"approve": True}, {"value_json": "1"}])
        answer = Answer(by="somebody", **self.rng.choice([*replies * 4, {"deny": "no"}]))
        self.oracle.on_answer(record.state, hop, answer)
        dispatch = batons.answer_baton(record, hop, answer)

        def deliver():
            yield effects.Send([dispatch])
            delivery = protocol.Delivery("", 1, False, self.broker.now, hop.id)
            yield from protocol.handle(dispatch.baton, delivery, program_of)

        self._start(Process("person", hop=hop.id), deliver())

    def _halt(self, stop):
        for process in list(self._processes):
            named = not stop.hops or process.hop in stop.hops
            named &= process in self._processes
            if named and isinstance(process.effect, effects.Perform) and self.rng.random() < 0.5:
                self._excused |= process.litter  # Of a function's other calls.
                process.steps = self._work(process, halted=True)
                self._resume(process, None)

    # Faults

    def _misbehave(self):
        rng, broker = self.rng, self.broker
        victim = rng.choice(self._processes) if self._processes else None
        faults = ("crash", "stall", "copy", "outage", "resubmit", "answer", "pause", "cancel")
        fault = rng.choices(faults, (6, 6, 2, 1, 1, 2, 1, self._may_cancel))[0]
        self._tell(f"-- {fault}")
        if fault == "crash" and victim:
            self._kill(victim)
        elif fault == "stall" and victim:
            victim.asleep_until = self.events + rng.choice([5, 30, _MOST_EVENTS])
            self._release(victim)
        elif fault == "copy" and victim and victim.message and victim.hop:
            copy = Baton()  # As a worker that is told to stop makes one.
            copy.CopyFrom(victim.message.body)
            copy.ClearField("state")
            broker.messages.append(Message(copy))
        elif fault == "outage":
            for process in list(self._processes):
                if process in self._processes:
                    self._kill(process)
            broker.now += 1000
            broker.fire_timers()
        elif fault == "resubmit":
            self._submit()
        elif fault == "answer":
            self._answer()
        elif fault == "pause":
            self.paused = not self.paused
            if not self.paused:
                broker.unpark()
        elif fault == "cancel":
            self._cancel()

    def _cancel(self):
        self._start(Process("canceller"), lifetime.cancel(KEY, self.broker.now))

    def _meddle(self):
        """Clients race with the first submission, or with the recorder's clearing away."""
        for act in (self._submit, self._cancel):
            if self.rng.random() < 0.3:
                act()

    def _tell(self, text):
        if self._say:
            self._say(f"{self.events:5} {text}")


def _then(work, steps):
    """Do the work, and answer the effect that `steps` waits on with what comes of it."""
    answer = yield from work
    with suppress(StopIteration):
        while True:
            answer = yield steps.send(answer)


def simulate(seed):
    """Raises with the seed, and the command that replays it."""
    try:
        return World(seed).run()
    except Exception as error:
        error.add_note(f"Seed {seed}. Replay it: python -m tests.simulation {seed}")
        raise
