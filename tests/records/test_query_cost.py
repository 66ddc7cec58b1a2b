"""Statements on PostgreSQL read the rows that they are about, whatever its statistics say."""

import sqlalchemy as sa

from baton.config.settings import Settings
from baton.mesh.v1.baton_pb2 import Header, Result, State
from baton.records.batch_outcomes import record_outcomes
from baton.records.batch_tables import RowState, batch_rows, batches
from baton.records.database import open_database
from baton.records.task_rows import row_of
from baton.v1.batch_service_pb2 import Batch, RowCounts
from baton.v1.task_pb2 import TASK_STATE_SUCCEEDED

ROWS = 300
ROWS_READ = sa.text(
    "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 'batch_rows'"
)


def blank(table):
    return {column.name: column.type.python_type() for column in table.c if not column.nullable}


async def run_batch(connection, number, count):
    """Store a batch whose rows are running, and record that each has succeeded."""
    name, task_ids = f"b{number}", [f"b{number}-{position}" for position in range(count)]
    summary = Batch(batch_id=name, rows=RowCounts(total=count, running=count))
    batch = {"id": number, "batch_id": name, "summary": summary.SerializeToString()}
    await connection.execute(batches.insert(), blank(batches) | batch)
    row = blank(batch_rows) | {"batch": number, "state": RowState.RUNNING, "input_json": "1" * 1000}
    rows = [row | {"task_id": each, "position": at} for at, each in enumerate(task_ids)]
    await connection.execute(batch_rows.insert(), rows)
    result = Result(state=TASK_STATE_SUCCEEDED)
    ended = [State(header=Header(task_id=each, batch_id=name), result=result) for each in task_ids]
    await record_outcomes(connection, [row_of(state, b"", b"") for state in ended], [])


async def test_ending_a_row_does_not_read_the_rest_of_its_batch(postgres_url):
    settings = Settings(database={"url": postgres_url})
    async with open_database(settings) as database, database.begin() as connection:
        await run_batch(connection, 1, 32)  # The server keeps the plans that suited this one.
        await run_batch(connection, 2, ROWS)

        assert await connection.scalar(ROWS_READ) < 5 * ROWS
        states = await connection.scalars(sa.select(batch_rows.c.state).distinct())
        assert states.all() == [RowState.SUCCEEDED]
