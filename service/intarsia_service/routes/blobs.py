"""Files, under the SHA-256 of their bytes. They can be sent and looked for, but not read back."""

from __future__ import annotations

from typing import Annotated

from fastapi import Path, Request, Response
from fastapi.concurrency import run_in_threadpool

from intarsia.api.common import DIGEST_PATTERN
from intarsia.api.graphs import Blob
from intarsia.api.tokens import Role
from intarsia.errors import BadInputError
from intarsia.limits import MAX_BLOB_BYTES
from intarsia_service.access import Router, needs
from intarsia_service.bodies import RAW_BYTES, request_body
from intarsia_service.state import Service
from intarsia_service.uploads import receive_upload

router = Router(prefix="/v1/blobs", tags=["blobs"])

DigestInPath = Annotated[str, Path(pattern=DIGEST_PATTERN)]


@router.put(
    "/{sha256}",
    status_code=201,
    max_body_size=MAX_BLOB_BYTES,
    openapi_extra=request_body(RAW_BYTES),
)
@needs(Role.SUBMIT)
async def put_blob(sha256: DigestInPath, request: Request, service: Service) -> Blob:
    async with receive_upload(request, service.scratch) as upload:
        if upload.digest != sha256:
            raise BadInputError(f"sha256: the body's digest is {upload.digest}; send the whole file under its own")
        await run_in_threadpool(service.store.blobs.add, upload.file, sha256)
        return Blob(sha256=sha256, size=upload.size)


@router.head("/{sha256}", response_class=Response)
@needs(Role.SUBMIT)
def look_for_blob(sha256: DigestInPath, service: Service) -> Response:
    """Answers 200 if the blob is stored, so that it need not be sent again, and 404 if not."""
    size = service.store.blobs.size(sha256)
    service.store.blobs.touch(sha256)  # the caller now counts on it, so pruning must spare it
    return Response(headers={"Content-Length": str(size)})
