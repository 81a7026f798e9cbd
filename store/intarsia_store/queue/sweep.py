"""Recovers from lost processes and lost messages. Any number of processes may sweep at once."""

from __future__ import annotations

import logging

from sqlalchemy import delete, exists, select, update

from intarsia.api.jobs import JobState
from intarsia_store.database import Database, Now
from intarsia_store.queue.broker import Broker, Message
from intarsia_store.queue.dispatch import PLACEMENT, READY_TASK, offers_in_service, queues_for, suits
from intarsia_store.queue.lease import resend_after_ms
from intarsia_store.queue.routing import SHARED_POOL
from intarsia_store.queue.transitions import UNFINISHED_JOB, end_job, lock_job, requeue_task
from intarsia_store.queue.unserved import attend_to_unserved_jobs
from intarsia_store.tables.fleet import jobs, reservations, tasks, workers

MAX_LOSSES = 3
_MAX_RESEND_DOUBLINGS = 4
_ABANDONED_AFTER_MS = 120_000
_FORGET_WORKER_AFTER_MS = 24 * 3600 * 1000

_log = logging.getLogger(__name__)


def sweep(database: Database, broker: Broker, pool: str) -> None:
    _requeue_lapsed_tasks(database, broker, pool)
    attend_to_unserved_jobs(database, broker, pool)
    _resend_waiting_tasks(database, broker, pool)
    _cancel_abandoned_jobs(database, pool)
    with database.write() as connection:
        connection.execute(delete(workers).where(workers.c.seen_ms < Now() - _FORGET_WORKER_AFTER_MS))
        connection.execute(delete(reservations).where(reservations.c.due_ms <= Now()))


def _requeue_lapsed_tasks(database: Database, broker: Broker, pool: str) -> None:
    lapsed = (tasks.c.state == "running") & (tasks.c.due_ms <= Now())
    with database.read() as connection:
        found = connection.execute(select(tasks).join(jobs).where(lapsed, jobs.c.pool == pool)).all()
    for task in found:
        with database.write() as connection:
            job = lock_job(connection, task.job_id)
            still_lapsed = lapsed & (tasks.c.id == task.id)
            count_loss = update(tasks).where(still_lapsed).values(losses=tasks.c.losses + 1)
            losses = connection.scalar(count_loss.returning(tasks.c.losses))
            if losses is None:
                continue
            _log.warning("a %s task lost its worker", task.kind, extra={"job_id": job.id, "task_id": task.id})
            if losses >= MAX_LOSSES:
                error = (
                    f"the job's {task.kind} task lost its worker {losses} times in a row; look in the workers' logs "
                    "for the cause, such as a lack of memory, then submit the job again: its measurements are kept"
                )
                end_job(connection, job, JobState.FAILED, error=error)
                continue
            messages = requeue_task(connection, job, task.id)
        broker.publish(messages)


def _resend_waiting_tasks(database: Database, broker: Broker, pool: str) -> None:
    """A lost message looks like one in a long queue, so each resend waits twice as long as the one before."""
    overdue = READY_TASK & (tasks.c.due_ms <= Now())
    query = select(tasks.c.id, tasks.c.resends, *PLACEMENT).join(jobs).where(overdue, jobs.c.pool == pool)
    with database.read() as connection:
        found = connection.execute(query.order_by(tasks.c.id)).all()
        offers = offers_in_service(connection, pool)
    # Nobody drains the queue of a job that is unserved, and a worker that comes will look for it unasked.
    found = [task for task in found if any(suits(task, offer) for offer in offers)]
    if not broker.publish(Message(task.id, queue) for task in found for queue in queues_for(task, offers)):
        return
    for task in found:
        delay = resend_after_ms() << min(task.resends + 1, _MAX_RESEND_DOUBLINGS)
        postpone = update(tasks).where(overdue, tasks.c.id == task.id)
        # A transaction for each, since holding several tasks without their job's lock could deadlock.
        with database.write() as connection:
            connection.execute(postpone.values(resends=task.resends + 1, due_ms=Now() + delay))


def _cancel_abandoned_jobs(database: Database, own_pool: str) -> None:
    """A private pool dies with its command, and no other worker will ever take its jobs."""
    attended = exists().where(workers.c.pool == jobs.c.pool, workers.c.seen_ms > Now() - _ABANDONED_AFTER_MS)
    query = select(jobs.c.id).where(UNFINISHED_JOB, jobs.c.pool.not_in((SHARED_POOL, own_pool)), ~attended)
    with database.read() as connection:
        job_ids = connection.scalars(query).all()
    for job_id in job_ids:
        with database.write() as connection:
            job = lock_job(connection, job_id)
            if not job.state.ended:
                end_job(connection, job, JobState.CANCELLED, error="the command that ran this job was killed")
