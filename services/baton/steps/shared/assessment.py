"""From what a step gave to the outcome of its attempt: shape, then checks, then `keep`."""

import time
from collections.abc import Awaitable, Callable

from baton.core import jsonvalue, patterns, schemas
from baton.core.errors import BatonError, Code
from baton.core.jsonvalue import Json
from baton.engine.outcomes import Failed, Outcome, Produced, Proposed
from baton.engine.tree import is_whole_step
from baton.mesh.v1.baton_pb2 import Value
from baton.steps.shared.performing import NO_TRANSCRIPT, Context, Variables
from baton.v1.event_pb2 import Checked, Event
from baton.workflows import templates
from baton.workflows.options import Check, LastMatch

Examiner = Callable[[Check, Variables], Awaitable[str | None]]
"""Gives the reason that a check fails, or None."""

_QUOTED_CHARS = 200


def quote(value: Json) -> str:
    """A value, short enough for an error message, and on one line.

    Backslashes stay single: a pattern or a formula would mean something else with two.
    """
    text = jsonvalue.as_text(value)
    shown = text if len(text) <= _QUOTED_CHARS else text[:_QUOTED_CHARS] + "…"
    if not shown.isprintable():
        shown = "".join(each if each.isprintable() else repr(each)[1:-1] for each in shown)
    return f'"{shown}"' if "'" in shown and '"' not in shown else f"'{shown}'"


class Assessment:
    """One output of one step, on its way to an outcome."""

    def __init__(
        self, ctx: Context, variables: Variables, output: Json, transcript: Json = None
    ) -> None:
        self._ctx = ctx
        self._step = ctx.step
        self._output = output
        self._transcript = transcript
        own_transcript = {ctx.node.step: NO_TRANSCRIPT if transcript is None else transcript}
        self._variables = {**variables, "trail": {**variables["trail"], **own_transcript}}

    async def first_look(self) -> Outcome:
        """Do all that needs no sandbox or model, and leave any such check to the verifier."""
        if failure := await self.screen():
            return failure
        if any(check.needs_verifier for check in self._step.checks):
            return Proposed(self._stored_output(), self._stored_transcript())
        return self.accept(verified=bool(self._step.checks))

    async def screen(self) -> Failed | None:
        """Apply `extract`, `schema`, and the checks that need no sandbox or model."""
        if flaw := self._shape():
            return self.reject(Code.INVALID_OUTPUT, f"{flaw}. The output was {quote(self._output)}")
        return await self.apply([c for c in self._step.checks if not c.needs_verifier], _examine)

    async def apply(self, checks: list[Check], examine: Examiner) -> Failed | None:
        """Apply checks in order, until one fails."""
        for check in checks:
            began = time.monotonic()
            reason = await examine(check, {**self._variables, "output": self._output})
            verdict = Checked(
                kind=check.kind,
                check=check.text,
                author=self._ctx.author,
                passed=reason is None,
                reason=reason or "",
            )
            self._ctx.note(Event(checked=verdict, duration_s=time.monotonic() - began))
            if reason is not None:
                return self.reject(
                    Code.CHECK_FAILED,
                    f"the {check.kind} check {quote(check.text)} failed "
                    f"on the output {quote(self._output)}: {reason}",
                )
        return None

    def accept(self, *, verified: bool) -> Produced:
        wanted = self._ctx.node.step in self._ctx.program.transcripts_read
        transcript = self._stored_transcript() if wanted else None
        return Produced(self._stored_output(), transcript, verified, self._kept())

    def reject(self, code: Code, message: str) -> Failed:
        attempt = self._ctx.node.attempt
        is_last = not attempt.number or attempt.number >= self._step.tries
        try:
            kept = self._kept() if is_last and self._step.on_fail == "accept" else True
        except BatonError as error:  # Without an output, there is nothing to accept.
            return Failed(code, f"{message}. `keep` cannot judge it either: {error}")
        return Failed(code, message, self._stored_output(), self._stored_transcript(), kept)

    def _shape(self) -> str | None:
        step = self._step
        if step.pattern is not None:
            last = isinstance(step.extract, LastMatch)
            found = patterns.search(step.pattern, jsonvalue.as_text(self._output), last=last)
            if found is None:
                return f"nothing in the output matches {quote(step.pattern)}"
            self._output = found
        if step.output_schema is None:
            return None
        readings = [self._output]
        if isinstance(self._output, str) and (step.extract or step.answers_in_text):
            try:
                readings.insert(0, jsonvalue.loads(self._output))
            except ValueError as error:
                if schemas.violation(step.output_schema, self._output):
                    return f"the output is not JSON ({error})"
        if step.output_schema.get("type") == "string" and not isinstance(readings[0], str):
            readings = [self._output]  # 2.10 stays as written, even in a complaint about it.
        for reading in readings:
            if not schemas.violation(step.output_schema, reading):
                self._output = reading
                return None
        self._output = readings[0]
        return f"the output breaks the schema: {schemas.violation(step.output_schema, readings[0])}"

    def _kept(self) -> bool:
        if self._step.keep is None or not is_whole_step(self._ctx.node):
            return True
        return templates.holds(self._step.keep, {**self._variables, "output": self._output}, "keep")

    def _stored_output(self) -> Value:
        return self._ctx.store(self._output, "the step's output")

    def _stored_transcript(self) -> Value | None:
        return None if self._transcript is None else self._ctx.store_transcript(self._transcript)


async def _examine(check: Check, variables: Variables) -> str | None:
    try:
        if check.regex is not None:
            found = patterns.search(check.regex, jsonvalue.as_text(variables["output"]))
            return "nothing in it matches" if found is None else None
        return None if templates.holds(check.text, variables) else "it is false"
    except BatonError as error:  # Usually an output that lacks a field, which a retry can mend.
        return error.message
