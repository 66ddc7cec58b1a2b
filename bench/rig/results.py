"""A benchmark's command line, and the one form in which its result is printed and saved."""

import argparse
import datetime
import functools
import json
import operator
import os
import platform
import re
import statistics
import subprocess
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil
import uvloop

from bench.rig.servers import CORES
from tests.support.processes import CHECKOUT

RESULTS = CHECKOUT / "bench/results"
_STARTED = time.monotonic()
_HOLDS = {
    "at least": operator.ge,
    "at most": operator.le,
    "under": operator.lt,
    "over": operator.gt,
}


@dataclass
class Result:
    """What one benchmark found."""

    tables: dict[str, str]
    """In Markdown, by the name of their place in docs/explanation/performance.md."""
    verdicts: list[dict]
    figures: dict = field(default_factory=dict)
    """Every round's own measurements."""
    runs: list[dict] = field(default_factory=list)
    """The conditions and options, which are filled in when it is saved."""


def verdict(what, measured, relation, bound):
    """How a figure stands against its target."""
    met = _HOLDS[relation](measured, bound)
    return {"what": what, "measured": measured, "target": f"{relation} {bound:,}", "met": met}


def figure(value):
    """Three significant digits, or a whole number."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def spread(values):
    """The median, and the range if there are several."""
    median = figure(statistics.median(values))
    return f"{median} ({figure(min(values))} to {figure(max(values))})" if values[1:] else median


def median_ratio(numerators, denominators):
    return statistics.median(numerators) / statistics.median(denominators)


def table(header, rows):
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def verdict_table(verdicts):
    rows = [
        [each["what"], each["target"], figure(each["measured"]), "met" if each["met"] else "missed"]
        for each in verdicts
    ]
    return table(["Measure", "Target", "Measured", "Verdict"], rows)


def flags(doc, **sizes):
    """A parser with a flag for each `name=(default, help)`, and --out."""
    parser = argparse.ArgumentParser(
        description=doc.splitlines()[0], formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    for name, (default, meaning) in sizes.items():
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, type=type(default), default=default, help=meaning)
    parser.add_argument("--out", type=Path, default=RESULTS, help="the folder of results")
    return parser


def run(name, measure, parser):
    """Print and save `await measure(options)`. A miss is a result; a wrong output is an error."""
    options = parser.parse_args()
    progress(f"{name}: starting, at a load of {_conditions()['load_before']}")
    result = uvloop.run(measure(options))
    progress(f"{name}: saved in {save(name, result, options)}")
    verdicts = [verdict_table(result.verdicts)] if result.verdicts else []
    print(*result.tables.values(), *verdicts, sep="\n\n", end="\n\n")


def save(name, result, options):
    """Gives the file, which is whole even if the run is interrupted."""
    saved = asdict(result) | {"runs": [_this_run(options)]}
    options.out.mkdir(parents=True, exist_ok=True)
    draft = options.out / f"{name}.tmp"
    draft.write_text(json.dumps(saved, indent=1) + "\n")
    return draft.replace(draft.with_suffix(".json"))


def load(name, folder):
    """The saved result, if there is one."""
    file = folder / f"{name}.json"
    return Result(**json.loads(file.read_text())) if file.exists() else None


def _this_run(options):
    chosen = {key: value for key, value in vars(options).items() if key != "out"}
    return {"conditions": _conditions(), "options": chosen}


def progress(text):
    minutes, seconds = divmod(round(time.monotonic() - _STARTED), 60)
    print(f"{minutes:2}:{seconds:02} {text}", file=sys.stderr, flush=True)


@functools.cache
def _conditions():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    edited = _git("status", "--porcelain", "services")
    return {
        "date": datetime.datetime.now(datetime.UTC).date().isoformat(),
        "commit": _git("rev-parse", "--short", "HEAD") + (", edited" if edited else ""),
        "processor": model[1] if model else platform.machine(),
        "cores": CORES,
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "python": platform.python_version(),
        "load_before": round(os.getloadavg()[0], 1),
    }


def _git(*arguments):
    command = ["git", "--no-optional-locks", *arguments]
    return subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True).stdout.strip()
