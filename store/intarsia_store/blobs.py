"""Files kept under the SHA-256 of their bytes. Nothing here holds a whole file in memory."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from obstore.exceptions import BaseError
from obstore.store import from_url

from intarsia.errors import BadInputError
from intarsia_store.errors import NotFoundError, StoreUnavailableError

_CHUNK_BYTES = 1 << 20


class Blobs:
    def __init__(self, url: str) -> None:
        try:
            self._store = from_url(url, mkdir=True) if url.startswith("file:") else from_url(url)
        except (BaseError, ValueError) as error:
            raise BadInputError(
                f"INTARSIA_BLOB_URL must be file:///FOLDER or s3://BUCKET/PREFIX: {_first_line(error)}"
            ) from error

    def size(self, digest: str) -> int:
        with _translated_errors(digest):
            return self._store.head(_path(digest))["size"]

    def exists(self, digest: str) -> bool:
        try:
            self.size(digest)
        except NotFoundError:
            return False
        return True

    def add(self, file: Path, digest: str | None = None) -> str:
        """Store a file and return its digest, which a caller that has just computed it may pass in."""
        if digest is None:
            with file.open("rb") as stream:
                digest = hashlib.file_digest(stream, "sha256").hexdigest()
        if not self.exists(digest):
            with _translated_errors(digest):
                self._store.put(_path(digest), file, max_concurrency=2)
        return digest

    def chunks(self, digest: str) -> Iterator[memoryview]:
        with _translated_errors(digest):
            for chunk in self._store.get(_path(digest)).stream(min_chunk_size=_CHUNK_BYTES):
                yield memoryview(chunk)

    def read(self, digest: str, offset: int, length: int) -> bytes:
        with _translated_errors(digest):
            return bytes(self._store.get_range(_path(digest), start=offset, length=length)) if length else b""

    def copy_to(self, digest: str, file: Path) -> None:
        """A copy and not a link, which ONNX refuses for weight files."""
        with file.open("wb") as stream:
            stream.writelines(self.chunks(digest))


def _path(digest: str) -> str:
    return f"sha256/{digest[:2]}/{digest}"


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


@contextmanager
def _translated_errors(digest: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise NotFoundError(f"there is no blob {digest}; send it to PUT /v1/blobs/{digest}") from None
    except (BaseError, OSError) as error:
        raise StoreUnavailableError(f"cannot use the blob store: {_first_line(error)}") from error
