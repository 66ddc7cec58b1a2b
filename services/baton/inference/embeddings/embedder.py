"""Turns texts into vectors, on this machine or in Triton."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from baton.config.models import EmbeddingSettings, located
from baton.core.lists import batched
from baton.worker.slots import Slots

if TYPE_CHECKING:
    from baton.inference.embeddings.encoders import SentenceEncoder

_TEXTS_PER_TURN = 16


class Embedder(Protocol):
    """An embedding model."""

    name: str
    """Vectors compare only with others of the same name."""

    async def embed(self, texts: Sequence[str], tenant: str = "") -> list[bytes]:
        """A unit-length vector of little-endian float32 for each text."""

    async def close(self) -> None:
        """Let go of the model."""


class LocalEmbedder:
    """An ONNX model on this machine's CPU, loaded by the first text."""

    def __init__(self, settings: EmbeddingSettings, folder: Path) -> None:
        self.name = settings.model  # As written, so that stored vectors survive the folder's move.
        self._model = located(settings.model, folder)
        self._encoder: SentenceEncoder | None = None
        self._turn = Slots(1)

    async def embed(self, texts: Sequence[str], tenant: str = "") -> list[bytes]:
        vectors = []
        # In turns, so that a query does not wait for the whole of an import.
        for some in batched(texts, _TEXTS_PER_TURN):
            async with self._turn.holding(tenant):
                vectors += await asyncio.to_thread(self._embed, some)
        return vectors

    async def close(self) -> None:
        self._encoder = None

    def _embed(self, texts: Sequence[str]) -> list[bytes]:
        from baton.inference.embeddings.encoders import SentenceEncoder

        encoder = self._encoder = self._encoder or SentenceEncoder(self._model)
        return [encoder.embed(text) for text in texts]


def open_embedder(settings: EmbeddingSettings, folder: Path = Path()) -> Embedder:
    """The configured model, whose path starts at `folder`. Nothing is loaded until it is used."""
    if settings.backend == "triton":
        from baton.inference.backends.triton.embedder import TritonEmbedder

        return TritonEmbedder(settings)
    return LocalEmbedder(settings, folder)
