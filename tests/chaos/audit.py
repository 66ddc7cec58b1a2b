"""Judging a run from outside: by the database's rows and the tools' own book."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field, fields

import sqlalchemy as sa

from baton.records.tables.tasks import tasks, trails
from baton.records.trail_rows import unpack
from baton.v1.task_pb2 import TASK_STATE_SUCCEEDED
from tests.chaos.work import is_function, is_goal, is_nested


@dataclass
class Findings:
    """The ids of the tasks that broke each promise."""

    tasks_lost: list = field(default_factory=list)
    tasks_failed: list = field(default_factory=list)
    results_doubled: list = field(default_factory=list)
    mixed_histories: list = field(default_factory=list)
    blind_repeats: list = field(default_factory=list)

    def by_name(self):
        return {each.name.replace("_", " "): getattr(self, each.name) for each in fields(self)}


async def audit(database, numbers, first_seen, book, approvals):
    """Findings on the tasks with those numbers, and the model calls that they committed.

    `first_seen` is each task's (run, output) when it was first found ended. `approvals` counts how
    often a person had a task's payment made again.
    """
    rows, events = await _read(database)
    effects = defaultdict(list)
    for entry in book:
        effects[entry["task"]].append(entry)
    findings = Findings()
    for task_id in map(str, numbers):
        row = rows.get(task_id)
        if row is None or row.ended_at_s is None:
            findings.tasks_lost.append(task_id)
            continue
        endings = sum(event.HasField("ended") for event in events[row.run])
        if endings > 1 or first_seen.get(task_id) not in (None, (row.run, row.output_json)):
            findings.results_doubled.append(task_id)
        if row.state != TASK_STATE_SUCCEEDED:
            findings.tasks_failed.append(f"{task_id}: {row.error_message}")
        elif not _one_history(row, events[row.run], effects[task_id]):
            findings.mixed_histories.append(task_id)
        if _repeated_blindly(effects[task_id], approvals[task_id]):
            findings.blind_repeats.append(task_id)
    recorded = {row.run for row in rows.values()}
    # A refused resubmission may leave its `submitted` event, and nothing more.
    findings.results_doubled += [run for run in set(events) - recorded if len(events[run]) > 1]
    return findings, sum(row.model_calls for row in rows.values())


async def _read(database):
    events = defaultdict(list)
    async with database.connect() as connection:
        rows = {row.task_id: row for row in await connection.execute(sa.select(tasks))}
        for row in await connection.execute(sa.select(trails).order_by(trails.c.first)):
            # Rows may overlap. If they disagree, both versions are kept, and count as mixed.
            known = events[row.run]
            known += [e for e in unpack(row.events) if known[e.number - 1 : e.number] != [e]]
    return rows, events


def _one_history(row, events, effects):
    if [event.number for event in events] != list(range(1, len(events) + 1)):
        return False
    ends = [event for event in events if event.HasField("step_ended")]
    steps = {event.step: json.loads(event.value_json) for event in ends}
    if len(steps) < len(ends) or not events[-1].HasField("ended"):
        return False
    if is_goal(int(row.task_id)):
        [plan] = [json.loads(event.value_json) for event in events if event.HasField("planned")]
        return set(steps) - {""} == set(plan["steps"])
    if is_nested(int(row.task_id)) and not _nests_properly(steps):
        return False
    if is_function(int(row.task_id)) and not (steps := _calls_of_function(steps, events)):
        return False
    seen = {(entry["tool"], entry["value"]) for entry in effects}
    return (
        json.loads(row.output_json) == {name: steps[name] for name in ("seed", "pay", "notify")}
        and all(steps[side].startswith(f"{steps['seed']} {side} #") for side in ("left", "right"))
        and (steps["pay"], steps["notify"]) == (steps["left"], steps["right"])
        and seen == {("pay", steps["left"]), ("notify", steps["right"])}
    )


def _calls_of_function(steps, events):
    """Their outputs, by the names that the YAML has for them. None unless each was made once."""
    names = {"seed": "seed", "left": "left", "pay": "pay", "tool": "notify"}
    calls = [
        (names[path.removeprefix("errand/").partition(":")[0]], output)
        for path, output in steps.items()
        if path != "errand"
    ]
    asked = (event.model_called for event in events)
    calls += [("right", each.reply.content) for each in asked if each.purpose == "client"]
    is_whole = sorted(name for name, _ in calls) == sorted([*names.values(), "right"])
    return dict(calls) if is_whole else None


def _nests_properly(steps):
    """Whether two rounds ran, the second on the first, and each step gave what was inside it."""
    sources = {
        "left": "left@1",
        "left@0": "left@0/draft",
        "left@1": "left@1/draft",
        "pay": "pay/call",
        "notify": "notify/call",
    }
    return (
        set(steps) == {"seed", "right", *sources, *sources.values()}
        and all(steps[outer] == steps[inner] for outer, inner in sources.items())
        and steps["left@1"].startswith(f"{steps['left@0']} left #")
    )


def _repeated_blindly(effects, approvals):
    calls = Counter(entry["tool"] for entry in effects)
    keys = {(entry["tool"], entry["key"]) for entry in effects}
    return calls["pay"] > 1 + approvals or len(keys) > len(calls)
