"""`baton show`, `list` and `cancel`."""

from typing import TYPE_CHECKING, Annotated

import typer

from baton.cli.options import Config, Server, TaskId
from baton.cli.session import with_client
from baton.cli.terminal import one_line, tell

if TYPE_CHECKING:
    from baton.client.asynchronous import AsyncClient


def show(
    task_id: TaskId,
    as_json: Annotated[
        bool, typer.Option("--json", help="Every event in full, one a line.")
    ] = False,
    server: Server = None,
    config: Config = None,
) -> None:
    """Print a task's trail as a tree."""
    from google.protobuf.json_format import MessageToJson
    from rich.console import Console

    from baton.cli.trails import tree_of

    async def print_trail(client: "AsyncClient") -> None:
        task = await client.get(task_id)
        events = [event async for event in client.watch(task_id, follow=False)]
        if as_json:
            for event in events:
                print(MessageToJson(event, preserving_proto_field_name=True, indent=None))
        else:
            Console().print(tree_of(task, events))

    with_client(config, server, print_trail)


def list_tasks(
    state: Annotated[str | None, typer.Option(help="Only tasks in this state.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="At most this many.")] = 20,
    server: Server = None,
    config: Config = None,
) -> None:
    """List tasks, newest first."""

    async def print_tasks(client: "AsyncClient") -> None:
        count = 0
        async for task in client.list(state=state):
            print(f"{task.task_id}  {task.state:9}  {one_line(task.title, 60)}")
            if (count := count + 1) == limit:
                break

    with_client(config, server, print_tasks)


def cancel(task_id: TaskId, server: Server = None, config: Config = None) -> None:
    """End a running task."""
    from baton.cli.trails import summary

    tell(summary(with_client(config, server, lambda client: client.cancel(task_id))))
