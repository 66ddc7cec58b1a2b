"""Tools and the sandbox. Modules are imported and MCP servers started, but no tool is called."""

import asyncio
from fnmatch import fnmatchcase

from baton.config.settings import Settings
from baton.config.tools import DEFAULT_POOL
from baton.core.errors import BatonError
from baton.core.problems import suggest
from baton.sandbox import Sandbox, selftest
from baton.stack.doctor.finding import Findings, failed, ok, warning
from baton.tools.toolbox import open_toolbox


async def examine(settings: Settings) -> Findings:
    try:
        async with open_toolbox(settings, {DEFAULT_POOL, *settings.tools.pools}) as toolbox:
            names = list(toolbox.specs)
    except BatonError as error:
        yield failed(error.message, "Repair that module or server, or take it out of `tools`")
        return
    yield ok(f"{len(names)} tools load")
    for index, rule in enumerate(settings.policy):
        if not any(fnmatchcase(name, rule.tool) for name in names):
            fact = f"policy[{index}] is for {rule.tool}, which matches no tool"
            fact += suggest(rule.tool, names)
            if rule.decision == "permit":
                yield warning(fact, "Correct its `tool`, or take the rule out")
            else:
                yield failed(fact, "Correct its `tool`: executors refuse to start with this rule")


async def examine_sandbox() -> Findings:
    fix = (
        "Run Baton on Linux, in a container that allows seccomp filters; "
        "see docs/explanation/security.md"
    )
    try:
        error = (await Sandbox().run("output = 6 * 7", {})).error
    except BatonError as refusal:
        error = refusal.message
    if error is not None:
        yield failed(f"a line of code failed: {error}", fix)
    elif obstacle := await asyncio.to_thread(selftest.obstacle):
        yield warning(f"code runs in Monty, a subset of Python. CPython cannot: {obstacle}", fix)
    else:
        yield ok("code runs in confined CPython")
