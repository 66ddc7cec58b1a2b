"""A task's trail, in words."""

from collections.abc import Iterable, Mapping

from rich.text import Text
from rich.tree import Tree

from baton.cli.display.progress import spent
from baton.cli.display.terminal import one_line, printable
from baton.client.views import Task
from baton.core import jsonvalue
from baton.v1 import event_pb2
from baton.v1.delta_pb2 import Delta
from baton.v1.event_pb2 import Event, ModelCalled

_CALLS = "model_called", "tool_called", "planned", "obtained"
_STEP_ENDINGS = {
    event_pb2.STEP_STATE_VERIFIED: ("verified", "green"),
    event_pb2.STEP_STATE_UNVERIFIED: ("done", ""),
    event_pb2.STEP_STATE_SKIPPED: ("skipped", "dim"),
    event_pb2.STEP_STATE_FAILED: ("failed", "red"),
}


class Narrator:
    """Describes one task's events in order, and so can tell which steps were reused."""

    def __init__(self) -> None:
        self._reused: dict[str, bool] = {}
        """By path: whether all that has gone into the step's output was reused."""

    def describe(self, event: Event) -> Text | None:
        is_call = event.WhichOneof("kind") in _CALLS and event.model_called.purpose != "judge"
        path = event.step
        while is_call and path:
            self._reused[path] = self._reused.get(path, True) and event.reused
            path = _above(path)
        line = describe(event)
        ends_reused = event.HasField("step_ended") and self._reused.pop(event.step, False)
        return (
            Text.assemble(("reused, ", "cyan"), line)
            if line and (event.reused or ends_reused)
            else line
        )


def describe(event: Event) -> Text | None:
    """One event, without its step. None for those that say nothing a reader needs."""
    value = one_line(jsonvalue.as_text(jsonvalue.loads(event.value_json or '""')))
    match event.WhichOneof("kind"):
        case "planned":
            return _plan(event)
        case "model_called":
            return _model_call(event)
        case "policy_decided" if event.policy_decided.rule.startswith("policy["):
            decided = event.policy_decided
            return Text(one_line(f"{decided.decision} {decided.tool} by {decided.rule}"), "yellow")
        case "tool_called":
            call = event.tool_called
            result = f"error: {one_line(call.error.message)}" if call.error.code else value
            return Text(f"{one_line(f'{call.tool} {call.arguments_json}', 300)} → {result}")
        case "checked":
            check = event.checked
            said = f"{check.author}'s {check.kind} check {one_line(check.check, 80)}"
            if check.passed:
                return Text(f"✓ {said}", "green")
            return Text(f"✗ {said}: {one_line(check.reason)}", "red")
        case "attempt_failed":
            cause = one_line(event.attempt_failed.error.message, 300)
            return Text(f"attempt {event.attempt} failed: {cause}", "yellow")
        case "step_ended":
            word, style = _STEP_ENDINGS[event.step_ended.state]
            detail = value or one_line(event.step_ended.error.message)
            return Text.assemble((f"{word} in {event.duration_s:.1f} s", style), f" {detail}")
        case "asked":
            return Text(f"asked: {one_line(event.asked.text)}", "yellow")
        case "answered":
            answer = event.answered.answer
            said = answer.value_json or f"{answer.WhichOneof('reply')} {answer.deny}"
            return Text(one_line(f"answer{answer.by and f' by {answer.by}'}: {said}"))
        case "recalled":
            return Text(f"recalled {value}", "dim")
    return None


def asked(call: ModelCalled | Delta) -> str:
    """Who was asked, and why if that is not plain."""
    why = "" if call.purpose in ("step", "speaker") else f" ({call.purpose})"
    return (call.speaker or call.model) + why


def _plan(event: Event) -> Text:
    from baton.formats.plan_text import write_workflow  # Only a goal needs the language here.
    from baton.steps import Plan

    title = "revised plan" if event.planned.revision else "plan"
    title += " (from memory)" if event.planned.reused else ""
    plan = write_workflow(Plan.model_validate(jsonvalue.loads(event.value_json)))
    return Text.assemble((f"{title}\n", "bold"), printable(plan.rstrip()))


def _model_call(event: Event) -> Text:
    call = event.model_called
    said = call.reply.content or ", ".join(f"calls {each.name}" for each in call.reply.tool_calls)
    tokens = f"{call.usage.input_tokens} + {call.usage.output_tokens} tokens"
    tokens += " (estimated)" if call.usage.estimated_tokens else ""
    return Text.assemble(
        one_line(f"{asked(call)}: {said}"), (f" {tokens}, {event.duration_s:.1f} s", "dim")
    )


def summary(task: Task) -> str:
    """How a task stands, and what it cost."""
    text: str = task.state
    if task.error:
        text += f" at {task.error.step}" if task.error.step else ""
        text += f" ({task.error.code}): {task.error.message}"
    elif task.filtered_by:
        text += f" by {task.filtered_by}"
    elif task.state == "succeeded":
        text += ", verified" if task.verified else ", unverified"
    standing = printable(f"task {task.task_id} {text} [{', '.join(spent(task.usage))}]")
    return "\n".join([standing, *score_lines(task.scores, task.score_notes)])


def score_lines(scores: Mapping[str, float | None] | None, notes: Mapping[str, str]) -> list[str]:
    lines = []
    for name, value in (scores or {}).items():
        note = f" ({one_line(notes[name], 200)})" if name in notes else ""
        lines.append(f"  score {one_line(name)}: {'null' if value is None else f'{value:g}'}{note}")
    return lines


def tree_of(task: Task, events: Iterable[Event]) -> Tree:
    """The trail with each event under its step, and each step under the one that it is part of."""
    root = Tree(Text(summary(task), "bold"))
    branches, narrator = {"": root}, Narrator()

    def branch(path: str) -> Tree:
        if path not in branches:
            branches[path] = branch(_above(path)).add(Text(path.rpartition("/")[2], "bold"))
        return branches[path]

    for event in events:
        if line := narrator.describe(event):
            branch(event.step).add(line)
    return root


def _above(path: str) -> str:
    """The step, item or sample that a path is part of."""
    return path[: max(*map(path.rfind, "/[#@"), 0)]
