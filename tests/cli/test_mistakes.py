"""A newcomer's mistakes, each of which should cost nothing and say what to do."""

import asyncio
import json
import threading
from datetime import datetime
from pathlib import Path

import pytest
import typer.main
from google.protobuf import descriptor_pool
from typer.testing import CliRunner

import baton
from baton.cli import session
from baton.cli.display.progress import remedies
from baton.cli.main import app
from baton.client import views
from baton.config.load import load_settings
from baton.config.settings import Settings
from baton.core.errors import BatonError, Code
from baton.formats.api_json import fields_of
from baton.stack.private import advertised, advertising, lasting_address, private_stack
from baton.v1.batch_service_pb2 import Batch, Cause, RowCounts
from tests.docs.reference import commands
from tests.gateway.calling import http
from tests.planner.drafts import draft, is_planning, step
from tests.support.waiting import until

ROWS = "text\nThe kettle leaks.\n"
WORKFLOW = 'steps: {a: {prompt: "Say {{ input.text }}"}}'


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text(ROWS)
    Path("link.csv").symlink_to("rows.csv")
    Path("work.yaml").write_text(WORKFLOW)
    monkeypatch.setattr(session, "run_until_signal", asyncio.run)  # Threads get no signals.
    monkeypatch.setattr("baton.telemetry.logs.configure_logs", lambda *_, **__: None)


def command(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("run -w work.yaml -i rows.csv -o rows.csv", "would replace rows.csv"),
        ("run -w work.yaml -i rows.csv -o link.csv", "would replace link.csv"),
        ("run -w work.yaml -i rows.csv -o work.yaml", "would replace work.yaml"),
        ("retry b1 -w work.yaml -o work.yaml", "would replace work.yaml"),
        ("run work.yaml -i rows.csv", "a workflow goes after -w"),
        ("run -w work.yaml rows.csv", "rows after -i"),
        ("plan work.yaml", "a workflow goes after -w"),
        ("run -w work.yaml", "reads input.text: give a file of rows with -i"),
        ('run -w work.yaml -i {"text":"hi"}', "-i takes a file; for one row, echo"),
        ("run -w work.yaml --fresh", "^--fresh goes with -i"),
        ("run -w work.yaml --detach", "^--detach goes with -i"),
        ("run -w work.yaml -i rows.csv --only running", "no result is 'running'"),
        ("plan goal --check regexp:a", "KIND is one of regex, expr"),
        ("run", "give a goal or a workflow$"),
    ],
)
def test_a_misplaced_file_is_refused_before_anything_starts(line, advice):
    with pytest.raises(BatonError, match=advice) as refusal:
        command(*line.split())

    assert refusal.value.code is Code.INVALID_INPUT
    assert (Path("rows.csv").read_text(), Path("work.yaml").read_text()) == (ROWS, WORKFLOW)
    assert not Path(".baton").exists()


async def test_an_unknown_id_says_where_ids_of_its_kind_are_listed(start_stack):
    stack = await start_stack(services=("recorder", "gateway"))

    for verb, listing in {"show": "list", "status": "status", "approve": "pending"}.items():
        with pytest.raises(BatonError, match=f"'b1'; `baton {listing}` lists"):
            await asyncio.to_thread(command, verb, "b1", "--server", stack.running.local)


async def test_json_is_that_of_the_http_api(start_stack, monkeypatch):
    stack = await start_stack(lambda _: "Done")
    monkeypatch.setenv("BATON_SERVER", stack.running.local)
    async with baton.AsyncClient() as client:
        workflow = {"steps": {"a": {"ask": "How many?", "schema": {"type": "integer"}}}}
        batch_id = await client.submit_batch(workflow=workflow, rows=[{}])
        asked = await until(lambda: anext(client.pending(), None))
        await client.run(workflow={"steps": {"a": {"prompt": "Not of the batch"}}})
        await until(lambda: anext(client.list(state="succeeded"), None))
        row = await until(lambda: anext(client.list(batch_id=batch_id), None))

    async def printed(*words):
        return json.loads(await asyncio.to_thread(command, *words, "--json"))

    batch, question = await printed("status"), await printed("pending")
    task = await printed("list", "--batch", batch_id)
    async with http(stack) as api:
        [over_http] = (await api.get("/v1/tasks", params={"batch_id": batch_id})).json()["tasks"]
        assert [question] == (await api.get("/v1/questions")).json()["questions"]

    assert (batch["state"], batch["rows"]["total"]) == ("running", 1)
    assert (question["kind"], question["schema"]) == ("ask", {"type": "integer"})
    assert (asked.kind, asked.schema, asked.tool) == ("ask", {"type": "integer"}, None)
    assert datetime.fromisoformat(over_http["submit_time"]) == row.submit_time
    assert (row.batch_id, row.end_time) == (batch_id, None)
    assert task | {"submit_time": None} == over_http | {"submit_time": None}


def test_the_clients_objects_have_every_field_of_their_messages():
    for view in views.View.__subclasses__():
        name = {
            "RegisteredWorkflow": "Workflow",
            "FoundNotes": "SearchNotesResponse",
            "NewKey": "CreateKeyResponse",
        }.get(view.__name__, view.__name__)
        message = descriptor_pool.Default().FindMessageTypeByName(f"baton.v1.{name}")
        assert list(view.__annotations__) == list(fields_of(message))


async def test_work_goes_to_the_folders_baton_up(start_stack, monkeypatch, caplog):
    stack = await start_stack(lambda body: draft(step("answer")) if is_planning(body) else "7")
    monkeypatch.setenv("BATON_DATA_DIR", str(stack.settings.data_dir))
    monkeypatch.setattr("baton.cli.commands.run.run_until_signal", asyncio.run)
    run = ("run", "-w", "work.yaml", "-i", "rows.csv")

    with advertising(load_settings(None), stack.running.local):
        ran = await asyncio.to_thread(CliRunner().invoke, app, run, catch_exceptions=False)
        detached = await asyncio.to_thread(command, *run, "--detach")
        plan = await asyncio.to_thread(command, "plan", "Count", "--check", "regex:^7$")
        [row] = await asyncio.to_thread(baton.run, workflow="work.yaml", rows="rows.csv")
        with pytest.raises(BatonError, match="--processes is for a private stack"):
            command(*run, "--processes", "2")

    assert json.loads(ran.stdout) == row
    assert (await stack.client.get(row["task_id"])).batch_id == detached.strip()
    assert "^7$" in plan
    assert ran.stderr.count("Using the `baton up`") == 1
    assert "Using the `baton up`" in caplog.text


def test_another_commands_stack_is_not_taken_for_baton_up():
    settings = Settings()

    with advertising(settings, "brief", lasting=False):
        assert (advertised(settings), lasting_address(settings, print)) == ("brief", None)


def test_work_is_not_given_to_a_baton_up_that_is_configured_otherwise():
    stricter = Settings(policy=[{"tool": "python", "decision": "deny"}])

    with advertising(Settings(), "lasting"):
        assert lasting_address(Settings(log={"level": "debug"}), print) == "lasting"
        with pytest.raises(BatonError, match="with other models, tools, code or policy"):
            lasting_address(stricter, print)


def test_work_is_not_given_to_a_baton_up_whose_tools_have_been_edited():
    settings = Settings(tools={"python": ["shop"]})
    Path("shop.py").write_text("RATE = 1")

    with advertising(settings, "lasting"):
        assert lasting_address(settings, print) == "lasting"
        Path("shop.py").write_text("RATE = 2")
        with pytest.raises(BatonError, match="restart it"):
            lasting_address(settings, print)


async def test_a_deployed_command_needs_the_database_and_no_data_folder(nats_server, tmp_path):
    deployed = {"nats": {"url": nats_server.url}, "workers": {"http": "127.0.0.1:0"}}
    unwritable = Path("rows.csv/data")

    with pytest.raises(BatonError, match="names no database: give --server"):
        async with private_stack(Settings(**deployed), session.RECORDS_ONLY):
            pass
    database = {"url": f"sqlite:///{tmp_path}/shared.db"}
    settings = Settings(**deployed, database=database, data_dir=unwritable)
    async with session.connected(settings, None, session.RECORDS_ONLY) as client:
        assert await client.list_keys() == []


def test_a_retry_is_offered_only_for_rows_that_it_would_run():
    def advice(*causes):
        rows = RowCounts(failed=sum(cause.rows for cause in causes))
        return " ".join(remedies(baton.Batch.of(Batch(rows=rows, causes=causes))))

    malformed = Cause(code="invalid_input", rows=2)
    rejected = Cause(code="check_failed", step="a", rows=1)

    assert advice() == ""
    assert advice(malformed) == "Correct the malformed rows, and run the same command again."
    assert "baton retry" in advice(malformed, rejected)


def test_a_url_is_refused_as_a_server_and_leaves_no_thread():
    threads = set(threading.enumerate())

    with pytest.raises(BatonError, match=r"gRPC address, such as 127\.0\.0\.1:50051"):
        baton.Client("http://127.0.0.1:8080")

    assert set(threading.enumerate()) <= threads


def test_a_closed_client_says_so():
    with baton.Client("127.0.0.1:0") as client:
        pass

    with pytest.raises(RuntimeError, match="client is closed"):
        client.get("t1")


def test_the_help_explains_everything_that_a_command_takes():
    unexplained = [
        f"{path} {each.name}"
        for path, found in commands(typer.main.get_command(app), "baton")
        for each in found.params
        if not each.help or each.metavar is None
    ]

    assert unexplained == []
