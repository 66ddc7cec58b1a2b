"""Whether one run is better than another, judged on the rows that both have."""

from typing import NamedTuple

import numpy as np

from baton.core import limits
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.scores.run import Column, Numbers, Results, Rows, Run
from baton.scores.statistics import RowScores, differences, paired

_LEVEL = 0.05


class _Side(NamedTuple):
    """One run's half of the pairs."""

    rows: Rows
    shared: Numbers
    """The numbers of its rows that are paired, in the pairs' order."""

    def scores(self, values: Column) -> RowScores:
        return RowScores.of(values, self.rows.of_tasks).take(self.shared)

    @property
    def indexes(self) -> Numbers:
        return self.rows.indexes[self.shared]


def compare(first: Results, second: Results, *, encoding: str | None = None) -> dict[str, Json]:
    """What `baton compare --json` gives, for two results files or lists of result rows.

    Under `scores.NAME` are `first`, `second`, `difference` (second minus first), `low`, `high`,
    `p`, `established`, `rows` and `nulls`. `better` and `worse` count rows, and `better_rows` and
    `worse_rows` list those that changed most. Beside `scores` are `rows`, `same_rows`,
    `only_first`, `only_second`, `unpaired_scores`, `per_task` and `reusing`.
    """
    return comparison_of(Run.of(first, encoding=encoding), Run.of(second, encoding=encoding))


def comparison_of(first: Run, second: Run) -> dict[str, Json]:
    one, other = _pair(first.rows(), second.rows())
    if not len(one.shared):
        message = "the two runs are not of the same rows: they have no input in common"
        raise BatonError(Code.INVALID_INPUT, message)
    only_first, only_second = (len(side.rows.indexes) - len(side.shared) for side in (one, other))
    before, after = first.spending(), second.spending()
    paid, _, _ = _in_both(one.scores(before["tokens"]), other.scores(after["tokens"]))
    return {
        "rows": len(one.shared),
        "same_rows": not (only_first or only_second),
        "only_first": only_first,
        "only_second": only_second,
        "scores": {
            name: _score(one, other, first.score(name), second.score(name))
            for name in first.score_names
            if name in second.score_names
        },
        "unpaired_scores": sorted({*first.score_names} ^ {*second.score_names}),
        "per_task": {
            name: _means(*_in_both(one.scores(before[name]), other.scores(after[name]))[1:])
            for name in before
        },
        "reusing": len(one.shared) - len(paid),
    }


def _pair(first: Rows, second: Rows) -> tuple[_Side, _Side]:
    """By input, so that order does not matter. Rows with equal inputs pair off in order."""
    nth = np.arange(len(first.contents)) - np.searchsorted(first.contents, first.contents)
    partners = np.searchsorted(second.contents, first.contents) + nth
    has_partner = partners < np.searchsorted(second.contents, first.contents, "right")
    return _Side(first, np.flatnonzero(has_partner)), _Side(second, partners[has_partner])


def _in_both(first: RowScores, second: RowScores) -> tuple[Numbers, RowScores, RowScores]:
    pairs = np.flatnonzero((first.counts > 0) & (second.counts > 0))
    return pairs, first.take(pairs), second.take(pairs)


def _means(first: RowScores, second: RowScores) -> dict[str, float | None]:
    if not len(first.counts):
        return dict.fromkeys(("first", "second", "difference"))
    columns = first.means, second.means, differences(first, second)
    means = (float(column.mean()) for column in columns)
    return dict(zip(("first", "second", "difference"), means, strict=True))


def _score(one: _Side, other: _Side, before: Column, after: Column) -> dict[str, Json]:
    pairs, first, second = _in_both(one.scores(before), other.scores(after))
    (_, low, high), p = paired(first, second)
    changes = differences(first, second)
    columns = {
        "index": other.indexes[pairs],
        "first_index": one.indexes[pairs],
        "first": first.means,
        "second": second.means,
    }

    def listed(sign: int) -> list[Json]:
        """The greatest changes first."""
        chosen = np.flatnonzero(sign * changes > 0)
        chosen = chosen[np.lexsort((columns["index"][chosen], -sign * changes[chosen]))]
        return [
            {name: column[at].item() for name, column in columns.items()}
            for at in chosen[: limits.CHANGED_ROWS_LISTED]
        ]

    return _means(first, second) | {
        "low": low,
        "high": high,
        "p": p,
        "established": p is not None and p < _LEVEL,
        "rows": len(pairs),
        "nulls": len(one.shared) - len(pairs),
        "better": int((changes > 0).sum()),
        "worse": int((changes < 0).sum()),
        "better_rows": listed(1),
        "worse_rows": listed(-1),
    }
