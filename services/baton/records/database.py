"""The way to the database: SQLite in the data folder, or PostgreSQL.

Opening touches nothing. The first use brings the schema up to date, and any use that finds the
database away raises UNAVAILABLE, so a service starts and survives without it.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from typing import TYPE_CHECKING

from sqlalchemy import ClauseElement, Index, MetaData, Table
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.config.settings import Settings
from baton.config.webhooks import Webhook
from baton.records.engines import Location, is_outage
from baton.records.migrations.upgrade import upgrade
from baton.system.waiting import Once

if TYPE_CHECKING:  # A slow import, which SQLite can do without.
    from sqlalchemy.dialects import postgresql

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


def partial_index(name: str | None, *columns: str, where: ClauseElement) -> Index:
    """Only migrations create indexes, so this need name no dialect, which would import it."""
    return Index(name, *columns, info={"where": where})


class Database:
    """A pool of connections to a database whose schema is current."""

    def __init__(self, location: Location, webhooks: Mapping[str, Webhook]) -> None:
        self.webhooks = webhooks
        """Those for which a transaction queues events."""
        self.engine = location.create_engine()
        self.is_sqlite = location.is_sqlite
        self.location = location
        self._upgrade = Once(lambda: upgrade(location))
        # SQLite has one writer at a time. Queueing here is fairer than its own sleep and retry.
        self._turn_to_write: AbstractAsyncContextManager[None] = (
            asyncio.Lock() if self.is_sqlite else nullcontext()
        )

    def insert(self, table: Table) -> "postgresql.Insert | sqlite.Insert":
        """An INSERT that has this database's `on_conflict_…` methods."""
        if self.is_sqlite:
            return sqlite.insert(table)
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[AsyncConnection]:
        """A connection for reading. Nothing done on it is committed."""
        await self._upgrade.result()
        connection = await self.location.connect(self.engine)
        try:
            try:
                yield connection
            finally:
                await asyncio.shield(connection.close())
        except (DBAPIError, OSError) as error:
            if is_outage(error):
                raise self.location.unavailable(error) from None
            raise

    @asynccontextmanager
    async def begin(self) -> AsyncIterator[AsyncConnection]:
        """A transaction for writing, durable once the block has ended. Do not nest them."""
        await self._upgrade.result()
        async with self._turn_to_write, self.connect() as connection:
            await connection.execution_options(writes=True, database=self)
            async with connection.begin():
                yield connection

    async def scrub(self) -> None:
        """Empty SQLite's log, which holds old pages. PostgreSQL's autovacuum reclaims its own."""
        if self.is_sqlite:
            async with self.connect() as connection:
                await connection.execution_options(isolation_level="AUTOCOMMIT")
                await connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    async def close(self) -> None:
        """Close every connection."""
        await self._upgrade.reset()
        await self.engine.dispose()


def database_of(transaction: AsyncConnection) -> Database:
    """The one whose `begin` gave this connection."""
    assert transaction.sync_connection
    database: Database = transaction.sync_connection.get_execution_options()["database"]
    return database


@asynccontextmanager
async def open_database(settings: Settings) -> AsyncIterator[Database]:
    """The configured database, which need not be up yet."""
    database = Database(Location.of(settings), settings.webhooks)
    try:
        yield database
    finally:
        await database.close()
