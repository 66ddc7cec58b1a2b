"""Baton beside Restate, Celery, DBOS, LangGraph, Temporal and a bare JetStream loop.

Every heat starts one contestant on empty stores, with nothing else running. A round is one heat
of each, and alternate rounds run in reverse, so that a machine that drifts favours nobody.
Figures compare only within one run, so a race that leaves anything out is never published.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from bench.peers import standings
from bench.peers.contestants import CONTESTANTS
from bench.peers.heat import heat
from bench.peers.workloads import WORKLOADS
from bench.rig import results, servers
from tests.support.nats import nats_program

_PACKAGES = (
    "restate-sdk",
    "celery",
    "dbos",
    "langgraph",
    "langgraph-checkpoint-postgres",
    "temporalio",
)


async def race(options):
    chosen = [each for each in CONTESTANTS if each.key in options.only]
    whole = len(chosen) == len(CONTESTANTS) and set(options.workloads) == set(WORKLOADS)
    if not whole and options.out == results.RESULTS:
        options.out = Path(tempfile.mkdtemp(prefix="baton-trial-"))
    software, heats = versions(), {each.key: [] for each in chosen}
    for number in range(options.rounds):
        for contestant in reversed(chosen) if number % 2 else chosen:
            results.progress(f"round {number + 1}: {contestant.name}")
            heats[contestant.key].append(await heat(contestant, options))
    tables = standings.tables(heats) | {"versions": software}
    return results.Result(tables, list(standings.verdicts(heats)), heats)


def versions():
    lock = Path(__file__).with_name("requirements.lock").read_text()
    found = {name: re.search(rf"^{name}==(\S+)", lock, re.MULTILINE)[1] for name in _PACKAGES}
    programs = {
        "NATS": nats_program(),
        "PostgreSQL": servers.postgres_programs() / "postgres",
        "Redis": servers.PEER_SERVERS / "redis-server",
        "Restate server": servers.restate_program(),
        "Temporal server": servers.PEER_SERVERS / "temporal",
    }
    for name, program in programs.items():
        said = subprocess.check_output([program, "--version"], text=True)
        # Temporal's command gives its own version before its server's.
        found[name] = re.search(r"\d+(\.\d+)+", said.rpartition("(Server")[2])[0]
    return ", ".join(f"{name} {version}" for name, version in found.items()) + "."


def leave_the_network():
    """Start again with loopback alone: Restate calls GitHub even with its telemetry off."""
    if {name for name, link in psutil.net_if_stats().items() if link.isup} == {"lo"}:
        return
    as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    script = 'ip link set lo up && exec "$@"'
    os.execvp("unshare", ["unshare", "--net", *as_user, "sh", "-c", script, "-", *sys.orig_argv])


def main():
    parser = results.flags(
        __doc__,
        rounds=(3, "heats of each contestant"),
        seconds=(
            8.0,
            "about how long a timed run is. Much less would time a batch's start and end",
        ),
        latency_tasks=(15, "run one at a time, for each workload in each heat"),
        processes=(servers.CORES, "that run the steps, for Baton and for each peer"),
        lanes=(0, "tasks under way in each process of a peer; 0 is the best found for it"),
    )
    keys = [contestant.key for contestant in CONTESTANTS]
    parser.add_argument("--only", nargs="+", choices=keys, default=keys, help="contestants")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    leave_the_network()
    results.run("peers", race, parser)


if __name__ == "__main__":
    main()
