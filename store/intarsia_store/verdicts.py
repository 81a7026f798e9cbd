"""The outcomes of races, so that a repeated job rebuilds its plan without racing again."""

from __future__ import annotations

from sqlalchemy import Connection, delete, select

from intarsia.tuning.records import Json
from intarsia_store.costs.withdrawal import remember_withdrawal
from intarsia_store.database import Database, Now, upsert
from intarsia_store.tables.records import verdicts


def store_verdict(connection: Connection, job_id: str, device_fingerprint: str, key: str, verdict: Json) -> None:
    row = {"verdict": dict(verdict), "device_fingerprint": device_fingerprint, "job_id": job_id, "created_ms": Now()}
    statement = upsert(connection, verdicts).values(key=key, **row)
    connection.execute(statement.on_conflict_do_update(index_elements=["key"], set_=row))


class Verdicts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, key: str) -> Json | None:
        with self._database.read() as connection:
            verdict: Json | None = connection.scalar(select(verdicts.c.verdict).where(verdicts.c.key == key))
        return verdict

    def newest(self, device_fingerprint: str, limit: int = 60) -> list[Json]:
        on_device = select(verdicts.c.verdict).where(verdicts.c.device_fingerprint == device_fingerprint)
        with self._database.read() as connection:
            return list(connection.scalars(on_device.order_by(verdicts.c.created_ms.desc()).limit(limit)))

    def forget(self, key: str) -> None:
        with self._database.write() as connection:
            made_ms = connection.scalar(delete(verdicts).where(verdicts.c.key == key).returning(verdicts.c.created_ms))
            if made_ms is not None:
                remember_withdrawal(connection, {key: made_ms})
