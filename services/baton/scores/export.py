"""The trials of one row as lines of training data, chosen and labelled by their scores.

If a workflow has several conversations, each makes its own pair or group, and all take the task's
score. A trial whose score is null, that an outage cut short, or in which no model answered, is in
neither.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal, NamedTuple, Self, TypeAlias, get_args

from baton.core.chats import parse_arguments
from baton.core.errors import UNLUCKY, BatonError, Code
from baton.core.jsonvalue import Json
from baton.formats.training import Trajectories, Trajectory, chat_row, group_row, pair_row
from baton.scores.naming import chosen_score

Shape: TypeAlias = Literal["conversations", "pairs", "groups"]
Line: TypeAlias = dict[str, Json]
Result: TypeAlias = Mapping[str, Json]

_ORIGIN = ("task_id", "index", "trial", "scores")


class Trial(NamedTuple):
    result: Result
    trajectories: Trajectories


class _Rollout(NamedTuple):
    trajectory: Trajectory
    result: Result
    reward: float


@dataclass(frozen=True)
class Export:
    """What to write. The fields are the options of `baton export`."""

    shape: Shape = "conversations"
    steps: Collection[str] = ()
    verified: bool = False
    score: str | None = None
    min_score: float | None = None
    trl: bool = False

    def __post_init__(self) -> None:
        if self.shape not in get_args(Shape):
            raise _invalid(f"the shape must be one of {', '.join(get_args(Shape))}")
        if self.shape == "groups" and (self.verified or self.min_score is not None):
            raise _invalid("a group holds every trial, so it takes no --verified or --min-score")
        if self.shape == "conversations" and self.score and self.min_score is None:
            raise _invalid("--score goes with --min-score, --pairs or --groups")

    @property
    def needs_score(self) -> bool:
        return self.shape == "groups" or bool(self.score) or self.min_score is not None

    def among(self, names: Collection[str]) -> Self:
        """With its score settled, given those that the batch has."""
        return replace(self, score=chosen_score(self.score, names))

    @property
    def ranks_trials(self) -> bool:
        return self.shape != "conversations" and bool(self.score)

    def wants(self, result: Result) -> bool:
        """Whether that task's trail is of any use."""
        if self.ranks_trials:
            return self._reward(result) is not None
        return self._is_good_enough(result)

    def lines(self, trials: Sequence[Trial]) -> Iterator[Line]:
        """Takes the wanted trials of one row."""
        if not self.ranks_trials:
            lines = (line for trial in trials for line in self._of_one_task(trial))
        elif self.shape == "groups":
            lines = (_group(rivals) for rivals in self._rivals(trials))
        else:
            lines = (line for rivals in self._rivals(trials) for line in self._pairs(rivals))
        return map(_for_trl, lines) if self.trl else lines

    def _of_one_task(self, trial: Trial) -> Iterator[Line]:
        found = trial.trajectories
        if self.shape == "pairs":
            rows = (pair_row(*pair) for pair in found.pairs() if self._takes(pair[0]))
        else:
            rows = (chat_row(each) for each in found.accepted if self._takes(each))
        return (row | _origin(trial.result) for row in rows)

    def _rivals(self, trials: Sequence[Trial]) -> Iterator[list[_Rollout]]:
        """For each conversation that the workflow has, how it went in each trial."""
        rivals: dict[tuple[str, str, int], list[_Rollout]] = {}
        for result, found in trials:
            seen = Counter[tuple[str, str]]()
            for each in filter(self._is_of_a_step, found.rollouts()):
                place = re.sub(r"[#:]\d+", "", each.path), each.speaker
                seen[place] += 1
                rollout = _Rollout(each, result, self._reward(result) or 0.0)
                rivals.setdefault((*place, seen[place]), []).append(rollout)
        return iter(rivals.values())

    def _pairs(self, rivals: Sequence[_Rollout]) -> Iterator[Line]:
        """The best against the worst that was asked the same, and said something else."""
        ranked = sorted(rivals, key=lambda rollout: -rollout.reward)
        fit = (r for r in ranked if self._takes(r.trajectory) and self._is_good_enough(r.result))
        for better, worse in product(fit, reversed(ranked)):
            one, other = better.trajectory, worse.trajectory
            is_rival = one.opening == other.opening and one.messages != other.messages
            if is_rival and worse.reward < better.reward:
                rejected = {
                    f"rejected_{key}": worse.result[key] for key in _ORIGIN if key != "index"
                }
                yield pair_row(one, other) | _origin(better.result) | rejected
                return

    def _reward(self, result: Result) -> float | None:
        """None for a trial that an outage cut short, since the model is not to be blamed."""
        if result["state"] == "failed":
            return None if result["error"]["code"] in UNLUCKY else 0.0
        reward: float | None = result["scores"].get(self.score)
        return reward

    def _is_good_enough(self, result: Result) -> bool:
        """A failure never is, although its 0 may be above the others' scores."""
        if result["state"] != "succeeded":
            return False
        if self.min_score is None:
            return True
        return (reward := self._reward(result)) is not None and reward >= self.min_score

    def _is_of_a_step(self, trajectory: Trajectory) -> bool:
        return not self.steps or any(map(trajectory.is_of, self.steps))

    def _takes(self, trajectory: Trajectory) -> bool:
        return self._is_of_a_step(trajectory) and (trajectory.verified or not self.verified)


def _group(rivals: Sequence[_Rollout]) -> Line:
    return group_row([each.trajectory for each in rivals]) | {
        "rewards": [each.reward for each in rivals],
        "index": rivals[0].result["index"],
        "task_ids": [each.result["task_id"] for each in rivals],
        "trials": [each.result["trial"] for each in rivals],
        "scores": [each.result["scores"] for each in rivals],
    }


def _origin(result: Result) -> Line:
    return {key: result[key] for key in _ORIGIN}


def _for_trl(line: Line) -> Line:
    """Chat templates take a call's arguments as an object, and would quote OpenAI's text again."""

    def converted(part: Json) -> Json:
        if isinstance(part, list):
            return list(map(converted, part))
        if "tool_calls" not in part:
            return part
        message = deepcopy(part)
        for call in message["tool_calls"]:
            call["function"]["arguments"] = parse_arguments(call["function"]["arguments"])
        return message

    chats = line.keys() & {"messages", "prompt", "chosen", "rejected", "completions"}
    return line | {key: converted(line[key]) for key in chats}


def _invalid(message: str) -> BatonError:
    return BatonError(Code.INVALID_INPUT, message)
