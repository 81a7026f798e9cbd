"""Jobs set beside each other."""

from __future__ import annotations

from typing import Annotated

from fastapi import Query

from intarsia.api.common import Page
from intarsia.api.history import Comparison, LatencyPoint
from intarsia.api.jobs import SucceededJob
from intarsia.api.tokens import Role
from intarsia_service.access import Router, needs
from intarsia_service.history.comparison import compare
from intarsia_service.history.trend import latency_points
from intarsia_service.state import Service, ServiceState
from intarsia_store.errors import ConflictError
from intarsia_store.latencies import latest_finished

router = Router(prefix="/v1", tags=["history"])


@router.get("/graphs/{graph_id}/latencies")
@needs(Role.READ)
def list_latencies(
    graph_id: str, service: Service, limit: Annotated[int, Query(ge=1, le=1000)] = 500
) -> Page[LatencyPoint]:
    """The graph's latest jobs that succeeded, oldest first, with regressions marked."""
    service.store.graphs.get(graph_id)
    return Page(items=latency_points(latest_finished(service.store.database, graph_id, limit)))


@router.get("/jobs/{job_id}/comparison/{other_id}")
@needs(Role.READ)
def compare_jobs(job_id: str, other_id: str, service: Service) -> Comparison:
    """What moved from the first job's plan to the other's, and what it cost."""
    return compare(_succeeded(service, job_id), _succeeded(service, other_id))


def _succeeded(service: ServiceState, job_id: str) -> SucceededJob:
    job = service.store.jobs.get(job_id)
    if not isinstance(job, SucceededJob):
        raise ConflictError(f"job {job_id} is {job.state}, so it has no plan to compare; pick one that succeeded")
    return job
