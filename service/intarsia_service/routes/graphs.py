"""Models."""

from __future__ import annotations

from typing import Annotated

from fastapi import Query, Request

from intarsia.api.common import MAX_NAME_LENGTH
from intarsia.api.graphs import GraphManifest, StoredGraph
from intarsia.api.tokens import Role
from intarsia.errors import BadInputError
from intarsia.limits import MAX_JSON_BYTES, MAX_MODEL_BYTES
from intarsia_service.access import Router, needs
from intarsia_service.bodies import RAW_BYTES, json_content, parse_json, request_body, validated
from intarsia_service.state import Service
from intarsia_service.uploads import admit_manifest, admit_model, receive_upload

router = Router(prefix="/v1/graphs", tags=["graphs"])


@router.post(
    "",
    status_code=201,
    max_body_size=MAX_MODEL_BYTES,
    openapi_extra=request_body(RAW_BYTES | json_content(GraphManifest)),
)
@needs(Role.SUBMIT)
async def add_graph(
    request: Request,
    service: Service,
    name: Annotated[str, Query(max_length=MAX_NAME_LENGTH, description="What to call a model sent as raw bytes")] = "",
) -> StoredGraph:
    """Takes an ONNX file as the raw body, or a JSON manifest of blobs. The same files always get the same id."""
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type == "application/json":
        return await admit_manifest(service, validated(GraphManifest, parse_json(await _manifest_bytes(request))))
    async with receive_upload(request, service.scratch) as upload:
        return await admit_model(service, upload, name)


@router.get("/{graph_id}")
@needs(Role.SUBMIT)
def get_graph(graph_id: str, service: Service) -> StoredGraph:
    return service.store.graphs.get(graph_id)


async def _manifest_bytes(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_JSON_BYTES:
            raise BadInputError("body: too large for a manifest; send a model as application/octet-stream")
    return bytes(body)
