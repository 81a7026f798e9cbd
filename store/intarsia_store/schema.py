"""Keeps the database's schema in step with the code."""

from __future__ import annotations

from sqlalchemy import Connection, String, column, func, inspect, select, table

from intarsia_migrations import HEAD
from intarsia_store.database import Database
from intarsia_store.errors import SchemaError

_VERSION = table("alembic_version", column("version_num", String))
_MIGRATION_LOCK = int.from_bytes(b"intarsia")


def ensure_schema(database: Database) -> None:
    """Set up an empty database, and upgrade SQLite. A PostgreSQL that others may be using waits for its operator."""
    with database.read() as connection:
        revision = _revision(connection)
    if revision == HEAD:
        return
    if revision is not None and revision < HEAD and not database.is_sqlite:
        raise SchemaError(
            f"the database at {database.location} has schema {revision}, and this Intarsia needs {HEAD}; "
            "back it up, then run `intarsia db upgrade`"
        )
    upgrade_schema(database)


def upgrade_schema(database: Database) -> str | None:
    """Migrate in one transaction, one process at a time. Returns the revision that was found."""
    # Alembic is slow to import, and most starts have no need of it.
    from alembic import command
    from alembic.config import Config

    with database.write() as connection:
        if not database.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        revision = _revision(connection)
        if revision is not None and revision > HEAD:
            raise SchemaError(
                f"the database at {database.location} has schema {revision}, newer than this Intarsia's {HEAD}; "
                "upgrade Intarsia, or point it at another database"
            )
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "intarsia_migrations:")
        command.upgrade(config, "head")
    return revision


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(_VERSION.name):
        return None
    revision: str | None = connection.scalar(select(_VERSION.c.version_num))
    return revision
