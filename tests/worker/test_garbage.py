"""A hop's state is freed when the hop ends.

The collector counts objects and not their bytes, so it would leave thousands of states in memory.
"""

import gc

from baton.worker.context import HopContext
from tests.functions import flows


def hops_in_memory():
    return {id(each) for each in gc.get_objects() if type(each) is HopContext}


async def test_no_hop_that_succeeds_waits_for_the_garbage_collector(start_stack, tmp_path):
    stack = await start_stack(lambda _: "7", tools=flows.MODULE)
    steps = {
        "ask": {"prompt": "A number"},
        "read": {"tool": f"{flows.__name__}.divide", "args": {"by": "{{ steps.ask }}"}},
        "act": {"tool": f"{flows.__name__}.guarded", "args": {"book": str(tmp_path / "book")}},
        "call": {"workflow": flows.named(flows.double), "input": {"n": 4}},
    }
    await stack.run(steps)  # Whatever starts on first use keeps the context that it started in.
    gc.collect()
    gc.disable()
    try:
        before = hops_in_memory()
        for _ in range(5):
            assert (await stack.run(steps)).output == 8
        await stack.stop()
        assert not hops_in_memory() - before
    finally:
        gc.enable()
