"""Tuning jobs, their progress and their plans."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator
from pathlib import PurePosixPath
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Header, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

from intarsia.api.common import Page
from intarsia.api.jobs import Job, JobRequest, StateChange, SucceededJob
from intarsia.api.tokens import Role
from intarsia.jobs.explanation import PartitionExplanation
from intarsia.limits import MAX_JSON_BYTES
from intarsia_service.access import Router, needs
from intarsia_service.bodies import RAW_BYTES
from intarsia_service.plan_graphs import SizePlace
from intarsia_service.state import Service
from intarsia_service.submission import submit
from intarsia_store.errors import StoreUnavailableError
from intarsia_store.job_search import JobQuery

router = Router(prefix="/v1/jobs", tags=["jobs"])


def _existing_job(job_id: str, service: Service) -> Job:
    return service.store.jobs.get(job_id)


ExistingJob = Annotated[Job, Depends(_existing_job)]


@router.post("", status_code=202, max_body_size=MAX_JSON_BYTES)
@needs(Role.SUBMIT)
def submit_job(
    request: JobRequest,
    response: Response,
    service: Service,
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> SucceededJob | Job:
    """A request repeated with the same `Idempotency-Key` answers with the job that it made the first time."""
    job = submit(service, request, idempotency_key)
    response.headers["Location"] = f"{router.prefix}/{job.id}"
    return job


@router.get("")
@needs(Role.READ)
def list_jobs(query: Annotated[JobQuery, Query()], service: Service) -> Page[Job]:
    """Newest first, without their results."""
    return service.store.jobs.find(query)


@router.get("/{job_id}")
@needs(Role.READ)
def get_job(job: ExistingJob) -> SucceededJob | Job:
    return job


@router.post("/{job_id}/cancel")
@needs(Role.SUBMIT)
def cancel_job(job_id: str, service: Service) -> Job:
    """Whatever the job has measured is kept."""
    return service.store.jobs.cancel(job_id)


@router.get("/{job_id}/events", response_class=EventSourceResponse)
@needs(Role.READ)
async def follow_job(
    job: ExistingJob, service: Service, last_event_id: Annotated[int, Header(ge=0, lt=2**63)] = 0
) -> AsyncIterator[ServerSentEvent]:
    """Every `progress` and `state` event after `Last-Event-ID`, until the job ends."""
    ended = job.state.ended
    while not service.ends_streams():
        try:
            events = await run_in_threadpool(service.store.jobs.events, job.id, last_event_id)
        except StoreUnavailableError:  # the answer has begun, so it cannot become a 503
            events = []
        for event in events:
            yield ServerSentEvent(id=str(event.id), event=event.event, data=event.data)
            last_event_id = event.id
            ended |= isinstance(event.data, StateChange) and event.data.state.ended
        if ended:
            return
        await service.job_watcher.wait(job.id, last_event_id)


@router.get("/{job_id}/plan", response_class=StreamingResponse, responses={200: {"content": RAW_BYTES}})
@needs(Role.SUBMIT)
def download_plan(job: ExistingJob, service: Service) -> StreamingResponse:
    digest = service.store.jobs.plan_digest(job.id)
    name = "-".join([*re.findall(r"\w+", PurePosixPath(job.graph_name).stem[:100]), f"{job.id[:8]}.plan"])
    headers = {
        "Content-Length": str(service.store.blobs.size(digest)),
        "Content-Disposition": f"attachment; filename={quote(name)}; filename*=UTF-8''{quote(name)}",
        "ETag": f'"{digest}"',
    }
    return StreamingResponse(service.store.blobs.chunks(digest), headers=headers, media_type="application/octet-stream")


@router.get("/{job_id}/candidates")
@needs(Role.READ)
def explain_job(
    job_id: str, service: Service, node: str | None = None, size: SizePlace = 0
) -> Page[PartitionExplanation]:
    """Each partition with its rivals and the conversions that it causes, or only the one that holds `node`."""
    return Page(items=service.store.explanation(job_id, size).about(node))
