"""Reuses the memory of large outputs once the caller has dropped them. Fresh pages can cost as much as the kernels."""

from __future__ import annotations

import math
import sys

import numpy as np

from intarsia.graph.types import Array, DType, Shape

_LEAST_BYTES = 1 << 18  # the allocator keeps smaller blocks by itself
_KEPT = 2  # a loop still holds its last result while it computes the next
_MOST_WASTE = 32  # times an output's size, which is what the caller pins by keeping it


class OutputPool:
    """For one output of one executor, so for one thread at a time."""

    def __init__(self) -> None:
        self._buffers: list[Array] = []

    def take(self, shape: Shape, dtype: DType) -> Array:
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes < _LEAST_BYTES:
            return np.empty(shape, dtype)
        # Every view of a buffer refers to it. The two references that remain are the list's and the argument's.
        free = [n for n in range(len(self._buffers)) if sys.getrefcount(self._buffers[n]) == 2]
        fitting = [n for n in free if nbytes <= self._buffers[n].size]
        if not fitting:
            if len(self._buffers) >= _KEPT or free:
                del self._buffers[free[0] if free else 0]
            self._buffers.append(np.empty(nbytes, np.uint8))
        buffer = self._buffers[fitting[0] if fitting else -1]
        return np.ndarray(shape, dtype, buffer) if buffer.size <= nbytes * _MOST_WASTE else np.empty(shape, dtype)
