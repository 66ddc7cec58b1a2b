"""`workflow` steps: another workflow, which sees only the input that it is given.

It is named by a file or a registered name. `formats.linking` puts it in that name's place before a
task starts, so the task carries all of its work, and later edits do not reach it.
"""

from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import AfterValidator, Discriminator, Tag

from baton.core.jsonvalue import Json
from baton.engine.outcomes import Opens, Outcome
from baton.steps.shared.performing import Context, Equipment, PerformedStep, Variables
from baton.workflows import templates
from baton.workflows.options import Text, form_of
from baton.workflows.plan import Plan
from baton.workflows.sources import Source, Visible, sources_in


def _as_part(plan: Plan) -> Plan:
    if plan.route:
        raise ValueError("has a `route`, which chooses for a whole task: route the outer workflow")
    return plan.as_run()


class WorkflowStep(PerformedStep):
    kind = "workflow"
    template_paths = (("input", "*"),)
    body_path = ("workflow",)

    workflow: Annotated[
        Annotated[Text, Tag("text")] | Annotated[Plan, AfterValidator(_as_part), Tag("structure")],
        Discriminator(form_of),
    ]
    """Runs another workflow: FILE.yaml, FILE.py:FUNCTION, a registered name, or a mapping.

    A file ends in .yaml, .yml or .json, or has a /, and is relative to the one that names it. A
    name is NAME for the latest version, or NAME@VERSION. It draws on the task's budget and not its
    own, and a `keep` inside it filters the whole task.
    """
    input: Json = {}
    """That workflow's input. Strings in it are templates."""

    @property
    def body(self) -> Plan | None:
        """None until its name has been looked up."""
        return self.workflow if isinstance(self.workflow, Plan) else None

    @property
    def body_input(self) -> Json:
        return self.input

    def own_sources(self, variables: Visible) -> Iterator[Source]:
        return sources_in({"input": self.input}, variables)

    def with_model(self, model: str) -> Self:
        return self.model_copy(update={"workflow": self.body and self.body.with_model(model)})

    async def perform(self, ctx: Context, variables: Variables, equipment: Equipment) -> Outcome:
        return Opens(ctx.store(templates.render(self.input, variables), "the workflow's input"))
