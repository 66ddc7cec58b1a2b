"""Create the tables of tasks, their trails and their questions."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _required(kind: type[sa.types.TypeEngine[Any]], *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def upgrade() -> None:
    op.create_table(
        "tasks",
        sa.Column("key", sa.Text, primary_key=True),
        *_required(sa.Text, "run", "tenant", "task_id", "title", "batch_id"),
        *_required(sa.BigInteger, "row"),
        *_required(sa.Integer, "state"),
        *_required(sa.Boolean, "verified"),
        *_required(sa.Text, "error_code", "error_step", "filtered_by"),
        *_required(sa.BigInteger, "model_calls", "input_tokens", "output_tokens"),
        *_required(sa.Double, "cost", "submitted_at_s"),
        sa.Column("ended_at_s", sa.Double),
        *_required(sa.Text, "error_message", "input_json", "output_json"),
    )
    op.create_index("ix_tasks_tenant_run", "tasks", ["tenant", "run"])
    op.create_index("ix_tasks_tenant_state_run", "tasks", ["tenant", "state", "run"])
    op.create_index(
        "ix_tasks_tenant_batch_id_state_run", "tasks", ["tenant", "batch_id", "state", "run"]
    )
    op.create_table(
        "trails",
        sa.Column("run", sa.Text, primary_key=True),
        sa.Column("first", sa.BigInteger, primary_key=True),
        *_required(sa.BigInteger, "last"),
        *_required(sa.Text, "key"),
        *_required(sa.LargeBinary, "events"),
    )
    op.create_table(
        "questions",
        sa.Column("question_id", sa.Text, primary_key=True),
        *_required(sa.Text, "run", "tenant", "task_id", "batch_id"),
        *_required(sa.Double, "asked_at_s"),
        sa.Column("question", sa.LargeBinary),
    )
    op.create_index("ix_questions_run", "questions", ["run"])
    waits = sa.text("question IS NOT NULL")
    op.create_index(
        "ix_questions_tenant_asked_at_s",
        "questions",
        ["tenant", "asked_at_s"],
        sqlite_where=waits,
        postgresql_where=waits,
    )
