"""Tasks as workers see them.

A claim starts a lease and numbers the attempt. Every later write requires that attempt still to be running, so a
worker presumed dead cannot overwrite its successor, and a cancelled job stays cancelled.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, Connection, exists, select, update

from intarsia.api.jobs import JobState, StateChange
from intarsia.api.workers import DeviceOffer
from intarsia.jobs import JobOptions, Progress
from intarsia.tasks.contract import Advance, Finish, TaskKind
from intarsia.tuning.records import Json
from intarsia_store.database import Database, Now
from intarsia_store.layouts import store_layouts
from intarsia_store.queue.broker import Broker, Message
from intarsia_store.queue.dispatch import Turn, next_turn, rank_of, suits
from intarsia_store.queue.lease import lease_ms
from intarsia_store.queue.routing import profile_of
from intarsia_store.queue.transitions import (
    UNFINISHED_TASK,
    LockedJob,
    add_event,
    defer_task,
    end_job,
    is_waiting,
    lock_job,
    queue_tasks,
    requeue_task,
    set_progress,
    update_job,
)
from intarsia_store.tables.fleet import jobs, tasks
from intarsia_store.verdicts import store_verdict

_SETUP = {"spread_us", "threads", "precision", "dims", "sizes", "backend_versions", "device", "raced"}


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
    job_started_ms: int
    earlier_work_ns: int
    claimed_ns: int = field(default_factory=time.monotonic_ns)

    @property
    def work_ns(self) -> int:
        return time.monotonic_ns() - self.claimed_ns


class Tasks:
    def __init__(self, database: Database, broker: Broker) -> None:
        self._database = database
        self._broker = broker

    def claim(self, worker_id: str, pool: str, offer: DeviceOffer) -> Claim | None:
        """The task whose turn it is, of those that this worker can do."""
        while turn := self._next_turn(pool, offer):
            with self._database.write() as connection:
                if claim := _claim(connection, turn, worker_id, offer):
                    return claim
        return None

    def outranked(self, claim: Claim, pool: str, offer: DeviceOffer) -> bool:
        """Whether a much shorter job is waiting for this worker."""
        rank = rank_of(claim.earlier_work_ns + claim.work_ns)
        turn = self._next_turn(pool, offer) if rank else None
        return turn is not None and turn.rank < rank and turn.job_id != claim.job_id

    def holds(self, claim: Claim) -> bool:
        with self._database.read() as connection:
            return _holds(connection, claim)

    def renew(self, claim: Claim) -> None:
        with self._database.write() as connection:
            connection.execute(update(tasks).where(_held(claim)).values(due_ms=Now() + lease_ms()))

    def forgive_losses(self, claim: Claim) -> None:
        """The task has got further, so whatever killed its earlier workers was not in its way."""
        with self._database.write() as connection:
            connection.execute(update(tasks).where(_held(claim)).values(losses=0))

    def report(self, claim: Claim, progress: Progress) -> None:
        with self._holding(claim) as (connection, job):
            set_progress(connection, job, progress)

    def release(self, claim: Claim, measuring_seconds: float = 0, awaited_key: str | None = None) -> None:
        """Hand the task back unfinished. Unlike a lost lease, this does not count against it."""
        with self._holding(claim) as (connection, job):
            _charge(connection, job, claim, measuring_seconds)
            if awaited_key is not None:
                defer_task(connection, claim.task_id, awaited_key)
                return
            messages = requeue_task(connection, job, claim.task_id)
        self._broker.publish(messages)

    def advance(self, claim: Claim, advance: Advance) -> None:
        with self._holding(claim) as (connection, job):
            _mark_done(connection, claim)
            _charge(connection, job, claim)
            if advance.verdict is not None:
                store_verdict(connection, job.id, claim.device_fingerprint, *advance.verdict)
            update_job(connection, job, checkpoint=dict(advance.state), next_task=advance.then)
            if advance.batches:
                messages = queue_tasks(connection, job, "measure", advance.batches)
            else:
                messages = _queue_next_stage(connection, job)
        self._broker.publish(messages)

    def finish_batch(self, claim: Claim, seconds: float) -> None:
        with self._holding(claim) as (connection, job):
            _mark_done(connection, claim)
            _charge(connection, job, claim, seconds)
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
                latency_ns=None if result.latency_us is None else round(result.latency_us * 1000),
                speedup=min(baselines) / result.latency_us if baselines and result.latency_us else None,
                measured=result.measured,
                cached=result.cached,
                setup=result.model_dump(mode="json", include=_SETUP),
                plan=plan_digest,
                explanation=explanation_digest,
            )

    def fail(self, claim: Claim, error: str, *, bad_input: bool) -> None:
        with self._holding(claim) as (connection, job):
            end_job(connection, job, JobState.FAILED, error=error, bad_input=bad_input)

    def _next_turn(self, pool: str, offer: DeviceOffer) -> Turn | None:
        with self._database.read() as connection:
            return next_turn(connection, pool, offer)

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


def _claim(connection: Connection, turn: Turn, worker_id: str, offer: DeviceOffer) -> Claim | None:
    """None if another worker was first."""
    job = lock_job(connection, turn.job_id)
    if not suits(job.placement, offer):
        return None
    task = connection.execute(
        update(tasks)
        .where(tasks.c.id == turn.task_id, tasks.c.state == "queued")
        .values(state="running", attempt=tasks.c.attempt + 1, worker_id=worker_id, due_ms=Now() + lease_ms())
        .returning(tasks.c.attempt, tasks.c.kind, tasks.c.payload)
    ).first()
    if task is None:
        return None
    if job.placement.profile is None:
        _start_job(connection, job, offer)
    row = connection.execute(select(jobs).where(jobs.c.id == job.id)).one()
    if is_waiting(row.progress):
        set_progress(connection, job, None)
    return Claim(
        task_id=turn.task_id,
        attempt=task.attempt,
        kind=task.kind,
        payload=task.payload,
        job_id=job.id,
        graph_id=row.graph_id,
        device_fingerprint=row.device_fingerprint,
        options=JobOptions(**row.options),
        checkpoint=row.checkpoint or {},
        measuring_seconds=row.measuring_ns / 1e9,
        job_started_ms=row.started_ms,
        earlier_work_ns=row.worked_ns,
    )


def _start_job(connection: Connection, job: LockedJob, offer: DeviceOffer) -> None:
    device = offer.device
    placement = {"device_kind": device.kind, "device_model": device.model, "device_fingerprint": device.fingerprint}
    update_job(connection, job, profile=profile_of(offer), **placement)
    if job.state is JobState.QUEUED:
        update_job(connection, job, state=JobState.RUNNING, started_ms=Now())
        add_event(connection, job, StateChange(state=JobState.RUNNING))


def _charge(connection: Connection, job: LockedJob, claim: Claim, measuring_seconds: float = 0) -> None:
    measuring_ns = jobs.c.measuring_ns + round(measuring_seconds * 1e9)
    update_job(connection, job, measuring_ns=measuring_ns, worked_ns=jobs.c.worked_ns + claim.work_ns)


def _mark_done(connection: Connection, claim: Claim) -> None:
    connection.execute(update(tasks).where(_held(claim)).values(state="done", payload=None))


def _queue_next_stage(connection: Connection, job: LockedJob) -> list[Message]:
    kind = connection.execute(select(jobs.c.next_task).where(jobs.c.id == job.id)).scalar_one()
    return queue_tasks(connection, job, kind, [{}])
