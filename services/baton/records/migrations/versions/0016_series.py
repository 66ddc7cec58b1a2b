"""Add the id that a batch last gave to a new row."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("batches", sa.Column("last_task_id", sa.Text, nullable=False, server_default=""))
