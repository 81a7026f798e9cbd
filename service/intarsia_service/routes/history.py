"""Jobs set beside each other."""

from __future__ import annotations

from typing import Annotated

from fastapi import Query

from intarsia.api.common import MAX_NAME_LENGTH, Page
from intarsia.api.history import Comparison, LatencyPoint
from intarsia.api.jobs import SucceededJob
from intarsia.api.tokens import Role
from intarsia_service.access import Router, needs
from intarsia_service.history.comparison import ComparedPlan, compare
from intarsia_service.history.trend import latency_points
from intarsia_service.plan_graphs import SizePlace, plan_graph
from intarsia_service.state import Service
from intarsia_store.errors import ConflictError
from intarsia_store.latencies import latest_finished
from intarsia_store.store import Store

router = Router(prefix="/v1", tags=["history"])


@router.get("/graphs/{graph_id}/latencies")
@needs(Role.READ)
def list_latencies(
    graph_id: str,
    service: Service,
    limit: Annotated[int, Query(ge=1, le=1000, description="Of jobs")] = 500,
    device: Annotated[str | None, Query(max_length=MAX_NAME_LENGTH, description="As in the list of jobs")] = None,
) -> Page[LatencyPoint]:
    """The graph's latest jobs that succeeded, oldest first, at each of their sizes, with regressions marked."""
    store = service.store
    store.graphs.get(graph_id)

    def backends_of(point: LatencyPoint) -> set[str]:
        return {each.backend for each in plan_graph(store, point.job_id, point.size).partitions}

    return Page(items=latency_points(latest_finished(store.database, graph_id, limit, device), backends_of))


@router.get("/jobs/{job_id}/comparison/{other_id}")
@needs(Role.READ)
def compare_jobs(
    job_id: str, other_id: str, service: Service, size: SizePlace = 0, other_size: SizePlace = 0
) -> Comparison:
    """What moved from the first job's plan to the other's, and what it cost."""
    return compare(_plan(service.store, job_id, size), _plan(service.store, other_id, other_size))


def _plan(store: Store, job_id: str, size: int) -> ComparedPlan:
    job = store.jobs.get(job_id)
    if not isinstance(job, SucceededJob):
        raise ConflictError(f"job {job_id} is {job.state}, so it has no plan to compare; pick one that succeeded")
    return ComparedPlan(job, size, plan_graph(store, job_id, size).partitions)
