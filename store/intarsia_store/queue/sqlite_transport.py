"""A kombu transport over one SQLite file, so that Celery needs no server.

kombu's own file transport loses messages, and its SQLAlchemy transport takes the write lock at every poll. Here a
delivered message is gone at once; the sweep publishes again what a dead worker took with it.
"""

from __future__ import annotations

import sqlite3
import threading
from queue import Empty
from typing import Any

from kombu.transport import virtual
from kombu.utils.json import dumps, loads

from intarsia_store.sqlite import connect_sqlite

_SCHEMA = """
CREATE TABLE IF NOT EXISTS messages_v1 (id INTEGER PRIMARY KEY, queue TEXT NOT NULL, body TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS messages_v1_by_queue ON messages_v1 (queue, id);
"""
_OLDEST = "SELECT id FROM messages_v1 WHERE queue = ? ORDER BY id LIMIT 1"


class SqliteChannel(virtual.Channel):  # type: ignore[misc]
    def __init__(self, connection: Any, **options: Any) -> None:
        super().__init__(connection, **options)
        self._lock = threading.Lock()
        self._file = connect_sqlite(connection.client.transport_options["path"])
        self._file.executescript(_SCHEMA)

    def _execute(self, statement: str, *parameters: str) -> list[Any]:
        with self._lock:
            return self._file.execute(statement, parameters).fetchall()

    def _put(self, queue: str, message: Any, **_: Any) -> None:
        self._execute("INSERT INTO messages_v1 (queue, body) VALUES (?, ?)", queue, dumps(message))

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        # Look first, so that an idle worker never takes the write lock.
        if self._execute(_OLDEST, queue):
            for (body,) in self._execute(f"DELETE FROM messages_v1 WHERE id = ({_OLDEST}) RETURNING body", queue):
                return loads(body)
        raise Empty

    def _size(self, queue: str) -> int:
        return int(self._execute("SELECT count(*) FROM messages_v1 WHERE queue = ?", queue)[0][0])

    def _purge(self, queue: str) -> int:
        return len(self._execute("DELETE FROM messages_v1 WHERE queue = ? RETURNING id", queue))

    def close(self) -> None:
        super().close()
        self._file.close()


class SqliteTransport(virtual.Transport):  # type: ignore[misc]
    Channel = SqliteChannel
    driver_type = driver_name = "sqlite"
    polling_interval = 0.05
    connection_errors = (*virtual.Transport.connection_errors, sqlite3.DatabaseError)

    def drain_events(self, connection: Any, timeout: float | None = None) -> None:
        # Celery looks for a shutdown only between drains, and by default each lasts two seconds.
        super().drain_events(connection, timeout=timeout and min(timeout, self.polling_interval))
