"""What the routes for compilers do with a stored graph. It all runs outside the API's process, and answers in bytes."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import onnx
from pydantic_core import to_json

from intarsia.api.common import Page
from intarsia.api.compilers import CandidateRequest, RegionRequest, SolveRequest
from intarsia.api.estimates import EstimateOptions
from intarsia.frontend.files import read_model
from intarsia.frontend.weightless import ReadRange, write_without_weights
from intarsia.graph.as_written import graph_as_written
from intarsia.limits import MAX_PROBLEM_VALUES
from intarsia.rules import Spec
from intarsia.search.problem import CoverProblem, PricedCandidate, solve_problem
from intarsia_service.bodies import parse_json, validated
from intarsia_service.compiler_regions import CompilerView, compiler_graph, list_candidates, region_model
from intarsia_service.store_location import StoreLocation
from intarsia_store.store import Store


def candidates(location: StoreLocation, graph_id: str, spec: Spec, request: CandidateRequest) -> bytes:
    with location.opened() as (store, folder):
        view = compiler_view(store, folder, graph_id, request.dims, request.folded)
    return to_json(Page(items=list_candidates(view, spec, request)))


def region(location: StoreLocation, graph_id: str, request: RegionRequest) -> bytes:
    with location.opened() as (store, folder):
        view = compiler_view(store, folder, graph_id, request.dims, request.folded)
    return region_model(view, request.nodes).SerializeToString()


def solution(location: StoreLocation, body: Path) -> bytes:
    request = validated(SolveRequest, parse_json(body.read_bytes(), MAX_PROBLEM_VALUES))
    keys = list({each.cost_key for each in request.candidates if each.cost_key and each.cost is None})
    with location.opened() as (store, folder):
        if request.dims or request.folded:
            graph = compiler_view(store, folder, request.graph_id, request.dims, request.folded).graph
        else:
            graph = graph_as_written(_model(store, folder, request.graph_id))
        stored = {key: row.cost_us for key, row in zip(keys, store.costs.best(keys), strict=True) if row}
    priced = tuple(
        PricedCandidate(
            **each.model_dump(include={"id", "spec", "nodes", "layout", "layouts"}),
            cost=None if each.refused else stored.get(each.cost_key or "") if each.cost is None else each.cost,
        )
        for each in request.candidates
    )
    settings = request.model_dump(include={"launch_penalty", "conversions", "default_layout"})
    return to_json(
        solve_problem(graph, CoverProblem(candidates=priced, **settings), request.time_limit), inf_nan_mode="null"
    )


def estimated(location: StoreLocation, graph_id: str, options: EstimateOptions) -> bytes:
    from intarsia.estimating.estimator import estimate  # it loads the tuner, which nothing else here needs

    with location.opened() as (store, folder):
        inputs = {folder / f"inputs-{number}.npz": blob for number, blob in enumerate(options.sample_blobs, 1)}
        for file, blob in inputs.items():
            store.blobs.copy_to(blob, file)
        model = structure_file(store, folder, graph_id)
        return to_json(estimate(model, list(inputs), options, store.costs, store.verdicts.newest))


def compiler_view(store: Store, folder: Path, graph_id: str, dims: Mapping[str, int], folded: bool) -> CompilerView:
    model = _model(store, folder, graph_id)
    return CompilerView(graph_id, model, compiler_graph(model, dims, folded, _reader(store, graph_id), folder), folded)


def structure_file(store: Store, folder: Path, graph_id: str) -> Path:
    """The model, with zeros for its weights."""
    return write_without_weights(_model(store, folder, graph_id), _reader(store, graph_id), folder)


def _reader(store: Store, graph_id: str) -> ReadRange:
    files = store.graphs.get(graph_id).weights
    return lambda location, offset, length: (
        store.blobs.read(files[location], offset, length) if location in files else None
    )


def _model(store: Store, folder: Path, graph_id: str) -> onnx.ModelProto:
    store.blobs.copy_to(store.graphs.get(graph_id).model, folder / "model")
    return read_model(folder / "model")
