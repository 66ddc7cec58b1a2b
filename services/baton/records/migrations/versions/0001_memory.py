"""Create the memory service's tables and keyword index."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_VECTOR = sa.LargeBinary().with_variant(sa.ARRAY(sa.REAL()), "postgresql")

# The shelf is indexed as one more word, so that a search never walks other tenants' matches.
_POSTGRES_KEYWORDS = (
    """ALTER TABLE memory_entries ADD COLUMN lexemes tsvector GENERATED ALWAYS AS
       (to_tsvector('english', text) || array_to_tsvector(ARRAY['#' || shelf_id::text])) STORED""",
    """CREATE INDEX ix_memory_entries_lexemes ON memory_entries USING gin (lexemes)
       WITH (fastupdate = off)""",
)
_SQLITE_KEYWORDS = (
    """CREATE VIRTUAL TABLE memory_keywords USING fts5
       (text, shelf_id, content = memory_entries, content_rowid = id, tokenize = porter)""",
    """CREATE TRIGGER memory_entry_added AFTER INSERT ON memory_entries BEGIN
       INSERT INTO memory_keywords (rowid, text, shelf_id) VALUES (new.id, new.text, new.shelf_id);
       END""",
    """CREATE TRIGGER memory_entry_deleted AFTER DELETE ON memory_entries BEGIN
       INSERT INTO memory_keywords (memory_keywords, rowid, text, shelf_id)
       VALUES ('delete', old.id, old.text, old.shelf_id);
       END""",
)


def upgrade() -> None:
    _create_entries()
    _create_plan_reuse()
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    for statement in _SQLITE_KEYWORDS if is_sqlite else _POSTGRES_KEYWORDS:
        op.execute(statement)


def _create_entries() -> None:
    op.create_table(
        "memory_shelves",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("tenant", sa.Text, nullable=False),
        sa.Column("namespace", sa.Text, nullable=False),
        sa.Column("kind", sa.Integer, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.UniqueConstraint("tenant", "namespace", "kind", name="uq_memory_shelves_place"),
    )
    op.create_table(
        "memory_entries",
        sa.Column("id", _ID, primary_key=True),
        sa.Column("shelf_id", _ID, sa.ForeignKey("memory_shelves.id"), nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("detail", sa.Text, nullable=False),
        sa.Column("source", sa.Text, nullable=False),
        sa.Column("helped", sa.BigInteger, nullable=False),
        sa.Column("failed", sa.BigInteger, nullable=False),
        sa.Column("failure_rate", sa.Double, nullable=False),
        sa.Column("created_at_s", sa.Double, nullable=False),
        sa.Column("useful_at_s", sa.Double, nullable=False),
        sa.UniqueConstraint("shelf_id", "key", name="uq_memory_entries_shelf_id_key"),
        sa.Index("ix_memory_entries_shelf_id_id", "shelf_id", "id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "memory_embeddings",
        sa.Column("entry_id", _ID, _entry(), primary_key=True),
        sa.Column("shelf_id", _ID, nullable=False),
        sa.Column("model", sa.Text, nullable=False),
        sa.Column("vector", _VECTOR),
        sa.Index("ix_memory_embeddings_shelf_id_model", "shelf_id", "model"),
    )


def _create_plan_reuse() -> None:
    op.create_table(
        "memory_fingerprints",
        sa.Column("shelf_id", _ID, primary_key=True),
        sa.Column("fingerprint", sa.Text, primary_key=True),
        sa.Column("entry_id", _ID, _entry(), nullable=False, index=True),
    )
    op.create_table(
        "memory_drafts",
        sa.Column("shelf_id", _ID, primary_key=True),
        sa.Column("fingerprint", sa.Text, primary_key=True),
        sa.Column("plan_json", sa.Text, nullable=False),
        sa.Column("author", sa.Text, nullable=False),
        sa.Column("leases", sa.Integer, nullable=False),
        sa.Column("leased_until_s", sa.Double, nullable=False),
        sa.Column("helped", sa.BigInteger, nullable=False),
        sa.Column("failure_rate", sa.Double, nullable=False),
        sa.Column("expires_at_s", sa.Double, nullable=False, index=True),
    )
    op.create_table(
        "memory_learned_tasks",
        sa.Column("tenant", sa.Text, primary_key=True),
        sa.Column("task_id", sa.Text, primary_key=True),
        sa.Column("expires_at_s", sa.Double, nullable=False, index=True),
    )


def _entry() -> sa.ForeignKey:
    return sa.ForeignKey("memory_entries.id", ondelete="CASCADE")
