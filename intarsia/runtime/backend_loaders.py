"""Finds the code that loads a backend's kernels. Each is imported only when a plan has such a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

from intarsia.devices.device import Target
from intarsia.errors import UnavailableError
from intarsia.graph.types import Array
from intarsia.runtime.engine import Engine
from intarsia.runtime.kernel import DeviceStep, HostStep, Kernel

ENTRY_POINT_GROUP = "intarsia.backends"
ONNX_RUNTIMES = ("onnxruntime", "openvino")  # their kernels are ONNX models

_BUILT_IN = {
    "c": "cpu.generated",
    "cublas": "cuda.cublas.step",
    "cudnn": "cuda.cudnn.step",
    "cupy": "cuda.generated",
    "onnxruntime": "onnxruntime",
    "openvino": "openvino",
}


def load_kernel(
    backend: str, kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine
) -> DeviceStep | HostStep:
    loader = import_module(f"{__package__}.{_BUILT_IN[backend]}") if backend in _BUILT_IN else installed(backend)
    step: DeviceStep | HostStep = loader.load(kernel, constants, target, engine)
    return step


@cache
def installed(name: str) -> Any:
    """The backend that a package has registered under this name."""
    from importlib.metadata import entry_points

    found = entry_points(group=ENTRY_POINT_GROUP)
    if name not in found.names:
        raise UnavailableError(f"no backend named {name!r} is installed; there are: {', '.join(sorted(found.names))}")
    try:
        return found[name].load()()
    except Exception as error:  # a plug-in may fail in any way, and must not take the others with it
        raise UnavailableError(f"backend {name!r} failed to load: {error}") from error
