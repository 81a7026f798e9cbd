"""Estimates, which rest on stored costs and need no worker."""

from __future__ import annotations

from fastapi import Response
from fastapi.concurrency import run_in_threadpool

from intarsia.api.estimates import Estimate, EstimateOptions, EstimateRequest
from intarsia.api.tokens import Role
from intarsia.limits import MAX_JSON_BYTES
from intarsia_service import graph_work
from intarsia_service.access import Router, needs
from intarsia_service.state import Service, ServiceState
from intarsia_service.submission import resolve_spec
from intarsia_service.uploads import blob_size

router = Router(prefix="/v1", tags=["estimates"])

_SECONDS = 300


@router.post("/estimate", max_body_size=MAX_JSON_BYTES, response_model=Estimate)
@needs(Role.SUBMIT)
async def estimate_latency(request: EstimateRequest, service: Service) -> Response:
    """How long a model would take once tuned. With too little data, `latency_us` is null and `reason` says why."""
    options = await run_in_threadpool(_resolved, service, request)
    answer = await service.offload.run(
        graph_work.estimated, service.location, request.graph_id, options, timeout=_SECONDS
    )
    return Response(answer, media_type="application/json")


def _resolved(service: ServiceState, request: EstimateRequest) -> EstimateOptions:
    for blob in request.sample_blobs:
        blob_size(service, "inputs", blob)
    specs = [resolve_spec(service, f"specs[{place}]", given).to_data() for place, given in enumerate(request.specs)]
    return EstimateOptions(**request.model_dump(exclude={"graph_id", "specs"}), specs=list(specs))
