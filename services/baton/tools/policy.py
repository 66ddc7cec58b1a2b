"""The gate that every tool call passes. The same rules and call always give the same decision."""

import hashlib
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from baton.config.tools import PolicyRule
from baton.core import templates
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.core.problems import suggest

_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"))


@dataclass(slots=True)
class Decision:
    """What the policy says of one call."""

    verdict: Literal["permit", "deny", "ask"]
    rule: str
    """The rule that decided, in words for a trail or an error."""
    call_hash: str
    """Names the tenant, tool and arguments exactly, so that an approval covers nothing else."""
    timeout_s: float | None = None
    """How long an `ask` waits. None: for ever."""


def require_targets(rules: Sequence[PolicyRule], tools: Collection[str]) -> None:
    """Refuse a rule that restrains no tool. A slip in its name would otherwise permit the call."""
    for index, rule in enumerate(rules):
        if rule.decision != "permit" and not any(fnmatchcase(tool, rule.tool) for tool in tools):
            hint = suggest(rule.tool, tools)
            raise BatonError(
                Code.INVALID_CONFIG, f"policy[{index}]: no tool matches {rule.tool}{hint}"
            )


def decide(rules: Sequence[PolicyRule], tool: str, args: Json, tenant: str) -> Decision:
    """The first matching rule's decision. No match permits; a rule that fails to evaluate denies.

    Validate the arguments first: a condition means what it says only for the types it expects.
    """
    call = _CANONICAL.encode([tenant, tool, args])
    call_hash = hashlib.sha256(call.encode()).hexdigest()
    variables = {"args": args, "tool": tool, "tenant": tenant}
    for index, rule in enumerate(rules):
        if not fnmatchcase(tool, rule.tool) or rule.tenant not in (None, tenant):
            continue
        label = f"policy[{index}]: {rule.tool}" + (f" when {rule.when}" if rule.when else "")
        try:
            if rule.when is None or templates.holds(rule.when, variables):
                return Decision(rule.decision, label, call_hash, rule.timeout)
        except BatonError as error:
            return Decision("deny", f"{label}, which could not be evaluated: {error}", call_hash)
    return Decision("permit", "no rule matches", call_hash)
