"""Tables and verdicts from the rows of a race.

A row is {name, modes, durability, rounds}, and each round maps the names in COLUMNS to figures.
"""

import statistics

from bench.peers.contestants import BATON, CELERY, FLOOR, MODES
from bench.peers.workloads import WORKLOADS
from bench.rig.results import figure, spread, table, verdict

COLUMNS = {
    "chain_per_s": "Chain, tasks/s",
    "diamond_per_s": "Diamond, tasks/s",
    "chain_cpu_ms": "Chain, CPU-ms a task",
    "diamond_cpu_ms": "Diamond, CPU-ms a task",
    "latency_ms": "Idle latency, ms",
    "peak_mb": "Peak memory, MB",
}
ENGINES = ("DBOS", "LangGraph", "Temporal")
_THROUGHPUT_TARGETS = (
    ("defaults", ENGINES, 5),
    ("defaults", (CELERY,), 2.5),
    ("fsync", ENGINES, 1.5),
)
_FLOOR_TARGET = 4


def values_of(row, column):
    return [each[column] for each in row["rounds"] if column in each]


def medians(rows, mode, column):
    """By contestant."""
    return {
        row["name"]: statistics.median(values)
        for row in rows
        if mode in row["modes"] and (values := values_of(row, column))
    }


def mode_table(rows, mode):
    lines = [
        [row["name"], row["durability"], *(_cell(row, column) for column in COLUMNS)]
        for row in rows
        if mode in row["modes"]
    ]
    return "\n\n".join([table(["", "Durability", *COLUMNS.values()], lines), *_leads(rows, mode)])


def _cell(row, column):
    values = values_of(row, column)
    return spread(values) if values else ""


def _leads(rows, mode):
    for workload in WORKLOADS:
        rates = medians(rows, mode, f"{workload}_per_s")
        peers = [name for name in (CELERY, *ENGINES) if name in rates]
        if BATON in rates and peers:
            leads = ", ".join(
                f"{figure(rates[BATON] / rates[name])} times {name}'s" for name in peers
            )
            yield f"On the {workload}, Baton's throughput is {leads}."


def profile_table(row):
    """Where the CPU time of one contestant's chain goes."""
    profiles = values_of(row, "chain_cpu_ms_by_part")
    parts = sorted({part for profile in profiles for part in profile})
    lines = [
        [
            "client" if part.startswith("python") else part,
            spread([p.get(part, 0) for p in profiles]),
        ]
        for part in parts
    ]
    return table(["Processes", COLUMNS["chain_cpu_ms"]], lines)


def verdicts(rows):
    """Each needs all of its rivals, so a partial race cannot meet a target by leaving one out."""

    def ratio(mode, column, rivals, best):
        found = medians(rows, mode, column)
        if found.keys() >= {BATON, *rivals}:
            rival = best(rivals, key=found.get)
            yield rival, found[BATON] / found[rival]

    for mode, rivals, bound in _THROUGHPUT_TARGETS:
        for workload in WORKLOADS:
            for rival, times in ratio(mode, f"{workload}_per_s", rivals, max):
                whose = f"the best engine's ({rival})" if rivals == ENGINES else f"{rival}'s"
                what = f"{workload.capitalize()} throughput over {whose}, {mode}"
                yield verdict(what, times, "at least", bound)
    for _, times in ratio("defaults", "chain_cpu_ms", (FLOOR,), min):
        yield verdict("Chain CPU over the floor's, defaults", times, "at most", _FLOOR_TARGET)
    for mode in MODES:
        for rival, times in ratio(mode, "latency_ms", (CELERY, *ENGINES), min):
            yield verdict(f"Idle latency over the best peer's ({rival}), {mode}", times, "under", 1)
