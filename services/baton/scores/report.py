"""What a run's scores say of it, with what went wrong and what it cost."""

import re

import numpy as np

from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.scores.run import Column, Numbers, Results, Run
from baton.scores.statistics import RowScores, estimate, pass_rates


def report(
    results: Results, *, by: str | None = None, encoding: str | None = None
) -> dict[str, Json]:
    """What `baton report --json` gives, for a results file or for result rows.

    `by` is a field to split the scores by, such as "input.topic".

    Under `scores.NAME` are `mean`, `low`, `high`, `scored`, `nulls` and `why_null`, and for scores
    of 0 or 1 the lists `pass_any` and `pass_all`, from k = 1. Beside `scores` are `rows`, `tasks`,
    `trials`, `states`, `verified`, `causes`, `usage`, `per_task`, `reusing` (how many tasks reused
    calls), `duration_s`, `by` and `groups`. Costs and durations leave out tasks that reused calls.
    """
    return report_of(Run.of(results, by, encoding))


def report_of(run: Run) -> dict[str, Json]:
    rows = run.rows().of_tasks
    scores = {name: run.score(name) for name in run.score_names}
    whole, spending = _section(rows, scores), run.spending()
    for name, summary in whole["scores"].items():
        summary["why_null"] = run.why_null.get(name)
    return whole | {
        "trials": int(np.bincount(rows).max(initial=0)),
        "states": dict(run.states.most_common()),
        "verified": run.verified,
        "causes": [
            {"code": code, "step": step, "tasks": tasks, "example": run.examples[code, step]}
            for (code, step), tasks in run.causes.most_common()
        ],
        "usage": {name: n if name == "cost" else int(n) for name, n in run.usage.items()},
        "per_task": {name: _mean(spending[name]) for name in ("tokens", "cost")},
        "reusing": int(np.isnan(spending["tokens"]).sum()),
        "duration_s": _spread(spending["duration_s"]),
        "by": run.by,
        "groups": _groups(run, rows, scores) if run.by and len(run) else [],
    }


def _section(rows: Numbers, scores: dict[str, Column]) -> dict[str, Json]:
    distinct, rows = np.unique(rows, return_inverse=True)
    summaries = {name: summary_of(values, rows) for name, values in scores.items()}
    return {"rows": len(distinct), "tasks": len(rows), "scores": summaries}


def summary_of(values: Column, rows: Numbers) -> dict[str, Json]:
    """One score's figures. `rows` has the number of each task's row."""
    scores = RowScores.of(values, rows).scored()
    count = int(scores.counts.sum())
    summary = estimate(scores)._asdict() | {"scored": count, "nulls": len(values) - count}
    if count and scores.is_binary:
        summary["pass_any"], summary["pass_all"] = pass_rates(scores)
    return summary


def _groups(run: Run, rows: Numbers, scores: dict[str, Column]) -> list[Json]:
    if list(run.groups) == [None]:
        raise BatonError(Code.INVALID_INPUT, f"no result has {run.by}; name a field as input.FIELD")
    numbers = run.group_numbers()
    members = np.split(np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers))[:-1])
    groups = [
        {"value": label}
        | _section(rows[tasks], {name: values[tasks] for name, values in scores.items()})
        for label, tasks in zip(run.groups, members, strict=True)
    ]
    return sorted(groups, key=lambda group: _natural_order(group["value"]))


def _natural_order(label: str | None) -> tuple[bool, str]:
    return label is None, re.sub(r"\d+", lambda digits: digits[0].zfill(20), label or "").casefold()


def _mean(values: Column) -> float | None:
    known = values[~np.isnan(values)]
    return float(known.mean()) if len(known) else None


def _spread(durations: Column) -> dict[str, float] | None:
    known = durations[~np.isnan(durations)]
    if not len(known):
        return None
    median, p95, most = map(float, np.percentile(known, [50, 95, 100]))
    return {"mean": float(known.mean()), "median": median, "p95": p95, "max": most}
