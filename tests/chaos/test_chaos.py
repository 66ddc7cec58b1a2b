import json
from collections import Counter

import pytest
import sqlalchemy as sa

from baton.records.database import open_database
from baton.records.tables.tasks import tasks, trails
from baton.records.trail_rows import unpack
from tests.chaos import work
from tests.chaos.audit import Findings, _calls_of_function, _nests_properly, audit
from tests.chaos.bank import read_book
from tests.chaos.run import Trial, run

FAULTS = (
    "executor frozen",
    "NATS leader of ledgers killed",
    "executor killed, database and model away",
    "NATS cluster killed",
)


@pytest.mark.timeout(1200)
async def test_nothing_is_lost_or_doubled_in_a_short_chaos_run(tmp_path, postgres_url):
    trial = Trial(200, FAULTS, replicated=("executor",), ack_wait_s=4, outage_s=5)
    report = await run(trial, tmp_path, postgres_url)
    assert report.findings == Findings()
    assert not any(report.left_in_nats.values())
    assert tuple(report.recovery_s) == FAULTS


async def test_the_audit_finds_each_kind_of_harm(start_stack, tmp_path):
    stack = await start_stack(work.fickle_model(), tools=work.TOOLS)
    path = tmp_path / "book.jsonl"
    for number in range(4):
        await stack.client.wait(await work.submit(stack.client, number, path))
    called = await stack.events("3")
    await stack.stop()  # The recorder catches up on its way out.
    book = read_book(path)
    book += [entry for entry in book if (entry["task"], entry["tool"]) == ("1", "pay")]
    async with open_database(stack.settings) as database:
        async with database.begin() as connection:
            other = json.dumps({"seed": "another", "pay": "", "notify": ""})
            await connection.execute(
                sa.update(tasks).where(tasks.c.task_id == "2").values(output_json=other)
            )
            run_0 = sa.select(tasks.c.run).where(tasks.c.task_id == "0").scalar_subquery()
            packed = await connection.scalars(
                sa.select(trails.c.events).where(trails.c.run == run_0)
            )
            ends = [
                event for rows in packed for event in unpack(rows) if event.HasField("step_ended")
            ]
        findings, _ = await audit(database, range(5), {"3": ("another run", "")}, book, Counter())
    assert findings == Findings(
        blind_repeats=["1"], mixed_histories=["2"], results_doubled=["3"], tasks_lost=["4"]
    )
    nested = {event.step: json.loads(event.value_json) for event in ends}
    lost_round = dict.fromkeys(("left@0", "left@0/draft"), "another")
    for harm in (lost_round, {"left@2": ""}, {"pay/call": "another"}):
        assert not _nests_properly(nested | harm)
    made = {e.step: json.loads(e.value_json) for e in called if e.HasField("step_ended")}
    assert _calls_of_function(made, called)
    assert not _calls_of_function(made | {"errand/seed:5": "drawn again"}, called)
    assert not _calls_of_function(made, 2 * called)
