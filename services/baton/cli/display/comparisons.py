"""Two runs side by side, with a verdict in words."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from baton.cli.display.reports import interval, number, table_of
from baton.cli.display.terminal import counted, one_line
from baton.core.jsonvalue import Json

_ROWS_SHOWN = 12
_SPENDING = {"tokens": "tokens", "cost": "cost", "duration_s": "latency, s"}


def comparison_parts(first: str, second: str, found: Json) -> Iterator[RenderableType]:
    first, second = one_line(first), one_line(second)
    shared = counted(found["rows"], "row")
    yield Text.assemble(
        (f"{first} (first) against {second} (second)", "bold"), f": {shared}, paired"
    )
    if not found["same_rows"]:
        yield Text(
            f"The two runs are not of the same rows: {found['only_first']:,} only in the first, "
            f"and {found['only_second']:,} only in the second. This is of the {shared} in both.",
            "yellow",
        )
    if found["scores"]:
        yield scores_table(found["scores"])
    else:
        yield "The two runs have no score in common."
    for name, score in found["scores"].items():
        yield _verdict(one_line(name), score)
    if names := ", ".join(map(one_line, found["unpaired_scores"])):
        yield f"Not compared, being in only one run: {names}."
    if found["reusing"] == found["rows"]:
        yield "Spending is not compared, since every row reused calls. Use --fresh to measure it."
    else:
        yield spending_table(found["per_task"])
        if found["reusing"]:
            yield f"That leaves out {counted(found['reusing'], 'row')} that reused calls."


def scores_table(scores: Json, first: str = "first", second: str = "second") -> Table:
    table = table_of("score", first, second, "difference", "95% interval", "p")
    for name, score in scores.items():
        p = score["p"]
        table.add_row(
            one_line(name),
            number(score["first"]),
            number(score["second"]),
            Text(number(score["difference"], "+"), "bold"),
            interval(score, "+"),
            "-" if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}",
        )
    return table


def _verdict(name: str, score: Json) -> Text:
    if not score["rows"]:
        return Text(f"{name}: no row has this score in both runs.", "yellow")
    if score["established"]:
        is_higher = score["difference"] > 0
        said = f"the second run is {'better' if is_higher else 'worse'}."
        verdict = Text(f"{name}: {said}", "green" if is_higher else "red")
    elif score["better"] or score["worse"]:
        verdict = Text(f"{name}: a difference is not established. Chance could give this much.")
    else:
        verdict = Text(f"{name}: a difference is not established. No row changed.")
    lines = [verdict]
    for way in ("better", "worse"):
        if count := score[way]:
            shown = ", ".join(str(row["index"]) for row in score[f"{way}_rows"][:_ROWS_SHOWN])
            more = ", …" if count > _ROWS_SHOWN else ""
            lines.append(Text(f"  {counted(count, 'row')} got {way}: {shown}{more}"))
    if score["nulls"]:
        lines.append(Text(f"  {counted(score['nulls'], 'row')} left out, being null in a run"))
    return Text("\n").join(lines)


def spending_table(per_task: Json, first: str = "first", second: str = "second") -> Table:
    table = table_of("a task's", first, second, "change")
    for name, label in _SPENDING.items():
        before, after = per_task[name]["first"], per_task[name]["second"]
        if before or after or name == "tokens":
            change = f"{after / before - 1:+.0%}" if before else "-"
            table.add_row(label, number(before), number(after), change)
    return table
