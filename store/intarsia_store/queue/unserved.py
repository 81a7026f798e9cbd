"""Jobs that no live worker can serve. Each says so in its progress, and waits."""

from __future__ import annotations

from collections.abc import Sequence

from sqlalchemy import Connection, exists, select

from intarsia.api.workers import DeviceOffer
from intarsia.jobs import Progress
from intarsia_store.database import Database, Now
from intarsia_store.queue.broker import Broker
from intarsia_store.queue.dispatch import PLACEMENT, Placement, live_in, offers_in_service, refusal, suits
from intarsia_store.queue.lease import lease_ms
from intarsia_store.queue.transitions import (
    UNFINISHED_JOB,
    drop_tasks,
    is_waiting,
    lock_job,
    queue_tasks,
    set_progress,
    update_job,
)
from intarsia_store.tables.fleet import jobs, workers

_LEASES_BEFORE_RESTART = 3  # time for a worker that is only restarting to come back


def attend_to_unserved_jobs(database: Database, broker: Broker, pool: str) -> None:
    recently = workers.c.seen_ms > Now() - _LEASES_BEFORE_RESTART * lease_ms()
    deserted = ~exists().where(workers.c.pool == pool, workers.c.profile == jobs.c.profile, recently)
    query = select(jobs.c.id, jobs.c.progress, deserted.label("deserted"), *PLACEMENT)
    with database.read() as connection:
        offers, faults = offers_in_service(connection, pool), _faults(connection, pool)
        found = connection.execute(query.where(UNFINISHED_JOB, jobs.c.pool == pool)).all()
    for row in found:
        if row.profile and row.deserted and any(refusal(row, offer) is None for offer in offers):
            _restart(database, broker, row.id, row.profile)
            continue
        notice = _notice(row, offers, faults)
        if (notice and notice.message) != (row.progress["message"] if is_waiting(row.progress) else None):
            with database.write() as connection:
                job = lock_job(connection, row.id)
                if not job.state.ended:
                    set_progress(connection, job, notice)


def waiting_notice(connection: Connection, job: Placement) -> Progress | None:
    return _notice(job, offers_in_service(connection, job.pool), _faults(connection, job.pool))


def _faults(connection: Connection, pool: str) -> list[tuple[DeviceOffer, str]]:
    query = select(workers).where(live_in(pool), workers.c.fault.is_not(None)).order_by(workers.c.id)
    return [(DeviceOffer(**row.offer), row.fault) for row in connection.execute(query)]


def _notice(
    job: Placement, offers: Sequence[DeviceOffer], faults: Sequence[tuple[DeviceOffer, str]]
) -> Progress | None:
    if any(suits(job, offer) for offer in offers):
        return None
    if fault := next((fault for offer, fault in faults if suits(job, offer)), None):
        reason = f"the worker that could is out of service, because {fault}"
    elif offers:
        other_profile = "it started on a worker with other backend versions or cores, and will start again shortly"
        reason = "; ".join(sorted({refusal(job, offer) or other_profile for offer in offers}))
    else:
        reason = "none is running; start one with `intarsia worker`"
    return Progress(stage="waiting", message=f"no live worker can serve this job: {reason}")


def _restart(database: Database, broker: Broker, job_id: str, profile: str) -> None:
    """The job's device is still there but its software has changed, as after an upgrade, and so have its keys."""
    with database.write() as connection:
        job = lock_job(connection, job_id)
        if job.state.ended or job.placement.profile != profile:
            return
        drop_tasks(connection, job)
        update_job(connection, job, profile=None, checkpoint=None, next_task=None, measuring_ns=0)
        messages = queue_tasks(connection, lock_job(connection, job_id), "prepare", [{}])
    broker.publish(messages)
