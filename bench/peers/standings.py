"""Tables and verdicts from a race.

`heats` maps each contestant's key to its rounds, and a round maps each workload to its figures.
"""

import statistics
from typing import NamedTuple

from bench.peers.contestants import BATONS, CONTESTANTS, PEERS
from bench.peers.workloads import WORKLOADS
from bench.rig.results import figure, spread, table, verdict

NAMES = {each.key: each.name for each in CONTESTANTS}
COLUMNS = {
    "per_s": "Tasks/s",
    "cpu_ms": "CPU-ms a task",
    "latency_ms": "A lone task, ms",
    "peak_mb": "Peak memory, MB",
}
_PEERS = tuple(each.key for each in PEERS)
_TOOLS = {"baton": "default tools", "baton-repeatable": "tools safe to repeat"}
_MEASURES = {"per_s": "throughput", "cpu_ms": "CPU", "latency_ms": "latency"}


class Target(NamedTuple):
    """A bound on the ratio of Baton's figure to the best of its rivals'."""

    baton: str
    column: str
    rivals: tuple[str, ...]
    relation: str
    bound: float


TARGETS = (
    Target("baton-repeatable", "per_s", ("restate",), "over", 1),
    Target("baton", "per_s", ("langgraph", "dbos", "temporal", "celery"), "at least", 4),
    *(Target(baton, "cpu_ms", ("loop",), "at most", 3) for baton in _TOOLS),
    *(Target(baton, "latency_ms", _PEERS, "under", 1) for baton in _TOOLS),
)


def values_of(rounds, workload, column):
    return [each[workload][column] for each in rounds if workload in each]


def medians(heats, workload, column):
    return {
        key: statistics.median(values)
        for key, rounds in heats.items()
        if (values := values_of(rounds, workload, column))
    }


def verdicts(heats):
    """Each needs all of its rivals, so a partial race cannot meet a target by leaving one out."""
    for baton, column, rivals, relation, bound in TARGETS:
        for workload in WORKLOADS:
            found = medians(heats, workload, column)
            if found.keys() >= {baton, *rivals}:
                rival = (max if column == "per_s" else min)(rivals, key=found.get)
                whose = "the bare loop" if rival == "loop" else NAMES[rival]
                best = f", the best of {len(rivals)}" if rivals[1:] else ""
                what = f"{workload.capitalize()}, {_TOOLS[baton]}: {_MEASURES[column]}"
                ratio = found[baton] / found[rival]
                yield verdict(f"{what} over that of {whose}{best}", ratio, relation, bound)


def tables(heats):
    raced = [workload for workload in WORKLOADS if medians(heats, workload, "per_s")]
    found = {workload: _workload_table(heats, workload) for workload in raced}
    return found | {"profile": _profile(heats, raced[0]), "headline": _headline(heats, raced)}


def _workload_table(heats, workload):
    rows = [
        [NAMES[key], *(spread(values_of(rounds, workload, column)) for column in COLUMNS)]
        for key, rounds in heats.items()
    ]
    return table([workload.capitalize(), *COLUMNS.values()], rows)


def _headline(heats, workloads):
    """The medians that the README gives."""
    header = [f"{workload.capitalize()}, tasks/s" for workload in workloads]
    columns = [medians(heats, workload, "per_s") for workload in workloads]
    columns.append(medians(heats, workloads[0], "latency_ms"))
    shown = [key for key in (*_TOOLS, "baton-read-only", "baton-python", *_PEERS) if key in heats]
    rows = [[NAMES[key], *(figure(column[key]) for column in columns)] for key in shown]
    return table(["", *header, f"A lone {workloads[0]}, ms"], rows)


def _profile(heats, workload):
    """Where Baton's CPU time goes."""
    profiles = {
        each.name: values_of(heats[each.key], workload, "cpu_ms_by_part")
        for each in BATONS
        if each.key in heats
    }
    parts = sorted({part for rounds in profiles.values() for each in rounds for part in each})
    rows = [
        [name, *(figure(statistics.median(each.get(part, 0) for each in rounds)) for part in parts)]
        for name, rounds in profiles.items()
    ]
    header = ["client" if part.startswith("python") else part for part in parts]
    return table([f"{workload.capitalize()}, CPU-ms a task", *header], rows)
