"""A sheet: the scores of a batch's results as columns, to sum up, sort and filter them by."""

import math
from array import array
from collections.abc import Collection, Iterable
from functools import lru_cache, partial
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from baton.core import limits
from baton.core.jsonvalue import Json
from baton.scores.cards import card_under, read_card
from baton.scores.naming import chosen_score
from baton.scores.rubric import Rubric
from baton.scores.run import Column, Numbers
from baton.v1.batch_service_pb2 import SCORE_ORDER_HIGHEST, ListResultsRequest
from baton.v1.task_pb2 import TASK_STATE_FAILED

Place: TypeAlias = tuple[float, int]
"""Where a result stands in some order: its rank, and then its position."""


class Sheet:
    """Results are added in input order."""

    def __init__(self, rubric: Rubric, trials: int) -> None:
        self._trials = trials
        self._positions, self._states = array("q"), array("b")
        self._scores = {name: array("d") for name in rubric}
        self._values_on = lru_cache(1024)(partial(_values_on, rubric))  # Most cards are alike.

    def __len__(self) -> int:
        return len(self._positions)

    def extend(self, results: Iterable[tuple[int, int, str]]) -> None:
        """Takes the position, state and stored card of each."""
        for position, state, card in results:
            values = self._values_on(card, state)
            for name in values:
                if name not in self._scores:
                    self._scores[name] = array("d", [math.nan]) * len(self)
            for name, column in self._scores.items():
                column.append(values.get(name, math.nan))
            self._positions.append(position)
            self._states.append(state)

    def summary(self) -> dict[str, Json]:
        """Each score's figures, as in a report, and its histogram."""
        if not self._scores:
            return {}
        from baton.scores.report import summary_of  # Sorting should not wait for SciPy's import.

        rows = np.asarray(self._positions) // self._trials
        columns = {name: self._column(name) for name in self._scores}
        return {
            name: summary_of(values, rows) | {"histogram": _histogram(values)}
            for name, values in columns.items()
        }

    def page(
        self, request: ListResultsRequest, states: Collection[int], start: Place, size: int
    ) -> list[Place]:
        """The first of the results asked for, from that place on."""
        if not len(self):
            return []
        values = self._column(chosen_score(request.score, self._scores))
        positions = np.asarray(self._positions)
        ranks = np.zeros(len(self))
        if request.sort:
            signed = -values if request.sort == SCORE_ORDER_HIGHEST else values
            ranks = np.where(np.isnan(values), math.inf, signed)
        wanted = np.isin(self._states, list(states)) & _within(values, request)
        wanted &= (ranks > start[0]) | ((ranks == start[0]) & (positions >= start[1]))
        return [(float(ranks[at]), int(positions[at])) for at in _least(ranks, wanted, size)]

    def _column(self, name: str) -> Column:
        """A task that failed scores 0, even on a score that its workflow never came to set."""
        values = np.asarray(self._scores[name])
        return np.where(np.asarray(self._states) == TASK_STATE_FAILED, 0.0, values)


def _values_on(rubric: Rubric, card: str, state: int) -> dict[str, float]:
    marks = card_under(rubric, read_card(card), state)
    return {name: math.nan if mark.value is None else mark.value for name, mark in marks.items()}


def _within(values: Column, request: ListResultsRequest) -> NDArray[np.bool_]:
    wanted = np.isnan(values) if request.null_score else np.ones(len(values), bool)
    if request.HasField("min_score"):
        wanted &= values >= request.min_score
    if request.HasField("max_score"):
        wanted &= values <= request.max_score
    return wanted


def _least(ranks: Column, wanted: NDArray[np.bool_], count: int) -> Numbers:
    """Which of the wanted ranks are the least, in order and with ties as they came."""
    chosen = np.flatnonzero(wanted)
    if len(chosen) > count:  # Only those that may be on the page are sorted.
        chosen = chosen[ranks[chosen] <= np.partition(ranks[chosen], count)[count]]
    return chosen[np.argsort(ranks[chosen], kind="stable")[:count]]


def _histogram(values: Column) -> list[Json]:
    """A bar for each value if they are few, or else for each of equal ranges, empty or not.

    A bar's `min` and `max` are values that occur, so as a filter they give exactly its tasks.
    """
    known = np.sort(values[~np.isnan(values)])
    edges = np.unique(known)
    if len(edges) > limits.HISTOGRAM_BARS:
        edges = np.linspace(known[0], known[-1], limits.HISTOGRAM_BARS, endpoint=False)
    bars = np.split(known, np.searchsorted(known, edges))[1:]
    return [
        {
            "tasks": len(bar),
            "min": float(bar[0]) if len(bar) else None,
            "max": float(bar[-1]) if len(bar) else None,
        }
        for bar in bars
    ]
