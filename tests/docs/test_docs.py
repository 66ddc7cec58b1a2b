"""The manual agrees with the code."""

import re
import shlex

import pytest
import typer.main

from baton.cli.main import app
from baton.config.settings import Settings
from baton.core import limits
from baton.core.errors import Code
from baton.formats.yaml_file import parse_yaml
from baton.steps import check_plan
from baton.workflows.validation import Catalogue
from tests.docs.pages import blocks
from tests.docs.reference import DOCS, PAGES, commands, current

ROOT = DOCS.parent
MANUAL = sorted([*DOCS.rglob("*.md"), *ROOT.glob("*.md"), ROOT / "examples/README.md"])
each_page = pytest.mark.parametrize("page", MANUAL, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.mark.parametrize("name", PAGES)
def test_reference_tables_are_current(name):
    assert (DOCS / name).read_text() == current(name), "run `make docs`"


@each_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())

    assert [target for target in targets if not (page.parent / target).exists()] == []


@each_page
def test_workflows_and_configurations_are_valid(page):
    for text in blocks(page, "yaml"):
        data = parse_yaml(text, page.name, Code.INVALID_INPUT).data
        if "steps" in data:
            check_plan(data, Catalogue(any_workflow_name=True))
        elif page.stem not in ("deploy", "own-code", "backup"):  # Whose YAML is the chart's values.
            Settings(**data)


@each_page
def test_commands_and_their_flags_exist(page):
    known = dict(commands(typer.main.get_command(app), "baton"))
    for text in blocks(page, "sh", ""):
        for line in re.findall(r"(?m)^(?:\S*/)?(baton .*)", text.replace("\\\n", " ")):
            words = shlex.split(line.partition(" | ")[0], comments=True)
            command = known.get(" ".join(words[:3])) or known[" ".join(words[:2])]
            flags = {flag for each in command.params for flag in each.opts}
            assert {
                word.partition("=")[0] for word in words if re.match(r"--?\w", word)
            } <= flags, line


def test_every_error_code_is_explained():
    tables = "".join((DOCS / "reference" / page).read_text() for page in ("api.md", "files.md"))

    assert [code for code in Code if f"`{code}`" not in tables] == []


def test_every_page_is_in_the_readme():
    readme = (ROOT / "README.md").read_text()

    assert [
        page for page in DOCS.rglob("*.md") if f"({page.relative_to(ROOT)})" not in readme
    ] == []


def test_limits_agree_with_each_other():
    assert limits.INLINE_VALUE_BYTES < limits.BATON_STATE_BYTES < limits.MESSAGE_BYTES < limits.MIB
    assert limits.MAX_ANSWER_BYTES + limits.BATON_STATE_BYTES < limits.MESSAGE_BYTES
    assert 2 * limits.MAX_VALUE_BYTES <= limits.MAX_TRANSCRIPT_BYTES < limits.MAX_API_MESSAGE_BYTES
    assert limits.SUSPECT_DELIVERIES + limits.MAX_STRIKES < limits.MAX_DELIVERIES
    assert limits.SILENT_SERVICE_BEATS < limits.SILENT_CALLER_BEATS
    assert limits.MAX_ITEMS <= limits.DEFAULT_BUDGET_STEPS
    assert Settings().nats.ack_wait_s > limits.FRESH_BATON_S
