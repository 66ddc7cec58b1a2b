"""Tells apart the weights that a server has offered under one name.

Triton does not say what a model is made of. So one fixed text goes with every request, and its
vector shows which weights answered. The broker keeps that vector for each that has been seen.
"""

import operator
from collections.abc import Sequence

from baton.broker.bus import Bus
from baton.broker.jetstream.streams import CATALOGUE
from baton.core import ids
from baton.core.errors import BatonError, Code
from baton.core.limits import TRITON_TEXTS_PER_REQUEST
from baton.core.lists import batched
from baton.inference.embeddings.embedder import Embedder
from baton.mesh.v1.inference_pb2 import EmbedResponse

_PROBE = "On Tuesday the 14th, a baker in Lyon asked why the tide turns."
"""A stored format: with another text, all weights would seem new."""
_SAME_COSINE = 0.98
"""Hardware, precision and the rest of a batch each move a vector a little."""


class Weights:
    """Those of one embedder. The first that were seen have its plain name."""

    def __init__(self, bus: Bus, embedder: Embedder) -> None:
        self._bus = bus
        self._embedder = embedder
        self._probes: dict[int, bytes] = {}

    async def embed(self, texts: Sequence[str], tenant: str) -> EmbedResponse:
        response = EmbedResponse()
        for some in batched(texts, TRITON_TEXTS_PER_REQUEST - 1) if texts else [()]:
            probe, *vectors = await self._embedder.embed([_PROBE, *some], tenant)
            name = await self._name_of(probe)
            if response.model not in ("", name):
                raise BatonError(Code.UNAVAILABLE, "the embedding model's weights are changing")
            response.model = name
            response.vectors.extend(vectors)
        return response

    async def _name_of(self, probe: bytes) -> str:
        name, number = self._embedder.name, 0
        while not _is_same(known := await self._known(number, probe), probe):
            number += 1
        return f"{name}@{ids.digest(known, size=4).hex()}" if number else name

    async def _known(self, number: int, probe: bytes) -> bytes:
        """The vector that has this number, which is `probe` unless another came first."""
        if number not in self._probes:
            model = ids.digest(self._embedder.name.encode()).hex()
            subject = CATALOGUE.subject("weights", model, str(number))
            while not (stored := await self._bus.last(CATALOGUE.name, subject)):
                await self._bus.append_after(subject, probe, 0)
            self._probes[number] = stored.data
        return self._probes[number]


def _is_same(one: bytes, other: bytes) -> bool:
    if one == other or len(one) != len(other):
        return one == other
    cosine: float = sum(map(operator.mul, memoryview(one).cast("f"), memoryview(other).cast("f")))
    return cosine >= _SAME_COSINE
