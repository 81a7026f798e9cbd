"""Models."""

from __future__ import annotations

from typing import Annotated

from fastapi import Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError

from intarsia.api.common import MAX_NAME_LENGTH
from intarsia.api.graphs import Graph, GraphManifest
from intarsia.api.tokens import Role
from intarsia.errors import BadInputError
from intarsia_service.access import Router, needs
from intarsia_service.routes.blobs import RAW_BYTES
from intarsia_service.state import Service
from intarsia_service.uploads import (
    MAX_JSON_BYTES,
    MAX_MODEL_BYTES,
    Upload,
    admit_manifest,
    admit_model,
    receive_upload,
)

router = Router(prefix="/v1/graphs", tags=["graphs"])

_BODIES = RAW_BYTES | {"application/json": {"schema": GraphManifest.model_json_schema()}}


@router.post(
    "",
    status_code=201,
    max_body_size=MAX_MODEL_BYTES,
    openapi_extra={"requestBody": {"required": True, "content": _BODIES}},
)
@needs(Role.SUBMIT)
async def add_graph(
    request: Request,
    service: Service,
    name: Annotated[str, Query(max_length=MAX_NAME_LENGTH, description="What to call a model sent as raw bytes")] = "",
) -> Graph:
    """Takes an ONNX file as the raw body, or a JSON manifest of blobs. The same files always get the same id."""
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    async with receive_upload(request, service.scratch) as upload:
        if media_type == "application/json":
            return await run_in_threadpool(admit_manifest, service, _read_manifest(upload))
        return await run_in_threadpool(admit_model, service, upload, name)


@router.get("/{graph_id}")
@needs(Role.SUBMIT)
def get_graph(graph_id: str, service: Service) -> Graph:
    return service.store.graphs.get(graph_id)


def _read_manifest(upload: Upload) -> GraphManifest:
    if upload.file.stat().st_size > MAX_JSON_BYTES:
        raise BadInputError("body: too large for a manifest; send a model as application/octet-stream")
    try:
        return GraphManifest.model_validate_json(upload.file.read_bytes())
    except ValidationError as error:
        raise RequestValidationError([{**each, "loc": ("body", *each["loc"])} for each in error.errors()]) from None
