"""`baton plan` and `baton validate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from baton.cli.display.terminal import print_result, tell
from baton.cli.options import Checks, Config, Namespace, NoMemory, Schema, Server
from baton.cli.session import run_until_signal, settings_for, with_client

if TYPE_CHECKING:
    from baton.config.settings import Settings
    from baton.workflows.validation import Catalogue


def plan(
    goal: Annotated[str, typer.Argument(metavar="GOAL", help="What to plan for.")],
    *,
    checks: Checks = None,
    schema: Schema = None,
    namespace: Namespace = "",
    no_memory: NoMemory = False,
    server: Server = None,
    config: Config = None,
) -> None:
    """Print the planner's plan for a goal, as a workflow to edit and run."""
    from baton.cli.display.task_monitor import follow
    from baton.cli.work_flags import check_goal, options_of
    from baton.client.work import prepare
    from baton.formats.plan_text import write_workflow
    from baton.steps import Plan

    check_goal(goal)
    prepared = prepare(goal, **options_of(checks, schema, namespace, no_memory=no_memory))
    prepared.work.plan_only = True
    task = with_client(config, server, lambda client: follow(client, prepared, quiet=True), None)
    if task.state != "succeeded":
        raise typer.Exit(1)
    print_result(write_workflow(Plan.model_validate(task.output)).rstrip("\n"))


def validate(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The workflow.")],
    server: Server = None,
    config: Config = None,
) -> None:
    """Check a workflow against the configured models and tools, without running it."""
    from baton.formats.workflow import read_workflow
    from baton.stack.modules import with_modules
    from baton.workflows.validation import Catalogue

    linked = read_workflow(file)
    if server:
        plan = linked.plan(Catalogue())
    else:
        settings = with_modules(settings_for(config), linked.modules)
        plan = linked.plan(run_until_signal(_catalogue(settings)))
    if server or linked.unresolved:
        with_client(config, server, lambda client: client.validate_workflow(file))
    tell(f"{file} is valid: {', '.join(plan.steps)}")


async def _catalogue(settings: "Settings") -> "Catalogue":
    from baton.config.tools import DEFAULT_POOL
    from baton.tools.toolbox import open_toolbox
    from baton.workflows.validation import Catalogue

    async with open_toolbox(settings, {DEFAULT_POOL, *settings.tools.pools}) as toolbox:
        return Catalogue(
            frozenset(settings.models), frozenset(toolbox.specs), frozenset(toolbox.functions)
        )
