"""The steps of a job's state machine, each taken inside the caller's transaction.

Whoever changes a job or its tasks locks the job's row first. That orders the job's events, lets exactly one
transaction see that the last measure task has ended, and rules out deadlock between a cancellation and a finish.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, insert, select, update

from intarsia.api.jobs import JobState, StateChange
from intarsia.jobs import Progress
from intarsia.tasks.contract import TaskKind
from intarsia.tuning.records import Json
from intarsia_store.database import Now
from intarsia_store.errors import NotFoundError
from intarsia_store.queue.broker import Message
from intarsia_store.queue.dispatch import PLACEMENT, Placement, offers_in_service, queues_for
from intarsia_store.queue.lease import resend_after_ms
from intarsia_store.tables.fleet import job_events, jobs, tasks

UNFINISHED_TASK = tasks.c.state.in_(("queued", "running"))
UNFINISHED_JOB = jobs.c.state.in_((JobState.QUEUED, JobState.RUNNING))


class LockedJob(NamedTuple):
    id: str
    state: JobState
    placement: Placement


def no_such_job(job_id: str) -> NotFoundError:
    return NotFoundError(f"there is no job with id {job_id!r}; GET /v1/jobs lists them")


def lock_job(connection: Connection, job_id: str) -> LockedJob:
    query = select(jobs.c.state, *PLACEMENT).where(jobs.c.id == job_id)
    if (row := connection.execute(query.with_for_update()).first()) is None:
        raise no_such_job(job_id)
    return LockedJob(job_id, JobState(row.state), row)


def update_job(connection: Connection, job: LockedJob, **columns: Any) -> None:
    connection.execute(update(jobs).where(jobs.c.id == job.id).values(columns))


def add_event(connection: Connection, job: LockedJob, data: Progress | StateChange) -> None:
    event = "progress" if isinstance(data, Progress) else "state"
    row = {"job_id": job.id, "event": event, "data": data.model_dump(mode="json"), "created_ms": Now()}
    connection.execute(insert(job_events).values(row))


def set_progress(connection: Connection, job: LockedJob, progress: Progress | None) -> None:
    update_job(connection, job, progress=progress and progress.model_dump(mode="json"))
    if progress is not None:
        add_event(connection, job, progress)


def is_waiting(stored_progress: Json | None) -> bool:
    return stored_progress is not None and stored_progress["stage"] == "waiting"


def queue_tasks(connection: Connection, job: LockedJob, kind: TaskKind, payloads: Sequence[Json]) -> list[Message]:
    """Returns what to publish once the transaction has committed."""
    new_task = insert(tasks).values(job_id=job.id, kind=kind, attempt=0, losses=0, **_queued())
    task_ids = connection.scalars(new_task.returning(tasks.c.id), [{"payload": dict(each)} for each in payloads])
    return _messages(connection, job, sorted(task_ids))


def requeue_task(connection: Connection, job: LockedJob, task_id: int) -> list[Message]:
    connection.execute(update(tasks).where(tasks.c.id == task_id).values(_queued()))
    return _messages(connection, job, [task_id])


def defer_task(connection: Connection, task_id: int, awaited_key: str) -> None:
    """It is overdue from the start, so the sweep publishes it as soon as the key is free."""
    deferred = _queued() | {"awaited_key": awaited_key, "due_ms": 0}
    connection.execute(update(tasks).where(tasks.c.id == task_id).values(deferred))


def drop_tasks(connection: Connection, job: LockedJob) -> None:
    """Dropping a running task takes away its lease, which is how its worker learns to stop."""
    unfinished = (tasks.c.job_id == job.id) & UNFINISHED_TASK
    connection.execute(update(tasks).where(unfinished).values(state="dropped", payload=None))


def end_job(connection: Connection, job: LockedJob, state: JobState, **columns: Any) -> None:
    update_job(connection, job, state=state, finished_ms=Now(), checkpoint=None, next_task=None, **columns)
    drop_tasks(connection, job)
    add_event(connection, job, StateChange(state=state))


def _queued() -> dict[str, Any]:
    return {
        "state": "queued",
        "resends": 0,
        "awaited_key": None,
        "queued_ms": Now(),
        "due_ms": Now() + resend_after_ms(),
    }


def _messages(connection: Connection, job: LockedJob, task_ids: Sequence[int]) -> list[Message]:
    queues = queues_for(job.placement, offers_in_service(connection, job.placement.pool))
    return [Message(task_id, queue) for task_id in task_ids for queue in queues]
