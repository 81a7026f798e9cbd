"""Notices any change to weights, quickly enough to ask on every call.

PyTorch counts a tensor's in-place changes, but not those through `.data` or NumPy, so the values are watched.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence

import torch
import xxhash

from intarsia.pytorch.tensors import bytes_of, host_array
from intarsia.pytorch.written_pages import Memory, PageWatch, shared_mappings, split_at_pages

_LEAST_TRACKED_BYTES = 1 << 15  # fewer are read sooner than the kernel is asked about them


def digest_of(tensors: Iterable[torch.Tensor]) -> str:
    digest = xxhash.xxh3_128()
    for tensor in tensors:
        digest.update(f"{tensor.dtype}{tensor.shape}".encode())
        digest.update(host_array(bytes_of(tensor.contiguous())))
    return str(digest.hexdigest())


class WeightWatch:
    def __init__(self, weights: Sequence[torch.Tensor], frozen: bool) -> None:
        """The values of `frozen` weights are trusted."""
        self._owners = list(map(weakref.ref, weights))
        self._addresses = list(map(torch.Tensor.data_ptr, weights))
        watched = [] if frozen else weights
        self._values = (
            _HostValues([weight for weight in watched if weight.is_cpu]),
            _DeviceValues([weight for weight in watched if not weight.is_cpu]),
        )
        self.digest = digest_of(weights)

    @property
    def abandoned(self) -> bool:
        return any(owner() is None for owner in self._owners)

    def unchanged(self, weights: Sequence[torch.Tensor]) -> bool:
        # A new weight may have a lost one's identity and address, and memory that a weight has left must not be read.
        in_place = not self.abandoned and list(map(torch.Tensor.data_ptr, weights)) == self._addresses
        return in_place and all(values.unchanged() for values in self._values)


class _HostValues:
    """Large weights are read again only if their pages have been written."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self._pages: list[Memory] = []
        self._rest: list[Memory] = []
        shared = shared_mappings()
        for weight in weights:
            memory = host_array(bytes_of(weight))
            written_from_outside = weight.is_pinned() or any(weight.data_ptr() in each for each in shared)
            if len(memory) < _LEAST_TRACKED_BYTES or written_from_outside:
                self._rest.append(memory)
            else:
                before, pages, after = split_at_pages(memory)
                self._pages.append(pages)
                self._rest += before, after
        self._watch = PageWatch(self._pages)
        self._stamp = self._watch.stamp()
        self._pages_checksum, self._rest_checksum = _checksum(self._pages), _checksum(self._rest)

    def unchanged(self) -> bool:
        if (stamp := self._watch.stamp()) != self._stamp and _checksum(self._pages) != self._pages_checksum:
            return False
        self._stamp = stamp
        return _checksum(self._rest) == self._rest_checksum


class _DeviceValues:
    """Joined first, since a comparison for each weight would wait for the device each time."""

    def __init__(self, weights: Sequence[torch.Tensor]) -> None:
        self._parts = list(map(bytes_of, weights))
        self._copy = torch.cat(self._parts) if weights else None

    def unchanged(self) -> bool:
        return self._copy is None or bool(torch.equal(torch.cat(self._parts), self._copy))


def _checksum(parts: Iterable[Memory]) -> int:
    checksum = xxhash.xxh3_64()
    for part in parts:
        checksum.update(part.data)
    return int(checksum.intdigest())
