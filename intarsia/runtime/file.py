"""The plan file: an uncompressed zip of a JSON manifest and numbered blobs, aligned so that they can be mapped.

Equal plans give equal bytes.
"""

from __future__ import annotations

import io
import json
import os
import shutil
import struct
import tempfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from intarsia.errors import BadInputError
from intarsia.graph.mapped import as_bytes, map_file, release_pages
from intarsia.graph.types import Array, ValueType
from intarsia.runtime import format_1
from intarsia.runtime.encoding import decoder, to_json, type_from_json, type_to_json
from intarsia.runtime.manifest import Manifest

PlanSource = str | os.PathLike[str] | bytes | bytearray | memoryview
"""A plan file's path, or its content."""

FORMAT_VERSION = 2
_MANIFEST = "plan.json"
_ALIGNMENT = 64
_HEADER = struct.Struct("<26xHH")  # a zip entry's local header, up to the lengths of its name and extra field
_PADDING_FIELD = struct.Struct("<HH")
_PADDING_ID = 0xD935  # the one that Android's zipalign uses
_ZIP64_FIELD_BYTES = 20
_COPY_BYTES = 1 << 20


def write_plan(manifest: Manifest, path: Path) -> None:
    """Whoever opens the path finds the old file or the new one, and never a part of either."""
    path = path.resolve()
    unfinished = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with unfinished.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(path, unfinished)
            _write(manifest, file)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def plan_bytes(manifest: Manifest) -> bytes:
    _write(manifest, file := io.BytesIO())
    return file.getvalue()


def _write(manifest: Manifest, file: IO[bytes]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        content = to_json(manifest, _BlobWriter(archive, file))
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps({"format": FORMAT_VERSION, **content}))


class _BlobWriter:
    def __init__(self, archive: zipfile.ZipFile, file: IO[bytes]) -> None:
        self._archive, self._file = archive, file
        self._names: dict[bytes | int, str] = {}  # by a binary's content, or an array's identity

    def binary(self, content: bytes) -> str:
        if content not in self._names:
            self._names[content] = self._add(content)
        return self._names[content]

    def array(self, array: Array) -> dict[str, Any]:
        value_type = type_to_json(ValueType.of(array))
        if array.dtype == object:
            return {
                **value_type,
                "strings": [each.decode() if isinstance(each, bytes) else each for each in array.flat],
            }
        if id(array) not in self._names:
            self._names[id(array)] = self._add(as_bytes(array).data)
            release_pages()
        return {**value_type, "blob": self._names[id(array)]}

    def _add(self, content: bytes | memoryview) -> str:
        entry = zipfile.ZipInfo(f"blobs/{len(self._archive.filelist)}")
        header = _HEADER.size + len(entry.filename) + _PADDING_FIELD.size + _ZIP64_FIELD_BYTES
        padding = -(self._file.tell() + header) % _ALIGNMENT
        entry.extra = _PADDING_FIELD.pack(_PADDING_ID, padding) + bytes(padding)
        with self._archive.open(entry, "w", force_zip64=True) as stream:
            stream.write(content)
        return entry.filename


def read_plan(source: PlanSource) -> Manifest:
    """The weights are mapped from a private copy, so the result does not depend on what becomes of the source."""
    is_path = isinstance(source, str | os.PathLike)
    name = source if is_path else "the content given"
    try:
        with open(source, "rb") if is_path else io.BytesIO(source) as file:  # type: ignore[arg-type]
            copy = _private_copy(file)
    except OSError as error:
        raise BadInputError(f"cannot read {name!s}: {error.strerror}; check the path") from error
    with copy:
        content = map_file(copy)
        try:
            with zipfile.ZipFile(copy) as archive:
                stored, blobs = json.loads(archive.read(_MANIFEST)), _BlobReader(archive, content)
                if (version := stored["format"]) > FORMAT_VERSION:
                    raise BadInputError(f"{name!s} has plan format {version}; upgrade Intarsia to read it")
                current = format_1.migrate(stored, blobs.binary) if version == 1 else stored
                return cast(Manifest, decoder(Manifest)(current, blobs))
        except (BadInputError, ImportError, MemoryError):
            raise
        except Exception as error:  # `zipfile` alone has half a dozen kinds for a damaged directory
            raise BadInputError(f"{name!s} is not a plan, or is damaged; make one with `intarsia tune`") from error


def _private_copy(file: IO[bytes]) -> IO[bytes]:
    """A file with no name. It is on disk if it can be, since the system may then drop its pages from memory."""
    try:
        return _filled(tempfile.TemporaryFile(), file)
    except OSError:  # no temporary folder is writable, or it is full
        if file.seekable():
            file.seek(0)
        return _filled(open(os.memfd_create("intarsia-plan"), "w+b"), file)


def _filled(copy: IO[bytes], file: IO[bytes]) -> IO[bytes]:
    try:
        shutil.copyfileobj(file, copy, _COPY_BYTES)
        copy.flush()
    except BaseException:
        copy.close()
        raise
    return copy


class _BlobReader:
    """A blob that is named twice gives the same object, by which loaders know that they may share their work."""

    def __init__(self, archive: zipfile.ZipFile, content: Array) -> None:
        self._archive, self._content = archive, content
        self._binaries: dict[str, bytes] = {}
        self._arrays: dict[str, Array] = {}

    def binary(self, name: str) -> bytes:
        if name not in self._binaries:
            self._binaries[name] = self._checked(name).tobytes()
        return self._binaries[name]

    def array(self, item: dict[str, Any]) -> Array:
        value_type = type_from_json(item)
        if "strings" in item:
            return np.array(item["strings"], object).reshape(value_type.dims)
        if (name := item["blob"]) not in self._arrays:
            self._arrays[name] = self._checked(name).view(value_type.element).reshape(value_type.dims)
            release_pages()
        return self._arrays[name]

    def _checked(self, name: str) -> Array:
        entry = self._archive.getinfo(name)
        start = entry.header_offset + _HEADER.size + sum(_HEADER.unpack_from(self._content.data, entry.header_offset))
        raw = self._content[start : start + entry.file_size]
        if zlib.crc32(raw.data) != entry.CRC:
            raise zipfile.BadZipFile(name)
        return raw
