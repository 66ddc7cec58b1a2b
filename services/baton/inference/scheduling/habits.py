"""What usually follows each kind of answer: whether there is another turn, and how soon."""

import statistics
from collections import deque
from dataclasses import dataclass, field

_MEMORY = 200
"""In calls, for averages."""
MAX_AWAY_S = 60.0
_MIN_AWAY_S, _FIRST_AWAY_S = 0.5, 10.0
_PATIENCE = 4
"""In median waits."""
_WAITS = 31
_OFTEN = 0.25


class Usual:
    """The mean of the latest values."""

    def __init__(self, guess: float = 0.0) -> None:
        self.value, self._count = guess, 0

    def note(self, value: float) -> None:
        self._count = min(self._count + 1, _MEMORY)
        self.value += (value - self.value) / self._count


class Patience:
    """How long something is worth waiting for, going by how long it has lately taken."""

    def __init__(self) -> None:
        self.seconds = _FIRST_AWAY_S
        self._waits = deque[float](maxlen=_WAITS)

    def note(self, wait_s: float) -> None:
        self._waits.append(wait_s)
        usual_s = statistics.median_high(self._waits)
        self.seconds = min(max(_PATIENCE * usual_s, _MIN_AWAY_S), MAX_AWAY_S)


@dataclass(slots=True)
class Habit:
    """Of one kind of answer. Kinds differ, so quick tools set no pace for another's slow ones."""

    answers: float = 0.0
    continued: float = 0.0
    absence: Patience = field(default_factory=Patience)
    """Until the conversation's next turn."""
    silence: Patience = field(default_factory=Patience)
    """Until its family's next call. In a dialogue that is at once, unless the dialogue is over."""

    @property
    def goes_on(self) -> bool:
        return self.continued > _OFTEN * self.answers

    def note_answer(self) -> None:
        self.answers += 1 - self.answers / _MEMORY
        self.continued -= self.continued / _MEMORY
