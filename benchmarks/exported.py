"""Exports a plan as C, builds it, and calls it. Each time includes one call through ctypes, which counts against C."""

from __future__ import annotations

import ctypes
import subprocess
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

import intarsia
from intarsia.devices.cpu import usable_cores
from intarsia.export.c.folder import export_c


class CTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
        ("rank", ctypes.c_int),
        ("shape", ctypes.c_int64 * 16),
        ("order", ctypes.c_void_p),
    )


def exported_runner(path: Path, feeds: Mapping[str, np.ndarray], folder: Path) -> Callable[[], object]:
    plan = intarsia.load_plan(path)
    export_c(plan.manifest, folder, "timed")
    subprocess.run(["make", "-s", f"-j{usable_cores()}", "libtimed.so"], cwd=folder, check=True)
    library, model, context = ctypes.CDLL(str(folder / "libtimed.so")), ctypes.c_void_p(), ctypes.c_void_p()
    library.timed_last_error.restype = ctypes.c_char_p

    def check(status: int) -> None:
        if status:
            raise RuntimeError(library.timed_last_error().decode())

    def tensors(arrays: list[np.ndarray]) -> ctypes.Array[CTensor]:
        table = (CTensor * len(arrays))(*((each.ctypes.data, each.nbytes, each.ndim, each.shape) for each in arrays))
        table.arrays = arrays  # which must outlive it
        return table

    check(library.timed_open(bytes(folder / "weights.bin"), plan.threads, ctypes.byref(model)))
    check(library.timed_open_context(model, ctypes.byref(context)))
    expected = list(plan.run(feeds).values())
    outputs = [np.zeros(each.shape, each.dtype) for each in expected]
    inputs = [np.array(feeds[name], order="C") for name in plan.inputs]
    run = partial(library.timed_run, context, tensors(inputs), tensors(outputs))
    check(run())
    for ours, theirs in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
    return run
