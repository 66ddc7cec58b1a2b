from collections import Counter

import pytest

from baton.core.errors import Code
from baton.engine.routing import workspaces
from baton.v1 import task_pb2
from baton.v1.event_pb2 import Event
from tests.simulation.world import World, simulate

SEEDS = 3000


@pytest.mark.timeout(900)
def test_the_guarantees_hold_whatever_goes_wrong():
    seen = Counter()
    for seed in range(SEEDS):
        world = simulate(seed)
        oracle = world.oracle
        result = oracle.state.result
        seen.update([task_pb2.TaskState.Name(result.state), result.error.code])
        seen.update(event.WhichOneof("kind") for event in oracle.trail)
        seen.update(event.answered.answer.WhichOneof("reply") for event in oracle.trail)
        seen["verified"] += result.verified
        seen["revised"] += any(event.planned.revision for event in oracle.trail)
        seen["nested twice"] += any(event.step.count("/") == 2 for event in oracle.trail)
        seen["began past a fence"] += bool(world.broker.strays)
        seen["replayed"] += bool(oracle.replays)
        seen["a tool spent"] += bool(oracle.spent)
        seen["repeated"] += any(count > 1 for count in oracle.effects.values())
    # The seeds would prove little if they all led to quiet lives.
    wanted = {
        *(f"TASK_STATE_{each}" for each in ("SUCCEEDED", "FAILED", "FILTERED", "CANCELLED")),
        *(Code.BUDGET_EXCEEDED, Code.CRASHED, Code.UNANSWERED, Code.DENIED, Code.REPLAY_STRAYED),
        *(field.name for field in task_pb2.Answer.DESCRIPTOR.oneofs_by_name["reply"].fields),
        *("verified", "revised", "nested twice", "repeated", "attempt_failed", "a tool spent"),
        *("replayed", "began past a fence"),
    }
    assert {each for each in wanted if seen[each] < 10} == set()


def test_they_hold_while_calls_take_turns_at_a_workspace(monkeypatch):
    def take_turns(txn, real=workspaces.take_turns):
        real(txn)
        seen["in line"] += bool(txn.state.in_line)

    seen = Counter()
    monkeypatch.setattr(workspaces, "TOOL", "read")
    monkeypatch.setattr(workspaces, "take_turns", take_turns)
    for seed in range(SEEDS // 10):
        simulate(seed)
    assert seen["in line"] >= 10


def test_a_seed_tells_the_same_story_each_time():
    first, second = [], []
    World(7, first.append).run()
    World(7, second.append).run()
    assert first == second


def test_a_failure_names_its_seed(monkeypatch):
    monkeypatch.setattr("tests.simulation.performer.Event", lambda **_: Event(no_such_field=1))
    with pytest.raises(ValueError, match=r"python -m tests\.simulation \d+"):
        list(map(simulate, range(100)))
