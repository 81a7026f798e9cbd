"""Counts of the work in hand, for people and for metrics."""

from __future__ import annotations

from sqlalchemy import func, select

from intarsia.api.jobs import JobState
from intarsia.api.workers import Queue
from intarsia_store.database import Database, Now
from intarsia_store.queue.transitions import UNFINISHED_TASK
from intarsia_store.tables.fleet import jobs, tasks


def queues(database: Database, pool: str) -> list[Queue]:
    queued = tasks.c.state == "queued"
    device = func.coalesce(jobs.c.device_model, jobs.c.device_kind, "any").label("device")
    query = select(
        device,
        func.count(jobs.c.id.distinct()).label("jobs"),
        func.count().filter(queued).label("queued"),
        func.count().filter(~queued).label("running"),
        (Now() - func.min(tasks.c.queued_ms).filter(queued)).label("wait_ms"),
    ).join_from(tasks, jobs)
    with database.read() as connection:
        rows = connection.execute(query.where(UNFINISHED_TASK, jobs.c.pool == pool).group_by(device).order_by(device))
        return [Queue(**row._asdict(), oldest_wait_seconds=row.wait_ms and row.wait_ms / 1000) for row in rows]


def jobs_by_state(database: Database) -> dict[JobState, int]:
    with database.read() as connection:
        counts = dict(connection.execute(select(jobs.c.state, func.count()).group_by(jobs.c.state)).all())
    return {state: counts.get(state, 0) for state in JobState}
