"""A workflow's `route`: a linear model of a task's input, which says which model is to take it.

The features, and the way that they are hashed, are a stored format: users' files hold the weights.
"""

import base64
import math
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from baton.core import jsonvalue
from baton.core.jsonvalue import Json
from baton.workflows.options import Part, Text

BUCKETS = 2**18
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\d\u3040-\u9fff]+|\d+|[^\w\s]")
"""Chinese and Japanese have no spaces, so there it is one character."""
_MOST_CHARS = 4_000
_CATEGORY_CHARS = 60


class Features(NamedTuple):
    """Of one input. Each maps buckets to values."""

    terms: dict[int, float]
    """Words, pairs of words, and the whole of any short value, which may be a category."""
    measures: dict[int, float]
    """Lengths, shares of digits and the like, and numbers' sizes."""


def features_of(task_input: Json, fields: Sequence[str]) -> Features:
    """An input that has no fields is read whole."""
    is_object = isinstance(task_input, dict)
    given = {name: task_input[name] for name in fields} if is_object else {"": task_input}
    found = Features({}, {})
    for name, value in given.items():
        text = jsonvalue.as_text(value)
        found.terms.update((_bucket(name, term), size) for term, size in _terms(text))
        found.measures.update((_bucket(name, f"#{n}"), m) for n, m in enumerate(_measures(text)))
    return found


def _terms(text: str) -> Iterator[tuple[str, float]]:
    half = _MOST_CHARS // 2
    ends = text if len(text) <= _MOST_CHARS else f"{text[:half]} {text[-half:]}"
    words = _WORD.findall(re.sub(r"\d", "0", ends.lower()))
    terms = dict.fromkeys([*words, *map(" ".join, pairwise(words))])
    yield from ((term, len(terms) ** -0.5) for term in terms)
    if len(text) <= _CATEGORY_CHARS:
        yield f"={text.strip().lower()}", 1.0


def _measures(text: str) -> Iterator[float]:
    start = text[:_MOST_CHARS]
    counts = len(text), text.count("\n"), len(start.partition("\n")[0])
    yield from map(math.log1p, counts)
    for is_of_kind in (str.isdigit, str.isalpha, str.isupper):
        yield sum(map(is_of_kind, start)) / max(len(start), 1)
    yield math.asinh(float(text)) if re.fullmatch(r"-?\d{1,18}(\.\d+)?", text) else 0.0


def _bucket(field: str, name: str) -> int:
    return zlib.crc32(f"{field}\0{name}".encode(errors="replace")) % BUCKETS


def pack(weights: bytes) -> str:
    """Takes a little-endian float32 for each bucket."""
    return base64.b64encode(zlib.compress(weights)).decode()


@lru_cache(maxsize=16)
def _unpacked(packed: str) -> Sequence[float]:
    size = 4 * BUCKETS
    try:
        weights = zlib.decompressobj().decompress(base64.b64decode(packed), size + 1)
    except (ValueError, zlib.error):
        weights = b""
    if len(weights) != size:
        raise ValueError("is not as `baton tune --models` wrote it")
    return memoryview(weights).cast("f")


def _readable(packed: str) -> str:
    _unpacked(packed)
    return packed


class Router(Part):
    """Chooses each task's `default` model. `baton tune --models` writes it."""

    small: Text
    """The cheaper model."""
    large: Text
    """The better one."""
    fields: tuple[str, ...] = ()
    """Those of the input that it goes by. A task that lacks one is given the large model."""
    threshold: Annotated[float, Field(allow_inf_nan=False)]
    """The large model takes a task that rates higher than this. Lower it to send more there."""
    weights: Annotated[str, AfterValidator(_readable)]
    """What it has learned: a ridge regression on the fields' words, values and lengths."""

    def model_for(self, task_input: Json) -> str:
        if isinstance(task_input, Mapping) and not all(name in task_input for name in self.fields):
            return self.large
        return self.small if self.rating_of(task_input) <= self.threshold else self.large

    def rating_of(self, task_input: Json) -> float:
        """Higher, the more that the task seems to gain from the large model."""
        weights, features = _unpacked(self.weights), features_of(task_input, self.fields)
        return sum(weights[at] * value for kind in features for at, value in kind.items())
