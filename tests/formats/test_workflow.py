import json
import re
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from baton.core.errors import BatonError, Code
from baton.core.schemas import violation
from baton.formats.linking import Linked, WorkflowText
from baton.formats.plan_text import write_workflow
from baton.formats.workflow import read_workflow, read_workflow_text
from baton.formats.yaml_file import parse_yaml, read_yaml
from baton.steps import Plan, Program, Step, check_plan
from baton.steps.code import CodeStep
from baton.steps.prompt import PromptStep
from baton.workflows.templates import escape
from baton.workflows.validation import Catalogue, InvalidPlan
from tests.docs.reference import workflow_schema

DOCS = Path(__file__).parents[2] / "docs"
ANY = Catalogue()
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def parse_workflow(text, name, catalogue):
    return Linked(WorkflowText(name, text), read_workflow_text, {}).plan(catalogue)


def data(text):
    return parse_yaml(text, "f.yaml", Code.INVALID_CONFIG).data


def test_scalars_follow_yaml_1_2():
    assert data("[Yes, no, 2024-01-02, 1:30, 010, 0x10, 1e3, ~, true, '1', !!str 2, 1_000]") == [
        *("Yes", "no", "2024-01-02", "1:30", 10, 16, 1000.0, None, True, "1", "2", "1_000")
    ]


def test_anchors_and_merges_are_expanded():
    assert data("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}\n1: *a")["b"] == {"x": 1, "y": 3}


LAUGHS = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", "f.yaml:3: the key 'a' is already on line 1"),
        ("a: 1\nb: {{ input.x }}", "f.yaml:2: a value that starts with {{"),
        ("a: 1\nb: {{ input.x }} and more", "f.yaml:2: a value that starts with {{"),
        ("a: 1\nb: Summarise: this", "f.yaml:2: unexpected ':'"),
        ("a:\u00a0x\nb: 1", "f.yaml:1: a no-break space"),
        ("a:\n\tb: 1", "f.yaml:2: indent with spaces"),
        ('a: 1\nb: "\\d+"', "f.yaml:2: found unknown escape character 'd'; put text that holds"),
        ("a: 'open\nb: 1\n", "f.yaml:1: while scanning a quoted scalar"),
        ("a: 1\n---\nb: 2", "f.yaml:3: a file holds one document"),
        ("a: !!python/object:x {}", "f.yaml:1: the tag"),
        ("```yaml\na: 1\n```", "f.yaml:1: remove the lines of ```"),
        ("a: .nan", "f.yaml:1: .nan is not a finite number"),
        ("a: 0.10000000000000001\nb: 1.000000000000000001", "f.yaml:2: 1.000000000000000001 would"),
        ("a: &a [*a]", "f.yaml:1: no anchor &a"),
        ("a: 1\nb: \x07", "f.yaml:2: the control character U+0007"),
        ("[" * 100, "f.yaml:1: is nested deeper than MAX_NESTING"),
        pytest.param("\n[" + "{}," * 10**6, "f.yaml:2: expands past MAX_YAML_VALUES", id="wide"),
        (LAUGHS, "f.yaml:7: expands past MAX_YAML_VALUES"),
    ],
)
def test_bad_yaml_is_refused_with_its_line_and_cause(text, message):
    with pytest.raises(BatonError) as caught:
        data(text)
    assert caught.value.code is Code.INVALID_CONFIG
    assert caught.value.message.startswith(message)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
def test_any_usual_encoding_and_line_end_reads_the_same(tmp_path, encoding):
    path = tmp_path / "w.yaml"
    path.write_text(
        "steps:\n  a:\n    prompt: |\n      Résumé\n      €5\n", encoding, newline="\r\n"
    )
    assert read_workflow(path).plan(ANY).steps["a"].prompt == "Résumé\n€5\n"


def test_a_workflow_in_a_code_page_is_refused_at_its_line(tmp_path):
    (tmp_path / "w.yaml").write_text("steps:\n  a: {prompt: Café}\n", "cp1252")
    with pytest.raises(BatonError, match=r"w\.yaml:2: .*Caf\\xe9.* is not UTF-8; save it as UTF-8"):
        read_workflow(tmp_path / "w.yaml").plan(ANY)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(BatonError, match=r"nope\.yaml: cannot be read: No such file"):
        read_yaml(tmp_path / "nope.yaml", Code.INVALID_CONFIG)


def test_every_problem_has_its_line():
    text = "steps:\n  a:\n    prompt: '{{ steps.bb }}'\n"
    text += "  b:\n    prompt: x\n    checks:\n      - regx: y"
    with pytest.raises(BatonError) as caught:
        parse_workflow(text, "w.yaml", ANY)
    assert caught.value.code is Code.INVALID_WORKFLOW
    assert caught.value.message.splitlines() == [
        "w.yaml:3: steps.a.prompt: unknown step 'bb'; did you mean 'b'?",
        "w.yaml:7: steps.b.checks[0].regx: unknown key; did you mean 'regex'?",
    ]


@pytest.mark.parametrize("indent", [None, "\t"])
def test_a_workflow_may_be_json(indent):
    text = json.dumps({"steps": {"a": {"prompt": "hi 😀"}}}, indent=indent)
    assert parse_workflow(text, "w.json", ANY).steps["a"].prompt == "hi 😀"


def test_code_is_written_as_a_block():
    plan = Plan(steps={"a": CodeStep(code="x = 1\noutput = x\n")})
    assert write_workflow(plan) == "steps:\n  a:\n    code: |\n      x = 1\n      output = x\n"


def test_the_published_schema_is_current():
    assert json.loads((DOCS / "workflow.schema.json").read_text()) == workflow_schema(), (
        "run `make docs`"
    )


def test_the_manual_s_examples_are_valid_and_fit_the_schema(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", (DOCS / "guides/workflows.md").read_text(), re.S)
    assert examples
    for example in examples:
        name = re.match(r"# (\S+\.yaml)|", example)[1] or "workflows.md"  # A later one may use it.
        (tmp_path / name).write_text(example)
        parse_workflow(example, str(tmp_path / name), ANY)
        assert violation(workflow_schema(), data(example)) is None


texts = (
    st.text()
    | st.text("a \n\t\r:#-'\"{}?|\x85\u2028")
    | st.sampled_from(["null", "1e3", "0o7", "<<", "=", "2024-01-02", ".inf", "Yes", "---", "1_0"])
)
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


@seeded
@given(texts, values)
def test_a_written_workflow_reads_back_equal(text, value):
    step = PromptStep(prompt=escape(text) or "x", params={"p": value})
    plan = Plan(description=text, steps={"a": step})
    assert parse_workflow(write_workflow(plan), "w.yaml", ANY) == plan


@seeded
@given(
    st.lists(st.sampled_from([*"\n :-[]{},'\"&*!|>?%#\\a1", "steps:", "\n  ", "<<"])).map("".join)
)
def test_any_text_gives_a_plan_or_a_baton_error(text):
    with suppress(BatonError):
        parse_workflow(text, "w.yaml", ANY)


@seeded
@given(
    st.sampled_from(["prompt", "code", "tool", "goal"]),
    st.dictionaries(
        st.sampled_from(sorted({key for kind in Step.kinds.values() for key in kind.defaults()})),
        values,
        max_size=2,
    ),
)
def test_any_step_gives_a_graph_or_problems(kind, options):
    with suppress(InvalidPlan):
        Program.of(check_plan({"steps": {"a": {kind: "x"} | options}}, ANY))
