"""Baton, a bare JetStream loop, Celery, DBOS, LangGraph and Temporal, side by side.

Every heat starts one contestant on empty stores, with nothing else running. A round is one heat
of each, and alternate rounds run in reverse, so that a machine that drifts favours nobody.
"""

import asyncio
import itertools
import re
import statistics
import subprocess
from pathlib import Path

from bench.peers import standings
from bench.peers.contestants import BATON, CONTESTANTS, MODES
from bench.rig import results, servers
from bench.rig.meter import metered, peak_mb
from tests.support.nats import nats_program

_WARM_UP_SHARE = 0.25
_PACKAGES = ("celery", "dbos", "langgraph", "langgraph-checkpoint-postgres", "temporalio")


async def heat(contestant, setup, options):
    """One round's figures for one setup."""
    figures, tasks = {}, options.tasks * contestant.scale
    firsts = itertools.count(step=max(tasks, options.latency_tasks))

    async def throughput(workload, count):
        share = max(int(count) // len(drivers), 1)
        orders = (driver.ask("throughput", workload, next(firsts), share) for driver in drivers)
        async with metered() as reading:
            starts, ends = zip(*await asyncio.gather(*orders), strict=True)
        done = share * len(drivers)
        by_part = {part: ms / done for part, ms in reading.cpu_ms.items()}
        return {
            f"{workload}_per_s": done / (max(ends) - min(starts)),
            f"{workload}_cpu_ms": sum(by_part.values()),
            f"{workload}_cpu_ms_by_part": by_part,
        }

    async with contestant.start(options, **setup.settings) as drivers:
        for workload in contestant.workloads:
            await throughput(workload, tasks * _WARM_UP_SHARE)
            figures |= await throughput(workload, tasks)
        times_ms = await drivers[0].ask("latency", "chain", next(firsts), options.latency_tasks)
        return figures | {"latency_ms": statistics.median(times_ms), "peak_mb": peak_mb().total()}


async def race(options):
    entries = [
        (contestant, setup, [])
        for contestant in CONTESTANTS
        for setup in contestant.setups
        if contestant.name.lower() in options.only and set(setup.modes) & set(options.modes)
    ]
    for number in range(options.rounds):
        for contestant, setup, rounds in reversed(entries) if number % 2 else entries:
            rounds.append(await heat(contestant, setup, options))
            rate = results.figure(rounds[-1]["chain_per_s"])
            results.progress(f"round {number + 1}: {contestant.name}, {setup.modes[0]}: {rate}/s")
    return [
        {"name": each.name, "modes": setup.modes, "durability": setup.durability, "rounds": rounds}
        for each, setup, rounds in entries
    ]


def versions():
    lock = Path(__file__).with_name("requirements.lock").read_text()
    found = {name: re.search(rf"^{name}==(\S+)", lock, re.MULTILINE)[1] for name in _PACKAGES}
    programs = {
        "NATS": nats_program(servers.NATS_SUITE),
        "PostgreSQL": servers.postgres_programs() / "postgres",
        "Redis": servers.PEER_SERVERS / "redis-server",
        "Temporal server": servers.PEER_SERVERS / "temporal",
    }
    for name, program in programs.items():
        said = subprocess.check_output([program, "--version"], text=True)
        # Temporal's command gives its own version before its server's.
        found[name] = re.search(r"\d+(\.\d+)+", said.rpartition("(Server")[2])[0]
    return ", ".join(f"{name} {version}" for name, version in found.items()) + "."


async def measure(options):
    tables = {"versions": versions()}
    rows = await race(options)
    for mode in options.modes:
        tables[mode] = f"### {MODES[mode]}\n\n{standings.mode_table(rows, mode)}"
    if rows and rows[0]["name"] == BATON:
        tables["profile"] = standings.profile_table(rows[0])
    return results.Result(tables, list(standings.verdicts(rows)), {"rows": rows})


def main():
    parser = results.flags(
        __doc__,
        rounds=(3, "heats of each contestant in each mode"),
        tasks=(160, "in a timed run; Celery runs 2 times as many, Baton and the floor 10"),
        latency_tasks=(25, "run one at a time in each heat"),
        processes=(servers.CORES, "worker processes of each peer"),
    )
    names = [contestant.name.lower() for contestant in CONTESTANTS]
    parser.add_argument("--only", nargs="+", choices=names, default=names, help="contestants")
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES), help="durability")
    parser.add_argument(
        "--baton",
        nargs="+",
        metavar="SERVICES",
        default=["gateway recorder", *["executor"] * servers.CORES],
        help="the services in each of Baton's processes",
    )
    results.run("peers", measure, parser)


if __name__ == "__main__":
    main()
