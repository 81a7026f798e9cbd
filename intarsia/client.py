"""A client for the HTTP API."""

from __future__ import annotations

import hashlib
import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

import httpx
from httpx_sse import EventSource
from pydantic import BaseModel, ValidationError

from intarsia.api.common import MAX_NAME_LENGTH, Page, Problem
from intarsia.api.costs import Cost, CostLookupResults, FoundCost
from intarsia.api.graphs import Graph, GraphManifest
from intarsia.api.jobs import Job, JobState, SucceededJob
from intarsia.api.layouts import TunedLayout
from intarsia.api.limits import MAX_LOOKUP_KEYS
from intarsia.api.workers import Worker
from intarsia.errors import BadInputError, IntarsiaError
from intarsia.explanation import PartitionExplanation
from intarsia.graph.files import weight_files
from intarsia.jobs import JobOptions, Progress

Model = TypeVar("Model", bound=BaseModel)

_TIMEOUT = httpx.Timeout(300, connect=10)
_RECONNECT_ATTEMPTS = 30
_RECONNECT_SECONDS = 1


class ServiceUnavailableError(IntarsiaError):
    """The service did not answer, or could not reach its own store. Trying again later may work."""


class Client:
    """A refused request raises `BadInputError` with the service's message, and any other failure `IntarsiaError`."""

    def __init__(self, url: str) -> None:
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise BadInputError(f"{url!r} is not a service's address; give one like http://127.0.0.1:8000")
        self._address = address.copy_with(userinfo=b"")
        # A proxy named in the environment could not reach this machine's loopback.
        local = address.host in ("127.0.0.1", "::1", "localhost")
        self._http = httpx.Client(base_url=address, timeout=_TIMEOUT, trust_env=not local)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def upload_graph(self, model: str | os.PathLike[str]) -> Graph:
        """Send an ONNX file and its external weight files, except those that the service already has."""
        model = Path(model)
        weights = {location: _weight_file(model, location) for location in weight_files(model)}
        manifest = GraphManifest(
            model=self.upload_blob(model),
            weights={location: self.upload_blob(file) for location, file in weights.items()},
            name=model.name.encode(errors="replace").decode()[:MAX_NAME_LENGTH],
        )
        return self._call(Graph, "POST", "/v1/graphs", json=manifest.model_dump())

    def upload_blob(self, file: str | os.PathLike[str]) -> str:
        """Returns the file's digest, which is what `JobOptions.inputs` takes."""
        with open(file, "rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
            with self._request("HEAD", f"/v1/blobs/{digest}", tolerated=404) as response:
                stored = response.is_success
            if not stored:
                stream.seek(0)
                with self._request("PUT", f"/v1/blobs/{digest}", content=stream) as response:
                    response.read()
        return digest

    def submit(self, graph_id: str, options: JobOptions | None = None, idempotency_key: str | None = None) -> Job:
        body = {"graph_id": graph_id, **(options.model_dump(mode="json", exclude_defaults=True) if options else {})}
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        return self._call(Job, "POST", "/v1/jobs", json=body, headers=headers)

    def job(self, job_id: str) -> Job:
        """A `SucceededJob`, with the result's fields, once it has succeeded."""
        with self._request("GET", _job_path(job_id)) as response:
            job = self._parse(Job, response)
            return self._parse(SucceededJob, response) if job.state is JobState.SUCCEEDED else job

    def wait(self, job_id: str, on_progress: Callable[[Progress], None] = lambda _: None) -> Job:
        """Follow a job until it ends, in whatever state. A short outage of the service is waited out."""
        last_event_id, failures = "0", 0
        while True:
            try:
                with self._request(
                    "GET", _job_path(job_id, "/events"), headers={"Last-Event-ID": last_event_id}
                ) as stream:
                    failures = 0
                    for event in EventSource(stream).iter_sse():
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
        return self._call(Job, "POST", _job_path(job_id, "/cancel"))

    def download_plan(self, job_id: str, file: str | os.PathLike[str]) -> None:
        """The file is replaced only by a whole plan."""
        partial = Path(file).with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with self._request("GET", _job_path(job_id, "/plan")) as response, partial.open("wb") as stream:
                stream.writelines(response.iter_bytes())
            partial.replace(file)
        finally:
            partial.unlink(missing_ok=True)

    def explain(self, job_id: str, node: str | None = None) -> list[PartitionExplanation]:
        """Each partition of a job's plan with its rivals, or only the one that holds `node`."""
        filters = {} if node is None else {"node": node}
        return list(self._items(Page[PartitionExplanation], _job_path(job_id, "/candidates"), filters))

    def lookup_costs(self, keys: Sequence[str]) -> list[FoundCost | None]:
        """Each key's fastest correct schedule, or None, in the order of the keys."""
        results: list[FoundCost | None] = []
        for start in range(0, len(keys), MAX_LOOKUP_KEYS):
            body = {"keys": list(keys[start : start + MAX_LOOKUP_KEYS])}
            results += self._call(CostLookupResults, "POST", "/v1/costs/lookup", json=body).results
        return results

    def jobs(self, **filters: str) -> Iterator[Job]:
        return self._items(Page[Job], "/v1/jobs", filters)

    def costs(self, **filters: str) -> Iterator[Cost]:
        return self._items(Page[Cost], "/v1/costs", filters)

    def layouts(self, **filters: str) -> Iterator[TunedLayout]:
        return self._items(Page[TunedLayout], "/v1/layouts", filters)

    def workers(self) -> list[Worker]:
        return self._call(Page[Worker], "GET", "/v1/workers").items

    def _items(self, kind: type[Page[Model]], path: str, filters: dict[str, str]) -> Iterator[Model]:
        while True:
            page = self._call(kind, "GET", path, params=filters)
            yield from page.items
            if page.next_cursor is None:
                return
            filters = filters | {"cursor": page.next_cursor}

    def _call(self, kind: type[Model], method: str, path: str, **options: Any) -> Model:
        with self._request(method, path, **options) as response:
            return self._parse(kind, response)

    def _parse(self, kind: type[Model], response: httpx.Response) -> Model:
        try:
            return kind.model_validate_json(response.read())
        except ValidationError as error:
            raise IntarsiaError(
                f"cannot understand the answer from {self._address}; check that it is an Intarsia of this version"
            ) from error

    @contextmanager
    def _request(self, method: str, path: str, tolerated: int = 200, **options: Any) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success and response.status_code != tolerated:
                    raise self._refusal(response)
                yield response
        except httpx.TransportError as error:
            raise ServiceUnavailableError(
                f"cannot reach the service at {self._address} ({error}); check the address, or run `intarsia serve`"
            ) from error

    def _refusal(self, response: httpx.Response) -> IntarsiaError:
        status = response.status_code
        try:
            detail = Problem.model_validate_json(response.read()).detail
        except ValidationError:
            detail = f"{self._address} answered {status} {response.reason_phrase} to {response.request.url.path}"
        else:
            if response.is_client_error:
                return BadInputError(detail)
        return ServiceUnavailableError(detail) if status in (502, 503, 504) else IntarsiaError(detail)


def _job_path(job_id: str, suffix: str = "") -> str:
    return f"/v1/jobs/{quote(job_id, safe='')}{suffix}"


def _weight_file(model: Path, location: str) -> Path:
    file = model.parent / location
    if not file.is_file():
        raise BadInputError(f"the weight file {location!r} is missing; put it beside the model, at {file}")
    # A link could make a downloaded model upload any file of ours. Hub caches link the model and its weights alike.
    if not any(file.resolve().is_relative_to(folder) for folder in (model.parent.resolve(), model.resolve().parent)):
        raise BadInputError(f"the weight file {location!r} is a link out of the model's folder; replace it with a copy")
    return file
