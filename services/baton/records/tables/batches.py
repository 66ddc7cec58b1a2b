"""The tables of batches and their rows. Times are seconds since the epoch."""

from enum import IntEnum

import sqlalchemy as sa

from baton.records.database import metadata, partial_index

_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


class RowState(IntEnum):
    """How a row stands. Ends are numbered as in baton.v1.TaskState, and named as in RowCounts."""

    QUEUED = -1
    WAITING = 0
    RUNNING = 1
    SUCCEEDED = 2
    FILTERED = 3
    FAILED = 4
    CANCELLED = 5

    @property
    def ended(self) -> bool:
        return self > RowState.RUNNING


class Scoring(IntEnum):
    """How the scores of a row that succeeded stand."""

    DONE = 0
    DUE = 1
    UNLUCKY = 2
    """One could not be computed, for a reason that may pass."""


class Sifting(IntEnum):
    """How a row that has ended stands with its batch's `distinct` and target."""

    DONE = 0
    DUE = 1
    """It has no result yet, whatever its state."""
    DROPPED = 2
    """Its task succeeded, and it still holds the output."""


DUE = sa.text(f"scoring = {Scoring.DUE.value}")
"""Spelled out, so that a query's plan can use the index of these rows."""
UNSIFTED = sa.text(f"sifting = {Sifting.DUE.value}")

batches = sa.Table(
    "batches",
    metadata,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("tenant", sa.Text, nullable=False),
    sa.Column("batch_id", sa.Text, nullable=False),
    sa.Column("created_at_s", sa.Double, nullable=False),
    sa.Column("state", sa.Integer, nullable=False, index=True),
    sa.Column("summary", sa.LargeBinary, nullable=False),
    sa.Column("upload_id", sa.Text, nullable=False),
    sa.Column("confirmed", sa.BigInteger, nullable=False),
    sa.Column("strikes", sa.Integer, nullable=False),
    sa.Column("leased_until_s", sa.Double, index=True),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("header", sa.LargeBinary, nullable=False),
    sa.Column("plan", sa.LargeBinary, nullable=False),
    sa.Column("name", sa.Text, nullable=False, server_default=""),
    sa.Column("bases", sa.Text, nullable=False, server_default="{}"),
    sa.Column("acts", sa.Boolean, nullable=False, server_default=sa.true()),
    sa.Column("reach", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("rubric", sa.Text, nullable=False, server_default=""),
    sa.Column("source", sa.Text, nullable=False, server_default=""),
    sa.Column("fresh_at_s", sa.Double, nullable=False, server_default="0"),
    sa.Column("keeps_results", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("sieve", sa.Text, nullable=False, server_default=""),
    sa.Column("siftings", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("pace", sa.Text, nullable=False, server_default="{}"),
    sa.Column("cycle", sa.BigInteger),
    sa.Column("fresh_starts", sa.Text, nullable=False, server_default=""),
    sa.Column("last_task_id", sa.Text, nullable=False, server_default=""),
    sa.UniqueConstraint("tenant", "batch_id"),
    sa.Index(None, "tenant", "source"),
    sa.Index(None, "tenant", "name"),
    sa.Index(None, "tenant", "created_at_s"),
    sqlite_autoincrement=True,
)
"""`summary` is a baton.v1.Batch, counts included.

`confirmed` is how many rows the current upload has sent: later ones may be out of date.
`leased_until_s` is set while some rows that count as running may not have been submitted yet.
`bases` is JSON: the versions of tools and models that each `basis` of its rows stands for.
`acts` is whether its work may have side effects. No row at or past `reach` has ever started.
`rubric` is what its rows are now scored by. A row's `card` may hold marks from an earlier one.
Batches with one `source` reuse each other's calls. It is their name, or that of the batch that they
are a copy of, and is empty in those that 0.1.0 began.
`fresh_starts` is JSON: the `fresh_at_s` of its source's deleted batches, by their titles' hashes.
`sieve` is its `distinct`, and `siftings` counts the changes to its verdicts. `pace` is JSON.
`cycle` is how many rows were sent, once all have been. Any later ones were made for a target.
`last_task_id` is that of the latest new row since the current upload began.
"""

batch_rows = sa.Table(
    "batch_rows",
    metadata,
    sa.Column("task_id", sa.Text, primary_key=True),
    sa.Column("batch", _ID, primary_key=True),
    sa.Column("position", sa.BigInteger),
    sa.Column("trial", sa.Integer, nullable=False, server_default="0"),
    sa.Column("digest", sa.LargeBinary, nullable=False),
    sa.Column("state", sa.Integer, nullable=False),
    sa.Column("malformed", sa.Boolean, nullable=False),
    sa.Column("stranded", sa.Boolean, nullable=False),
    sa.Column("size_bytes", sa.BigInteger, nullable=False),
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
    sa.Column("error_message", sa.Text, nullable=False),
    sa.Column("error_traceback", sa.Text, nullable=False, server_default=""),
    sa.Column("input_json", sa.Text, nullable=False),
    sa.Column("images_json", sa.Text, nullable=False),
    sa.Column("decimal_marks_json", sa.Text, nullable=False, server_default=""),
    sa.Column("output_json", sa.Text, nullable=False),
    sa.Column("running_usage", sa.LargeBinary),
    sa.Column("basis", sa.Text, nullable=False, server_default=""),
    sa.Column("worked_s", sa.Double, nullable=False, server_default="0"),
    sa.Column("card", sa.Text, nullable=False, server_default=""),
    sa.Column("scoring", sa.Integer, nullable=False, server_default="0"),
    sa.Column("likeness", sa.LargeBinary),
    sa.Column("occurrence", sa.BigInteger),
    sa.Column("retried", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("sifting", sa.Integer, nullable=False, server_default="0"),
    sa.Column("duplicate_of", sa.BigInteger),
    sa.Column("place", sa.BigInteger),
    sa.Index(None, "batch", "position", "digest"),
    sa.Index(None, "batch", "likeness", "occurrence"),
    sa.Index(None, "place", "batch"),  # In this order, it tempts no search of a whole batch.
    sa.Index(None, "batch", "state", "position"),
    partial_index("ix_batch_rows_unscored", "batch", "position", where=DUE),
    partial_index("ix_batch_rows_unsifted", "batch", "position", where=UNSIFTED),
)
"""A row with no `position` is a spare: gone from the input, uncounted, and kept in case it returns.

Each trial of an input row is a row here, and they have consecutive positions.
A `stranded` row has a task whose batons were taken off the queues. A row's usage is that
of all the tasks that it has had, once they have ended. Until then `running_usage` is the
baton.v1.Usage of its task that the batch has counted.

`likeness` is as much of `digest` as no workflow can change, and `occurrence` numbers the rows that
have the same. Together they find a row in another batch of its source, or among the stale.
`place` is its index in the input. A spare keeps it, so that a row edited from it can find it.
"""

STALE = -1
"""The position of a spare that must not return, because its basis has changed."""


def unindexed(column: sa.ColumnElement[int]) -> sa.ColumnElement[int]:
    """The same number, in a form that tempts no database to use an index of it."""
    return column + sa.literal_column("0")


UNINDEXED_BATCH = unindexed(batch_rows.c.batch)
"""For finding rows by task. Given the plain column, PostgreSQL takes a new batch for a tiny one,
and reads the whole of it to find each row."""

USAGE = ("model_calls", "input_tokens", "output_tokens", "cost", "estimated_tokens", "reused_calls")
NO_RESULT = {
    "verified": False,
    **dict.fromkeys(("error_code", "error_step", "error_message", "filtered_by"), ""),
    "error_traceback": "",
    "output_json": "",
    "worked_s": 0.0,
    "card": "",
}
NO_OUTCOME = NO_RESULT | dict.fromkeys(USAGE, 0)
"""The columns that a row's end fills in, as they are until then. `tasks` has them too."""
