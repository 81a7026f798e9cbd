"""Transactions on SQLite or PostgreSQL, and the little SQL that differs between the two."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import URL, BigInteger, Connection, Engine, Table, create_engine, event, exc, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from intarsia.errors import BadInputError
from intarsia_store.errors import StoreUnavailableError
from intarsia_store.sqlite import connect_sqlite

_URL_FORMS = "INTARSIA_DATABASE_URL must be sqlite:///PATH or postgresql://USER:PASSWORD@HOST/DATABASE"
# The rest of such a password would be taken for the host, and so be looked up and shown in messages.
_AT_SIGN_IN_PASSWORD = re.compile(r"[^:]*://[^:/]*:[^@]*@[^?]*@")
# A server that vanishes without closing its connections is noticed in about half a minute.
_POSTGRESQL_TIMEOUTS = {
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
# Connections are opened as needed and then kept, since a new one costs more than a look-up of a thousand keys.
_POOL = {"pool_size": 15, "max_overflow": 0, "pool_use_lifo": True}


class Now(FunctionElement[int]):
    """The database's clock, in milliseconds since 1970. No lease depends on the clock of a worker."""

    type = BigInteger()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)"


@compiles(Now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "CAST(EXTRACT(EPOCH FROM statement_timestamp()) * 1000 AS BIGINT)"


def as_datetime(milliseconds: int) -> datetime:
    return datetime.fromtimestamp(milliseconds / 1000, UTC)


def upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    """An INSERT that takes an ON CONFLICT clause."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


class Database:
    def __init__(self, url: str) -> None:
        if _AT_SIGN_IN_PASSWORD.match(url):
            raise BadInputError("INTARSIA_DATABASE_URL has a second @; write %40 for any @ in the password")
        try:
            parsed = make_url(url)
        except (exc.ArgumentError, ValueError):
            raise BadInputError(_URL_FORMS) from None
        self._engine = _create_engine(parsed)
        # For messages, and so without the options, which may hold a password too.
        self.location = parsed.set(query={}).render_as_string(hide_password=True)
        self._writing_engine = self._engine.execution_options(sqlite_begin="BEGIN IMMEDIATE")

    @property
    def is_sqlite(self) -> bool:
        return self._engine.dialect.name == "sqlite"

    def read(self) -> AbstractContextManager[Connection]:
        return self._transaction(self._engine)

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """On SQLite this takes the write lock first: a reader that turns writer fails without waiting for it."""
        with self._transaction(self._writing_engine) as connection:
            if not self.is_sqlite:
                # A process that is paused or cut off here would otherwise keep its row locks for ever.
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '30s'")
            yield connection

    def ping(self) -> None:
        with self.read() as connection:
            connection.execute(select(Now()))

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, engine: Engine) -> Iterator[Connection]:
        try:
            with engine.begin() as connection:
                yield connection
        except (exc.IntegrityError, exc.DataError, exc.ProgrammingError):
            raise  # our own mistake, which waiting will not mend
        except exc.TimeoutError as error:
            raise StoreUnavailableError(f"every connection to the database at {self.location} is busy") from error
        except exc.DBAPIError as error:
            reason = str(error.orig).partition("\n")[0]
            raise StoreUnavailableError(f"cannot use the database at {self.location}: {reason}") from error


def _create_engine(url: URL) -> Engine:
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        url = url.set(drivername="postgresql+psycopg", query={**_POSTGRESQL_TIMEOUTS, **url.query})
        # A prepared statement stays with one server connection, which a pooler such as PgBouncer hands to others.
        return create_engine(url, **_POOL, pool_pre_ping=True, connect_args={"prepare_threshold": None})
    path = url.database
    if url.drivername != "sqlite" or not path or path == ":memory:":
        raise BadInputError(_URL_FORMS)
    engine = create_engine(url, **_POOL, creator=lambda: connect_sqlite(path))
    event.listen(engine, "begin", _begin_sqlite)
    return engine


def _begin_sqlite(connection: Connection) -> None:
    connection.exec_driver_sql(connection.get_execution_options().get("sqlite_begin", "BEGIN"))
