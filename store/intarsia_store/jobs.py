"""Jobs as their owners see them: submitting, cancelling and reading."""

from __future__ import annotations

import uuid
from collections.abc import Collection
from typing import Any

from sqlalchemy import Row, func, select

from intarsia.api.common import Page
from intarsia.api.jobs import Job, JobEvent, JobState, StateChange, SucceededJob
from intarsia.devices.device import DeviceKind
from intarsia.jobs import JobOptions
from intarsia_store.database import Database, Now, as_datetime, upsert
from intarsia_store.errors import ConflictError
from intarsia_store.job_search import JobQuery, search_jobs
from intarsia_store.queue.broker import Broker
from intarsia_store.queue.transitions import (
    UNFINISHED_JOB,
    add_event,
    end_job,
    lock_job,
    no_such_job,
    queue_tasks,
    set_progress,
)
from intarsia_store.queue.unserved import waiting_notice
from intarsia_store.tables.fleet import graphs, job_events, jobs

_SUMMARIES = select(
    *(column for column in jobs.c if column.name not in ("checkpoint", "result", "setup")),
).join_from(jobs, graphs)


class Jobs:
    def __init__(self, database: Database, broker: Broker) -> None:
        self._database = database
        self._broker = broker

    def submit(
        self,
        graph_id: str,
        options: JobOptions,
        pool: str,
        kind: DeviceKind | None,
        idempotency_key: str | None = None,
        model: str | None = None,
    ) -> Job:
        """`kind` and `model` are those of the device that was chosen for the job, if one could be."""
        job_id = uuid.uuid4().hex
        with self._database.write() as connection:
            new_job = upsert(connection, jobs).values(
                id=job_id,
                idempotency_key=idempotency_key,
                graph_id=graph_id,
                graph_name=select(graphs.c.name).where(graphs.c.id == graph_id).scalar_subquery(),
                options=options.model_dump(mode="json"),
                state=JobState.QUEUED,
                pool=pool,
                needs={"backends": options.required_backends, "model": options.device_model},
                device_kind=kind,
                device_model=model,
                worked_ns=0,
                measuring_ns=0,
                bad_input=False,
                created_ms=Now(),
            )
            messages = []
            if connection.scalar(new_job.on_conflict_do_nothing().returning(jobs.c.id)):
                job = lock_job(connection, job_id)
                add_event(connection, job, StateChange(state=job.state))
                messages = queue_tasks(connection, job, "prepare", [{}])
                set_progress(connection, job, waiting_notice(connection, job.placement))
        self._broker.publish(messages)
        return self.submitted_as(idempotency_key, graph_id, options) or self.get(job_id)

    def submitted_as(self, idempotency_key: str | None, graph_id: str, options: JobOptions) -> Job | None:
        """The job that this very request made before, if any."""
        if idempotency_key is None:
            return None
        with self._database.read() as connection:
            job_id = connection.scalar(select(jobs.c.id).where(jobs.c.idempotency_key == idempotency_key))
        if job_id is None:
            return None
        job = self.get(job_id)
        if (job.graph_id, _as_asked(job.options)) != (graph_id, _as_asked(options)):
            raise ConflictError(f"Idempotency-Key: job {job.id} used this key for another request; send a new key")
        return job

    def cancel(self, job_id: str) -> Job:
        with self._database.write() as connection:
            job = lock_job(connection, job_id)
            if not job.state.ended:
                end_job(connection, job, JobState.CANCELLED)
            elif job.state is not JobState.CANCELLED:
                raise ConflictError(f"job {job_id} has already {job.state}, so there is nothing to cancel")
        return self.get(job_id)

    def get(self, job_id: str) -> Job:
        """A `SucceededJob`, once it has succeeded."""
        with self._database.read() as connection:
            row = connection.execute(_SUMMARIES.add_columns(jobs.c.result).where(jobs.c.id == job_id)).first()
        if row is None:
            raise no_such_job(job_id)
        job = _summary(row)
        return job if row.result is None else SucceededJob(**(dict(job) | row.result))

    def find(self, query: JobQuery) -> Page[Job]:
        with self._database.read() as connection:
            return search_jobs(connection, _SUMMARIES, query, _summary)

    def unfinished(self, job_ids: Collection[str]) -> set[str]:
        with self._database.read() as connection:
            return set(connection.scalars(select(jobs.c.id).where(jobs.c.id.in_(job_ids), UNFINISHED_JOB)))

    def count_unfinished(self, pool: str) -> int:
        with self._database.read() as connection:
            return connection.execute(select(func.count()).where(jobs.c.pool == pool, UNFINISHED_JOB)).scalar_one()

    def events(self, job_id: str, after: int = 0) -> list[JobEvent]:
        query = select(job_events).where(job_events.c.job_id == job_id, job_events.c.id > after)
        with self._database.read() as connection:
            return [JobEvent(**row._asdict()) for row in connection.execute(query.order_by(job_events.c.id))]

    def latest_event_ids(self) -> dict[str, int]:
        """Of every job that has not ended."""
        latest = select(func.coalesce(func.max(job_events.c.id), 0)).where(job_events.c.job_id == jobs.c.id)
        query = select(jobs.c.id, latest.scalar_subquery()).where(UNFINISHED_JOB)
        with self._database.read() as connection:
            return dict(connection.execute(query).all())

    def plan_digest(self, job_id: str) -> str:
        return self._product(job_id, "plan")

    def explanation_digest(self, job_id: str) -> str:
        return self._product(job_id, "explanation")

    def _product(self, job_id: str, column: str) -> str:
        with self._database.read() as connection:
            row = connection.execute(
                select(jobs.c.state, jobs.c[column].label("digest")).where(jobs.c.id == job_id)
            ).first()
        if row is None:
            raise no_such_job(job_id)
        if row.digest is None:
            raise ConflictError(f"job {job_id} has no {column}: its state is {row.state!r}, and must be 'succeeded'")
        return str(row.digest)


def _as_asked(options: JobOptions) -> JobOptions:
    """Specs compare by name, since a stored one may have gained a version between a request and its retry."""
    return options.model_copy(
        update={"specs": [spec if isinstance(spec, str) else spec["name"] for spec in options.specs]}
    )


def _summary(row: Row[*tuple[Any, ...]]) -> Job:
    return Job(
        **row._asdict(),
        device_name=row.device_model,
        latency_us=None if row.latency_ns is None else row.latency_ns / 1000,
        created_at=as_datetime(row.created_ms),
        started_at=row.started_ms and as_datetime(row.started_ms),
        finished_at=row.finished_ms and as_datetime(row.finished_ms),
    )
