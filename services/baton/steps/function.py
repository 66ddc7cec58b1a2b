"""`function` steps: a Python workflow, which `executor.functions` runs.

People write `workflow: shop.py:support`, and `formats.linking` puts a plan of this step there.
"""

from baton.engine.flow import Start
from baton.mesh.v1.baton_pb2 import HOP_KIND_RUN
from baton.workflows.options import Text
from baton.workflows.plan import Named, Step


class FunctionStep(Step):
    kind = "function"
    is_open = True

    function: Text
    """A Python workflow, as MODULE.NAME. It sees this workflow's input."""

    @property
    def start(self) -> Start:
        return Start(HOP_KIND_RUN, self.function)

    def named_functions(self) -> Named:
        yield ("function",), self.function
