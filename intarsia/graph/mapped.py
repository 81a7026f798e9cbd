"""Weights live in mapped files, so that their memory can be given back once a kernel has made its own copy."""

from __future__ import annotations

import mmap
import tempfile
from collections.abc import Mapping
from typing import IO
from weakref import WeakSet

import numpy as np

from intarsia.graph.types import Array

_SPILL_BYTES = 1 << 16
_mappings: WeakSet[mmap.mmap] = WeakSet()


def map_file(file: IO[bytes]) -> Array:
    """A read-only array of the file's bytes. It stays valid after the file is closed."""
    if file.seek(0, 2) == 0:
        return np.empty(0, np.uint8)
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _mappings.add(mapping)
    return np.frombuffer(mapping, np.uint8)


def release_pages() -> None:
    """Drop all mapped weights from this process's memory. They come back when they are read."""
    for mapping in list(_mappings):
        mapping.madvise(mmap.MADV_DONTNEED)


def spill(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """The same arrays, with the large ones moved to an unnamed temporary file."""
    large = {name: array for name, array in arrays.items() if array.nbytes >= _SPILL_BYTES and array.dtype != object}
    offsets = {}
    with tempfile.TemporaryFile() as file:
        for name, array in large.items():
            offsets[name] = file.seek(-file.tell() % 64, 1)
            file.write(as_bytes(array).data)
        file.flush()
        content = map_file(file)
    moved = {
        name: content[offsets[name] :][: array.nbytes].view(array.dtype).reshape(array.shape)
        for name, array in large.items()
    }
    return {**arrays, **moved}


def as_bytes(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
