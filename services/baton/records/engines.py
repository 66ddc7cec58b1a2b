"""How each kind of database is reached, and how it says that it is away."""

import sqlite3
from dataclasses import dataclass
from typing import Any, Self

from sqlalchemy import URL, Connection, event, make_url
from sqlalchemy.engine.interfaces import DBAPIConnection
from sqlalchemy.exc import ArgumentError, DBAPIError, DisconnectionError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from baton.config.settings import Settings
from baton.core import limits
from baton.core.errors import BatonError, Code

_SQLITE_OUTAGES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
}
# Lost connection, deadlock, lack of resources, shutdown, and a primary that became a standby.
_POSTGRES_OUTAGES = ("08", "40", "53", "57", "25006")


@dataclass(frozen=True)
class Location:
    """Where a database is. Its `repr` and its errors never hold the password."""

    url: URL

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """The database that the settings name."""
        secret = settings.database.url
        try:
            url = make_url(secret.get_secret_value() if secret else "sqlite://")
        except (ArgumentError, ValueError):
            url = URL.create("malformed")
        match url.get_backend_name():
            case "sqlite":
                path = settings.config_dir / (url.database or settings.data_dir / "baton.db")
                return cls(URL.create("sqlite+aiosqlite", database=str(path.absolute())))
            case "postgresql" | "postgres":
                return cls(url.set(drivername="postgresql"))
        raise BatonError(
            Code.INVALID_CONFIG,
            "database.url must look like postgresql://user@host:5432/name or sqlite:///file",
        )

    def __repr__(self) -> str:
        if self.is_sqlite:
            return str(self.url.database)
        return self.url.set(query={}).render_as_string(hide_password=True)

    @property
    def is_sqlite(self) -> bool:
        """Whether the database is a file, and not a PostgreSQL server."""
        return self.url.get_backend_name() == "sqlite"

    def create_engine(self, timeout_s: float | None = limits.DATABASE_TIMEOUT_S) -> AsyncEngine:
        """A pool that has yet to connect. `timeout_s` bounds one PostgreSQL statement."""
        if self.is_sqlite:
            engine = create_async_engine(
                self.url, hide_parameters=True, connect_args={"timeout": limits.DATABASE_TIMEOUT_S}
            )
            event.listen(engine.sync_engine, "connect", _configure_sqlite)
            event.listen(engine.sync_engine, "begin", _begin_sqlite)
            return engine
        engine = create_async_engine(
            "postgresql+asyncpg://",
            hide_parameters=True,
            connect_args={
                # asyncpg reads sslmode and libpq's other options only from a whole URL.
                "dsn": self.url.render_as_string(hide_password=False),
                "timeout": limits.DATABASE_CONNECT_TIMEOUT_S,
                "command_timeout": timeout_s,
            },
        )
        event.listen(engine.sync_engine, "checkout", _replace_if_closed)
        return engine

    async def connect(self, engine: AsyncEngine) -> AsyncConnection:
        """A connection from the engine's pool, which the caller must close."""
        try:
            return await engine.connect()
        except Exception as error:  # noqa: BLE001 - the drivers' failures here share no base class
            raise self.unavailable(error) from None

    def unavailable(self, error: BaseException) -> BatonError:
        """The error to report for an outage."""
        cause = error.orig if isinstance(error, DBAPIError) else error
        reason = str(cause) or type(cause).__name__
        return BatonError(
            Code.UNAVAILABLE,
            f"the database {self!r} is unavailable ({reason}); check it and database.url",
        )


def is_outage(error: DBAPIError | OSError) -> bool:
    """Whether the database failed, and not the statement, so that a later try may work."""
    if isinstance(error, OSError) or error.connection_invalidated:
        return True
    if isinstance(error.orig, sqlite3.Error):
        return (getattr(error.orig, "sqlite_errorcode", 0) & 0xFF) in _SQLITE_OUTAGES
    return str(getattr(error.orig, "sqlstate", "")).startswith(_POSTGRES_OUTAGES)


def _replace_if_closed(connection: Any, _record: Any, _proxy: Any) -> None:
    """The driver has heard if the server hung up, so this needs none of a ping's round trips."""
    if connection.driver_connection.is_closed():
        raise DisconnectionError


def _configure_sqlite(connection: DBAPIConnection, _record: Any) -> None:
    connection.isolation_level = None  # The driver would leave reads and DDL out of transactions.
    cursor = connection.cursor()
    for pragma in ("synchronous = FULL", "foreign_keys = ON", "secure_delete = ON"):
        cursor.execute(f"PRAGMA {pragma}")
    cursor.close()


def _begin_sqlite(connection: Connection) -> None:
    options = connection.get_execution_options()
    if options.get("isolation_level") != "AUTOCOMMIT":
        # A transaction that takes the write lock only midway fails at once if another has it.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if options.get("writes") else "BEGIN")
