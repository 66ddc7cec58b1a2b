"""What is shown of a reply that is still being written agrees with what is made of all of it."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from baton.inference.backend import Completion, Prompt
from baton.inference.parsing.answers import read_answer
from baton.inference.parsing.sieve import Sieve
from baton.mesh.v1.inference_pb2 import ToolOffer

TOOLS = [ToolOffer(name="shop.refund"), ToolOffer(name="python")]
CALL = '{"name": "shop.refund", "arguments": {}}'


def sifted(pieces, tools=(), in_reasoning=False):
    sieve = Sieve(Prompt([], tools), (), is_parsed=False, in_reasoning=in_reasoning)
    reasoning, text = zip(("", ""), *(sieve.sift("", piece) for piece in pieces), strict=True)
    return "".join(reasoning).strip(), "".join(text)


@pytest.mark.parametrize(
    ("reply", "reasoning", "text"),
    [
        ("\n\n  if a < b: [x]\n", "", "  if a < b: [x]"),
        ("<think>\nHm.\n</think>\n\nYes.", "Hm.", "Yes."),
        ("[THINK]Hm.[/THINK] Yes.", "Hm.", "Yes."),
        ("<think>\nIs `</think>` a tag?\n</think>\nYes.", "Is `", ""),
        ("<thin air>", "", "<thin air>"),
        (f"One moment.\n<tool_call>{CALL}</tool_call>", "", "One moment."),
        (f"One moment.\n{CALL}", "", "One moment."),
        (f"[{CALL}]", "", ""),
        (f"```json\n{CALL}\n```", "", ""),
        ("shop__refund(order=7)", "", ""),
        ("shop at {home}", "", "shop at {home}"),
        ("So:\n```python\nprint(1)\n```", "", "So:"),
    ],
)
def test_markup_is_never_shown_as_text(reply, reasoning, text):
    assert sifted(reply, TOOLS) == sifted([reply], TOOLS) == (reasoning, text)


def test_with_no_tools_json_and_code_are_text_and_a_known_thinker_needs_no_opening_tag():
    reply = f"{CALL}\n```python\n1\n```"

    assert sifted(reply) == ("", reply)
    assert sifted("Hm.\n</think>\n\nYes.", in_reasoning=True) == ("Hm.", "Yes.")
    assert sifted("Hm.\n</think>\n\nYes.", in_reasoning=None) == ("", "")
    assert sifted("<think>Hm.</think>Yes.", in_reasoning=None) == ("Hm.", "Yes.")


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    st.sampled_from(["", "<think>", " <think>\n", "[THINK]"]),
    st.lists(st.sampled_from([*" \n\r`a<", "<think>", "</think>", "\n</think>", "[/THINK]"])),
    st.integers(1, 9),
)
def test_what_is_shown_is_the_start_of_the_answer_however_it_is_cut_up(opening, parts, size):
    reply = opening + "".join(parts)
    message, _ = read_answer(Prompt([]), Completion(reply))
    reasoning, text = sifted(reply[at : at + size] for at in range(0, len(reply), size))

    # A closing tag with no opening one may make reasoning of all that came before it.
    unopened = ("[/THINK]" in reply and "THINK" not in opening) or (
        "</think>" in reply and "think" not in opening
    )
    assume(not unopened)
    assert message.content.startswith(text)
    assert message.reasoning.startswith(reasoning)
