"""The tables of tasks, their trails and their questions. Times are seconds since the epoch."""

import sqlalchemy as sa

from baton.records.database import metadata, partial_index

UNSCORED = sa.text("rubric != ''")

tasks = sa.Table(
    "tasks",
    metadata,
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("run", sa.Text, nullable=False),
    sa.Column("tenant", sa.Text, nullable=False),
    sa.Column("task_id", sa.Text, nullable=False),
    sa.Column("title", sa.Text, nullable=False),
    sa.Column("batch_id", sa.Text, nullable=False),
    sa.Column("row", sa.BigInteger, nullable=False),
    sa.Column("trial", sa.Integer, nullable=False, server_default="0"),
    sa.Column("state", sa.Integer, nullable=False),
    sa.Column("verified", sa.Boolean, nullable=False),
    sa.Column("error_code", sa.Text, nullable=False),
    sa.Column("error_step", sa.Text, nullable=False),
    sa.Column("filtered_by", sa.Text, nullable=False),
    sa.Column("model_calls", sa.BigInteger, nullable=False),
    sa.Column("input_tokens", sa.BigInteger, nullable=False),
    sa.Column("output_tokens", sa.BigInteger, nullable=False),
    sa.Column("cost", sa.Double, nullable=False),
    sa.Column("estimated_tokens", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("reused_calls", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("submitted_at_s", sa.Double, nullable=False),
    sa.Column("ended_at_s", sa.Double),
    sa.Column("error_message", sa.Text, nullable=False),
    sa.Column("error_traceback", sa.Text, nullable=False, server_default=""),
    sa.Column("input_json", sa.Text, nullable=False),
    sa.Column("output_json", sa.Text, nullable=False),
    sa.Column("worked_s", sa.Double, nullable=False, server_default="0"),
    sa.Column("card", sa.Text, nullable=False, server_default=""),
    sa.Column("rubric", sa.Text, nullable=False, server_default=""),
    sa.Index(None, "tenant", "run"),
    sa.Index(None, "tenant", "state", "run"),
    sa.Index(None, "tenant", "batch_id", "state", "run"),
    partial_index("ix_tasks_unscored", "tenant", "ended_at_s", where=UNSCORED),
)
"""`state` is a baton.v1.TaskState. Runs sort by time of submission.

`card` holds its scores. A single task has a `rubric` from its success until it has been scored.
"""

trails = sa.Table(
    "trails",
    metadata,
    sa.Column("run", sa.Text, primary_key=True),
    sa.Column("first", sa.BigInteger, primary_key=True),
    sa.Column("last", sa.BigInteger, nullable=False),
    sa.Column("key", sa.Text, nullable=False),
    sa.Column("events", sa.LargeBinary, nullable=False),
)
"""A row is the events numbered `first` to `last`: a baton.mesh.v1.Trail, compressed with zstd."""

_WAITS = sa.text("question IS NOT NULL")
questions = sa.Table(
    "questions",
    metadata,
    sa.Column("question_id", sa.Text, primary_key=True),
    sa.Column("run", sa.Text, nullable=False, index=True),
    sa.Column("tenant", sa.Text, nullable=False),
    sa.Column("task_id", sa.Text, nullable=False),
    sa.Column("batch_id", sa.Text, nullable=False),
    sa.Column("asked_at_s", sa.Double, nullable=False),
    sa.Column("question", sa.LargeBinary),
    partial_index(None, "tenant", "asked_at_s", where=_WAITS),
)
"""`question` is a baton.v1.Question while it waits, and null once it has been answered."""

checkpoints = sa.Table(
    "checkpoints",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
    sa.Column("low", sa.BigInteger, nullable=False),
    sa.Column("high", sa.BigInteger, nullable=False),
    sa.Column("recorded_through", sa.BigInteger, nullable=False),
    sa.Column("recorded_at_s", sa.Double, nullable=False),
    sa.Column("leased_until_s", sa.Double, nullable=False),
)
"""One row, for `baton.recorder.checkpoints`. `recorded_through` is the highest revision of any
ledger that has been recorded, and `recorded_at_s` the last time that the row moved."""
