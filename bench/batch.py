"""Whether a batch's cost for each row, and its memory, stay flat as it grows.

Each size gets a new `baton up`, on SQLite, and a `baton run` of one no-op tool step for each row.
It reads /proc, so it needs Linux.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.waiting import block_until, free_port

_TOOL = '''
import baton

@baton.tool(side_effects=False)
async def echo(value: int) -> int:
    """Give the value back."""
    return value
'''
_WORKFLOW = {"steps": {"echo": {"tool": "noop.echo", "args": {"value": "{{ input.x }}"}}}}
_BATON = (sys.executable, "-m", "baton")
_MOST_GROWTH = 1.3
_START_S = 300


def measure(rows: int, folder: Path) -> dict[str, float]:
    address = f"127.0.0.1:{free_port()}"
    settings = {"gateway": {"grpc": address, "http": "127.0.0.1:0"}, "tools": {"python": ["noop"]}}
    (folder / "baton.yaml").write_text(json.dumps(settings))
    (folder / "noop.py").write_text(_TOOL)
    (folder / "work.yaml").write_text(json.dumps(_WORKFLOW))
    with (folder / "rows.jsonl").open("w") as file:
        file.writelines(f'{{"x": {number}}}\n' for number in range(rows))

    with subprocess.Popen([*_BATON, "up"], cwd=folder) as services:
        try:
            block_until((folder / ".baton/gateway.address").exists, _START_S)
            broker = int((folder / ".baton/nats/server.lock").read_text())
            idle_s = _cpu_s(services.pid), _cpu_s(broker)
            figures = _run_client(rows, address, folder)
            return figures | {
                "services CPU ms/row": (_cpu_s(services.pid) - idle_s[0]) * 1e3 / rows,
                "NATS CPU ms/row": (_cpu_s(broker) - idle_s[1]) * 1e3 / rows,
                "services peak MiB": _peak_mib(services.pid),
                "NATS peak MiB": _peak_mib(broker),
            }
        finally:
            services.send_signal(signal.SIGTERM)


def _run_client(rows: int, address: str, folder: Path) -> dict[str, float]:
    command = [*_BATON, "run", "-w", "work.yaml", "-i", "rows.jsonl", "--server", address]
    began, first_s, seen = time.monotonic(), 0.0, 0
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as client:
        assert client.stdout is not None
        for line in client.stdout:
            first_s = first_s or time.monotonic() - began
            if json.loads(line)["output"] != seen:
                raise SystemExit(f"row {seen} is wrong: {line!r}")
            seen += 1
        _, status, usage = os.wait4(client.pid, 0)
    if status or seen != rows:
        raise SystemExit(f"the run gave {seen} of {rows} results")
    return {
        "first result s": first_s,
        "wall ms/row": (time.monotonic() - began) * 1e3 / rows,
        "client CPU ms/row": (usage.ru_utime + usage.ru_stime) * 1e3 / rows,
        "client peak MiB": usage.ru_maxrss / 1024,
    }


def _cpu_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs=2, default=(20_000, 200_000))
    sizes = parser.parse_args().rows
    runs = []
    for rows in sizes:
        with tempfile.TemporaryDirectory() as folder:
            runs.append(measure(rows, Path(folder)))
        print(f"{rows:,} rows: {runs[-1]}", file=sys.stderr, flush=True)
    small, large = runs
    print(f"{'rows':22}{sizes[0]:>10,}{sizes[1]:>10,}{'ratio':>8}")
    for name in small:
        ratio = large[name] / small[name]
        over = f"  over {_MOST_GROWTH}" if ratio > _MOST_GROWTH else ""
        print(f"{name:22}{small[name]:>10.2f}{large[name]:>10.2f}{ratio:>8.2f}{over}")


if __name__ == "__main__":
    main()
