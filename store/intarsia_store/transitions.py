"""The steps of a job's state machine, each taken inside the caller's transaction.

Whoever changes a job or its tasks locks the job's row first. That orders the job's events, lets exactly one
transaction see that the last measure task has ended, and rules out deadlock between a cancellation and a finish.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, insert, select, update

from intarsia.api.jobs import JobState, StateChange
from intarsia.jobs import Progress
from intarsia.tuning.contract import Json, TaskKind
from intarsia_store.broker import Message
from intarsia_store.database import Now
from intarsia_store.errors import NotFoundError
from intarsia_store.routing import queue_name
from intarsia_store.tables.fleet import job_events, jobs, tasks

RESEND_AFTER_MS = 10_000
UNFINISHED_TASK = tasks.c.state.in_(("queued", "running"))
UNFINISHED_JOB = jobs.c.state.in_((JobState.QUEUED, JobState.RUNNING))


class LockedJob(NamedTuple):
    id: str
    state: JobState
    queue: str


def no_such_job(job_id: str) -> NotFoundError:
    return NotFoundError(f"there is no job with id {job_id!r}; GET /v1/jobs lists them")


def lock_job(connection: Connection, job_id: str) -> LockedJob:
    query = select(jobs.c.state, jobs.c.pool, jobs.c.device_kind, jobs.c.device_fingerprint).where(jobs.c.id == job_id)
    if (row := connection.execute(query.with_for_update()).first()) is None:
        raise no_such_job(job_id)
    return LockedJob(job_id, JobState(row.state), queue_name(row.pool, row.device_kind, row.device_fingerprint))


def update_job(connection: Connection, job: LockedJob, **columns: Any) -> None:
    connection.execute(update(jobs).where(jobs.c.id == job.id).values(columns))


def add_event(connection: Connection, job: LockedJob, data: Progress | StateChange) -> None:
    event = "progress" if isinstance(data, Progress) else "state"
    row = {"job_id": job.id, "event": event, "data": data.model_dump(mode="json"), "created_ms": Now()}
    connection.execute(insert(job_events).values(row))


def queue_tasks(connection: Connection, job: LockedJob, kind: TaskKind, payloads: Sequence[Json]) -> list[Message]:
    """Returns what to publish once the transaction has committed."""
    new_task = insert(tasks).values(
        job_id=job.id, kind=kind, state="queued", attempt=0, losses=0, resends=0, due_ms=Now() + RESEND_AFTER_MS
    )
    task_ids = connection.scalars(new_task.returning(tasks.c.id), [{"payload": dict(each)} for each in payloads])
    return [Message(task_id, job.queue) for task_id in sorted(task_ids)]


def requeue_task(connection: Connection, job: LockedJob, which: ColumnElement[bool]) -> list[Message]:
    requeue = update(tasks).where(which).values(state="queued", resends=0, due_ms=Now() + RESEND_AFTER_MS)
    return [Message(task_id, job.queue) for task_id in connection.scalars(requeue.returning(tasks.c.id))]


def end_job(connection: Connection, job: LockedJob, state: JobState, **columns: Any) -> None:
    """Dropping a running task takes away its lease, which is how its worker learns to stop."""
    update_job(connection, job, state=state, finished_ms=Now(), checkpoint=None, next_task=None, **columns)
    unfinished = (tasks.c.job_id == job.id) & UNFINISHED_TASK
    connection.execute(update(tasks).where(unfinished).values(state="dropped", payload=None))
    add_event(connection, job, StateChange(state=state))
