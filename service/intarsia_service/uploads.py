"""Streams a request's body to disk, and admits a model once it is known to be whole."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from intarsia.api.graphs import Graph, GraphManifest
from intarsia.errors import BadInputError
from intarsia.graph.files import check_weight_files, weight_files
from intarsia_service.state import ServiceState
from intarsia_store.errors import NotFoundError
from intarsia_store.graphs import graph_id

MAX_MODEL_BYTES = 2 << 30  # the most that protobuf can parse
MAX_BLOB_BYTES = 64 << 30
MAX_JSON_BYTES = 16 << 20

_MODEL_NAME = "model.onnx"  # as error messages will call it


@dataclass(frozen=True)
class Upload:
    file: Path
    digest: str


@asynccontextmanager
async def receive_upload(request: Request, scratch: Path) -> AsyncIterator[Upload]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        file = Path(folder, _MODEL_NAME)
        digest = hashlib.sha256()
        with file.open("wb") as stream:

            def keep(chunk: bytes) -> None:
                digest.update(chunk)
                stream.write(chunk)

            async for chunk in request.stream():
                await run_in_threadpool(keep, chunk)
        yield Upload(file, digest.hexdigest())


def admit_model(service: ServiceState, upload: Upload, name: str) -> Graph:
    manifest = GraphManifest(model=upload.digest, name=name)
    if graph := service.store.graphs.find(graph_id(manifest)):
        return graph
    _check_model(upload.file, {})
    service.store.blobs.add(upload.file, upload.digest)
    return service.store.graphs.add(manifest, upload.file.stat().st_size)


def admit_manifest(service: ServiceState, manifest: GraphManifest) -> Graph:
    if manifest.weights_omitted and manifest.weights:
        raise BadInputError("weights: `weights_omitted` is set, so list none")
    # As `weight_files` spells them, since a model may say "./weights.bin".
    weights = {str(PurePosixPath(location)): digest for location, digest in manifest.weights.items()}
    manifest = manifest.model_copy(update={"weights": weights})
    model_size = blob_size(service, "model", manifest.model)
    sizes = {
        location: blob_size(service, f"weights[{location!r}]", each) for location, each in manifest.weights.items()
    }
    if graph := service.store.graphs.find(graph_id(manifest)):
        return graph
    if model_size > MAX_MODEL_BYTES:
        raise BadInputError("model: an ONNX file cannot exceed 2 GiB; export it with external weights")
    with tempfile.TemporaryDirectory(dir=service.scratch) as folder:
        model = Path(folder, _MODEL_NAME)
        service.store.blobs.copy_to(manifest.model, model)
        if manifest.weights_omitted:
            weight_files(model)  # it must still be a whole model
        else:
            _check_model(model, sizes)
    return service.store.graphs.add(manifest, model_size + sum(sizes.values()))


def blob_size(service: ServiceState, field: str, digest: str) -> int:
    """A missing blob is the fault of the field that names it, and not a missing page."""
    try:
        return service.store.blobs.size(digest)
    except NotFoundError as error:
        raise BadInputError(f"{field}: {error}") from None


def _check_model(model: Path, sizes: dict[str, int]) -> None:
    locations = weight_files(model)
    if missing := [location for location in locations if location not in sizes]:
        raise BadInputError(
            f"weights: the weight file {missing[0]!r} is missing; send each file to PUT /v1/blobs/{{sha256}}, "
            "then post a JSON manifest that lists it under `weights`"
        )
    # Workers write each entry to disk, and only the model's own locations are known to stay inside its folder.
    if unused := sizes.keys() - set(locations):
        raise BadInputError(f"weights: the model has no weight file {min(unused)!r}; remove it from the manifest")
    if locations:
        check_weight_files(model, sizes)
