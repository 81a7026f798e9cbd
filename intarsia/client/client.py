"""A client for the HTTP API."""

from __future__ import annotations

import hashlib
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import quote

from httpx2 import EventSource

from intarsia.api.common import MAX_NAME_LENGTH, Page
from intarsia.api.compilers import CandidateRequest, ListedCandidate, RegionRequest, SolveRequest
from intarsia.api.costs import (
    CompilerTarget,
    CostLookupResults,
    CostPredictions,
    CostReceipt,
    CostReport,
    CostTarget,
    FoundCost,
    NodeLookup,
    NodeLookupResults,
    ReportedCost,
    StoredCost,
    Withdrawal,
)
from intarsia.api.estimates import Estimate
from intarsia.api.graphs import GraphManifest, StoredGraph
from intarsia.api.history import Comparison, LatencyPoint
from intarsia.api.jobs import Job, JobState, SucceededJob
from intarsia.api.layouts import LayoutAnswer, LayoutRequest, TunedLayout
from intarsia.api.model_inputs import ModelInputs
from intarsia.api.specs import StoredSpec
from intarsia.api.upkeep import PruneResult
from intarsia.api.workers import Queue, Worker
from intarsia.client.connection import ServiceConnection, ServiceUnavailableError
from intarsia.errors import BadInputError
from intarsia.frontend.files import check_inside_folder, read_model, weight_files
from intarsia.frontend.weightless import files_beside, write_without_weights
from intarsia.jobs import JobOptions, Progress
from intarsia.jobs.explanation import PartitionExplanation, PlanGraph
from intarsia.limits import MAX_LOOKUP_KEYS, MAX_LOOKUP_REGIONS

if TYPE_CHECKING:
    from intarsia.search.problem import CoverSolution

T = TypeVar("T")
Filter = str | int | None

_RECONNECT_ATTEMPTS = 30
_RECONNECT_SECONDS = 1


class Client:
    """A refused request raises `BadInputError` with the service's message, and any other failure `IntarsiaError`.

    `token` defaults to INTARSIA_TOKEN. A request that meets an outage or a busy service is repeated `retries` times.
    """

    def __init__(self, url: str, token: str | None = None, retries: int = 4) -> None:
        self._http = ServiceConnection(url, token, retries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    # Models and specs

    def upload_graph(self, model: str | os.PathLike[str]) -> StoredGraph:
        """Send a model and its external weight files, except those that the service already has."""
        model = Path(model)
        weights = {location: _weight_file(model, location) for location in weight_files(model)}
        manifest = GraphManifest(
            model=self.upload_blob(model),
            weights={location: self.upload_blob(file) for location, file in weights.items()},
            name=_name_of(model),
        )
        return self._http.call(StoredGraph, "POST", "/v1/graphs", json=manifest.model_dump())

    def upload_structure(self, model: str | os.PathLike[str]) -> StoredGraph:
        """Send a model without its weights, which need not be at hand. It can be estimated, but not tuned."""
        model = Path(model)
        with tempfile.TemporaryDirectory() as folder:
            digest = self.upload_blob(write_without_weights(read_model(model), files_beside(model), Path(folder)))
        manifest = GraphManifest(model=digest, name=_name_of(model), weights_omitted=True)
        return self._http.call(StoredGraph, "POST", "/v1/graphs", json=manifest.model_dump())

    def upload_blob(self, file: str | os.PathLike[str]) -> str:
        """Streams the file, and returns its digest, which is what `JobOptions.inputs` takes."""
        with open(file, "rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()

            def send() -> None:
                with self._http.stream("HEAD", f"/v1/blobs/{digest}", tolerated=404) as response:
                    if response.is_success:
                        return
                stream.seek(0)
                with self._http.stream("PUT", f"/v1/blobs/{digest}", content=stream) as response:
                    response.read()

            self._http.retrying(send)
        return digest

    def graph(self, graph_id: str) -> StoredGraph:
        return self._http.call(StoredGraph, "GET", _path("graphs", graph_id))

    def graph_inputs(self, graph_id: str) -> ModelInputs:
        return self._http.call(ModelInputs, "GET", _path("graphs", graph_id, "inputs"))

    def add_spec(self, spec: Mapping[str, Any]) -> StoredSpec:
        return self._http.call(StoredSpec, "POST", "/v1/specs", json=dict(spec))

    def specs(self, **filters: Filter) -> Iterator[StoredSpec]:
        return self._http.items(Page[StoredSpec], "/v1/specs", filters)

    # Jobs

    def submit(self, graph_id: str, options: JobOptions | None = None, idempotency_key: str | None = None) -> Job:
        """A retry never makes a second job. Give a key of your own to extend that to a rerun of your program."""
        body = {"graph_id": graph_id, **(options.model_dump(mode="json", exclude_defaults=True) if options else {})}
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        return self._http.call(Job, "POST", "/v1/jobs", json=body, headers=headers)

    def estimate(self, graph_id: str, options: JobOptions | None = None) -> Estimate:
        """How long the model would take once tuned. `EstimateOptions` can also name a device that has no worker."""
        body = {"graph_id": graph_id, **(options.model_dump(mode="json", exclude_defaults=True) if options else {})}
        return self._http.call(Estimate, "POST", "/v1/estimate", json=body)

    def job(self, job_id: str) -> Job:
        """A `SucceededJob`, with the result's fields, once it has succeeded."""
        body = self._http.read("GET", _path("jobs", job_id))
        job = self._http.parse(Job, body)
        return self._http.parse(SucceededJob, body) if job.state is JobState.SUCCEEDED else job

    def jobs(self, **filters: Filter) -> Iterator[Job]:
        return self._http.items(Page[Job], "/v1/jobs", filters)

    def wait(self, job_id: str, on_progress: Callable[[Progress], None] = lambda _: None) -> Job:
        """Follow a job until it ends, in whatever state. A short outage of the service is waited out."""
        events, last_event_id, failures = _path("jobs", job_id, "events"), "0", 0
        while True:
            try:
                with self._http.stream("GET", events, headers={"Last-Event-ID": last_event_id}) as stream:
                    failures = 0
                    for event in EventSource(stream):
                        last_event_id = event.id or last_event_id
                        if event.event == "progress":
                            on_progress(Progress.model_validate_json(event.data))
                if (job := self.job(job_id)).state.ended:
                    return job
            except ServiceUnavailableError:
                failures += 1
                if failures >= _RECONNECT_ATTEMPTS:
                    raise
            time.sleep(_RECONNECT_SECONDS)

    def cancel(self, job_id: str) -> Job:
        return self._http.call(Job, "POST", _path("jobs", job_id, "cancel"))

    def download_plan(self, job_id: str, file: str | os.PathLike[str]) -> None:
        """The file is replaced only by a whole plan."""
        partial = Path(file).with_name(f".{uuid.uuid4().hex}.partial")

        def receive() -> None:
            with self._http.stream("GET", _path("jobs", job_id, "plan")) as response, partial.open("wb") as stream:
                stream.writelines(response.iter_bytes())

        try:
            self._http.retrying(receive)
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)

    # Why a plan is as it is

    def explain(self, job_id: str, node: str | None = None, size: int = 0) -> list[PartitionExplanation]:
        """Each partition of a job's plan with its rivals, or only the one that holds `node`.

        `size` is a place in the job's `sizes`, here and in the next two methods.
        """
        query = {"node": node, "size": size}
        return list(self._http.items(Page[PartitionExplanation], _path("jobs", job_id, "candidates"), query))

    def plan_graph(self, job_id: str, size: int = 0) -> PlanGraph:
        return self._http.call(PlanGraph, "GET", _path("jobs", job_id, "graph"), params={"size": size})

    def kernel_source(self, job_id: str, partition: int, size: int = 0) -> str:
        path = _path("jobs", job_id, "partitions", str(partition), "source")
        return self._http.read("GET", path, params={"size": size}).decode()

    def compare(self, job_id: str, other_id: str) -> Comparison:
        return self._http.call(Comparison, "GET", _path("jobs", job_id, "comparison", other_id))

    def latencies(self, graph_id: str) -> list[LatencyPoint]:
        return self._http.call(Page[LatencyPoint], "GET", _path("graphs", graph_id, "latencies")).items

    # Costs. Look-ups and reports of any length are sent in batches that the service takes.

    def costs(self, **filters: Filter) -> Iterator[StoredCost]:
        return self._http.items(Page[StoredCost], "/v1/costs", filters)

    def cost_targets(self) -> list[CostTarget]:
        return self._http.call(Page[CostTarget], "GET", "/v1/costs/targets").items

    def cost_predictions(self, device_fingerprint: str) -> list[CostPredictions]:
        """What the cost model predicts for costs that it was not shown."""
        query = {"device": device_fingerprint}
        return self._http.call(Page[CostPredictions], "GET", "/v1/costs/predictions", params=query).items

    def lookup_costs(self, keys: Sequence[str]) -> list[FoundCost | None]:
        """Each key's fastest correct schedule, or None, in the order of the keys."""
        found: dict[str, FoundCost | None] = {}
        for batch in _batches(list(dict.fromkeys(keys)), MAX_LOOKUP_KEYS):
            answer = self._http.call(CostLookupResults, "POST", "/v1/costs/lookup", json={"keys": batch})
            found.update(zip(batch, answer.results, strict=True))
        return [found[key] for key in keys]

    def lookup_nodes(
        self,
        graph_id: str,
        partitions: Sequence[str | list[str]],
        backend: str,
        target: CompilerTarget,
        dims: Mapping[str, int] | None = None,
        nearest: bool = False,
        *,
        predict: bool = False,
        folded: bool = False,
    ) -> NodeLookupResults:
        """Each partition is a node's name, or a list of them."""
        found = NodeLookupResults(results=[], reasons=[])
        for batch in _batches(partitions, MAX_LOOKUP_REGIONS):
            lookup = NodeLookup(
                graph_id=graph_id,
                nodes=batch,
                backend=backend,
                dims=dict(dims or {}),
                predict=predict or nearest,
                folded=folded,
                **dict(target),
            )
            answer = self._http.call(NodeLookupResults, "POST", "/v1/costs/lookup", json=lookup.model_dump(mode="json"))
            found.results += answer.results
            found.reasons += answer.reasons
        return found

    def report_costs(self, backend: str, target: CompilerTarget, costs: Sequence[ReportedCost]) -> int:
        """Returns how many were stored."""
        reports = (CostReport(backend=backend, costs=each, **dict(target)) for each in _batches(costs, MAX_LOOKUP_KEYS))
        return sum(
            self._http.call(CostReceipt, "POST", "/v1/costs", json=each.model_dump(mode="json")).stored
            for each in reports
        )

    def withdraw_costs(self, device_fingerprint: str) -> Withdrawal:
        return self._http.call(Withdrawal, "DELETE", "/v1/costs", params={"device": device_fingerprint})

    # For a compiler that times its own kernels

    def candidates(
        self,
        graph_id: str,
        spec: str | dict[str, Any],
        target: CompilerTarget,
        dims: Mapping[str, int] | None = None,
        folded: bool = False,
    ) -> list[ListedCandidate]:
        body = CandidateRequest(spec=spec, folded=folded, dims=dict(dims or {}), **dict(target)).model_dump(mode="json")
        return self._http.call(Page[ListedCandidate], "POST", _path("graphs", graph_id, "candidates"), json=body).items

    def region(
        self, graph_id: str, nodes: Sequence[str], dims: Mapping[str, int] | None = None, folded: bool = False
    ) -> bytes:
        """Some nodes as a serialised ONNX model."""
        body = RegionRequest(nodes=list(nodes), folded=folded, dims=dict(dims or {})).model_dump(mode="json")
        return self._http.read("POST", _path("graphs", graph_id, "region"), json=body)

    def solve(self, request: SolveRequest) -> CoverSolution:
        from intarsia.search.problem import CoverSolution  # it loads the solver

        return self._http.call(CoverSolution, "POST", "/v1/solve", json=request.model_dump(mode="json"))

    # Layouts

    def layouts(self, **filters: Filter) -> Iterator[TunedLayout]:
        return self._http.items(Page[TunedLayout], "/v1/layouts", filters)

    def convert_layout(self, request: LayoutRequest) -> LayoutAnswer:
        return self._http.call(LayoutAnswer, "POST", "/v1/layouts/convert", json=request.model_dump(mode="json"))

    # The service

    def prune(self, older_than_days: float, dry_run: bool = False) -> PruneResult:
        body = {"older_than_days": older_than_days, "dry_run": dry_run}
        return self._http.call(PruneResult, "POST", "/v1/prune", json=body)

    def workers(self) -> list[Worker]:
        return self._http.call(Page[Worker], "GET", "/v1/workers").items

    def queues(self) -> list[Queue]:
        return self._http.call(Page[Queue], "GET", "/v1/queues").items


def _name_of(model: Path) -> str:
    return model.name.encode(errors="replace").decode()[:MAX_NAME_LENGTH]


def _path(*parts: str) -> str:
    return "/v1/" + "/".join(quote(part, safe="") for part in parts)


def _batches(items: Sequence[T], size: int) -> Iterator[list[T]]:
    return (list(items[start : start + size]) for start in range(0, len(items), size))


def _weight_file(model: Path, location: str) -> Path:
    file = model.parent / location
    if not file.is_file():
        raise BadInputError(f"the weight file {location!r} is missing; put it beside the model, at {file}")
    check_inside_folder(model, location)
    return file
