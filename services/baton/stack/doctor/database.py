"""The database: whether it answers, its schema, and pgvector. Nothing is created or migrated."""

import os
from pathlib import Path

from sqlalchemy import text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncConnection

from baton.config.settings import Settings
from baton.core.errors import BatonError
from baton.records.engines import Location
from baton.records.migrations.upgrade import current_revision, known_revisions
from baton.stack.doctor.finding import Finding, Findings, failed, ok, warning

_MIN_PGVECTOR = (0, 8)
_PGVECTOR = text("""
    SELECT installed_version, default_version, (SELECT rolsuper FROM pg_roles WHERE rolname = user)
    FROM pg_available_extensions WHERE name = 'vector'
""")
_MAY_CREATE = text("SELECT coalesce(has_schema_privilege(current_schema(), 'CREATE'), false)")


async def examine(settings: Settings) -> Findings:
    location = Location.of(settings)
    if location.is_sqlite and (finding := _unopened_file(Path(repr(location)))):
        yield finding
        return
    engine = location.create_engine()
    try:
        connection = await location.connect(engine)
        try:
            async for finding in _contents(connection, location):
                yield finding
        finally:
            await connection.close()
    except (BatonError, DBAPIError) as error:
        cause = error if isinstance(error, BatonError) else location.unavailable(error)
        yield failed(cause.message, "Start or restore the database, or correct database.url")
    finally:
        await engine.dispose()


def _unopened_file(file: Path) -> Finding | None:
    """What can be said of SQLite without opening it, which would create it."""
    nearest = next(each for each in (file, *file.parents) if each.exists())
    if not os.access(nearest, os.W_OK) or nearest.is_dir() == (nearest == file):
        return failed(f"cannot write {file}", "Change data_dir or database.url")
    return None if nearest == file else ok(f"SQLite, which the first run creates as {file}")


async def _contents(connection: AsyncConnection, location: Location) -> Findings:
    current, known = await connection.run_sync(current_revision), known_revisions()
    version = ".".join(map(str, connection.dialect.server_version_info or ()))
    yield ok(f"{'SQLite' if location.is_sqlite else 'PostgreSQL'} {version} at {location!r}")
    if current == known[-1]:
        yield ok(f"the schema is current, at revision {current}")
    elif current is not None and current not in known:
        fact = f"the schema's revision {current} is from a newer release"
        yield failed(fact, "Upgrade Baton, or use another database")
    elif location.is_sqlite or await connection.scalar(_MAY_CREATE):
        yield ok(f"the first service to start brings the schema to revision {known[-1]}")
    else:
        fact = "the schema needs migrating, and this user may not create tables"
        yield failed(fact, "Make the user the database's owner")
    if not location.is_sqlite:
        yield await _pgvector(connection)


async def _pgvector(connection: AsyncConnection) -> Finding:
    installed, available, is_superuser = (await connection.execute(_PGVECTOR)).first() or (
        None,
    ) * 3
    version, slow = installed or available, "so searches of a large memory are slow"
    if not version or tuple(map(int, version.split(".")[:2])) < _MIN_PGVECTOR:
        fix = "Install pgvector 0.8 or newer, and create or update the extension `vector`"
        return warning(f"pgvector is {version or 'missing'}, {slow}", fix)
    if not installed and not is_superuser:
        fix = "As a superuser, run `CREATE EXTENSION vector` in this database"
        return warning(f"pgvector is not enabled, {slow}", fix)
    return ok(f"pgvector {version}")
