"""What came of a tuning, for a person at a terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from baton.cli.display.comparisons import scores_table, spending_table
from baton.cli.display.reports import number, table_of
from baton.cli.display.terminal import counted, one_line
from baton.core.jsonvalue import Json

_SIDES = "as written", "tuned"


def tuning_parts(output: str, found: Json) -> Iterator[RenderableType]:
    output = one_line(output)
    yield from (_routing_parts if "curve" in found else _search_parts)(output, found)
    usage = found["usage"]
    cost = f", cost: {number(usage['cost'])}" if usage["cost"] else ""
    yield f"Tuning took model calls: {usage['model_calls']:,}, tokens: {usage['tokens']:,}{cost}"


def _routing_parts(output: str, found: Json) -> Iterator[RenderableType]:
    large, chosen, held_out = one_line(found["large"]), found["chosen"], found["held_out"]
    yield Text(f"On {counted(found['rows']['learning'], 'row')}, each rated unseen:", "bold")
    table = table_of("", f"to {large}", one_line(found["score"]), "kept", "cost a row", "threshold")
    points = {each["threshold"]: each for each in (*found["curve"], chosen)}
    for threshold, point in sorted(points.items(), reverse=True):
        shares = f"{point['large_share']:.0%}", number(point["score"]), f"{point['kept']:.1%}"
        is_chosen = point is chosen
        cells = "chosen" * is_chosen, *shares, number(point["cost"]), f"{threshold:g}"
        table.add_row(*cells, style="bold" if is_chosen else None)
    yield table
    if fields := ", ".join(f"input.{one_line(name)}" for name in found["fields"]):
        yield f"Rows are rated by {fields}. --by adds a field."
    else:
        yield Text("Rows are rated by no field. Name those that hold the work with --by.", "yellow")
    yield (
        f"On {counted(found['rows']['held_out'], 'held-out row')}, {large} took "
        f"{held_out['large_share']:.0%}, and {held_out['kept']:.1%} of its score was kept "
        f"(95% interval: {held_out['low']:.1%} to {held_out['high']:.1%})."
    )
    if found["refuted"]:
        why = f"That is short of {found['keep']:.1%}"
    elif chosen["large_share"] == 1:
        why = f"No cheaper routing is shown to keep {found['keep']:.1%}"
    else:
        yield Text(f"{output} is the routed workflow.", "green")
        return
    yield Text(f"{why}, so {output} gives every row to {large}.", "yellow")


def _search_parts(output: str, found: Json) -> Iterator[RenderableType]:
    if found["stopped"]:
        yield Text(f"The search stopped early, as {found['stopped']}.", "yellow")
    if held_out := found["held_out"]:
        yield Text(f"On {counted(held_out['rows'], 'held-out row')}:", "bold")
        yield scores_table({found["score"]: held_out}, *_SIDES)
        if nulls := held_out["nulls"]:
            yield f"{counted(nulls, 'row')} left out, where the judge gave the original no score."
        yield spending_table(held_out["per_task"], *_SIDES)
    if found["changed"]:
        yield Text(f"The gain is established. {output} is the tuned workflow.", "green")
        return
    if held_out:
        why = "the held-out rows do not bear out the best of the search"
    elif any(each["kept"] for each in found["rounds"]):
        why = "the best of the search could not be judged"
    else:
        why = f"nothing beat the workflow's own {number(found['start'])}"
    yield Text(f"No gain is established: {why}. {output} is the workflow, unchanged.", "yellow")
