"""Does a `python` check pass right programs and fail wrong ones? Takes HumanEval as JSON lines."""

import argparse
import asyncio
import json
import sys
import time
from pathlib import Path

from baton.sandbox import Sandbox

CHECK = """
exec(input["prompt"] + output)
exec(input["test"])
check(globals()[input["entry_point"]])
"""

# What becomes of each canonical solution, and whether the check should pass it.
VARIANTS = {
    "canonical": (lambda solution: solution, True),
    "returns nothing": (lambda solution: "    return None\n" + solution, False),
    "syntax error": (lambda solution: solution + "\n)", False),
    "calls exit(0)": (lambda solution: "    exit(0)\n" + solution, False),
    "calls os._exit(0)": (lambda solution: "    import os; os._exit(0)\n" + solution, False),
}


async def measure(problems: list[dict[str, str]]) -> bool:
    sandbox = Sandbox()
    await sandbox.run("", {})  # The self-test is paid once, so it is not timed.
    as_expected = True
    for name, (alter, should_pass) in VARIANTS.items():
        cases = [{"input": p, "output": alter(p["canonical_solution"])} for p in problems]
        started = time.perf_counter()
        runs = await asyncio.gather(*(sandbox.run(CHECK, case) for case in cases))
        rate = len(runs) / (time.perf_counter() - started)
        passed = [run.error is None for run in runs]
        print(f"{name:<18} {sum(passed):>3} of {len(runs)} pass   {rate:.0f} checks/s")
        for problem, run, did_pass in zip(problems, runs, passed, strict=True):
            if did_pass != should_pass:
                as_expected = False
                print(f"  {problem['entry_point']}: {run.error or 'passed'}")
    return as_expected


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    lines = parser.parse_args().path.read_text().splitlines()
    sys.exit(0 if asyncio.run(measure([json.loads(line) for line in lines if line])) else 1)
