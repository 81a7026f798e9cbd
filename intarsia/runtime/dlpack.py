"""Takes a caller's arrays from any library that speaks DLPack."""

from __future__ import annotations

from typing import Any

import numpy as np

from intarsia.devices.cuda import import_cupy
from intarsia.errors import BadInputError

_DLPACK_CUDA_DEVICES = (2, 13)  # kDLCUDA and kDLCUDAManaged


def on_gpu(array: Any) -> bool:
    return hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_CUDA_DEVICES


def adopted(name: str, array: Any, kind: str) -> Any:
    """A NumPy or CuPy array over the same memory. Its maker orders CuPy's current stream behind its own work."""
    if not on_gpu(array):
        return np.asarray(array)
    if kind == "cpu":
        raise BadInputError(f"input {name!r} is on a GPU, but the plan is for a CPU; copy it to the host")
    cupy = import_cupy()
    try:
        return array if isinstance(array, cupy.ndarray) else cupy.from_dlpack(array)
    except (BufferError, TypeError) as error:
        raise BadInputError(f"input {name!r} cannot be shared through DLPack: {error}") from error
