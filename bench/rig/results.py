"""A benchmark's command line, and the one form in which its result is printed and saved."""

import argparse
import datetime
import json
import operator
import os
import platform
import re
import statistics
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil
import uvloop

from bench.rig.servers import CORES
from tests.support.processes import CHECKOUT

RESULTS = CHECKOUT / "bench/results"
_HOLDS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass
class Result:
    """What one benchmark found."""

    tables: dict[str, str]
    """In Markdown, by the name of their place in docs/performance.md."""
    verdicts: list[dict]
    figures: dict = field(default_factory=dict)
    """Every round's own measurements."""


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
    parser.add_argument("--out", type=Path, default=RESULTS, help="the folder for the result")
    return parser


def run(name, measure, parser):
    """Print and save `await measure(options)`. A miss is a result; a wrong output is an error."""
    options, conditions = parser.parse_args(), _conditions()
    result = uvloop.run(measure(options))
    verdicts = [verdict_table(result.verdicts)] if result.verdicts else []
    print(*result.tables.values(), *verdicts, sep="\n\n", end="\n\n")
    chosen = {key: value for key, value in vars(options).items() if key != "out"}
    saved = {"conditions": conditions, "options": chosen, **asdict(result)}
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / f"{name}.json").write_text(json.dumps(saved, indent=1) + "\n")


def progress(text):
    print(text, file=sys.stderr, flush=True)


def _conditions():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    describe = ["git", "describe", "--always", "--dirty"]
    commit = subprocess.run(describe, cwd=CHECKOUT, capture_output=True, text=True).stdout
    return {
        "date": datetime.datetime.now(datetime.UTC).date().isoformat(),
        "commit": commit.strip(),
        "processor": model[1] if model else platform.machine(),
        "cores": CORES,
        "memory_gb": round(psutil.virtual_memory().total / 2**30),
        "python": platform.python_version(),
        "load_before": round(os.getloadavg()[0], 1),
    }
