"""Files kept under the SHA-256 of their bytes. Nothing here holds a whole file in memory."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import unquote, urlsplit

from obstore.exceptions import BaseError
from obstore.store import LocalStore, ObjectStore, from_url

from intarsia.errors import BadInputError
from intarsia_store.errors import NotFoundError, StoreUnavailableError

_CHUNK_BYTES = 1 << 20
_LEAST_PART_BYTES, _MOST_PARTS = 5 << 20, 10_000  # S3's limits on one upload
_FOLDER = "sha256"
_URL_FORMS = "INTARSIA_BLOB_URL must be file:///FOLDER or s3://BUCKET/PREFIX"


class Blobs:
    def __init__(self, url: str) -> None:
        if not url.startswith(("file:", "s3://")):
            raise BadInputError(_URL_FORMS)
        try:
            self._store = _folder(url) if url.startswith("file:") else _bucket(url)
        except (BaseError, OSError, ValueError) as error:
            raise BadInputError(f"{_URL_FORMS}: {_first_line(error)}") from error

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
        self.touch(digest)  # first, or pruning might take a blob that we have just found
        size = file.stat().st_size
        if not self.exists(digest) or self.size(digest) != size:  # a power cut can leave it short
            part_bytes = max(_LEAST_PART_BYTES, math.ceil(size / _MOST_PARTS))
            with _translated_errors(digest):
                self._store.put(_path(digest), file, chunk_size=part_bytes, max_concurrency=2)
        return digest

    def touch(self, digest: str) -> None:
        """Count the blob as just uploaded. A store cannot change an object's time, so an empty one carries it."""
        with _translated_errors():
            self._store.put(_stamp(digest), b"")

    def uploaded_since(self, digest: str, moment: datetime) -> bool:
        for path in (_stamp(digest), _path(digest)):
            with _translated_errors(digest), suppress(FileNotFoundError):
                if self._store.head(path)["last_modified"] >= moment:
                    return True
        return False

    def sizes(self) -> dict[str, int]:
        """Of every blob, by digest. Whatever else the folder or bucket holds is left out."""
        with _translated_errors():
            found = {each["path"]: each["size"] for batch in self._store.list(_FOLDER) for each in batch}
        return {path[-64:]: size for path, size in found.items() if path == _path(path[-64:])}

    def delete(self, digest: str) -> None:
        for path in (_path(digest), _stamp(digest)):
            with _translated_errors(digest), suppress(FileNotFoundError):
                self._store.delete(path)

    def delete_unfinished(self, before: datetime) -> None:
        """What killed writers left in a folder, which its listing hides. A bucket has a lifecycle rule for this."""
        if isinstance(self._store, LocalStore) and self._store.prefix:
            for file in self._store.prefix.glob(f"{_FOLDER}/??/{'?' * 64}#*"):
                with suppress(FileNotFoundError):
                    if file.stat().st_mtime < before.timestamp():
                        file.unlink()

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


def _folder(url: str) -> ObjectStore:
    Path(unquote(urlsplit(url).path)).mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds users' weights
    return from_url(url)


def _bucket(url: str) -> ObjectStore:
    """By default a whole download must end within 30 s, and a request is tried again for three minutes."""
    return from_url(
        url,
        client_options={
            "timeout": timedelta(hours=1),
            "read_timeout": timedelta(seconds=60),
            "allow_http": os.environ.get("AWS_ALLOW_HTTP", "").lower() in ("true", "1"),  # unread, given these options
        },
        retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=20)},
    )


def _path(digest: str) -> str:
    return f"{_FOLDER}/{digest[:2]}/{digest}"


def _stamp(digest: str) -> str:
    return f"uploaded/{digest[:2]}/{digest}.stamp"


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


@contextmanager
def _translated_errors(digest: str | None = None) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        if digest is None:
            raise StoreUnavailableError(
                "cannot use the blob store: INTARSIA_BLOB_URL names no existing bucket"
            ) from None
        raise NotFoundError(f"there is no blob {digest}; send it to PUT /v1/blobs/{digest}") from None
    except (BaseError, OSError) as error:
        raise StoreUnavailableError(f"cannot use the blob store: {_first_line(error)}") from error
