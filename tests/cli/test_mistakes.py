"""A newcomer's mistakes, each of which should cost nothing and say what to do."""

import asyncio
import json
import threading
from pathlib import Path

import pytest
import typer.main
from typer.testing import CliRunner

import baton
from baton.cli import session
from baton.cli.main import app
from baton.cli.progress import remedies
from baton.config.settings import Settings
from baton.core.errors import BatonError, Code
from baton.stack.private import advertising, private_stack
from baton.v1.batch_service_pb2 import Batch, Cause, RowCounts
from tests.docs.reference import commands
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
    monkeypatch.setattr("baton.runtime.logs.configure_logs", lambda _: None)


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
    stack = await start_stack()
    monkeypatch.setenv("BATON_SERVER", stack.running.local)
    async with baton.AsyncClient() as client:
        workflow = {"steps": {"a": {"ask": "How many?", "schema": {"type": "integer"}}}}
        await client.submit_batch(workflow=workflow, rows=[{}])
        await until(lambda: anext(client.pending(), None))

    batch = json.loads(await asyncio.to_thread(command, "status", "--json"))
    question = json.loads(await asyncio.to_thread(command, "pending", "--json"))

    assert (batch["state"], batch["rows"]["total"]) == ("running", 1)
    assert (question["kind"], question["schema"]) == ("ask", {"type": "integer"})


async def test_a_private_stack_beside_baton_up_names_the_address_to_use(tmp_path):
    settings = Settings(data_dir=tmp_path)

    with (
        advertising(settings, f"secret@{settings.gateway.grpc}"),
        pytest.raises(BatonError, match=r"with --server 127\.0\.0\.1:50051$"),
    ):
        async with private_stack(settings):
            pass


def test_a_retry_is_offered_only_for_rows_that_it_would_run():
    def advice(*causes):
        rows = RowCounts(failed=sum(cause.rows for cause in causes))
        return " ".join(remedies(Batch(rows=rows, causes=causes)))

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
