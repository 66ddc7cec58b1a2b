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
from tests.docs.pages import DOCS, blocks
from tests.docs.reference import MARKER, PAGES, commands, current
from tests.docs.tables import notes_on

ROOT = DOCS.parent
MANUAL = sorted([*DOCS.rglob("*.md"), *ROOT.glob("*.md"), ROOT / "examples/README.md"])
each_page = pytest.mark.parametrize("page", MANUAL, ids=lambda page: str(page.relative_to(ROOT)))


@pytest.mark.parametrize("name", PAGES)
def test_reference_tables_are_current(name):
    assert (DOCS / name).read_text() == current(name), "run `make docs`"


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
    for text in blocks(page, "sh", "text", ""):
        for line in re.findall(r"(?m)^(?:\S*/)?(baton .*)", text.replace("\\\n", " ")):
            words = shlex.split(line.partition(" | ")[0], comments=True)
            command = known.get(" ".join(words[:3])) or known[" ".join(words[:2])]
            flags = {flag for each in command.params for flag in each.opts}
            assert {
                word.partition("=")[0] for word in words if re.match(r"--?\w", word)
            } <= flags, line


def test_every_error_code_is_explained():
    assert [name for name, note in notes_on(Code).items() if not note] == []


def test_the_pages_that_the_code_names_exist():
    """`make site` checks the links in Markdown. These are in messages, comments and the chart."""
    folders = ("services", "charts", "infra", "bench", "proto", "examples")
    files = [ROOT / "Makefile", *(f for each in folders for f in (ROOT / each).rglob("*"))]
    texts = (f.read_text(errors="ignore") for f in files if f.is_file() and f.suffix != ".pyc")
    named = {page for text in texts for page in re.findall(r"(?<![\w/])docs/[\w/-]+\.md", text)}

    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_front_page_and_the_site_s_menu_lead_to_every_page():
    front, menu = (DOCS / "index.md").read_text(), (ROOT / "mkdocs.yml").read_text()
    pages = [page.relative_to(DOCS) for page in DOCS.glob("*/*.md")]

    assert [page for page in pages if f"({page})" not in front] == []
    assert [page for page in pages if f"- {page}" not in menu] == []


def test_the_manual_is_short():
    """Words are counted as `wc -w` does, so examples, tables and their bars all count.

    That is over every page in docs/, less only what a program writes: the reference from the code,
    which `test_reference_tables_are_current` holds to that, and the tables of `make bench-report`.
    """
    words = {}
    for page in DOCS.rglob("*.md"):
        name, text = str(page.relative_to(DOCS)), page.read_text()
        if name in PAGES:
            text = text.partition(MARKER)[0]
        if name == "explanation/performance.md":
            text = re.sub(r"(?s)<!-- bench:.*?<!-- /bench -->", "", text)
        words[name] = len(text.split())

    assert sum(words.values()) < 34_000, words


def test_limits_agree_with_each_other():
    assert limits.INLINE_VALUE_BYTES < limits.BATON_STATE_BYTES < limits.MESSAGE_BYTES < limits.MIB
    assert limits.MAX_ANSWER_BYTES + limits.BATON_STATE_BYTES < limits.MESSAGE_BYTES
    assert 2 * limits.MAX_VALUE_BYTES <= limits.MAX_TRANSCRIPT_BYTES < limits.MAX_API_MESSAGE_BYTES
    assert limits.SUSPECT_DELIVERIES + limits.MAX_STRIKES < limits.MAX_DELIVERIES
    assert limits.SILENT_SERVICE_BEATS < limits.SILENT_CALLER_BEATS
    assert limits.MAX_ITEMS <= limits.DEFAULT_BUDGET_STEPS
    assert Settings().nats.ack_wait_s > limits.FRESH_BATON_S
