"""Notices bad inputs on the device, and tells the host through pinned memory, which it reads without waiting."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from intarsia.devices.cuda import import_cupy, room_for
from intarsia.graph.sizes import Extents
from intarsia.runtime.cuda.sized import for_each_size
from intarsia.runtime.formulas import Sizes, size_function
from intarsia.runtime.kernel import DeviceStep, Kernel

if TYPE_CHECKING:
    from intarsia.runtime.cuda.engine import CudaEngine, CudaLaunch

SOURCE = Path(__file__).with_suffix(".cu").read_text()
_BLOCK, _SCANNED_BYTES = 256, 16  # for each thread


def _launcher(engine: CudaEngine, name: str) -> Callable[..., CudaLaunch]:
    """CuPy compiles the file once, and keeps it in its cache."""
    kernel = import_cupy().RawKernel(SOURCE, name)
    with engine.current(), room_for("a kernel"):
        kernel.compile()

    def bind(grid: int, *pointers: int) -> CudaLaunch:
        arguments = tuple(map(np.uint64, pointers))
        return lambda lane: kernel((grid,), (_BLOCK,), arguments, stream=lane.stream)

    return bind


def with_scans(step: DeviceStep, kernel: Kernel, engine: CudaEngine) -> DeviceStep:
    return ScannedStep(step, scans, kernel.sizes, engine) if (scans := kernel.settings.get("scans")) else step


class ScannedStep:
    """A library call that would turn NaN into 0. Each scan has an input's position, its bytes and a kernel's name."""

    def __init__(
        self, step: DeviceStep, scans: Sequence[tuple[int, int | str, str]], sizes: Extents, engine: CudaEngine
    ) -> None:
        self._step, self._sizes = step, sizes
        self._scans = [(position, _launcher(engine, name)) for position, _, name in scans]
        self._bytes = size_function(nbytes for _, nbytes, _ in scans)

    def bind(self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, status: int) -> list[CudaLaunch]:
        def scans(sizes: Sizes, table: int) -> list[CudaLaunch]:
            return [
                bind(-(-nbytes // (_BLOCK * _SCANNED_BYTES)), inputs[position], inputs[position] + nbytes, status)
                for (position, bind), nbytes in zip(self._scans, self._bytes(sizes), strict=True)
            ]

        return [*for_each_size(self._sizes, scans), *self._step.bind(inputs, outputs, workspace, status)]


class PinnedFaultReport:
    def __init__(self, engine: CudaEngine, status: Any) -> None:
        cupy = import_cupy()
        self._fill, self._fill_and_report = _launcher(engine, "fill"), _launcher(engine, "fill_and_report")
        self._status = _extent(status)
        with engine.current(), room_for("pinned memory"):
            # With unified addressing, kernels reach it at the host's own address.
            flags = cupy.cuda.runtime.hostAllocPortable | cupy.cuda.runtime.hostAllocMapped
            self._pinned = cupy.cuda.PinnedMemory(8, flags)
        self._word = ctypes.c_int64.from_address(self._pinned.ptr)
        self._word.value = 0

    def closing(self, results: Sequence[Any]) -> list[CudaLaunch]:
        extents = [_extent(view) for view in results if view.nbytes and view.dtype != np.bool_]
        *others, last = extents or [(self._status[0], self._status[0])]
        fills = [self._fill(1, *self._status, *extent) for extent in others]
        return [*fills, self._fill_and_report(1, *self._status, *last, self._pinned.ptr)]

    def take(self) -> tuple[int, int] | None:
        if not (word := self._word.value):
            return None
        self._word.value = 0
        return word >> 32, ctypes.c_int32(word).value


def _extent(view: Any) -> tuple[int, int]:
    return view.data.ptr, view.data.ptr + view.nbytes
