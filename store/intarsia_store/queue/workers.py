"""The fleet. A worker is live from its registration until it retires or its heartbeats stop."""

from __future__ import annotations

import os
import socket

from sqlalchemy import delete, select, update

from intarsia.api.workers import DeviceOffer, Worker
from intarsia_store.database import Database, Now, as_datetime, upsert
from intarsia_store.devices import store_device
from intarsia_store.queue.dispatch import live_in
from intarsia_store.queue.routing import profile_of
from intarsia_store.tables.fleet import reservations, tasks, workers


class Workers:
    def __init__(self, database: Database) -> None:
        self._database = database

    def announce(self, worker_id: str, pool: str, offer: DeviceOffer, fault: str | None = None) -> None:
        """Register this process, or record its heartbeat. With a fault, it is out of service."""
        heartbeat = {"seen_ms": Now(), "fault": fault}
        with self._database.write() as connection:
            store_device(connection, offer.device)
            worker = upsert(connection, workers).values(
                id=worker_id,
                pool=pool,
                host=socket.gethostname(),
                pid=os.getpid(),
                device_fingerprint=offer.device.fingerprint,
                profile=profile_of(offer),
                offer=offer.model_dump(mode="json"),
                retired=False,
                started_ms=Now(),
                **heartbeat,
            )
            connection.execute(worker.on_conflict_do_update(index_elements=["id"], set_=heartbeat))

    def retire(self, worker_id: str) -> None:
        """The worker is known to be gone, so the sweep need not wait for its lease to run out."""
        with self._database.write() as connection:
            connection.execute(update(workers).where(workers.c.id == worker_id).values(retired=True, seen_ms=Now()))
            connection.execute(delete(reservations).where(reservations.c.worker_id == worker_id))
            held = (tasks.c.state == "running") & (tasks.c.worker_id == worker_id)
            connection.execute(update(tasks).where(held).values(due_ms=0))

    def live(self, pool: str) -> list[Worker]:
        job_id = select(tasks.c.job_id).where(tasks.c.state == "running", tasks.c.worker_id == workers.c.id).limit(1)
        query = select(workers, job_id.scalar_subquery().label("job_id")).where(live_in(pool))
        with self._database.read() as connection:
            rows = connection.execute(query.order_by(workers.c.started_ms, workers.c.id)).all()
        return [
            Worker(
                **row._asdict(), **row.offer, started_at=as_datetime(row.started_ms), seen_at=as_datetime(row.seen_ms)
            )
            for row in rows
        ]
