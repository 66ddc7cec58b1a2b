"""The `memory` section: how much is kept, and how hard a search tries."""

from pydantic import PositiveInt

from baton.config.section import Section


class MemorySettings(Section):
    """Sizes count the entries in one namespace of one tenant."""

    max_notes: PositiveInt = 1_000_000
    """More are refused: a note is never deleted unasked."""
    max_learned: PositiveInt = 10_000
    """For plans, and again for lessons. Past it, the least useful are evicted."""
    rerank: bool = True
    """Whether a cross-encoder reorders the notes that a search finds: better, and slower."""
    reranker: str = "cross-encoder/ms-marco-MiniLM-L6-v2"
    """A Hugging Face repository or a folder with a BERT cross-encoder."""
