"""The `openvino` backend: a baseline, and a rival for each partition."""

from __future__ import annotations

import ctypes
import queue
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
import onnx

from intarsia.backends import index_guards
from intarsia.backends.protocol import Kernel, Schedule, ScheduleSpace
from intarsia.devices.device import Device, DeviceKind, Target
from intarsia.errors import UnavailableError, UnsuitedInputError, UnsupportedError
from intarsia.graph.export import to_model
from intarsia.graph.ir import BFLOAT16, Array, Graph, is_float
from intarsia.layout.order import Layouts
from intarsia.runtime.engine import Engine

_MISSING = "OpenVINO is not installed; install Intarsia's `openvino` extra"
_WIDE_INTEGERS = (np.dtype(np.int64), np.dtype(np.uint64), np.dtype(np.uint32))
_SMALL_INTEGER = 1 << 24  # leaves room for sums
_GROWING_OPS = ("Mul", "Pow", "BitShift", "ReduceProd", "MatMul")
_MIXING_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


class OpenVinoBackend:
    name = "openvino"
    devices: tuple[DeviceKind, ...] = ("cpu",)

    def version(self, device: Device) -> str:
        try:
            return version("openvino")
        except PackageNotFoundError as error:
            raise UnavailableError(_MISSING) from error

    def rule(self) -> Mapping[str, Any]:
        from intarsia.backends.fusion_rule import fusion_rule  # not needed to load a plan

        return fusion_rule()

    def layouts(self, region: Graph, offered: Sequence[Layouts], target: Target) -> Sequence[Layouts]:
        _refuse_silent_errors(region)
        return offered[:1]

    def schedules(self, region: Graph, layouts: Layouts, target: Target) -> ScheduleSpace:
        return ScheduleSpace()

    def compile(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> Kernel:
        return self.compile_model(region, region, schedule, target)

    def compile_model(self, source: Graph, graph: Graph, schedule: Schedule, target: Target) -> Kernel:
        for name in graph.inputs + graph.outputs:
            if (dtype := graph.types[name].dtype) is None or dtype in (BFLOAT16, np.dtype(object)):
                raise UnsupportedError(f"OpenVINO cannot exchange {graph.types[name]} values with NumPy")
        model, external = to_model(source)
        # It reads weights only from files. Declared as inputs, they can be replaced by the plan's own memory.
        for tensor in [tensor for tensor in model.graph.initializer if tensor.name in external]:
            model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
            model.graph.initializer.remove(tensor)
        return Kernel(model.SerializeToString(), {"guards": index_guards.guards(graph)}, external)

    def load(self, kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine) -> OpenVinoStep:
        return self._open(kernel, constants, target)

    def plain_call(
        self, kernel: Kernel, constants: Sequence[Array], target: Target, feeds: Mapping[str, Any]
    ) -> Callable[[], object]:
        return self._open(kernel, constants, target).plain_call(list(feeds.values()))

    def _open(self, kernel: Kernel, constants: Sequence[Array], target: Target) -> OpenVinoStep:
        try:
            import openvino
        except ImportError as error:
            raise UnavailableError(_MISSING) from error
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
    if array.size and array.dtype in _WIDE_INTEGERS and max(-int(array.min()), int(array.max())) > _SMALL_INTEGER:
        raise UnsuitedInputError("an input holds large integers, which OpenVINO computes in 32 bits")


def _writable_alias(value: Array) -> Array:
    """OpenVINO shares only arrays that are marked writable, though it never writes to a constant."""
    content = (ctypes.c_byte * value.nbytes).from_address(value.ctypes.data)
    return np.ctypeslib.as_array(content).view(value.dtype).reshape(value.shape)


@cache
def _core() -> Any:
    import openvino

    return openvino.Core()


def _refuse_silent_errors(region: Graph) -> None:
    """These go wrong only on some inputs, which a check on samples may never see."""
    for node in index_guards.run_time_indexers(region):
        if index_guards.guard(region, node) is None:
            raise UnsupportedError(f"OpenVINO does not report an index out of range in {node.kind}")
    unmixed = set(region.inputs)
    for node in region.nodes:
        dtype = region.types[node.writes[0]].dtype
        if node.random or not region.is_static(node) or dtype is None:
            raise UnsupportedError(f"{node.kind} is random, or has shapes that are known only at run time")
        operands = [region.types[name].element for name in node.reads]
        from_float = node.kind == "Cast" and is_float(operands[0])
        if np.dtype(np.float64) in (dtype, *operands) or (
            dtype in _WIDE_INTEGERS and (node.kind in _GROWING_OPS or from_float)
        ):
            raise UnsupportedError(f"OpenVINO computes a 64-bit {node.kind} in 32 bits")
        if node.kind in ("Div", "Mod") and not is_float(dtype) and node.inputs[1] not in region.constants:
            raise UnsupportedError("OpenVINO does not report an integer divided by zero")
        if node.kind not in _MIXING_OPS and not unmixed.isdisjoint(node.reads):
            unmixed.update(node.writes)
            if node.kind in ("Max", "Min", "Clip") and is_float(dtype):
                raise UnsupportedError(f"OpenVINO's {node.kind} would drop a NaN that was computed from an input")
