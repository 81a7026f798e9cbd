"""The jobs that timed a plan for one graph, read without their results."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select

from intarsia.api.history import Setup
from intarsia.jobs import JobOptions
from intarsia_store.database import Database, as_datetime
from intarsia_store.job_search import ran_on
from intarsia_store.tables.fleet import jobs


@dataclass(frozen=True)
class Finished:
    id: str
    finished_at: datetime
    latency_us: float
    spread_us: float
    options: JobOptions
    setup: Setup


def latest_finished(database: Database, graph_id: str, limit: int, device: str | None = None) -> list[Finished]:
    """Oldest first."""
    query = (
        select(jobs.c.id, jobs.c.number, jobs.c.finished_ms, jobs.c.latency_ns, jobs.c.options, jobs.c.setup)
        .where(jobs.c.graph_id == graph_id, jobs.c.latency_ns.is_not(None))
        .order_by(jobs.c.number.desc())
        .limit(limit)
    )
    if device is not None:
        query = query.where(ran_on(device))
    with database.read() as connection:
        rows = connection.execute(query).all()
    return [
        Finished(
            id=row.id,
            finished_at=as_datetime(row.finished_ms),
            latency_us=row.latency_ns / 1000,
            spread_us=row.setup["spread_us"],
            options=JobOptions(**row.options),
            setup=Setup(**row.setup),
        )
        for row in sorted(rows, key=lambda row: (row.finished_ms, row.number))
    ]
