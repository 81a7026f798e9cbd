"""What the routes for compilers do with a stored graph. It all runs outside the API's process, and answers in bytes."""

from __future__ import annotations

from pathlib import Path

import onnx
from pydantic_core import to_json

from intarsia.api.common import Page
from intarsia.api.compilers import CandidateRequest, RegionRequest, SolveRequest
from intarsia.frontend.files import read_model
from intarsia.graph.as_written import graph_as_written
from intarsia.limits import MAX_PROBLEM_VALUES
from intarsia.rules import Spec
from intarsia.search.problem import CoverProblem, PricedCandidate, solve_problem
from intarsia_service.bodies import parse_json, validated
from intarsia_service.compiler_regions import list_candidates, read_parameters, region_model
from intarsia_service.store_location import StoreLocation
from intarsia_store.store import Store


def candidates(location: StoreLocation, graph_id: str, spec: Spec, request: CandidateRequest) -> bytes:
    with location.opened() as (store, folder):
        model = model_with_parameters(store, folder, graph_id)
    return to_json(Page(items=list_candidates(graph_id, model, request.dims, spec, request)))


def region(location: StoreLocation, graph_id: str, request: RegionRequest) -> bytes:
    with location.opened() as (store, folder):
        model = model_with_parameters(store, folder, graph_id)
    return region_model(model, request.dims, request.nodes).SerializeToString()


def solution(location: StoreLocation, body: Path) -> bytes:
    request = validated(SolveRequest, parse_json(body.read_bytes(), MAX_PROBLEM_VALUES))
    keys = list({each.cost_key for each in request.candidates if each.cost_key and each.cost is None})
    with location.opened() as (store, folder):
        model = _model(store, folder, request.graph_id)
        stored = {key: row.cost_us for key, row in zip(keys, store.costs.best(keys), strict=True) if row}
    priced = tuple(
        PricedCandidate(
            id=each.id,
            spec=each.spec,
            nodes=each.nodes,
            cost=None if each.refused else stored.get(each.cost_key or "") if each.cost is None else each.cost,
        )
        for each in request.candidates
    )
    problem = CoverProblem(candidates=priced, launch_penalty=request.launch_penalty)
    return to_json(solve_problem(graph_as_written(model), problem, request.time_limit), inf_nan_mode="null")


def model_with_parameters(store: Store, folder: Path, graph_id: str) -> onnx.ModelProto:
    files, model = store.graphs.get(graph_id).weights, _model(store, folder, graph_id)

    def read(location: str, offset: int, length: int) -> bytes | None:
        return store.blobs.read(files[location], offset, length) if location in files else None

    read_parameters(model, read)
    return model


def _model(store: Store, folder: Path, graph_id: str) -> onnx.ModelProto:
    store.blobs.copy_to(store.graphs.get(graph_id).model, folder / "model")
    return read_model(folder / "model")
