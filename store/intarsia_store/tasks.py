"""Tasks as workers see them.

A claim starts a lease and numbers the attempt. Every later write requires that attempt still to be running, so a
worker presumed dead cannot overwrite its successor, and a cancelled job stays cancelled.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, exists, select, update

from intarsia.api.jobs import JobState, StateChange
from intarsia.devices.device import Device
from intarsia.jobs import JobOptions, Progress
from intarsia.tuning.contract import Advance, Finish, Json, TaskKind
from intarsia_store.broker import Broker, Message
from intarsia_store.database import Database, Now
from intarsia_store.layouts import store_layouts
from intarsia_store.tables.fleet import jobs, tasks
from intarsia_store.transitions import (
    UNFINISHED_TASK,
    LockedJob,
    add_event,
    end_job,
    lock_job,
    queue_tasks,
    requeue_task,
    update_job,
)
from intarsia_store.verdicts import store_verdict

LEASE_MS = 20_000


class LeaseLost(BaseException):
    """The job has ended, or the task has gone to another worker. This must pass through whatever a task catches."""


@dataclass(frozen=True)
class Claim:
    task_id: int
    attempt: int
    kind: TaskKind
    payload: Json
    job_id: str
    graph_id: str
    device_fingerprint: str
    options: JobOptions
    checkpoint: Json
    measuring_seconds: float


class Tasks:
    def __init__(self, database: Database, broker: Broker) -> None:
        self._database = database
        self._broker = broker

    def claim(self, task_id: int, worker_id: str, device: Device) -> Claim | None:
        """None if the message was a repeat, or the job has ended or belongs to another device."""
        with self._database.write() as connection:
            waiting = (tasks.c.id == task_id) & (tasks.c.state == "queued")
            if (job_id := connection.scalar(select(tasks.c.job_id).where(waiting))) is None:
                return None
            job = lock_job(connection, job_id)
            row = connection.execute(select(jobs).where(jobs.c.id == job_id)).one()
            if row.device_kind not in (None, device.kind) or row.device_fingerprint not in (None, device.fingerprint):
                return None
            task = connection.execute(
                update(tasks)
                .where(waiting)
                .values(state="running", attempt=tasks.c.attempt + 1, worker_id=worker_id, due_ms=Now() + LEASE_MS)
                .returning(tasks.c.attempt, tasks.c.kind, tasks.c.payload)
            ).first()
            if task is None:
                return None
            if job.state is JobState.QUEUED:
                _start_job(connection, job, device)
        return Claim(
            task_id=task_id,
            attempt=task.attempt,
            kind=task.kind,
            payload=task.payload,
            job_id=job_id,
            graph_id=row.graph_id,
            device_fingerprint=device.fingerprint,
            options=JobOptions(**row.options),
            checkpoint=row.checkpoint or {},
            measuring_seconds=row.measuring_ns / 1e9,
        )

    def holds(self, claim: Claim) -> bool:
        with self._database.read() as connection:
            return _holds(connection, claim)

    def renew(self, claim: Claim) -> None:
        with self._database.write() as connection:
            connection.execute(update(tasks).where(_held(claim)).values(due_ms=Now() + LEASE_MS))

    def report(self, claim: Claim, progress: Progress) -> None:
        with self._holding(claim) as (connection, job):
            update_job(connection, job, progress=progress.model_dump(mode="json"))
            add_event(connection, job, progress)

    def release(self, claim: Claim) -> None:
        """Hand the task back unfinished. Unlike a lost lease, this does not count against it."""
        with self._holding(claim) as (connection, job):
            messages = requeue_task(connection, job, _held(claim))
        self._broker.publish(messages)

    def advance(self, claim: Claim, advance: Advance) -> None:
        with self._holding(claim) as (connection, job):
            _mark_done(connection, claim)
            update_job(connection, job, checkpoint=dict(advance.state), next_task=advance.then)
            if advance.batches:
                messages = queue_tasks(connection, job, "measure", advance.batches)
            else:
                messages = _queue_next_stage(connection, job)
        self._broker.publish(messages)

    def finish_batch(self, claim: Claim, seconds: float) -> None:
        with self._holding(claim) as (connection, job):
            _mark_done(connection, claim)
            update_job(connection, job, measuring_ns=jobs.c.measuring_ns + round(seconds * 1e9))
            others_remain = connection.scalar(select(exists().where(tasks.c.job_id == job.id, UNFINISHED_TASK)))
            messages = [] if others_remain else _queue_next_stage(connection, job)
        self._broker.publish(messages)

    def succeed(self, claim: Claim, finish: Finish, plan_digest: str, explanation_digest: str | None = None) -> None:
        result = finish.result
        baselines = [latency for latency in result.baselines.values() if latency is not None]
        with self._holding(claim) as (connection, job):
            _mark_done(connection, claim)
            store_layouts(connection, job.id, claim.graph_id, claim.device_fingerprint, finish.layouts)
            if finish.verdict is not None:
                store_verdict(connection, job.id, claim.device_fingerprint, *finish.verdict)
            end_job(
                connection,
                job,
                JobState.SUCCEEDED,
                result=result.model_dump(mode="json"),
                latency_ns=round(result.latency_us * 1000),
                speedup=min(baselines) / result.latency_us if baselines and result.latency_us else None,
                plan=plan_digest,
                explanation=explanation_digest,
            )

    def fail(self, claim: Claim, error: str, *, bad_input: bool) -> None:
        with self._holding(claim) as (connection, job):
            end_job(connection, job, JobState.FAILED, error=error, bad_input=bad_input)

    @contextmanager
    def _holding(self, claim: Claim) -> Iterator[tuple[Connection, LockedJob]]:
        with self._database.write() as connection:
            job = lock_job(connection, claim.job_id)
            if not _holds(connection, claim):
                raise LeaseLost
            yield connection, job


def _held(claim: Claim) -> ColumnElement[bool]:
    return (tasks.c.id == claim.task_id) & (tasks.c.attempt == claim.attempt) & (tasks.c.state == "running")


def _holds(connection: Connection, claim: Claim) -> bool:
    return bool(connection.scalar(select(exists().where(_held(claim)))))


def _start_job(connection: Connection, job: LockedJob, device: Device) -> None:
    placement = {"device_kind": device.kind, "device_fingerprint": device.fingerprint}
    update_job(connection, job, state=JobState.RUNNING, started_ms=Now(), **placement)
    add_event(connection, job, StateChange(state=JobState.RUNNING))


def _mark_done(connection: Connection, claim: Claim) -> None:
    connection.execute(update(tasks).where(_held(claim)).values(state="done", payload=None))


def _queue_next_stage(connection: Connection, job: LockedJob) -> list[Message]:
    kind = connection.execute(select(jobs.c.next_task).where(jobs.c.id == job.id)).scalar_one()
    return queue_tasks(connection, job, kind, [{}])
