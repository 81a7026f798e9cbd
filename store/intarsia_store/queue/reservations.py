"""Keeps two jobs from measuring one cost key at the same time.

A task reserves each key before measuring it, and keeps them all until it ends. A task that is refused goes back to
the queue and awaits that key, holding nothing, so none can wait for another in a circle.
"""

from __future__ import annotations

from sqlalchemy import delete, exists, select, update

from intarsia_store.database import Database, Now, upsert
from intarsia_store.queue.lease import lease_ms
from intarsia_store.tables.fleet import reservations, tasks


class Reservations:
    """One worker's."""

    def __init__(self, database: Database, worker_id: str) -> None:
        self._database = database
        self._worker_id = worker_id
        self._own = reservations.c.worker_id == worker_id

    def reserve(self, key: str) -> bool:
        lease = {"worker_id": self._worker_id, "due_ms": Now() + lease_ms()}
        free = self._own | (reservations.c.due_ms <= Now())
        with self._database.write() as connection:
            statement = upsert(connection, reservations).values(key=key, **lease)
            statement = statement.on_conflict_do_update(index_elements=["key"], set_=lease, where=free)
            return connection.scalar(statement.returning(reservations.c.key)) is not None

    def awaited(self, key: str) -> bool:
        with self._database.read() as connection:
            return bool(
                connection.scalar(select(exists().where(tasks.c.state == "queued", tasks.c.awaited_key == key)))
            )

    def renew(self) -> None:
        with self._database.write() as connection:
            connection.execute(update(reservations).where(self._own).values(due_ms=Now() + lease_ms()))

    def release(self) -> None:
        with self._database.write() as connection:
            connection.execute(delete(reservations).where(self._own))
