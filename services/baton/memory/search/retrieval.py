"""Finds entries by keywords and by meaning together, and keeps their vectors current.

The best 100 by keywords and the best 100 by embedding are scored by cosine plus half of the
normalised BM25 score, and the cross-encoder reorders the top 30, or the top k if that is more.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.memory.search.postgres_index import PostgresIndex
from baton.memory.search.sqlite_index import SqliteIndex
from baton.memory.shelves import Shelf, read_entries
from baton.mesh.v1.call_pb2 import Origin
from baton.mesh.v1.inference_pb2 import EmbedResponse
from baton.records.database import Database
from baton.records.tables.memory import embeddings, entries

_CANDIDATES_PER_INDEX = 100
_KEYWORD_WEIGHT = 0.5


class Models(Protocol):
    """What memory asks of inference."""

    async def embed(self, texts: Sequence[str], origin: Origin) -> EmbedResponse:
        """A vector for each text. With no texts, names the model and does not load it."""

    async def rerank(self, query: str, texts: Sequence[str], origin: Origin) -> Sequence[float]:
        """How well each text answers the query, from 0 to 1."""


class Index(Protocol):
    """What differs between the databases. Results map entry ids to scores, higher is better."""

    async def prepare(self, vector: bytes) -> None:
        """Get ready for vectors like this one. Call it outside any transaction."""

    def encode(self, vector: bytes) -> bytes | list[float]:
        """A vector as its column takes it."""

    async def match(
        self, connection: AsyncConnection, shelf: Shelf, query: str, limit: int
    ) -> dict[int, float]:
        """The entries that share most with the query's words."""

    async def nearest(
        self, connection: AsyncConnection, shelf: Shelf, model: str, vector: bytes, limit: int
    ) -> dict[int, float]:
        """The entries whose vectors, from the same model, have the highest cosines."""

    async def scrub(self) -> None:
        """Remove what deleted entries have left in the database's files."""


@dataclass(frozen=True)
class Found:
    """An entry that a search turned up."""

    entry: sa.Row[Any]
    score: float
    """From 0 to 1."""
    cosine: float
    """Zero if only keywords found it."""


class Retrieval:
    """Search over one database."""

    def __init__(self, database: Database, models: Models) -> None:
        self.database = database
        self.models = models
        self.index: Index = (SqliteIndex if database.is_sqlite else PostgresIndex)(database)

    async def embed(self, texts: Sequence[str], origin: Origin) -> EmbedResponse:
        """Vectors that the index is ready to store or search for."""
        embedded = await self.models.embed(texts, origin)
        if embedded.vectors:
            await self.index.prepare(embedded.vectors[0])
        return embedded

    async def find(
        self, shelf: Shelf, query: str, embedded: EmbedResponse, limit: int
    ) -> list[Found]:
        """A shelf's best entries for a query, whose vector is the one in `embedded`."""
        async with self.database.connect() as connection:
            keywords = await self.index.match(connection, shelf, query, _CANDIDATES_PER_INDEX)
            cosines = await self.index.nearest(
                connection, shelf, embedded.model, embedded.vectors[0], _CANDIDATES_PER_INDEX
            )
            scores = _fuse(keywords, cosines)
            best = sorted(scores, key=lambda entry_id: (-scores[entry_id], entry_id))[:limit]
            rows = await read_entries(connection, best)
        return [Found(rows[i], scores[i], cosines.get(i, 0.0)) for i in best if i in rows]

    async def count_stale(self, shelf: Shelf, model: str, at_most: int | None = None) -> int:
        """How many of a shelf's entries the model has not embedded."""
        stale = _stale(shelf, model).limit(at_most).subquery()
        async with self.database.connect() as connection:
            return await connection.scalar(sa.select(sa.func.count()).select_from(stale)) or 0

    async def refresh(self, shelf: Shelf, model: str, limit: int, origin: Origin) -> int:
        """Embed some of the entries that the model has not, and return how many."""
        query = sa.select(entries.c.id, entries.c.text).where(
            entries.c.id.in_(_stale(shelf, model).limit(limit))
        )
        async with self.database.connect() as connection:
            rows = (await connection.execute(query.order_by(entries.c.id))).all()
        if not rows:
            return 0
        embedded = await self.embed([row.text for row in rows], origin)
        for row, vector in zip(rows, embedded.vectors, strict=True):
            # One at a time, so as not to deadlock with a deletion that goes in another order.
            async with self.database.begin() as connection:
                await connection.execute(
                    sa.update(embeddings)
                    .where(embeddings.c.entry_id == row.id)
                    .values(model=embedded.model, vector=self.index.encode(vector))
                )
        return len(rows)


def _stale(shelf: Shelf, model: str) -> sa.CompoundSelect[Any]:
    on_shelf = sa.select(embeddings.c.entry_id).where(embeddings.c.shelf_id == shelf.id)
    # An index answers two ranges at once, where "not equal" would read the whole shelf.
    return sa.union_all(
        on_shelf.where(embeddings.c.model < model), on_shelf.where(embeddings.c.model > model)
    )


def _fuse(keywords: dict[int, float], cosines: dict[int, float]) -> dict[int, float]:
    """The cosine plus a share of the keyword score, scaled to lie between 0 and 1."""
    best_keywords = max(keywords.values(), default=0.0) or 1.0
    unlisted_cosine = min(cosines.values(), default=0.0)  # It can be no nearer than that.
    return {
        entry_id: (
            min(max(cosines.get(entry_id, unlisted_cosine), 0.0), 1.0)
            + _KEYWORD_WEIGHT * keywords.get(entry_id, 0.0) / best_keywords
        )
        / (1 + _KEYWORD_WEIGHT)
        for entry_id in keywords.keys() | cosines.keys()
    }
