"""Likeness of meaning: the cosine of two texts' embeddings.

Hashing into buckets cannot tell a paraphrase from another text on the same subject, so this is a
graph of near neighbours, in memory. It holds one bit for each dimension and only proposes rows,
which are then compared by their whole vectors.
"""

import ctypes
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

# USearch exports a C++ library of its own. Unless the system's comes first, the two get mixed, and
# loading ONNX Runtime afterwards crashes the process.
with suppress(OSError):
    ctypes.CDLL("libstdc++.so.6", ctypes.RTLD_GLOBAL)

from usearch.index import Index

Vector: TypeAlias = NDArray[np.float32]

_PROPOSED = 16
_ROUNDING = 1e-3
"""Of a cosine, since vectors are stored at half precision."""


class Meanings:
    """The vectors of one batch's kept rows."""

    def __init__(self) -> None:
        self._graph: Index | None = None

    def add(self, keys: Sequence[int], vectors: Sequence[Vector]) -> None:
        if not keys:
            return
        signs = _signs(vectors)
        if self._graph is None:
            self._graph = Index(ndim=8 * signs.shape[1], metric="hamming", dtype="b1")
        self._graph.add(np.array(keys), signs, threads=1)

    def near(self, vector: Vector) -> list[int]:
        """The keys of the few that may be nearest."""
        if self._graph is None:
            return []
        keys: list[int] = self._graph.search(_signs([vector]), _PROPOSED, threads=1).keys.tolist()
        return keys


def mean_the_same(one: Vector, other: Vector, cosine: float) -> bool:
    return float(one @ other) >= min(cosine, 1 - _ROUNDING)


def _signs(vectors: Sequence[Vector]) -> NDArray[np.uint8]:
    return np.packbits(np.stack(vectors) > 0, axis=1)
