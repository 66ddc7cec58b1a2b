"""What a whole file would take, going by the first rows of it that `--limit` ran.

The figures are the rows' mean, judges of scores included, times the file's rows. A reused call is
counted at the mean of the others. The range is three standard errors each way, stretched by as much
as the file's rows are longer or shorter than those that ran.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import fmean, stdev
from typing import NamedTuple, Self

from baton.cli.display.terminal import tell
from baton.client.asynchronous import AsyncClient
from baton.client.rows import RowSource
from baton.client.views import Batch
from baton.core import limits
from baton.core.errors import BatonError

_STANDARD_ERRORS = 3
"""More than the usual two, since a few rows often cost far more than the rest."""
_FEWEST_FOR_A_RANGE = 5
_UNLIKE_LENGTHS = 1.25
_UNITS = (("days", 86_400), ("h", 3_600), ("min", 60))


@dataclass(frozen=True)
class Sample:
    """What each of the rows that ran took, with all of its trials and had it reused nothing."""

    tokens: Sequence[float]
    costs: Sequence[float]
    seconds: float
    """On the clock, shared among the rows."""
    failed: int = 0
    paid_share: float = 1.0
    """Of their model calls. The others were reused."""


class Survey(NamedTuple):
    """A file's size."""

    rows: int
    is_whole: bool = True
    """False if there was no time to count them all."""
    length_ratio: float = 1.0
    """How much longer its rows are than those that ran."""

    @classmethod
    def of(cls, lengths: Iterator[int], ran: int) -> Self:
        """Takes the length of each of its rows."""
        deadline, first = time.monotonic() + limits.ROW_COUNTING_S, list(islice(lengths, ran))
        rows, total, is_whole = len(first), sum(first), True
        for length in lengths:
            if time.monotonic() > deadline:
                is_whole = False
                break
            rows, total = rows + 1, total + length
        return cls(rows, is_whole, total / rows / fmean(first) if any(first) else 1.0)


async def sample_in(client: AsyncClient, batch: Batch, source: RowSource) -> Sample | None:
    """None unless the batch has finished some first rows of a file."""
    is_cut_short = source.limit and batch.rows.total == source.limit * batch.trials
    if not (is_cut_short and source.is_file and batch.state == "finished"):
        return None
    tokens, costs = defaultdict[int, float](float), defaultdict[int, float](float)
    calls = reused = 0
    async for row in client.results(batch.batch_id, follow=False):
        usage = row["usage"]
        tokens[row["index"]] += usage["input_tokens"] + usage["output_tokens"]
        costs[row["index"]] += usage["cost"]
        calls, reused = calls + usage["model_calls"], reused + usage["reused_calls"]
    spans = []
    async for task in client.list(batch_id=batch.batch_id):
        if task.submit_time and task.end_time:
            spans.append((task.submit_time.timestamp(), task.end_time.timestamp()))
        if len(spans) == limits.MAX_PAGE_SIZE:
            break
    paid_share = calls / (calls + reused) if reused else 1.0
    scale = 1 / (paid_share or 1)
    judges, share = batch.scoring_usage, batch.trials / max(len(spans), batch.rows.total)
    share *= 1 + judges.reused_calls / max(judges.model_calls, 1)
    return Sample(
        [scale * n + share * (judges.input_tokens + judges.output_tokens) for n in tokens.values()],
        [scale * cost + share * judges.cost for cost in costs.values()],
        scale * batch.trials * busy_time(spans) / max(len(spans), 1),
        batch.rows.failed,
        paid_share,
    )


def tell_bill(sample: Sample, source: RowSource) -> None:
    try:
        lines = bill(sample, Survey.of(source.lengths(), len(sample.tokens)))
    except BatonError as error:  # The rows that were asked for have run.
        lines = [f"The rest of the file cannot be read: {error.message}"]
    for line in lines:
        tell(line)


def busy_time(spans: Iterable[tuple[float, float]]) -> float:
    """How long any of them lasted, so that the time between two commands does not count."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def bill(sample: Sample, survey: Survey) -> list[str]:
    """Lines for a person, unless the sample is all there is."""
    ran, rows = len(sample.tokens), survey.rows
    if not 0 < ran < rows:
        return []
    if not sample.paid_share:
        return ["These rows reused every call, so they say nothing of the bill. --fresh would."]
    whole = f"all {rows:,} rows" if survey.is_whole else f"the first {rows:,} rows of more"
    these = "this one" if ran == 1 else f"these {ran:,}"
    lines = [f"Going by {these}, {whole} would take:"]
    if any(sample.tokens):
        lines.append(f"  tokens: {_estimate(sample.tokens, survey)}")
        unpriced = "unknown, as the models have no price (see price_per_million_tokens)"
        lines.append(
            f"  cost: {_estimate(sample.costs, survey) if any(sample.costs) else unpriced}"
        )
    lines.append(
        f"  time: about {_duration(sample.seconds * rows)} at this pace; less if more rows can run "
        "at once, and more under a rate limit"
    )
    return lines + [f"  {caveat}" for caveat in _caveats(sample, survey)]


def _estimate(values: Sequence[float], survey: Survey) -> str:
    mean, rest = fmean(values), survey.rows - len(values)
    about = f"about {_rounded(mean * survey.rows)}"
    if len(values) < _FEWEST_FOR_A_RANGE:
        return about
    margin = _STANDARD_ERRORS * stdev(values) / math.sqrt(len(values))
    least = max(mean - margin, 0) * min(survey.length_ratio, 1)
    most = (mean + margin) * max(survey.length_ratio, 1)
    low, high = (_rounded(sum(values) + each * rest) for each in (least, most))
    return about if low == high else f"{about} ({low} to {high})"


def _caveats(sample: Sample, survey: Survey) -> Iterator[str]:
    if len(sample.tokens) < _FEWEST_FOR_A_RANGE:
        yield "So few rows say little. Try --limit 20."
    if not 1 / _UNLIKE_LENGTHS < survey.length_ratio < _UNLIKE_LENGTHS:
        way = "more" if survey.length_ratio > 1 else "less"
        times = _rounded(survey.length_ratio)
        yield f"The file's rows average {times} times the length of these, so expect {way}."
    if sample.paid_share < 1:
        yield (
            f"{1 - sample.paid_share:.0%} of their calls were reused, and are counted here as if "
            "they had cost what the others did. --fresh would measure them."
        )
    if sample.failed:
        yield f"{sample.failed:,} failed, and a task that fails may stop early."
    yield "The first rows may be unlike the rest. --batch-budget sets a limit."


def _rounded(number: float) -> str:
    """To two significant digits, which is all that a sample can give."""
    places = 1 - math.floor(math.log10(number)) if number else 0
    return f"{round(number, places):,.{max(places, 0)}f}"


def _duration(seconds: float) -> str:
    unit, size = next(((u, size) for u, size in _UNITS if seconds >= 2 * size), ("s", 1))
    return f"{_rounded(seconds / size)} {unit}"
