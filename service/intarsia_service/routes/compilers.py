"""For a compiler that times its own kernels. These routes read a graph's structure, and never run it."""

from __future__ import annotations

import tempfile
from pathlib import Path

import onnx
from fastapi import Response

from intarsia.api.common import Page
from intarsia.api.compilers import CandidateRequest, ListedCandidate, RegionRequest, SolveRequest
from intarsia.api.tokens import Role
from intarsia.compilers import list_candidates, read_parameters, region_model
from intarsia.graph.as_written import graph_as_written
from intarsia.graph.files import read_model
from intarsia.search.problem import PricedCandidate, Problem, Solution, solve_problem
from intarsia_service.access import Router, needs
from intarsia_service.routes.blobs import RAW_BYTES
from intarsia_service.state import Service, ServiceState
from intarsia_service.submission import resolve_spec
from intarsia_service.uploads import MAX_JSON_BYTES

router = Router(prefix="/v1", tags=["compilers"])

_MAX_PROBLEM_BYTES = 64 << 20


def _model(service: ServiceState, graph_id: str) -> onnx.ModelProto:
    with tempfile.TemporaryDirectory(dir=service.scratch) as folder:
        file = Path(folder, "model.onnx")
        service.store.blobs.copy_to(service.store.graphs.get(graph_id).model, file)
        return read_model(file)


def _model_with_parameters(service: ServiceState, graph_id: str) -> onnx.ModelProto:
    files, model = service.store.graphs.get(graph_id).weights, _model(service, graph_id)

    def read(location: str, offset: int, length: int) -> bytes | None:
        return service.store.blobs.read(files[location], offset, length) if location in files else None

    read_parameters(model, read)
    return model


@router.post("/graphs/{graph_id}/candidates", max_body_size=MAX_JSON_BYTES)
@needs(Role.SUBMIT)
def list_graph_candidates(graph_id: str, request: CandidateRequest, service: Service) -> Page[ListedCandidate]:
    """A spec's candidates on the graph as written, with their cost keys on the device that the caller declares."""
    spec = resolve_spec(service, "spec", request.spec)
    return Page(items=list_candidates(_model_with_parameters(service, graph_id), request.dims, spec, request))


@router.post(
    "/graphs/{graph_id}/region",
    max_body_size=MAX_JSON_BYTES,
    response_class=Response,
    responses={200: {"content": RAW_BYTES}},
)
@needs(Role.SUBMIT)
def download_region(graph_id: str, request: RegionRequest, service: Service) -> Response:
    """Some nodes as an ONNX model of their own."""
    model = region_model(_model_with_parameters(service, graph_id), request.dims, request.nodes)
    return Response(model.SerializeToString(), media_type="application/octet-stream")


@router.post("/solve", max_body_size=_MAX_PROBLEM_BYTES)
@needs(Role.SUBMIT)
def solve(request: SolveRequest, service: Service) -> Solution:
    """The cheapest cover by the caller's candidates. With no cover, `total_cost` is null and `uncovered` says why."""
    keys = list({each.cost_key for each in request.candidates if each.cost_key and each.cost is None})
    stored = {key: row.cost_us for key, row in zip(keys, service.store.costs.best(keys), strict=True) if row}
    priced = tuple(
        PricedCandidate(
            id=each.id,
            spec=each.spec,
            nodes=each.nodes,
            cost=None if each.refused else stored.get(each.cost_key or "") if each.cost is None else each.cost,
        )
        for each in request.candidates
    )
    problem = Problem(candidates=priced, launch_penalty=request.launch_penalty)
    return solve_problem(graph_as_written(_model(service, request.graph_id)), problem, request.time_limit)
