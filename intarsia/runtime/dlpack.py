"""Takes a caller's arrays from any library that speaks DLPack."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from intarsia.devices.cuda import import_cupy
from intarsia.errors import BadInputError
from intarsia.graph.types import Array, dtype_named

_DLPACK_CUDA_DEVICES = (2, 13)  # kDLCUDA and kDLCUDAManaged
_BFLOAT16, _UINT16 = b"\4\20\1\0", b"\1\20\1\0"  # a DLDataType: its code, its bits and one lane
_DTYPE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}  # within the structure in a capsule of this name
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Bfloat16AsBits:
    """NumPy refuses DLPack's bfloat16, so such a tensor is handed to it as integers."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self.relabelled = tensor, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        name = _capsule_name(capsule)
        dtype = (ctypes.c_char * 4).from_address(_capsule_pointer(capsule, name) + _DTYPE_OFFSETS[name])
        if dtype.raw == _BFLOAT16:
            dtype.raw, self.relabelled = _UINT16, True
        return capsule


def on_host(what: str, array: Any) -> Array:
    """A NumPy array, over the same memory if `array` has any."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__"):
        return np.asarray(array)
    try:
        shared = np.from_dlpack(tensor := _Bfloat16AsBits(array))
    except (BufferError, RuntimeError, TypeError) as error:
        raise BadInputError(f"{what} cannot be shared through DLPack: {error}") from error
    return shared.view(dtype_named("bfloat16")) if tensor.relabelled else shared


def on_gpu(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES


def adopted(name: str, array: Any, kind: str) -> Any:
    """A NumPy or CuPy array over the same memory. Its maker orders CuPy's current stream behind its own work."""
    if not on_gpu(array):
        return on_host(f"input {name!r}", array)
    if kind == "cpu":
        raise BadInputError(f"input {name!r} is on a GPU, but the plan is for a CPU; copy it to the host")
    cupy = import_cupy()
    try:
        return array if isinstance(array, cupy.ndarray) else cupy.from_dlpack(array)
    except (BufferError, TypeError) as error:
        raise BadInputError(f"input {name!r} cannot be shared through DLPack: {error}") from error
