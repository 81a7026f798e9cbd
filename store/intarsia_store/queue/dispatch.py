"""Matches waiting tasks with workers.

A message only wakes a worker, which then asks here for the task whose turn it is. Jobs are ranked by the worker time
that they have had, so a short job passes a long one. The ranks are coarse, and the oldest job of a rank goes first,
because a worker that changes jobs has to import another model.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, case, exists, func, select

from intarsia.api.workers import DeviceOffer
from intarsia.errors import BadInputError
from intarsia_store.database import Now
from intarsia_store.queue.lease import lease_ms
from intarsia_store.queue.routing import choose_offer, profile_of, queue_name
from intarsia_store.tables.fleet import jobs, reservations, tasks, workers

_RANK_LIMITS_NS = [seconds * 10**9 for seconds in (15, 60, 240, 960)]

PLACEMENT = (
    jobs.c.pool,
    jobs.c.needs,
    jobs.c.device_kind,
    jobs.c.device_model,
    jobs.c.device_fingerprint,
    jobs.c.profile,
)
Placement = Row[*tuple[Any, ...]]
"""A row with the columns of `PLACEMENT`."""

READY_TASK = (tasks.c.state == "queued") & ~exists().where(
    reservations.c.key == tasks.c.awaited_key, reservations.c.due_ms > Now()
)


class Turn(NamedTuple):
    job_id: str
    task_id: int
    rank: int


def rank_of(worked_ns: int) -> int:
    return bisect_right(_RANK_LIMITS_NS, worked_ns)


def live_in(pool: str) -> ColumnElement[bool]:
    return (workers.c.pool == pool) & ~workers.c.retired & (workers.c.seen_ms > Now() - lease_ms())


def offers_in_service(connection: Connection, pool: str) -> list[DeviceOffer]:
    query = select(workers.c.offer).where(live_in(pool), workers.c.fault.is_(None)).distinct()
    return [DeviceOffer(**offer) for offer in connection.scalars(query)]


def refusal(job: Placement, offer: DeviceOffer) -> str | None:
    """Why a worker with this offer could not take the job from its beginning."""
    device = offer.device
    if job.device_model not in (None, device.model) or job.device_fingerprint not in (None, device.fingerprint):
        fingerprint = f" with the fingerprint {job.device_fingerprint}" if job.device_fingerprint else ""
        return f"it needs the device {job.device_model!r}{fingerprint}"
    try:
        choose_offer([offer], job.device_kind, job.needs["backends"], job.needs["model"])
    except BadInputError as error:
        return str(error)
    return None


def suits(job: Placement, offer: DeviceOffer) -> bool:
    return job.profile == profile_of(offer) if job.profile else refusal(job, offer) is None


def queues_for(job: Placement, offers: Sequence[DeviceOffer]) -> list[str]:
    """A worker looks for work when it starts, so one that is not there yet needs no message."""
    profiles = {job.profile} if job.profile else {profile_of(offer) for offer in offers if suits(job, offer)}
    return [queue_name(job.pool, profile) for profile in sorted(profiles)]


def next_turn(connection: Connection, pool: str, offer: DeviceOffer) -> Turn | None:
    ready = (
        select(tasks.c.job_id, func.min(tasks.c.id).label("id")).where(READY_TASK).group_by(tasks.c.job_id).subquery()
    )
    limits = [(jobs.c.worked_ns < limit, rank) for rank, limit in enumerate(_RANK_LIMITS_NS)]
    query = (
        select(ready, jobs.c.worked_ns, *PLACEMENT)
        .join_from(ready, jobs, ready.c.job_id == jobs.c.id)
        .where(jobs.c.pool == pool, jobs.c.profile.is_(None) | (jobs.c.profile == profile_of(offer)))
        .order_by(case(*limits, else_=len(limits)), jobs.c.number)
    )
    with closing(connection.execute(query)) as rows:
        return next((Turn(row.job_id, row.id, rank_of(row.worked_ns)) for row in rows if suits(row, offer)), None)
