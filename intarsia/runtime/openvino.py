"""Loads and runs steps in OpenVINO."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any
from weakref import WeakSet

import numpy as np

from intarsia.devices.device import Target
from intarsia.errors import UnavailableError, UnsuitedInputError, UnsupportedError
from intarsia.graph.types import Array
from intarsia.runtime import index_guards
from intarsia.runtime.engine import Engine
from intarsia.runtime.forks import ForkBarrier
from intarsia.runtime.kernel import Kernel

MISSING = "OpenVINO is not installed; install Intarsia's `openvino` extra"
LARGEST_ORDINARY = 2.0**40  # sums of such floats, times a model's weights, stay finite
_LARGEST_INTEGER = 1 << 24


def load(kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine) -> OpenVinoStep:
    return OpenVinoStep(kernel, constants, target)


def plain_call(kernel: Kernel, constants: Sequence[Array], target: Target, inputs: list[Any]) -> Callable[[], object]:
    weights = [np.ascontiguousarray(value) for value in constants]
    request = _compile(kernel.binary, weights, target.threads, _precision(kernel)).create_infer_request()
    return lambda: (request.infer(inputs, share_inputs=True), weights)[0]  # they must outlive the request


def _precision(kernel: Kernel) -> dict[str, Any]:
    """Left to itself, it lowers precision wherever the CPU allows."""
    return {"INFERENCE_PRECISION_HINT": kernel.settings.get("precision", "f32")}


def _compile(binary: bytes, weights: Sequence[Array], threads: int, overrides: dict[str, Any]) -> Any:
    try:
        import openvino
    except ImportError as error:
        raise UnavailableError(MISSING) from error
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    }
    try:
        model = _core().read_model(binary)
        parameters = model.get_parameters()
        for parameter, value in zip(parameters[len(parameters) - len(weights) :], weights, strict=True):
            parameter.output(0).replace(openvino.op.Constant(_writable_alias(value), shared_memory=True).output(0))
            model.remove_parameter(parameter)
        model.validate_nodes_and_infer_types()
        return _core().compile_model(model, "CPU", options | overrides)
    except Exception as error:  # its errors have no common base
        raise UnsupportedError(_brief(error)) from error


class OpenVinoStep:
    """A fork discards its compiled model, and the next run compiles it again."""

    def __init__(self, kernel: Kernel, constants: Sequence[Array], target: Target) -> None:
        self._binary, self._guards, self._threads = kernel.binary, kernel.settings["guards"], target.threads
        self._weights = [np.ascontiguousarray(value) for value in constants]
        self._keeps_nan = kernel.settings.get("keeps_nan", False)
        self._precision = _precision(kernel)
        self._compiling = threading.Lock()
        self.discard()
        with _barrier:
            _steps.add(self)
            self._idle.append(self._new_request())

    def discard(self) -> None:
        self._idle: list[Any] = []
        self._model: Any = None

    def _new_request(self) -> Any:
        with self._compiling:
            if self._model is None:  # left to pin its threads, it gives every process the same first cores
                self._model = _compile(
                    self._binary, self._weights, self._threads, {"ENABLE_CPU_PINNING": False} | self._precision
                )
        return self._model.create_infer_request()

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        index_guards.enforce(self._guards, inputs)
        for array in inputs:
            _require_ordinary(array, self._keeps_nan)
        with _barrier:
            results = self._infer(list(inputs))
        if isinstance(results, str):
            raise UnsuitedInputError(f"OpenVINO failed on these inputs: {results}")
        return results

    def _infer(self, inputs: list[Any]) -> list[Any] | str:
        """An error comes back as text, since a traceback would keep the request and its threads alive in a fork."""
        request = None
        with suppress(IndexError):
            request = self._idle.pop()
        request = request or self._new_request()
        try:
            results = list(request.infer(inputs, share_inputs=True).to_tuple())
        except RuntimeError as error:
            return _brief(error)
        self._idle.append(request)
        return results


def _shut_down() -> None:
    """Its threads are TBB's, which a child would wait for. They end with the last model and the core."""
    for step in list(_steps):
        step.discard()
    if _core.cache_info().currsize:
        _core().set_property({"FORCE_TBB_TERMINATE": True})
        _core.cache_clear()


_steps: WeakSet[OpenVinoStep] = WeakSet()
_barrier = ForkBarrier(_shut_down)


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[-400:]


def _require_ordinary(array: Array, keeps_nan: bool) -> None:
    def within(limit: float) -> bool:
        return not array.size or (-limit <= array.min().item() and array.max().item() <= limit)

    if array.dtype.kind == "f" and not keeps_nan and not within(LARGEST_ORDINARY):
        raise UnsuitedInputError("an input holds NaN, or values so large that OpenVINO may make one and drop it")
    if array.dtype.kind in "iu" and not within(_LARGEST_INTEGER):
        raise UnsuitedInputError("an input holds large integers, which OpenVINO rounds")


def _writable_alias(value: Array) -> Array:
    """OpenVINO shares only arrays that are marked writable, though it never writes to a constant."""
    content = (ctypes.c_byte * value.nbytes).from_address(value.ctypes.data)
    return np.ctypeslib.as_array(content).view(value.dtype).reshape(value.shape)


@cache
def _core() -> Any:
    import openvino

    return openvino.Core()
