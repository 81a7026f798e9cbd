"""Loads and runs steps in OpenVINO."""

from __future__ import annotations

import ctypes
import queue
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from intarsia.devices.device import Target
from intarsia.errors import UnavailableError, UnsuitedInputError, UnsupportedError
from intarsia.graph.types import Array
from intarsia.runtime import index_guards
from intarsia.runtime.engine import Engine
from intarsia.runtime.kernel import Kernel

MISSING = "OpenVINO is not installed; install Intarsia's `openvino` extra"
WIDE_INTEGERS = (np.dtype(np.int64), np.dtype(np.uint64), np.dtype(np.uint32))
_SMALL_INTEGER = 1 << 24  # leaves room for sums


def load(kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine) -> OpenVinoStep:
    return open_model(kernel, constants, target)


def open_model(kernel: Kernel, constants: Sequence[Array], target: Target) -> OpenVinoStep:
    try:
        import openvino
    except ImportError as error:
        raise UnavailableError(MISSING) from error
    weights = [np.ascontiguousarray(value) for value in constants]
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": target.threads,
        "ENABLE_HYPER_THREADING": True,
        # By default it lowers precision wherever the CPU allows.
        "INFERENCE_PRECISION_HINT": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    }
    try:
        model = _core().read_model(kernel.binary)
        parameters = model.get_parameters()
        for parameter, value in zip(parameters[len(parameters) - len(weights) :], weights, strict=True):
            parameter.output(0).replace(openvino.op.Constant(_writable_alias(value), shared_memory=True).output(0))
            model.remove_parameter(parameter)
        model.validate_nodes_and_infer_types()
        return OpenVinoStep(_core().compile_model(model, "CPU", options), weights, kernel.settings["guards"])
    except Exception as error:  # its errors have no common base
        raise UnsupportedError(_brief(error)) from error


class OpenVinoStep:
    def __init__(self, model: Any, weights: Sequence[Array], guards: Sequence[dict[str, Any]]) -> None:
        self._model, self._weights, self._guards = model, weights, guards
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def plain_call(self, inputs: list[Any]) -> Callable[[], object]:
        request = self._model.create_infer_request()
        return lambda: (request.infer(inputs, share_inputs=True), self._weights)[0]  # they must outlive the request

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        index_guards.enforce(self._guards, inputs)
        for array in inputs:
            _require_ordinary(array)
        try:
            request = self._idle.get_nowait()
        except queue.Empty:
            request = self._model.create_infer_request()
        try:
            results = request.infer(list(inputs), share_inputs=True).to_tuple()
        except RuntimeError as error:
            raise UnsuitedInputError(f"OpenVINO failed on these inputs: {_brief(error)}") from error
        self._idle.put(request)
        return list(results)


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[-400:]


def _require_ordinary(array: Array) -> None:
    if array.size and array.dtype.kind == "f" and np.isnan(array.min()):
        raise UnsuitedInputError("an input holds NaN, which OpenVINO may drop")
    if array.size and array.dtype in WIDE_INTEGERS and max(-int(array.min()), int(array.max())) > _SMALL_INTEGER:
        raise UnsuitedInputError("an input holds large integers, which OpenVINO computes in 32 bits")


def _writable_alias(value: Array) -> Array:
    """OpenVINO shares only arrays that are marked writable, though it never writes to a constant."""
    content = (ctypes.c_byte * value.nbytes).from_address(value.ctypes.data)
    return np.ctypeslib.as_array(content).view(value.dtype).reshape(value.shape)


@cache
def _core() -> Any:
    import openvino

    return openvino.Core()
