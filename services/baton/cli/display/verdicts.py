"""How each step of a row went, for a batch so small that every row is worth reading."""

from rich.console import Console
from rich.text import Text

from baton.cli.display import trails
from baton.cli.display.terminal import one_line
from baton.client.asynchronous import AsyncClient
from baton.client.results import Result
from baton.core import jsonvalue
from baton.core.errors import BatonError, Code

_VERDICTS = ("planned", "checked", "attempt_failed", "step_ended")


async def print_verdicts(client: AsyncClient, row: Result) -> None:
    console = Console(stderr=True, soft_wrap=True)
    given = one_line(jsonvalue.as_text(row["input"]), 100)
    trial = f", trial {row['trial']}" if row["trial"] else ""
    console.print(Text.assemble((f"row {row['index']}{trial}", "bold"), f" {given}"))
    narrator = trails.Narrator()
    try:
        async for event in client.watch_messages(row["task_id"], follow=False):
            if (line := narrator.describe(event)) and event.WhichOneof("kind") in _VERDICTS:
                console.print(Text.assemble((f"  {event.step or 'goal'}: ", "bold"), line))
    except BatonError as error:
        if error.code is not Code.NOT_FOUND:  # A malformed row never became a task.
            raise
    ending = one_line(row["error"]["message"], 300) if row["error"] else ""
    if row["duplicate_of"] is not None:
        ending = f"it repeats row {row['duplicate_of']}"
    verified = ", verified" if row["verified"] else ""
    console.print(Text(f"  {row['state']}{verified}{ending and f': {ending}'}"))
    for score in trails.score_lines(row["scores"], row["score_notes"]):
        console.print(Text(score))
