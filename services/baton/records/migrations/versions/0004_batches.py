"""Create the tables of batches and their rows."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _required(kind: type[sa.types.TypeEngine[Any]], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def upgrade() -> None:
    op.create_table(
        "batches",
        sa.Column("id", _ID, primary_key=True),
        *_required(sa.Text, "tenant", "batch_id"),
        *_required(sa.Double, "created_at_s"),
        *_required(sa.Integer, "state"),
        *_required(sa.LargeBinary, "summary"),
        *_required(sa.Text, "upload_id"),
        *_required(sa.BigInteger, "confirmed"),
        *_required(sa.Integer, "strikes"),
        sa.Column("leased_until_s", sa.Double),
        *_required(sa.Text, "fingerprint"),
        *_required(sa.LargeBinary, "header", "plan"),
        sa.UniqueConstraint("tenant", "batch_id", name="uq_batches_tenant_batch_id"),
        sa.Index("ix_batches_state", "state"),
        sa.Index("ix_batches_leased_until_s", "leased_until_s"),
        sa.Index("ix_batches_tenant_created_at_s", "tenant", "created_at_s"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "batch_rows",
        sa.Column("task_id", sa.Text, primary_key=True),
        sa.Column("batch", _ID, primary_key=True),
        sa.Column("position", sa.BigInteger),
        *_required(sa.LargeBinary, "digest"),
        *_required(sa.Integer, "state"),
        *_required(sa.Boolean, "malformed", "stranded"),
        *_required(sa.BigInteger, "size_bytes"),
        *_required(sa.Boolean, "verified"),
        *_required(sa.Text, "error_code", "error_step", "filtered_by"),
        *_required(sa.BigInteger, "model_calls", "input_tokens", "output_tokens"),
        *_required(sa.Double, "cost"),
        *_required(sa.Text, "error_message", "input_json", "images_json", "output_json"),
        sa.Index("ix_batch_rows_batch_position_digest", "batch", "position", "digest"),
        sa.Index("ix_batch_rows_batch_state_position", "batch", "state", "position"),
    )
    if op.get_bind().dialect.name == "postgresql":
        # Left alone, it compresses any row over 2 KB and moves it out of line, at every write.
        for table in ("tasks", "trails", "batch_rows"):
            op.execute(f"ALTER TABLE {table} SET (toast_tuple_target = 8160)")
        # A running batch is the one that statistics have yet to see, and would call empty.
        op.execute("ALTER TABLE batch_rows ALTER batch SET STATISTICS 0")
