"""Which tools a model is shown: all while they fit, and otherwise the most relevant.

They fit in two characters for each of the model's `context_tokens`, if that is known. Past that, it
is shown those that its step lists by name, and the few of those that globs grant whose name and
description are nearest to the request by embedding.
"""

import re
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

from baton.core import jsonvalue, limits
from baton.core.lists import batched
from baton.tools.tool import ToolSpec

Embed = Callable[[Sequence[str]], Awaitable[Any]]
"""Texts to unit vectors: an array with a row for each, or lists of floats."""

_BATCH_TEXTS = 64
_NOISE = 0.2
"""How far apart one model's vectors for one text may lie."""
_CHARS_PER_CONTEXT_TOKEN = 2
"""A token is three or four characters, so this leaves a third to a half of the context free."""


def all_fit(specs: Collection[ToolSpec], context_tokens: int | None) -> bool:
    """Whether it is worth offering them all to a model with that context, if it is known."""
    if len(specs) > limits.MAX_TOOLS_OFFERED:
        return False
    room = (
        context_tokens * _CHARS_PER_CONTEXT_TOKEN if context_tokens else limits.TOOLS_OFFERED_CHARS
    )
    return len(jsonvalue.dumps([(s.name, s.description, s.parameters) for s in specs])) <= room


class ToolIndex:
    """Ranks tools by the cosine between their text and a query. Embeds each tool once."""

    def __init__(self) -> None:
        self._vectors: dict[str, Any] = {}

    async def most_relevant(
        self, specs: Collection[ToolSpec], query: str, k: int, embed: Embed
    ) -> list[ToolSpec]:
        """The best `k` of `specs`, best first; all of them, with no embedding, if they are few."""
        candidates = list(specs)
        if len(candidates) <= k:
            return candidates
        import numpy as np

        texts = [_text(spec) for spec in candidates]
        # One tool goes with the query, to show whether the embedding model is still the same.
        wanted, first = np.asarray(await embed([query, texts[0]]), dtype=np.float32)
        kept = self._vectors.setdefault(texts[0], first)
        if kept.shape != first.shape or np.linalg.norm(kept - first) > _NOISE:
            self._vectors = {texts[0]: first}
        known = self._vectors
        new = [text for text in dict.fromkeys(texts) if text not in known]
        for batch in batched(new, _BATCH_TEXTS):
            known.update(zip(batch, np.asarray(await embed(batch), dtype=np.float32), strict=True))
        scores = np.stack([known[text] for text in texts]) @ wanted
        return [candidates[index] for index in np.argsort(-scores, kind="stable")[:k]]


def _text(spec: ToolSpec) -> str:
    """The name as words, since embedding models read prose, and then the description."""
    words = re.sub(r"[._-]+|(?<=[a-z0-9])(?=[A-Z])", " ", spec.name)
    return f"{words}: {spec.description}"
