"""How a batch stands, in words."""

import shutil
import sys
import time
from collections import deque
from datetime import timedelta
from pathlib import Path

from baton.cli.display.terminal import one_line, tell
from baton.client.results import ENDS
from baton.client.views import Batch, Usage
from baton.core.errors import Code

_RATE_SPAN_S = 60.0
_LOG_EVERY_S = 10.0
_BAR_CELLS = 16
_CAUSES_SHOWN = 10


def done_in(batch: Batch) -> int:
    return sum(getattr(batch.rows, end) for end in ENDS)


def _headway(batch: Batch) -> tuple[int, int]:
    """How far it has got, and how far it has to get."""
    rows = batch.rows
    return (rows.succeeded, batch.target) if batch.target else (done_in(batch), rows.total)


def listing(batch: Batch) -> str:
    """One line among others."""
    done = "{:,}/{:,}".format(*_headway(batch))
    about = f"{one_line(batch.title, 40)}  {one_line(Path(batch.name).name, 40)}"
    return f"{batch.batch_id}  {batch.state:9}  {done:>15}  {about}"


def remedies(batch: Batch) -> list[str]:
    """What to do about the rows that did not succeed. No retry can mend a malformed one."""
    malformed = sum(c.rows for c in batch.causes if c.code == Code.INVALID_INPUT and not c.step)
    lines = ["Correct the malformed rows, and run the same command again."] if malformed else []
    if (
        batch.rows.failed + batch.rows.cancelled > malformed
        and not 0 < batch.target <= batch.rows.succeeded
    ):
        which = "the other" if malformed else "those"
        lines.append(f"To run {which} rows again: baton retry {batch.batch_id}")
    return lines


def ways_on(batch: Batch) -> str:
    """What can be done with a batch that has paused."""
    resume, retry, results = (
        f"baton {verb} {batch.batch_id}" for verb in ("resume", "retry", "results")
    )
    ways = [f"To carry on: {resume}", f"To run the failed rows again too: {retry}"]
    if batch.budget and "its budget" in (batch.pause_reason or ""):
        ways = [f"To carry on, give a larger --batch-budget to the same command, or to: {resume}"]
    return "\n".join([*ways, f"For the results so far: {results}"])


def changes_in(batch: Batch) -> str:
    names = " and ".join(one_line(name) for name in batch.changed)
    return f"{names} changed after some rows had run, and those keep their results"


def summary(batch: Batch) -> str:
    """The counts, then failures by cause and filtered rows by step."""
    counts = (f"{n:,} {state}" for state, n in vars(batch.rows).items() if n and state != "total")
    standing = f"{batch.state}: {', '.join(counts) or 'no rows'}"
    standing += f", for a target of {batch.target:,}" if batch.target else ""
    lines = [f"batch {batch.batch_id} {standing} [{', '.join(spent(batch.usage))}]"]
    causes = sorted(batch.causes, key=lambda cause: (not cause.code, -cause.rows))
    for cause in causes[:_CAUSES_SHOWN]:
        step = one_line(cause.step or "", 60)
        what = f"filtered by {step}"
        if cause.code:
            example = one_line(cause.example, 300)
            what = f"failed{step and f' at {step}'} ({cause.code}), such as: {example}"
        lines.append(f"  {cause.rows:,} {what}")
    shown = sum(cause.rows for cause in causes[:_CAUSES_SHOWN])
    if others := batch.rows.failed + batch.rows.filtered - shown:
        lines.append(f"  {others:,} failed or filtered otherwise")
    if batch.unscored:
        lines.append(f"  {batch.unscored:,} have yet to be scored")
    if batch.scoring_usage.model_calls or batch.scoring_usage.reused_calls:
        lines.append(f"  judges of scores [{', '.join(spent(batch.scoring_usage))}]")
    if batch.budget:
        limits = (f"{key}={limit:.12g}" for key, limit in vars(batch.budget).items() if limit)
        lines.append(f"  its budget is {', '.join(limits)}")
    if batch.changed:
        lines.append(f"  {changes_in(batch)}")
    if batch.pause_reason:
        lines.append(f"  paused because {one_line(batch.pause_reason, 500)}")
    if not batch.sealed:
        lines.append("  not all of its rows have been sent")
    return "\n".join(lines)


class Progress:
    """One line that is drawn over itself, or else a new line now and then."""

    def __init__(self, *, in_place: bool) -> None:
        self._in_place = in_place
        self._drawn = False
        self._logged_at = time.monotonic() - _LOG_EVERY_S / 2
        self._samples = deque[tuple[float, int]]()

    def show(self, batch: Batch) -> None:
        now = time.monotonic()
        line = self._line(batch, now)
        if self._in_place and not batch.rows.waiting:  # A question may be on the last line.
            done, end = _headway(batch)
            filled = _BAR_CELLS * done // max(end, 1)
            line = f"{'━' * filled:·<{_BAR_CELLS}} {line}"[: shutil.get_terminal_size().columns - 1]
            print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
            self._drawn = True
            return
        self.erase()
        if not self._in_place and now - self._logged_at >= _LOG_EVERY_S:
            self._logged_at = now
            tell(line)

    def erase(self) -> None:
        if self._drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self._drawn = False

    def _line(self, batch: Batch, now: float) -> str:
        rows, (done, end) = batch.rows, _headway(batch)
        rate = self._rate(done, now)
        parts = [f"{done:,}/{end:,}{'' if batch.sealed else '+'} done"]
        if batch.target:
            parts = [f"{done:,}/{end:,} succeeded", f"{rows.filtered:,} filtered"]
        parts += [f"{rows.failed:,} failed", f"{rows.running:,} running"]
        parts += [f"{rows.waiting:,} waiting for a person"] if rows.waiting else []
        parts += [f"{batch.unscored:,} to score"] if batch.unscored else []
        if rate:
            parts.append(f"{rate:,.{0 if rate >= 10 else 2}f}/s")
            if batch.sealed:
                parts.append(f"{timedelta(seconds=round((end - done) / rate))} left")
        return ", ".join(parts + spent(batch.usage)[1:])

    def _rate(self, done: int, now: float) -> float:
        samples = self._samples
        if samples and done < samples[-1][1]:  # Rows were replaced.
            samples.clear()
        samples.append((now, done))
        while now - samples[0][0] > _RATE_SPAN_S and samples[1][1] < done:
            samples.popleft()
        since, before = samples[0]
        return (done - before) / (now - since) if now > since else 0.0


def spent(usage: Usage) -> list[str]:
    """Model calls, tokens and any cost."""
    tokens = usage.input_tokens + usage.output_tokens
    cost = [f"cost: {usage.cost:,.{4 if usage.cost >= 0.01 else 6}f}"] if usage.cost else []
    estimated = f" ({usage.estimated_tokens:,} estimated)" if usage.estimated_tokens else ""
    reused = f" (and {usage.reused_calls:,} reused)" if usage.reused_calls else ""
    return [f"model calls: {usage.model_calls:,}{reused}", f"tokens: {tokens:,}{estimated}", *cost]
