"""The types of tensors. A plan is loaded with these alone, so they need nothing but NumPy."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from intarsia.graph.sizes import Extent, Extents, Size, typical, volume

Array = NDArray[Any]
DType = np.dtype[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class ValueType:
    """A tensor's type. An axis is a number, a run-time `Size`, the model's name for it, or None; a shape of None has
    unknown rank. Sequences, maps and optionals have no dtype, and keep their serialised ONNX type in `container`.

    A constant that was folded from run-time sizes has its elements in `contents`. The graph holds its value at the
    typical sizes, so that whatever estimates, times or explains can treat a ranged graph as a fixed one.

    A tensor whose computed elements are the values of run-time sizes has those in `lengths`.
    """

    dtype: DType | None
    shape: tuple[int | Size | str | None, ...] | None
    container: bytes | None = None
    contents: Extents = ()
    lengths: Extents = ()

    @staticmethod
    def of(array: Array) -> ValueType:
        return ValueType(array.dtype, array.shape)

    @cached_property
    def static(self) -> bool:
        """Whether its shape follows from those of the model's inputs."""
        return self.dtype is not None and self.shape is not None and all(isinstance(n, int | Size) for n in self.shape)

    @property
    def ranged(self) -> bool:
        return bool(self.contents) or any(isinstance(n, Size) for n in self.shape or ())

    @property
    def exchangeable(self) -> bool:
        """Whether runtimes can take and give it as a NumPy value. Four-bit integers and 8-bit floats they cannot."""
        return self.dtype is None or self.dtype.isbuiltin != 2 or is_half(self.dtype)

    @property
    def extents(self) -> Extents:
        """The shape of a static tensor."""
        assert self.static, self
        return cast("Extents", self.shape)

    @cached_property
    def dims(self) -> Shape:
        """The shape of a static tensor at the typical sizes."""
        return tuple(map(typical, self.extents))

    @property
    def element(self) -> DType:
        """The dtype of a tensor."""
        assert self.dtype is not None, self
        return self.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.dims) * self.element.itemsize

    @cached_property
    def size_in_bytes(self) -> Extent:
        """As `nbytes`, at whatever sizes a run has."""
        return volume(self.extents) * self.element.itemsize

    def transposed(self, axes: Iterable[int]) -> ValueType:
        return ValueType(self.dtype, tuple(self.extents[axis] for axis in axes))

    def __str__(self) -> str:
        if self.dtype is None:
            return "non-tensor"
        axes = "..." if self.shape is None else ",".join("?" if n is None else str(n) for n in self.shape)
        return f"{self.dtype}[{axes}]"


def is_half(dtype: DType) -> bool:
    return dtype.type.__name__ in ("float16", "bfloat16")


def widen_array(array: Array) -> Array:
    return array.astype(np.float32) if is_half(array.dtype) else array


def dtype_named(name: str) -> DType:
    """NumPy knows bfloat16 and the narrower types only from `ml_dtypes`, which most plans need not import."""
    return np.dtype(name if name in np.sctypeDict else getattr(import_module("ml_dtypes"), name))
