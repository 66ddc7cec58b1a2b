"""`code` steps: Python, in the sandbox."""

from collections.abc import Iterator

from baton.engine.outcomes import Outcome
from baton.steps.shared.assessment import Assessment
from baton.steps.shared.performing import Context, Equipment, PerformedStep, Variables
from baton.workflows.options import Text
from baton.workflows.sources import Source, Visible


class CodeStep(PerformedStep):
    kind = "code"
    refuses = frozenset({"samples", "select"})
    keeps_own_time = True

    code: Text
    """Python, run in the sandbox, that sets `output`. Not a template.

    It reads variables, as in `steps["NAME"]`.
    """

    def own_sources(self, variables: Visible) -> Iterator[Source]:
        yield Source(("code",), self.code, "python", variables)

    async def perform(self, ctx: Context, variables: Variables, equipment: Equipment) -> Outcome:
        lookup = await ctx.look_up([self.kind, self.code, variables])
        if lookup.earlier:
            output = lookup.value
        else:
            output = await equipment.run_code(self.code, variables, self.timeout)
        ctx.note_obtained(lookup, output)
        return await Assessment(ctx, variables, output).first_look()
