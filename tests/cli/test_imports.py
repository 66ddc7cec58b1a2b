"""What a command imports, which is most of the time that it takes to start."""

import json

import pytest

from baton.client.work import prepare, prepare_for_server
from baton.config.load import load_settings
from baton.stack.private import advertising
from baton.stack.services import SERVICES
from tests.support.folder import user_folder

RUN = "run", "-w", "work.yaml", "-i", "rows.csv"
LISTING = """
import json, pathlib, sys
from baton.cli.main import main
try:
    main()
finally:
    pathlib.Path("modules.json").write_text(json.dumps(list(sys.modules)))
"""
INTERRUPTED = """
import signal, baton.cli.main as program
def build():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise RuntimeError("as from pydantic") from None
signal.signal(signal.SIGINT, signal.default_int_handler)
program.app = build
program.main()
"""
SERVER = {f"baton.{name}" for name in (*SERVICES, "broker", "worker")} | {"aiohttp", "sqlalchemy"}
LANGUAGE = {"baton.steps", "baton.workflows", "jinja2", "regex"}
SELDOM_NEEDED = {
    *("baton.cli.commands.tune", "filelock", "numpy", "opentelemetry", "pydantic_settings"),
    *("rich.traceback", "sqlalchemy.dialects.postgresql", "starlette", "yaml"),
}


@pytest.fixture
async def folder(tmp_path):
    (tmp_path / "work.yaml").write_text('steps: {a: {prompt: "Say {{ input.text }}"}}')
    (tmp_path / "rows.csv").write_text("text\nhello\n")
    async with user_folder(tmp_path) as folder:
        yield folder


async def imported_by(folder, *words, status=0):
    """The modules, and all that the command wrote."""
    process = await folder.python("-c", LISTING, *words)
    written = b"".join(await process.communicate()).decode()
    assert process.returncode == status, written
    return set(json.loads((folder.path / "modules.json").read_text())), written


async def test_help_imports_no_service_and_no_heavy_library(folder):
    modules, _ = await imported_by(folder, "--help")

    assert "baton.cli.commands.run" in modules
    assert modules & {*SERVER, *LANGUAGE, "grpc", "numpy"} == set()


async def test_a_private_stack_leaves_out_what_it_does_not_use(folder):
    await folder.run("status")  # Creating the tables takes Alembic.

    modules, written = await imported_by(folder, *RUN)

    assert "1 succeeded" in written
    assert modules >= SERVER | LANGUAGE
    assert modules & SELDOM_NEEDED == set()


async def test_beside_baton_up_only_the_server_reads_the_workflow(folder, start_stack):
    stack = await start_stack(lambda _: "Hello")
    with advertising(load_settings(folder.path / "baton.yaml"), stack.running.local):
        modules, written = await imported_by(folder, *RUN)
        (folder.path / "work.yaml").write_text('steps:\n  a: {prompt: "{{ input.txet }}"}')
        _, lacking = await imported_by(folder, *RUN, status=2)
        (folder.path / "work.yaml").write_text("steps:\n  a: {promt: Hello}")
        _, invalid = await imported_by(folder, *RUN, status=2)

    assert "1 succeeded" in written
    assert modules & (SERVER | LANGUAGE | SELDOM_NEEDED) == set()
    assert "did you mean 'text'" in lacking
    assert "work.yaml:2: steps.a" in invalid


@pytest.mark.parametrize(
    "workflow",
    [
        {"name": "greet", "steps": {"a": {"prompt": "Hello"}}},
        {"steps": {"a": {"steps": {"b": {"prompt": "Look", "images": "{{ input.photo }}"}}}}},
        "shop.py:support",
    ],
)
def test_work_that_is_left_to_the_server_has_the_same_name_and_pictures(workflow):
    sooner, checked = (way(None, workflow=workflow) for way in (prepare_for_server, prepare))
    row = {"photo": "cat.png"}

    assert (sooner.awaits_server, checked.awaits_server) == (True, False)
    assert sooner.name == checked.name
    assert sooner.name == min(checked.plan.functions, default=checked.plan.name or "workflow")
    assert [*sooner.image_paths(row)] == ["cat.png"] * ("images" in str(workflow))


async def test_a_users_tools_can_import_whatever_was_left_out(folder):
    program = "from baton.system.imports import *; import_structlog(); import rich.traceback"

    process = await folder.python("-c", program)

    assert (await process.communicate(), process.returncode) == ((b"", b""), 0)


async def test_an_interrupted_import_shows_no_traceback(folder):
    process = await folder.python("-c", INTERRUPTED)
    assert (await process.communicate(), process.returncode) == ((b"", b""), 130)
