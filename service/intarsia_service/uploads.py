"""Streams a request's body to disk, and admits a model once it is known to be whole."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from intarsia.api.graphs import GraphManifest, StoredGraph
from intarsia.errors import BadInputError
from intarsia.frontend.outline import write_outline
from intarsia.frontend.stablehlo.files import is_stablehlo
from intarsia.limits import MAX_MODEL_BYTES
from intarsia_service.admission import check_outline
from intarsia_service.state import ServiceState
from intarsia_store.errors import NotFoundError, StoreUnavailableError
from intarsia_store.graphs import graph_id

_WRITE_BYTES = 1 << 20
_SMALL_OUTLINE_BYTES = 1 << 20  # sooner checked than a process is started


@dataclass(frozen=True)
class Upload:
    file: Path
    digest: str
    size: int


@asynccontextmanager
async def receive_upload(request: Request, scratch: Path) -> AsyncIterator[Upload]:
    async with _folder(scratch) as folder:
        file, digest, pending = folder / "body", hashlib.sha256(), bytearray()
        with file.open("wb") as stream:

            def keep() -> None:
                digest.update(pending)
                stream.write(pending)
                pending.clear()

            async for chunk in request.stream():
                pending += chunk
                if len(pending) >= _WRITE_BYTES:
                    await run_in_threadpool(keep)
            keep()
        yield Upload(file, digest.hexdigest(), file.stat().st_size)


async def admit_model(service: ServiceState, upload: Upload, name: str) -> StoredGraph:
    manifest = GraphManifest(model=upload.digest, name=name)
    if not await run_in_threadpool(service.store.graphs.find, graph_id(manifest)):
        await _check_model(service, upload.file, {})
    await run_in_threadpool(service.store.blobs.add, upload.file, upload.digest)
    return await run_in_threadpool(service.store.graphs.add, manifest, upload.size)


async def admit_manifest(service: ServiceState, manifest: GraphManifest) -> StoredGraph:
    if manifest.weights_omitted and manifest.weights:
        raise BadInputError("weights: `weights_omitted` is set, so list none")
    # As `external_range` spells them, since a model may say "./weights.bin".
    weights = {str(PurePosixPath(location)): digest for location, digest in manifest.weights.items()}
    manifest = manifest.model_copy(update={"weights": weights})
    model_size = await run_in_threadpool(blob_size, service, "model", manifest.model)
    sizes = {
        location: await run_in_threadpool(blob_size, service, f"weights[{location!r}]", digest)
        for location, digest in weights.items()
    }
    if model_size > MAX_MODEL_BYTES:
        raise BadInputError("model: an ONNX file cannot exceed 2 GiB; export it with external weights")
    await run_in_threadpool(service.store.blobs.touch, manifest.model)  # so that pruning spares the graph
    if not await run_in_threadpool(service.store.graphs.find, graph_id(manifest)):
        async with _folder(service.scratch) as folder:
            await run_in_threadpool(service.store.blobs.copy_to, manifest.model, folder / "model")
            await _check_model(service, folder / "model", None if manifest.weights_omitted else sizes)
    return await run_in_threadpool(service.store.graphs.add, manifest, model_size + sum(sizes.values()))


def blob_size(service: ServiceState, field: str, digest: str) -> int:
    """A missing blob is the fault of the field that names it, and not a missing page."""
    try:
        return service.store.blobs.size(digest)
    except NotFoundError as error:
        raise BadInputError(f"{field}: {error}") from None


async def _check_model(service: ServiceState, model: Path, sizes: Mapping[str, int] | None) -> None:
    if await run_in_threadpool(is_stablehlo, model):
        if sizes:
            raise BadInputError("weights: a StableHLO module has no weight files; remove them from the manifest")
        return  # a worker parses it, so the service needs no JAX
    outline = model.with_name("outline")
    await run_in_threadpool(write_outline, model, outline)
    if outline.stat().st_size <= _SMALL_OUTLINE_BYTES:
        await run_in_threadpool(check_outline, outline, sizes)
    else:
        await service.offload.run(check_outline, outline, sizes)


@asynccontextmanager
async def _folder(scratch: Path) -> AsyncIterator[Path]:
    try:
        folder = tempfile.TemporaryDirectory(dir=scratch)
        try:
            yield Path(folder.name)
        finally:
            await run_in_threadpool(folder.cleanup)  # deleting gigabytes takes a while
    except OSError as error:
        raise StoreUnavailableError(f"the service cannot write to its disk: {error.strerror}") from error
