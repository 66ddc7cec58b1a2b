import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from baton.inference import quirks
from baton.inference.answers import read_answer
from baton.inference.backend import Completion, Ending, Prompt
from baton.mesh.v1.inference_pb2 import ToolOffer
from baton.v1.chat_pb2 import Message, ToolCall

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)

PLAIN = Prompt([])
OBJECT = Prompt([], schema={"type": "object", "required": ["a"]})
TOOLS = Prompt([], tools=[ToolOffer(name="shop.refund"), ToolOffer(name="python")])
MUST_CALL = Prompt([], tools=TOOLS.tools, must_call_tool=True)

MARKUP = [tag for pair in (*quirks.REASONING_TAGS, *quirks.TOOL_CALL_TAGS) for tag in pair]
FRAGMENTS = [*MARKUP, *"{}[]\"',:\\\n 1", "```", "```json\n", '"name"', '"arguments"', r"\ud800"]
awkward_text = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3)).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | awkward_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)
objects = st.fixed_dictionaries({"a": values})
WRAPPINGS = ["%s", "```json\n%s\n```", "Sure [1]: %s. Done {ok}", "<think>{}</think>\n%s"]


def read(prompt, text, **fields):
    return read_answer(prompt, Completion(text, **fields))


def calls_of(message):
    return [(call.name, json.loads(call.arguments_json)) for call in message.tool_calls]


@seeded
@given(objects, st.sampled_from(WRAPPINGS), st.sampled_from([None, 2]))
def test_json_is_recovered_exactly_from_any_wrapping(value, wrapping, indent):
    message, flaw = read(OBJECT, wrapping % json.dumps(value, indent=indent))
    assert (json.loads(message.content), flaw) == (value, "")


@seeded
@given(objects, st.data())
def test_a_piece_of_truncated_json_is_never_taken_for_the_answer(inner, data):
    whole = json.dumps({"a": [inner, inner]})
    text = whole[: data.draw(st.integers(1, len(whole) - 1))]
    message, _ = read(OBJECT, text)
    assert message.content == text.rstrip()


@seeded
@given(awkward_text, st.sampled_from([PLAIN, OBJECT, TOOLS, MUST_CALL]), st.booleans())
def test_any_text_gives_something_usable_or_a_flaw(text, prompt, cut_off):
    message, flaw = read(prompt, text, ending=Ending.CUT_OFF if cut_off else Ending.FINISHED)
    assert flaw or message.content.strip() or message.tool_calls
    assert not (flaw and message.tool_calls)


@pytest.mark.parametrize(
    ("text", "reasoning", "content"),
    [
        ("<think>hm</think>\n\n4", "hm", "4"),
        ("hm\n</think>\n4", "hm", "4"),
        ("[THINK]hm[/THINK] 4", "hm", "4"),
        ("Qwen writes <think> and </think>", "", "Qwen writes <think> and </think>"),
        ("It ends at </think> always", "", "It ends at </think> always"),
        ("\n    return x\n", "", "    return x"),
    ],
)
def test_reasoning_is_set_apart_only_where_it_leads(text, reasoning, content):
    message, flaw = read(PLAIN, text)
    assert (message.reasoning, message.content, flaw) == (reasoning, content, "")


@pytest.mark.parametrize(
    ("prompt", "completion", "flaw"),
    [
        (PLAIN, Completion(" \n"), "empty"),
        (PLAIN, Completion("", reasoning="4"), "empty"),
        (PLAIN, Completion("<think>on and on"), "empty"),
        (PLAIN, Completion("The answer is", ending=Ending.CUT_OFF), "cut off"),
        (OBJECT, Completion('Like {"a": 1}, so {"a": ', ending=Ending.CUT_OFF), "cut off"),
        (OBJECT, Completion('Either {"a": 1} or {"a": 2}'), "several"),
        (
            TOOLS,
            Completion("", tool_calls=[ToolCall(name="python")], ending=Ending.CUT_OFF),
            "cut off",
        ),
        (TOOLS, Completion('<tool_call>{"name": "python", "argu'), "tool call"),
        (MUST_CALL, Completion("It is 4."), "no tool"),
    ],
)
def test_an_unusable_answer_says_why(prompt, completion, flaw):
    assert flaw in read_answer(prompt, completion)[1]


def test_json_followed_by_spaces_up_to_the_limit_is_whole():
    message, flaw = read(OBJECT, '{"a": 1}   ', ending=Ending.CUT_OFF)
    assert (message.content, flaw) == ('{"a":1}', "")


@pytest.mark.parametrize(
    "text",
    [
        'I will.<tool_call>{"name": "shop.refund", "arguments": {"id": 7}}</tool_call>',
        '<tool_call>[{"name": "shop.refund", "arguments": {"id": 7}}]',
        '[TOOL_CALLS][{"name": "shop.refund", "arguments": "{\\"id\\": 7}"}]',
        '<|python_tag|>{"name": "shop.refund", "parameters": {"id": 7}}',
        '```json\n{"name": "shop.refund", "arguments": {"id": 7}}\n```',
    ],
)
def test_tool_calls_are_found_in_text(text):
    assert calls_of(read(TOOLS, text)[0]) == [("shop.refund", {"id": 7})]


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "Ada"}',
        '{"name": "python", "year": 1991}',
        'Write {"name": "python", "arguments": {}} to call it',
        "```python\nprint(1)\n```",
    ],
)
def test_an_answer_that_only_resembles_a_call_is_not_one(text):
    message, flaw = read(TOOLS, text)
    assert (message.content, calls_of(message), flaw) == (text, [], "")


def test_a_fence_is_the_call_when_one_is_required():
    message, _ = read(MUST_CALL, "Here:\n```python\nprint(1)\n```")
    assert calls_of(message) == [("python", {"code": "print(1)"})]


@pytest.mark.parametrize(
    ("written", "repaired"),
    [
        ("", "{}"),
        ("{'a': True,}", '{"a":true}'),
        ('{"a": "x\ny"}', '{"a":"x\\ny"}'),
        ('"{\\"a\\": 1}"', '{"a":1}'),
        ('{"a": {"b": 1}', '{"a": {"b": 1}'),
        ('{"a": 1}{"a": 2}', '{"a": 1}{"a": 2}'),
    ],
)
def test_arguments_are_repaired_only_if_the_meaning_is_plain(written, repaired):
    message, _ = read(TOOLS, "", tool_calls=[ToolCall(name="python", arguments_json=written)])
    assert message.tool_calls[0].arguments_json == repaired


def test_call_ids_are_made_unique_within_the_conversation():
    earlier = Message(tool_calls=[ToolCall(id="x"), ToolCall(id="call00001")])
    calls = [ToolCall(id=given, name="python") for given in ("x", "", "y", "y")]
    message, _ = read(Prompt([earlier], TOOLS.tools), "", tool_calls=calls)
    assert len({call.id for call in [*earlier.tool_calls, *message.tool_calls]}) == 6


def test_a_value_nested_in_an_object_with_bare_keys_is_not_taken_for_the_answer():
    text = '{query: "x", filter: {"a": "en"}}'

    assert read(OBJECT, text)[0].content == text


def test_an_empty_list_of_calls_is_an_empty_answer():
    assert read(TOOLS, "<tool_call>[]</tool_call>")[1]
