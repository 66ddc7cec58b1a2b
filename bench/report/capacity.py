"""What a fleet of GPUs needs of the platform, worked out from the cost of one model call."""

import math
import statistics

from baton.config.settings import WorkerSettings
from baton.core import limits
from bench.rig.results import figure, table
from bench.targets.costs import SERVICES

ASSUMPTIONS = {
    "gpus": (1000, "in the fleet"),
    "calls_per_gpu_s": (10.0, "model calls that one GPU finishes each second"),
    "call_s": (10.0, "how long a model call takes"),
    "load": (0.6, "the share of a core that a process is planned to use"),
}
_COPIES = 3
_DAY_S = 24 * 60 * 60


def tables(rounds, fleet):
    """`rounds` is what bench-costs saved, and `fleet` has the keys of ASSUMPTIONS as attributes."""
    costs = {name: statistics.median(values) for name, values in rounds.items()}
    calls_per_s = fleet.gpus * fleet.calls_per_gpu_s
    premise = (
        f"Assumed: {fleet.gpus:,} GPUs that each finish {fleet.calls_per_gpu_s:g} calls a second, "
        f"calls of {fleet.call_s:g} s, and cores planned to {fleet.load:.0%}. That is "
        f"{figure(calls_per_s)} calls a second, and {figure(calls_per_s * fleet.call_s)} in flight."
    )
    return {
        "capacity": f"{premise}\n\n{_needs(costs, calls_per_s, fleet)}",
        "ceilings": _ceilings(costs, calls_per_s, fleet),
    }


def _needs(costs, calls_per_s, fleet):
    def cores(part):
        return max(math.ceil(calls_per_s * costs[part] / 1000 / fleet.load), 1)

    needs = {service: f"{cores(service)} replicas of one core" for service in SERVICES}
    slots = calls_per_s * fleet.call_s / cores("executor") / (1 - limits.SINGLE_TASK_SHARE)
    if slots > WorkerSettings().slots:
        needs["executor"] += f", each with `workers.slots` of at least {math.ceil(slots):,}"
    partitions = cores("nats-server")
    needs["NATS"] = (
        f"{partitions} partitions; {_COPIES * partitions} cores for {_COPIES} copies, such as "
        f"{max(partitions, _COPIES)} servers of {min(partitions, _COPIES)}; "
        f"{figure(calls_per_s * costs['appends'] / partitions)} appends a second to each partition"
    )
    needs["PostgreSQL"] = (
        f"{cores('postgres')} cores; {figure(calls_per_s * costs['wal_bytes'] / 1e6)} MB of log a "
        f"second; {figure(calls_per_s * costs['sql_bytes'] * _DAY_S / 1e12)} TB for each day kept"
    )
    return table(["Part", "Needs"], needs.items())


def _ceilings(costs, calls_per_s, fleet):
    """The parts that more replicas do not widen, narrowest first."""
    serial_ms = {
        ("One partition's leader", "partitions"): costs["nats-server"],
        ("Releasing one batch's rows", "batches at once"): costs["gateway"],
        ("Recording one batch's rows", "batches at once"): costs["recorder"] + costs["postgres"],
    }
    rows = []
    for (part, unit), cost_ms in sorted(serial_ms.items(), key=lambda item: -item[1]):
        most = 1000 * fleet.load / cost_ms
        gpus = figure(most / fleet.calls_per_gpu_s)
        rows.append([part, figure(most), gpus, f"{math.ceil(calls_per_s / most)} {unit}"])
    header = ["Serial part, first to saturate first", "Calls/s", "GPUs", "The fleet needs"]
    return table(header, rows)
