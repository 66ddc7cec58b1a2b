"""Brief calls share a worker, and are none the worse for one among them that misbehaves."""

import asyncio
import itertools
import math

import pytest

from baton.core import limits
from baton.core.errors import Code
from tests.support.waiting import until
from tests.tools.calling import called, failure
from tests.tools.workers.test_workers import MISDEEDS, WILD, all_gone, lines, opened

HURRIED = """
@tool(timeout=1)
def hurried(how: str):
    return eval(how)
"""
IS_IN_LINE = "'line_worker' in ''.join(__import__('traceback').format_stack())"


class Crowd:
    """Puts a call in the line, among others that each leave a mark of their own."""

    def __init__(self, toolbox, folder):
        self._toolbox, self._folder, self._numbers = toolbox, folder, itertools.count(1)

    def call(self, how, tool="blocking"):
        return asyncio.ensure_future(called(self._toolbox, f"wild.{tool}", {"how": how}, None))

    async def around(self, how, tool="blocking"):
        """The call, once the others have all been made once, and in the right folder."""
        await asyncio.gather(*(self.call("1", tool) for _ in range(2)))
        await asyncio.gather(*(self.call("1", tool) for _ in range(2)))  # Which starts the line.
        names = [str(next(self._numbers)) for _ in range(8)]
        hows = [f"mark('made', '{name}') or os.getcwd()" for name in names]
        others = [self.call(each, tool) for each in (*hows[:4], how, *hows[4:])]
        odd = others.pop(4)
        assert await asyncio.gather(*others) == [str(self._folder)] * 8
        assert [lines(self._folder / "made").count(name) for name in names] == [1] * 8
        return odd


@pytest.fixture
async def crowd(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BRIEF_CALL_S", math.inf)
    (tmp_path / "wild.py").write_text(WILD + HURRIED)
    async with opened(tmp_path, "wild") as toolbox:
        yield Crowd(toolbox, tmp_path)


async def test_only_brief_calls_line_up(crowd, monkeypatch):
    assert await (await crowd.around(IS_IN_LINE))
    assert not await crowd.call(IS_IN_LINE), "a lone call has a worker of its own"
    assert await (await crowd.around("asyncio.sleep(0, 'awaited')")) == "awaited"
    monkeypatch.setattr(limits, "BRIEF_CALL_S", 0)
    assert not await (await crowd.around(IS_IN_LINE))


async def test_a_call_that_goes_wrong_fails_alone(crowd):
    for how, (code, words) in MISDEEDS.items():
        if "closerange" in how:
            how = "os.closerange(3, 100)"
        error = await failure(await crowd.around(how))
        assert (how, error.code) == (how, code)
        assert words in error.message
    assert await (await crowd.around("os.chdir('/') or os.getcwd()")) == "/"


@pytest.mark.parametrize("tool", ["blocking", "hurried"])
async def test_a_slow_call_holds_up_none_and_can_be_stopped(crowd, tmp_path, tool):
    slow = await crowd.around("write_for_ever()", tool)
    await until(lambda: len(lines(tmp_path / "pids")) == 3)
    if tool == "hurried":
        assert (await failure(slow)).code == Code.OUTCOME_UNKNOWN
    else:
        assert slow.cancel()
        await asyncio.wait([slow])
    assert len(lines(tmp_path / "cleaned")) == 1
    await all_gone(lines(tmp_path / "pids"))
    assert await (await crowd.around("2")) == 2


async def test_a_call_that_is_cancelled_in_line_is_never_made(crowd, tmp_path):
    await (await crowd.around("1"))
    held = "mark('waiting') or [time.sleep(0.01) for _ in iter(Path('release').exists, True)] and 1"
    first = crowd.call(held)
    await until(lambda: lines(tmp_path / "waiting"))
    ahead, behind = crowd.call(held), crowd.call("mark('late')")
    for _ in range(5):
        await asyncio.sleep(0)
    behind.cancel()
    await asyncio.wait([behind])
    (tmp_path / "release").touch()
    await asyncio.gather(first, ahead)
    await (await crowd.around("1"))
    assert (len(lines(tmp_path / "waiting")), lines(tmp_path / "late")) == (2, [])


async def test_a_tool_that_is_only_sometimes_brief_is_not_kept_in_line(crowd, monkeypatch):
    """Such as one with a cache. None of its calls is slow enough to hold up the line by itself."""
    await (await crowd.around("1"))
    missed = f"time.sleep(0.06) or {IS_IN_LINE}"
    assert 0 < sum(await asyncio.gather(*(crowd.call(missed) for _ in range(24)))) <= 12

    monkeypatch.setattr(limits, "BRIEF_CALL_S", 0.005)
    await crowd.call("1")
    assert not any(await asyncio.gather(*(crowd.call(IS_IN_LINE) for _ in range(3))))
