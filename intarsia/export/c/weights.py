"""Lays out an export's weight file, and the packed weights that opening it makes."""

from __future__ import annotations

from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path

import numpy as np

from intarsia.graph.mapped import as_bytes, release_pages
from intarsia.graph.types import Array
from intarsia.runtime.cpu.calls import WeightPack
from intarsia.runtime.engine import aligned

OFFSET_BITS = 40
_CHUNK_BYTES = 1 << 22


class AddressRegion(IntEnum):
    """Memory whose address is known only at run time. The ports follow these, and then the arena's blocks."""

    KEPT = 1  # the weights that runs read
    FOR_SETUP = 2  # those that are freed once they are packed
    PACKED = 3
    SIZES = 4
    FIRST_PORT = 5


def region_start(region: int) -> int:
    """The linker adds offsets to this as to any address, and `runtime.c` resolves the sum."""
    return region << OFFSET_BITS


class WeightFile:
    def __init__(self, kept: Iterable[Array], for_setup: Iterable[Array]) -> None:
        self.sizes = dict.fromkeys((AddressRegion.KEPT, AddressRegion.FOR_SETUP, AddressRegion.PACKED), 0)
        self._arrays: dict[int, tuple[Array, int]] = {}  # by identity, in the file's order
        self.packs: dict[tuple[object, ...], list[int]] = {}  # the addresses of each one's buffers
        for region, arrays in ((AddressRegion.KEPT, kept), (AddressRegion.FOR_SETUP, for_setup)):
            for array in arrays:
                if id(array) not in self._arrays:
                    self._arrays[id(array)] = array, self._take(region, array.nbytes)

    def _take(self, region: AddressRegion, nbytes: int) -> int:
        address = region_start(region) + self.sizes[region]
        self.sizes[region] += aligned(nbytes)
        return address

    def address(self, array: Array) -> int:
        return self._arrays[id(array)][1]

    def add_pack(self, pack: WeightPack) -> None:
        self.packs[pack.key] = [self._take(AddressRegion.PACKED, nbytes) for nbytes in pack.buffers.values()]

    def write(self, path: Path) -> int:
        """Returns the checksum that `runtime.c` works out: the words, folded in half, times successive odd numbers."""
        total = 0
        with path.open("wb") as file:
            for array, _ in self._arrays.values():
                content = as_bytes(array)
                for start in range(0, content.size, _CHUNK_BYTES):
                    chunk = content[start : start + _CHUNK_BYTES]
                    words = np.pad(chunk, (0, aligned(chunk.size) - chunk.size)).view(np.uint64)
                    factors = (np.arange(words.size, dtype=np.uint64) + file.tell() // 8) * 2 + 1
                    total += int(((words ^ words >> 32) * factors).sum())
                    file.write(words.data)
                release_pages()
        return total % (1 << 64)
