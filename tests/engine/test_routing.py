"""Routing, as transcripts: report an outcome for a hop, and see which hops follow."""

import json

import pytest

from baton.core import limits
from baton.core.errors import Code
from baton.engine import routing
from baton.engine.flow import Flows
from baton.engine.lanes import Lane, lane_of, service_of
from baton.engine.outcomes import (
    Devised,
    Entered,
    Failed,
    Produced,
    Proposed,
    Repeats,
    Report,
    Returned,
    Skipped,
    Turned,
)
from baton.engine.tree import path_of
from baton.engine.values import Blobs
from baton.mesh.v1.baton_pb2 import Header, HopKind, Value
from baton.steps import check_plan, program_of
from baton.v1.task_pb2 import Budget, TaskState
from baton.workflows.program import encode_plan
from baton.workflows.validation import Catalogue


def value(data):
    return Value(data=json.dumps(data).encode())


def done(output="out", **more):
    return Produced(value(output), **more)


def failed(code=Code.CHECK_FAILED, **more):
    return Failed(code, "it went wrong", **more)


def step(*needs, **options):
    return {"code": "output = 1", "needs": list(needs), **options}


class Run:
    def __init__(self, steps, header=None, **workflow):
        self.plans = Blobs()
        plan = self.plan(steps, **workflow)
        self.state = routing.begin(
            Header(key="k", run="00", **header or {}), plan, Flows(program_of, self.plans)
        ).state

    def plan(self, steps, **workflow):
        return self.plans.wrap(encode_plan(check_plan({"steps": steps, **workflow}, Catalogue())))

    def label(self, hop):
        kind = HopKind.Name(hop.kind).removeprefix("HOP_KIND_").lower()
        return f"{kind} {path_of(self.state, self.state.nodes[hop.node])}".strip()

    @property
    def pending(self):
        return sorted(map(self.label, self.state.pending))

    @property
    def ending(self):
        return TaskState.Name(self.state.result.state).removeprefix("TASK_STATE_").lower()

    def txn(self, label, outcome, **more):
        hop = next(hop for hop in self.state.pending if self.label(hop) == label)
        return routing.advance(
            self.state, hop, Report(outcome, at=1.0, **more), Flows(program_of, self.plans)
        )

    def commit(self, label, outcome, **more):
        self.state = self.txn(label, outcome, **more).state
        return self.pending


DIAMOND = {"a": step(), "b": step("a"), "c": step("a"), "d": step("b", "c")}


@pytest.mark.parametrize("order", ["bc", "cb"])
def test_whichever_branch_ends_last_continues_the_join(order):
    run = Run(DIAMOND)

    assert run.commit("work a", done()) == ["work b", "work c"]
    assert run.commit(f"work {order[0]}", done()) == [f"work {order[1]}"]
    assert run.commit(f"work {order[1]}", done()) == ["work d"]
    assert run.commit("work d", done("last")) == []
    assert (run.ending, run.state.result.output) == ("succeeded", value("last"))


def test_a_commit_is_a_pure_function_of_the_state_and_the_outcome():
    run = Run(DIAMOND)
    before = run.state.SerializeToString(deterministic=True)

    first, second = run.txn("work a", done()), run.txn("work a", done())

    assert first.entry == second.entry
    assert len({hop.id for hop in first.state.pending} | {run.state.pending[0].id}) == 3
    assert run.state.SerializeToString(deterministic=True) == before


def test_a_failure_in_one_branch_stops_the_others():
    run = Run(DIAMOND)
    run.commit("work a", done())
    sibling = next(hop.id for hop in run.state.pending if run.label(hop) == "work c")

    txn = run.txn("work b", failed())

    assert (txn.stopped, txn.state.result.error.step) == ([sibling], "b")
    assert not txn.state.pending


def test_a_rejected_output_goes_back_to_the_executor_with_the_reason():
    run = Run({"a": step(attempts=2, checks=[{"judge": "Good."}])})

    assert run.commit("work a", Proposed(value("poor"))) == ["verify a"]
    assert service_of(run.state.pending[0]) == "verifier"
    assert run.commit("verify a", failed(output=value("poor"))) == ["work a"]
    attempt = run.state.nodes[run.state.pending[0].node].attempt
    assert (attempt.number, attempt.feedback.message, attempt.output) == (
        2,
        "it went wrong",
        value("poor"),
    )
    assert run.commit("work a", failed()) == []


def test_an_error_that_no_retry_can_mend_uses_no_more_attempts():
    assert Run({"a": step(attempts=5)}).commit("work a", failed(Code.TEMPLATE_FAILED)) == []


@pytest.mark.parametrize(
    "code", [Code.INVALID_CONFIG, Code.OUTCOME_UNKNOWN, Code.INTERNAL, Code.TEMPLATE_FAILED]
)
def test_on_fail_hides_only_failed_attempts(code):
    run = Run({"a": step(on_fail="skip")})

    run.commit("work a", failed(code))

    assert run.ending == "failed"


@pytest.mark.parametrize(
    ("a", "b", "verified"),
    [
        (done(verified=True), done(verified=True), True),
        (done(verified=True), Skipped(), True),
        (done(verified=True), done(), False),
        (done(verified=True), failed(output=value("accepted")), False),
        (Skipped(), Skipped(), False),
    ],
)
def test_verified_needs_every_step_that_ran_and_that_the_output_refers_to(a, b, verified):
    steps = {"a": step(), "b": step(on_fail="accept"), "aside": step()}
    run = Run(steps, output=["{{ steps.a }}", "{{ steps.b }}"])
    run.commit("work aside", done())
    run.commit("work a", a)

    assert run.commit("work b", b) == ["finish"]
    run.commit("finish", done())
    assert (run.ending, run.state.result.verified) == ("succeeded", verified)


def test_a_skip_runs_down_a_chain_longer_than_the_stack():
    run = Run({f"s{n}": step(*[f"s{n - 1}"][:n]) for n in range(1500)})

    assert run.commit("work s0", Skipped()) == []
    assert (run.ending, run.state.result.output) == ("succeeded", value(None))


def test_a_long_chain_carries_only_the_output_that_is_still_needed():
    steps = {
        f"s{n}": {"code": f"output = steps['s{n - 1}']" if n else "output = 1"} for n in range(100)
    }
    run = Run(steps)

    for n in range(99):
        run.commit(f"work s{n}", done("x" * 1000))

    assert list(run.state.nodes[1].run.outputs) == ["s98"]


def test_each_starts_an_item_whenever_one_ends_and_keeps_its_state_small():
    run = Run({"m": step(each="input", concurrency=2)})

    assert run.commit("enter m", Entered(value([0] * 500), 500)) == ["work m[0]", "work m[1]"]
    for n in range(1, 499):
        assert run.commit(f"work m[{n}]", done("x" * 100)) == ["work m[0]", f"work m[{n + 1}]"]
        assert run.state.ByteSize() < 2 * limits.INLINE_VALUE_BYTES
    run.commit("work m[499]", done())
    assert run.commit("work m[0]", done()) == ["gather m"]


@pytest.mark.parametrize(("functions", "pages_each"), [(1, 0), (8, 2)])
def test_journals_share_the_room_that_spares_a_short_one_any_pages(functions, pages_each):
    run, pages = Run({f"f{n}": {"function": "flows:f"} for n in range(functions)}), 0

    for hop in list(run.state.pending):
        for call in range(10):
            report = Report(done("x" * 1000), at=1.0)
            txn = routing.journal(run.state, hop.node, hop.id + bytes([call]), report, 0)
            run.state, pages = txn.state, pages + len(txn.blobs)

    assert (len(run.pending), pages) == (functions, functions * pages_each)


def test_a_very_wide_plan_runs_a_bounded_number_of_steps_at_once():
    run = Run({f"s{n}": step() for n in range(limits.MAX_PARALLEL + 50)})
    width = len(run.pending)

    assert width <= limits.MAX_PARALLEL
    assert f"work s{width}" in run.commit("work s0", done())


def test_the_next_turn_waits_for_every_call_of_the_last():
    run = Run({"a": {"prompt": "x", "tools": "*"}})

    assert run.commit("work a", Turned(value({}), ["one", "two"])) == ["call a", "call a"]
    assert [hop.tool for hop in run.state.pending] == ["one", "two"]
    assert run.commit("call a", Returned(value(1))) == ["call a"]
    assert run.commit("call a", Returned(value(2))) == ["work a"]


def test_a_revised_plan_keeps_what_was_finished_and_revisions_are_bounded():
    run = Run({"g": {"goal": "Do it"}})
    plan = Devised(run.plan({"a": step(), "b": step("a"), "slow": step()}), value("Do it"))
    run.commit("plan g", plan)
    run.commit("work g/a", done(verified=True))

    assert run.commit("work g/b", failed()) == ["work g/slow"]
    assert run.commit("work g/slow", done()) == ["plan g"]
    for _ in range(limits.MAX_REVISIONS):
        assert run.commit("plan g", plan) == ["work g/b"]
        run.commit("work g/b", failed())
    assert (run.ending, run.state.result.error.step) == ("failed", "g/b")


def test_a_new_plan_is_no_way_around_a_denial():
    run = Run({"g": {"goal": "Do it"}})
    run.commit("plan g", Devised(run.plan({"a": step()}), value("Do it")))

    assert run.commit("work g/a", failed(Code.DENIED)) == []


def test_a_subtask_s_result_must_still_pass_the_caller_s_checks():
    run = Run({"g": {"goal": "Do it", "checks": [{"regex": "x"}]}})
    run.commit("plan g", Devised(run.plan({"a": step()}), value("Do it")))

    assert run.commit("work g/a", done(verified=True)) == ["verify g"]


def test_steps_inside_subtasks_count_against_the_task_s_budget():
    run = Run({"g": {"goal": "Do it"}}, {"budget": Budget(steps=2)})

    run.commit("plan g", Devised(run.plan({"a": step(), "b": step()}), value("Do it")))

    assert run.state.result.error.code == "budget_exceeded"


@pytest.mark.parametrize(
    ("batch_id", "lanes"),
    [("", [Lane.SINGLE_NEW, Lane.SINGLE]), ("b", [Lane.BATCH_NEW, Lane.BATCH])],
)
def test_a_task_moves_to_the_lane_of_started_work_after_its_first_hop(batch_id, lanes):
    run = Run(DIAMOND, {"batch_id": batch_id})
    first = lane_of(run.state.header, run.state.pending[0])

    run.commit("work a", done())

    assert [first, lane_of(run.state.header, run.state.pending[0])] == lanes


def test_a_step_that_failed_and_was_skipped_leaves_the_result_unverified():
    run = Run({"a": step(), "b": step(on_fail="skip")}, output=["{{ steps.a }}", "{{ steps.b }}"])
    run.commit("work a", done(verified=True))
    run.commit("work b", failed())

    run.commit("finish", done())

    assert (run.ending, run.state.result.verified) == ("succeeded", False)


def test_no_retry_follows_an_attempt_that_stopped_a_side_effect_midway():
    run = Run({"a": {"prompt": "x", "tools": "*"}})
    run.commit("work a", Turned(value({}), ["read", "pay"]))
    run.state.pending[1].claim = "a worker"

    assert run.commit("call a", failed(Code.TIMEOUT)) == []
    assert run.state.result.error.code == "outcome_unknown"


@pytest.mark.parametrize(("acted", "follows"), [(False, ["plan g"]), (True, [])])
def test_a_failed_step_that_has_had_side_effects_is_not_planned_again(acted, follows):
    run = Run({"g": {"goal": "Do it"}})
    run.commit("plan g", Devised(run.plan({"m": {"each": "input", "tool": "pay"}}), value("Do it")))
    run.commit("enter g/m", Entered(value([1, 2]), 2))
    run.commit("call g/m[0]", done(), acted=acted)

    assert run.commit("call g/m[1]", failed(Code.TOOL_FAILED)) == follows


def test_a_loops_state_is_no_larger_for_having_run_many_rounds():
    run, sizes = Run({"a": step(repeat={"max": 1000, "best": "output"})}), []
    for number in range(600):
        for outcome in (Produced(Value(data=b"12345")), Repeats(number + 1.0)):
            [hop] = run.state.pending
            report = Report(outcome, at=1.0)
            run.state = routing.advance(run.state, hop, report, Flows(program_of, {})).state
        sizes.append(run.state.ByteSize())
    assert run.state.nodes[2].loop.round == 600
    assert sizes[-1] == sizes[200]
