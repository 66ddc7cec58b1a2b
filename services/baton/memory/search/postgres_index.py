"""Search in PostgreSQL: full text for keywords, and pgvector's HNSW for vectors.

A namespace of up to 5,000 notes is scanned exactly. So is any, slowly, without pgvector 0.8.
"""

import asyncio
import struct

import sqlalchemy as sa
import structlog
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.core import limits
from baton.memory.shelves import Shelf
from baton.records.database import Database

log = structlog.get_logger()

_EXACT_SCAN_ENTRIES = 5000
_HNSW_MAX_DIMENSIONS = 4000
_ENTRIES_PER_WORD = 500
_INDEX_LOCK = int.from_bytes(b"vectors")

# PostgreSQL's own ranking ignores how rare a word is, and reads every match. This reads a bounded
# sample of each word's entries, which also tells how rare it is. A common word's sample is
# arbitrary, so the entries that have all the common words are added.
_KEYWORDS = sa.text(r"""
    WITH words AS MATERIALIZED (
        SELECT lexeme, query, ARRAY(
            SELECT id FROM memory_entries WHERE lexemes @@ (shelf && query) LIMIT :sample
        ) AS ids
        FROM (SELECT lexeme FROM unnest(to_tsvector('english', :query)) LIMIT :words) AS parsed,
             CAST(CAST(array_to_tsvector(ARRAY[lexeme]) AS text) AS tsquery) AS query,
             CAST(CAST(:shelf AS text) AS tsquery) AS shelf
    ), weights AS MATERIALIZED (
        SELECT array_agg(query) AS queries,
               array_agg(ln(1 + (greatest(:size - found, 0) + 0.5) / (found + 0.5))) AS rarities
        FROM words, cardinality(ids) AS found
    ), candidates AS (
        SELECT unnest(ids) AS id FROM words WHERE cardinality(ids) < :sample
        UNION (
            SELECT id FROM memory_entries WHERE lexemes @@ (
                SELECT CAST(:shelf || ' & ' || string_agg(CAST(query AS text), ' & ') AS tsquery)
                FROM words WHERE cardinality(ids) = :sample
            ) LIMIT :sample
        ) UNION SELECT unnest(ids[1 : :limit]) FROM words
    )
    SELECT id, length(lexemes) AS words, (
        SELECT sum(rarity) FROM unnest(queries, rarities) AS word (query, rarity)
        WHERE lexemes @@ query
    ) AS rarity
    FROM memory_entries, weights WHERE id = ANY(ARRAY(SELECT id FROM candidates))
    ORDER BY rarity DESC, words LIMIT 2 * :limit
""")
_PGVECTOR_IS_RECENT = sa.text("""
    SELECT CAST(string_to_array(extversion, '.') AS int[]) >= '{0,8}'
    FROM pg_extension WHERE extname = 'vector'
""")


class PostgresIndex:
    """An `Index` whose time hardly grows with the shelf, given pgvector 0.8 or newer."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._has_graph: dict[int, bool] = {}
        self._preparing = asyncio.Lock()

    async def prepare(self, vector: bytes) -> None:
        # No migration can build this index: its width depends on the embedding model.
        dimensions = len(vector) // 4
        async with self._preparing:
            if dimensions in self._has_graph:
                return
            try:
                async with self._database.begin() as connection:
                    built = await _build_graph(connection, dimensions)
                reason = "pgvector is older than 0.8, or the vectors are too wide for it"
            except DBAPIError as error:
                built, reason = False, str(error.orig)
            if not built:
                log.warning("memory has no vector index, so large searches are slow", reason=reason)
            self._has_graph[dimensions] = built

    def encode(self, vector: bytes) -> list[float]:
        return list(struct.unpack(f"<{len(vector) // 4}f", vector))

    async def match(
        self, connection: AsyncConnection, shelf: Shelf, query: str, limit: int
    ) -> dict[int, float]:
        # The planner cannot see the words, and would scan the table in the hope of early matches.
        await _set(connection, enable_seqscan="off", jit="off")
        result = await connection.execute(
            _KEYWORDS,
            {
                "query": query,
                "shelf": f"'#{shelf.id}'",
                "size": shelf.size,
                "words": limits.MAX_QUERY_WORDS,
                "sample": _ENTRIES_PER_WORD,
                "limit": limit,
            },
        )
        rows = result.all()
        mean_words = sum(row.words for row in rows) / max(len(rows), 1)
        # BM25 with its usual constants, counting each word once.
        scores = {
            row.id: float(row.rarity) * 2.2 / (1.3 + 0.9 * row.words / mean_words) for row in rows
        }
        return dict(sorted(scores.items(), key=lambda item: -item[1])[:limit])

    async def nearest(
        self, connection: AsyncConnection, shelf: Shelf, model: str, vector: bytes, limit: int
    ) -> dict[int, float]:
        target = self.encode(vector)
        dimensions = len(target)

        async def order_by(distance: str) -> dict[int, float]:
            query = sa.text(f"""
                SELECT entry_id, {distance} AS distance FROM memory_embeddings
                WHERE shelf_id = :shelf AND model = :model AND cardinality(vector) = {dimensions}
                ORDER BY distance LIMIT :limit
            """)
            values = {"shelf": shelf.id, "model": model, "target": target, "limit": limit}
            return {row[0]: -row[1] for row in await connection.execute(query, values)}

        if not self._has_graph[dimensions]:
            return await order_by(
                "(SELECT -sum(a * b) FROM unnest(vector, CAST(:target AS real[])) AS pair (a, b))"
            )
        # The graph holds every tenant, so a small shelf is hard to find in it, and cheap to scan.
        if shelf.size > _EXACT_SCAN_ENTRIES:
            walk = {"hnsw.iterative_scan": "relaxed_order", "hnsw.ef_search": str(2 * limit)}
            await _set(connection, enable_sort="off", jit="off", **walk)
            found = await order_by(_distance(f"halfvec({dimensions})"))
            if len(found) == limit:
                return found
        await _set(connection, enable_sort="on", jit="off")
        return await order_by(_distance("vector"))

    async def scrub(self) -> None:
        """Autovacuum reclaims deleted rows."""


def _distance(vector_type: str) -> str:
    target = f"(SELECT CAST(CAST(:target AS real[]) AS {vector_type}))"  # Cast once, not per row.
    return f"CAST(vector AS {vector_type}) <#> {target}"


async def _set(connection: AsyncConnection, **settings: str) -> None:
    """Change settings until the transaction ends."""
    changes = (sa.func.set_config(name, value, True) for name, value in settings.items())
    await connection.execute(sa.select(*changes))


async def _build_graph(connection: AsyncConnection, dimensions: int) -> bool:
    await connection.execute(sa.text("SELECT pg_advisory_xact_lock(:key)"), {"key": _INDEX_LOCK})
    name = f"ix_memory_embeddings_hnsw_{dimensions}"
    if await connection.scalar(sa.text("SELECT to_regclass(:name) IS NOT NULL"), {"name": name}):
        return True
    await connection.exec_driver_sql("CREATE EXTENSION IF NOT EXISTS vector")
    if dimensions > _HNSW_MAX_DIMENSIONS or not await connection.scalar(_PGVECTOR_IS_RECENT):
        return False
    await connection.exec_driver_sql(f"""
        CREATE INDEX {name} ON memory_embeddings
        USING hnsw ((CAST(vector AS halfvec({dimensions}))) halfvec_ip_ops)
        WHERE cardinality(vector) = {dimensions}
    """)
    return True
