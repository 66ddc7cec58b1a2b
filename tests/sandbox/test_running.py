"""What honest code can rely on, in both interpreters."""

import asyncio

import psutil
import pytest

from baton.core import limits
from baton.sandbox import Sandbox, selftest
from tests.support.liveness import is_gone
from tests.support.waiting import until


@pytest.fixture(params=["cpython", "monty"])
def sandbox(request, monkeypatch):
    if request.param == "monty":
        monkeypatch.setattr(selftest, "obstacle", lambda: "the test says so")
    return Sandbox()


async def test_variables_go_in_and_output_comes_out(sandbox):
    run = await sandbox.run("output = {'n': input['n'] * 2, 'é': (1, 2)}", {"input": {"n": 2**70}})
    assert (run.output, run.has_output, run.error) == ({"n": 2**71, "é": [1, 2]}, True, None)


async def test_a_null_output_differs_from_none_at_all(sandbox):
    assert (await sandbox.run("output = None", {})).has_output
    assert not (await sandbox.run("x = 1", {})).has_output


async def test_it_shows_what_a_repl_would(sandbox):
    run = await sandbox.run("print('hello')\n'a' + 'b'", {})
    assert (run.printed, run.last_value) == ("hello\n", "'ab'")
    assert (await sandbox.run("print('hello')", {})).last_value is None


async def test_a_bare_assert_reports_its_line_and_nothing_of_ours(sandbox):
    run = await sandbox.run("print('so far')\nassert len(output) > 3", {"output": "ab"})
    assert run.error.startswith("line 2: assert len(output) > 3\nAssertionError")
    assert run.printed == "so far\n"


async def test_a_syntax_error_is_reported(sandbox):
    assert "SyntaxError" in (await sandbox.run("def f(:", {})).error


async def test_a_missing_package_is_not_worth_trying_again():
    error = (await Sandbox().run("import sympy", {})).error
    assert "'sympy'. There is only the standard library" in error


async def test_a_check_can_exec_the_output(sandbox):
    check = "exec(output)\nassert double(2) == 4"
    assert (await sandbox.run(check, {"output": "def double(x): return 2 * x"})).error is None
    assert (await sandbox.run(check, {"output": "def double(x): return x"})).error


@pytest.mark.parametrize("leave", ["exit()", "raise SystemExit(0)", "import os; os._exit(0)"])
async def test_leaving_early_does_not_pass_a_check(sandbox, leave):
    assert (await sandbox.run("exec(output)\nassert False", {"output": leave})).error


@pytest.mark.parametrize("value", ["{1, 2}", "float('nan')"])
async def test_an_output_that_json_cannot_hold_is_an_error(sandbox, value):
    assert "must be JSON" in (await sandbox.run(f"output = {value}", {})).error


async def test_20_mb_goes_in_and_out(sandbox):
    text = "a" * 20_000_000
    run = await sandbox.run("output = input + 'b'", {"input": text})
    assert (run.error, len(run.output), run.output[-2:]) == (None, len(text) + 1, "ab")


@pytest.mark.parametrize("code", ["while True: pass", "import time; time.sleep(9)"])
async def test_time_is_bounded(sandbox, code):
    run = await sandbox.run(code, {}, timeout_s=0.3)
    assert (run.timed_out, run.error) == (True, "the code passed the time limit of 0.3 s")


async def test_memory_is_bounded(sandbox):
    run = await sandbox.run("'a' * size", {"size": limits.SANDBOX_MEMORY_BYTES + 1})
    assert "MemoryError" in run.error


async def test_printing_is_bounded(sandbox):
    run = await sandbox.run("while True: print('a' * 1_000_000)", {})
    assert run.error == "the code passed the limit of 32 MiB on printed text"
    assert len(run.printed) <= limits.MAX_VALUE_BYTES


async def test_output_is_bounded(sandbox):
    run = await sandbox.run("output = 'a' * size", {"size": limits.MAX_VALUE_BYTES})
    assert run.error == "the code passed the limit of 32 MiB on `output`"


async def test_a_huge_error_is_shortened(sandbox):
    run = await sandbox.run("raise ValueError('a' * 100_000)", {})
    assert len(run.error) < limits.SANDBOX_ERROR_CHARS + 10


async def test_files_outside_are_out_of_reach(sandbox, tmp_path):
    (tmp_path / "private").write_text("private")
    run = await sandbox.run("output = open(path).read()", {"path": str(tmp_path / "private")})
    assert "PermissionError" in run.error


async def test_cancelling_kills_the_code(sandbox):
    await sandbox.run("", {})
    before = set(psutil.Process().children())
    running = asyncio.create_task(sandbox.run("while True: pass", {}, timeout_s=600))
    [child] = await until(lambda: set(psutil.Process().children()) - before)
    await until(lambda: child.cpu_times().user > 0.2)
    running.cancel()
    await until(lambda: is_gone(child))
