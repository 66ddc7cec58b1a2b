"""A run's report, for a person at a terminal."""

import math
from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from baton.cli.display.progress import spent
from baton.cli.display.terminal import counted, one_line
from baton.client.views import Usage
from baton.core.jsonvalue import Json

_CAUSES_SHOWN = 10
_KS_SHOWN = 8
_PIPED_WIDTH = 200


def show(parts: Iterable[RenderableType]) -> None:
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    for number, part in enumerate(parts):
        console.print(*([""] if number else []), part, sep="\n")


def report_parts(name: str, report: Json) -> Iterator[RenderableType]:
    trials = f", {report['trials']:,} trials each" if report["trials"] > 1 else ""
    if report["tasks"] != report["rows"] * report["trials"]:
        trials = f", up to {report['trials']:,} trials each"
    states = ", ".join(f"{n:,} {one_line(state)}" for state, n in report["states"].items())
    verified = f" ({report['verified']:,} verified)" if report["verified"] else ""
    yield Text.assemble(
        (one_line(name), "bold"), f": {counted(report['rows'], 'row')}{trials}. {states}{verified}"
    )
    if report["scores"]:
        yield from _score_parts(report["scores"])
        if report["groups"]:
            yield _groups(report)
    else:
        yield "There are no scores. Add `scores` to the workflow and run it again: no row reruns."
    if report["causes"]:
        yield _causes(report["causes"])
    yield _spending(report)


def _score_parts(scores: Json) -> Iterator[RenderableType]:
    table = table_of("score", "mean", "95% interval", "scored", "null")
    for name, score in scores.items():
        counts = f"{score['scored']:,}", f"{score['nulls']:,}"
        table.add_row(one_line(name), Text(number(score["mean"]), "bold"), interval(score), *counts)
    yield table
    for name, score in scores.items():
        if score["nulls"]:
            why = f", such as: {one_line(score['why_null'], 300)}" if score["why_null"] else ""
            left_out = f"{counted(score['nulls'], 'task')}, which its mean leaves out"
            yield Text(f"{one_line(name)} is null for {left_out}{why}", "yellow")
    for name, score in scores.items():
        if (trials := len(score.get("pass_any", ()))) > 1:
            ks = [k for k in range(1, trials + 1) if trials <= _KS_SHOWN or k.bit_count() == 1]
            ks = [*ks[: _KS_SHOWN - 1], trials] if trials > _KS_SHOWN else ks
            ks = list(dict.fromkeys(ks))
            table = table_of(one_line(name), *(f"k={k}" for k in ks))
            table.add_row("pass@k (any)", *(number(score["pass_any"][k - 1]) for k in ks))
            table.add_row("pass^k (all)", *(number(score["pass_all"][k - 1]) for k in ks))
            yield table


def _groups(report: Json) -> Table:
    table = table_of(one_line(report["by"]), "rows", *map(one_line, report["scores"]))
    for group in report["groups"]:
        label = "(none)" if group["value"] is None else one_line(group["value"], 40)
        cells = (
            Text.assemble(number(score["mean"]), (f" ({interval(score)})", "dim"))
            for score in group["scores"].values()
        )
        table.add_row(label, f"{group['rows']:,}", *cells)
    return table


def _causes(causes: Json) -> Table:
    table = table_of("cause", "step", "tasks", "example")
    table.columns[1].justify = table.columns[3].justify = "left"
    for cause in causes[:_CAUSES_SHOWN]:
        code, step = one_line(cause["code"] or "filtered", 30), one_line(cause["step"] or "", 40)
        table.add_row(code, step, f"{cause['tasks']:,}", one_line(cause["example"], 120))
    if others := sum(cause["tasks"] for cause in causes[_CAUSES_SHOWN:]):
        table.add_row("others", "", f"{others:,}", "")
    return table


def _spending(report: Json) -> str:
    tokens, cost = report["per_task"]["tokens"], report["per_task"]["cost"]
    lines = [", ".join(spent(Usage(**report["usage"])))]
    if tokens is not None:
        each = f"{tokens:,.0f} tokens" + (f", cost {number(cost)}" if cost else "")
        lines[0] += f" (a task: {each})"
    if report["reusing"]:
        reusing = counted(report["reusing"], "task")
        lines.append(f"A task's cost and latency leave out {reusing} that reused calls.")
    if seconds := report["duration_s"]:
        shown = (f"{name} {seconds[name]:,.2f} s" for name in ("median", "p95", "max"))
        lines.append(f"latency: {', '.join(shown)}")
    return "\n".join(lines)


def table_of(label: str, *figures: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    table.add_column(label, overflow="fold")
    for figure in figures:
        table.add_column(figure, justify="right", overflow="fold")
    return table


def interval(figures: Json, sign: str = "") -> str:
    if figures["low"] is None:
        return "-"
    return f"{number(figures['low'], sign)} to {number(figures['high'], sign)}"


def number(value: float | None, sign: str = "") -> str:
    """Three places for a proportion, and about as much for anything larger or smaller."""
    if value is None:
        return "-"
    size = abs(value)
    places = 1 - math.floor(math.log10(size)) if 1e-9 < size < 0.01 else 1 if size >= 100 else 3
    return f"{value:{sign},.{places}f}"
