"""Comparing workflows that ran on the same rows, by one score.

A row that fails, is filtered or has a null score counts as 0, or as the lowest score if that is
negative, so that nothing wins by leaving out the hard rows. But a row is left out if the judge gave
no ruling on the workflow that is to be beaten.
"""

from collections.abc import Sequence

import numpy as np

from baton.client.results import Result
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.scores.cards import obstacle_in
from baton.scores.comparison import compare
from baton.scores.run import Column


def marks_of(score: str, *runs: Sequence[Result]) -> list[Column]:
    """Each run's scores. A row that failed, or has no score, counts as the worst there is.

    Otherwise a workflow could win by giving no answer to the hard rows.
    """
    marks = np.array([[_mark(result, score) for result in run] for run in runs], float)
    return list(np.nan_to_num(marks, nan=marks[~np.isnan(marks)].min(initial=0)))


def paired_marks(
    score: str, standing: Sequence[Result], rival: Sequence[Result]
) -> tuple[list[int], Column, Column]:
    """The rows on which a rival can be held against the standing run, and the marks of each.

    A row is left out if the standing run's judge failed, since that is no gain of the rival's.
    """
    rows = [at for at, result in enumerate(standing) if not obstacle_to(score, result)]
    if not rows:
        why = standing[0]["score_notes"][score]
        raise BatonError(Code.INVALID_INPUT, f"the score {score} is null for every row: {why}")
    first, second = marks_of(score, standing, rival)
    return rows, first[rows], second[rows]


def obstacle_to(score: str, result: Result) -> Code | None:
    """Why a result that succeeded has no score, if the cause is in the judge or the platform."""
    is_null = result["state"] == "succeeded" and _mark(result, score) is None
    return obstacle_in((result["score_notes"] or {}).get(score, "")) if is_null else None


def _mark(result: Result, score: str) -> float | None:
    return (result["scores"] or {}).get(score) if result["state"] == "succeeded" else None


def require_score(score: str, results: Sequence[Result]) -> None:
    succeeded = [result for result in results if result["state"] == "succeeded"]
    if succeeded and all(_mark(result, score) is None for result in succeeded):
        why = (succeeded[0]["score_notes"] or {}).get(score, "the workflow sets no such score")
        raise BatonError(Code.INVALID_INPUT, f"the score {score} is null for every row: {why}")


def verdict(score: str, first: Sequence[Result], second: Sequence[Result]) -> dict[str, Json]:
    """What `baton compare` says of that score, without its lists of rows."""
    rows, *both = paired_marks(score, first, second)
    runs = (
        [run[at] | {"scores": {score: mark}} for at, mark in zip(rows, marks, strict=True)]
        for run, marks in zip((first, second), both, strict=True)
    )
    found: Json = compare(*runs)
    figures = {key: n for key, n in found["scores"][score].items() if not key.endswith("_rows")}
    return figures | {"nulls": len(first) - len(rows), "per_task": found["per_task"]}
