"""Asking a model for a better instruction, given the trails of rows that failed.

A proposal with no template tags goes in front of the user's text. One that adds or drops a tag, or
is empty or invalid, costs its round and nothing more.
"""

import re
from collections.abc import Iterator, Sequence

from baton.client.tuning.cases import Case
from baton.client.tuning.drafts import TAG, Asker, Draft
from baton.core import jsonvalue
from baton.core.jsonvalue import Json

PROPOSER = Draft("tune", '{"steps": {"propose": {"prompt": "{{ input.request }}"}}}')
_CASES_SHOWN = 6
_MESSAGES_SHOWN = 8
_CHARS_SHOWN = 600
_MOST_ADDED_CHARS = 6_000
_REQUEST = """\
An assistant was given this instruction{where}:
```
{instruction}
```

It did badly on these tasks.

{cases}

Write a better instruction. Work out what the tasks have in common, and state the rules that would \
have given the right answers, so that they hold for other tasks too. Be brief.{tags}
Give only the new instruction, between two lines of ```."""
_KEEP_TAGS = " Keep {} exactly as written, and add nothing else in such brackets."


def request_for(asker: Asker, instruction: str, failed: Sequence[Case], attempt: int) -> str:
    """Each attempt shows the next few failures."""
    start = attempt * _CASES_SHOWN % len(failed)
    shown = [*failed[start:], *failed[:start]][:_CASES_SHOWN]
    has_others = any(not asker.made(each) for case in shown for each in case.conversations)
    tags = ", ".join(dict.fromkeys(TAG.findall(instruction)))
    return _REQUEST.format(
        where=f' for its step "{asker.name}"' if has_others else "",
        instruction=instruction,
        cases="\n\n".join("\n".join(_account(case, asker)) for case in shown),
        tags=tags and _KEEP_TAGS.format(tags),
    )


def _account(case: Case, asker: Asker) -> Iterator[str]:
    own, result = case.conversation_of(asker), case.result
    if own is None:
        yield f"input: {_clipped(result['input'])}"
    for talk in case.conversations[-_MESSAGES_SHOWN:]:
        if talk is not own:
            yield f"step {talk.path} answered: {_said(talk.messages[-1])}"
            continue
        first, *rest = [each for each in talk.messages if each["role"] != "system"]
        for message in (first, *rest[-_MESSAGES_SHOWN:]):
            yield f"{message['role']}: {_said(message)}"
    if result["error"]:
        yield f"error: {_clipped(result['error']['message'])}"
    elif own is None or _clipped(result["output"]) not in _said(own.messages[-1]):
        yield f"final output: {_clipped(result['output'])}"
    for name, value in case.answers.items():
        yield f"expected {name}: {_clipped(value)}"
    for name, value in (result["scores"] or {}).items():
        note = None if result["error"] else (result["score_notes"] or {}).get(name)
        yield f"score {name}: {value}{f' ({_clipped(note)})' if note else ''}"


def _said(message: Json) -> str:
    content = message.get("content") or ""
    if isinstance(content, list):
        content = " ".join(part.get("text", "(a picture)") for part in content)
    calls = [call["function"] for call in message.get("tool_calls", ())]
    return _clipped(content) + (f" (calls {_clipped(calls)})" if calls else "")


def _clipped(value: Json) -> str:
    text, half = jsonvalue.as_text(value), _CHARS_SHOWN // 2
    return text if len(text) <= _CHARS_SHOWN else f"{text[:half]} … {text[-half:]}"


def rewritten(instruction: str, reply: str) -> str:
    """The instruction that a reply proposes. Raises ValueError, which says why it is no use.

    Its template tags must be the user's own, or it could drop the input, or read the label.
    """
    fenced = re.search(r"```(?:\w*\n)?(.*)```", reply, re.DOTALL)
    proposal = (fenced[1] if fenced else reply).strip().strip("`").strip()
    if not proposal:
        raise ValueError("it is empty")
    if len(proposal) > len(instruction) + _MOST_ADDED_CHARS:
        raise ValueError("it is too long")
    if proposal == instruction.strip():
        raise ValueError("it changes nothing")
    if _tags_in(instruction) and not _tags_in(proposal):
        return f"{proposal}\n\n{instruction}"
    if _tags_in(proposal) != _tags_in(instruction):
        raise ValueError("it changes the template's tags")
    return proposal


def _tags_in(text: str) -> list[str]:
    """Their order matters only if some are blocks, such as `if`."""
    tags = TAG.findall(text)
    return tags if "{%" in text else sorted(set(tags))
