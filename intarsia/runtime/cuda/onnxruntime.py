"""ONNX Runtime's CUDA provider, which the `onnxruntime-gpu` package has."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import onnxruntime

from intarsia.devices.cuda import current_device
from intarsia.devices.device import Precision
from intarsia.errors import BadInputError, UnavailableError
from intarsia.graph.ort_session import OrtSession, RuntimeRefusalError
from intarsia.runtime.engine import Launch

_PROVIDER = "CUDAExecutionProvider"
_MEMORY = "cuda"
_PROBE = '<ir_version: 8, opset_import: ["" : 17]> probe (float[1] x) => (float[1] y) { y = Relu(x) }'
_OUT_OF_MEMORY = ("Failed to allocate memory", "out of memory")
_DEVICE_FAILURES = ("CUDA failure", "CUDA error", "CUDNN failure", "CUBLAS failure")

Port = tuple[str, str, Sequence[int]]
"""A tensor's name, element type and shape."""


@cache
def has_cuda_provider() -> bool:
    """One whose libraries are missing is still listed, but sessions then run on the CPU without it."""
    if _PROVIDER not in onnxruntime.get_available_providers():
        return False
    import onnx

    onnxruntime.preload_dlls()  # NVIDIA's wheels are not on the loader's path
    try:
        session = OrtSession(onnx.parser.parse_model(_PROBE).SerializeToString(), {}, 1, True, cuda_providers("fp32"))
    except (RuntimeRefusalError, UnavailableError):
        return False
    return _PROVIDER in session.native.get_providers()


def cuda_providers(precision: Precision) -> list[Any]:
    """Left alone, the provider would use TF32 for float32."""
    return [(_PROVIDER, {"device_id": current_device(), "use_tf32": int(precision == "tf32")})]


def raise_device_failure(error: Exception) -> None:
    """These are no fault of the inputs, and the process may not survive them."""
    if any(mark in str(error) for mark in _OUT_OF_MEMORY):
        raise MemoryError(f"the GPU has no room for ONNX Runtime: {error}") from error
    if any(mark in str(error) for mark in _DEVICE_FAILURES):
        raise RuntimeError(f"ONNX Runtime failed on the GPU: {error}") from error


def call_on_device(session: OrtSession, feeds: Mapping[str, Any]) -> Callable[[], object]:
    """A run whose inputs are already on the GPU, and whose outputs stay there."""
    binding, index = session.native.io_binding(), current_device()
    values = {
        name: onnxruntime.OrtValue.ortvalue_from_numpy(np.require(x, None, "C"), _MEMORY, index)
        for name, x in feeds.items()
    }
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for output in session.native.get_outputs():
        binding.bind_output(output.name, _MEMORY, index)

    def run(_keep_alive: object = values) -> object:
        session.native.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return binding

    return run


@dataclass(frozen=True)
class OrtDeviceStep:
    """Reads and writes the plan's own device memory. It runs on the provider's streams, between two CUDA graphs."""

    session: OrtSession
    ports: Sequence[Sequence[Port]]
    device_index: int

    def bind(self, inputs: Sequence[int], outputs: Sequence[int], workspace: int, status: int) -> list[Launch]:
        from intarsia.runtime.cuda.graphs import BlockingLaunch  # a CPU plan imports this module too

        return [BlockingLaunch(partial(self._run, inputs, outputs))]

    def _run(self, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        # Anew each time, since an input of a node that runs on the host is copied when it is bound.
        binding = self.session.native.io_binding()
        sides = zip((binding.bind_input, binding.bind_output), self.ports, (inputs, outputs), strict=True)
        for bind, ports, pointers in sides:
            for (name, dtype, shape), pointer in zip(ports, pointers, strict=True):
                bind(name, _MEMORY, self.device_index, np.dtype(dtype).type, list(shape), pointer)
        binding.synchronize_inputs()
        try:
            self.session.native.run_with_iobinding(binding)
        except RuntimeError as error:
            raise_device_failure(error)
            raise BadInputError(f"the model fails on these inputs: {RuntimeRefusalError.of(error)}") from error
        binding.synchronize_outputs()
