"""Embeddings from a Triton model that takes `text` and gives `embedding`."""

from collections.abc import Sequence

import numpy as np

from baton.config.models import EmbeddingSettings
from baton.core.errors import BatonError, Code
from baton.core.limits import TRITON_TEXTS_PER_REQUEST
from baton.core.lists import batched
from baton.inference.backend import Misconfigured, Setback
from baton.inference.backends.triton.client import TritonModel


class TritonEmbedder:
    """An `Embedder` that leaves batching across calls to Triton, which sees every replica's."""

    def __init__(self, settings: EmbeddingSettings) -> None:
        self.name = f"triton:{settings.model}"
        self._url = settings.url or ""
        self._model = TritonModel(self._url, settings.model)

    async def embed(self, texts: Sequence[str], tenant: str = "") -> list[bytes]:
        """A unit-length vector of little-endian float32 for each text."""
        vectors = []
        try:
            for some in batched(texts, TRITON_TEXTS_PER_REQUEST):
                vectors += await self._embed_batch(some)
        except Misconfigured as problem:
            raise problem.as_error("embedding", self._url) from None
        except Setback as setback:
            reason = f"the embedding model at {self._url} is unavailable: {setback}"
            raise BatonError(Code.UNAVAILABLE, reason) from None
        return vectors

    async def close(self) -> None:
        await self._model.close()

    async def _embed_batch(self, texts: Sequence[str]) -> list[bytes]:
        if "text" not in await self._model.inputs():
            raise Misconfigured("model", "the model has no input `text`")
        outputs = await self._model.infer({"text": [[text] for text in texts]})
        vectors = outputs.get("embedding")
        if vectors is None or vectors.ndim != 2 or len(vectors) != len(texts):
            raise Misconfigured("model", "the model does not give one `embedding` for each text")
        vectors = vectors.astype(np.float32)
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return [row.tobytes() for row in (vectors / np.maximum(lengths, 1e-12)).astype("<f4")]
