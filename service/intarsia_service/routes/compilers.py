"""For a compiler that times its own kernels. These routes read a graph's structure, and never run it."""

from __future__ import annotations

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from intarsia.api.common import Page
from intarsia.api.compilers import CandidateRequest, ListedCandidate, RegionRequest, SolveRequest
from intarsia.api.tokens import Role
from intarsia.limits import MAX_JSON_BYTES, MAX_PROBLEM_BYTES, MAX_PROBLEM_VALUES, MAX_SOLVE_SECONDS
from intarsia.search.problem import CoverSolution
from intarsia_service import graph_work
from intarsia_service.access import Router, needs
from intarsia_service.bodies import RAW_BYTES, json_content, limit_values, request_body
from intarsia_service.state import Service
from intarsia_service.submission import resolve_spec
from intarsia_service.uploads import receive_upload

router = Router(prefix="/v1", tags=["compilers"])

_READING_SECONDS = 120


@router.post("/graphs/{graph_id}/candidates", max_body_size=MAX_JSON_BYTES, response_model=Page[ListedCandidate])
@needs(Role.SUBMIT)
async def list_graph_candidates(graph_id: str, request: CandidateRequest, service: Service) -> Response:
    """A spec's candidates on the graph as written, with their cost keys on the device that the caller declares."""
    spec = await run_in_threadpool(resolve_spec, service, "spec", request.spec)
    page = await service.offload.run(
        graph_work.candidates, service.location, graph_id, spec, request, timeout=_READING_SECONDS
    )
    return Response(page, media_type="application/json")


@router.post(
    "/graphs/{graph_id}/region",
    max_body_size=MAX_JSON_BYTES,
    response_class=Response,
    responses={200: {"content": RAW_BYTES}},
)
@needs(Role.SUBMIT)
async def download_region(graph_id: str, request: RegionRequest, service: Service) -> Response:
    """Some nodes as an ONNX model of their own."""
    model = await service.offload.run(graph_work.region, service.location, graph_id, request, timeout=_READING_SECONDS)
    return Response(model, media_type="application/octet-stream")


@router.post(
    "/solve",
    max_body_size=MAX_PROBLEM_BYTES,
    response_model=CoverSolution,
    openapi_extra=request_body(json_content(SolveRequest)),
)
@needs(Role.SUBMIT)
async def solve(request: Request, service: Service) -> Response:
    """The cheapest cover by the caller's candidates. With no cover, `total_cost` is null and `uncovered` says why."""
    async with receive_upload(request, service.scratch) as body:
        with body.file.open("rb") as stream:  # here too, since a process may take a second to start
            await run_in_threadpool(limit_values, iter(lambda: stream.read(1 << 20), b""), MAX_PROBLEM_VALUES)
        timeout = MAX_SOLVE_SECONDS + _READING_SECONDS
        solution = await service.offload.run(graph_work.solution, service.location, body.file, timeout=timeout)
    return Response(solution, media_type="application/json")
