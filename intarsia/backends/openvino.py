"""The `openvino` backend: a baseline, and a rival for each partition."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
import onnx

from intarsia.backends import index_guards
from intarsia.backends.protocol import Schedule, ScheduleSpace
from intarsia.devices.device import Device, DeviceKind, Target
from intarsia.errors import UnavailableError, UnsupportedError
from intarsia.graph.export import to_model
from intarsia.graph.ir import BFLOAT16, Array, Graph, is_float
from intarsia.layout.order import Layouts
from intarsia.runtime.kernel import Kernel
from intarsia.runtime.openvino import MISSING, WIDE_INTEGERS, load, plain_call

_GROWING_OPS = ("Mul", "Pow", "BitShift", "ReduceProd", "MatMul")
_MIXING_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


class OpenVinoBackend:
    name = "openvino"
    devices: tuple[DeviceKind, ...] = ("cpu",)
    load = staticmethod(load)

    def version(self, device: Device) -> str:
        try:
            return version("openvino")
        except PackageNotFoundError as error:
            raise UnavailableError(MISSING) from error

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

    def plain_call(
        self, kernel: Kernel, constants: Sequence[Array], target: Target, feeds: Mapping[str, Any]
    ) -> Callable[[], object]:
        return plain_call(kernel, constants, target, list(feeds.values()))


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
            dtype in WIDE_INTEGERS and (node.kind in _GROWING_OPS or from_float)
        ):
            raise UnsupportedError(f"OpenVINO computes a 64-bit {node.kind} in 32 bits")
        if node.kind in ("Div", "Mod") and not is_float(dtype) and node.inputs[1] not in region.constants:
            raise UnsupportedError("OpenVINO does not report an integer divided by zero")
        if node.kind not in _MIXING_OPS and not unmixed.isdisjoint(node.reads):
            unmixed.update(node.writes)
            if node.kind in ("Max", "Min", "Clip") and is_float(dtype):
                raise UnsupportedError(f"OpenVINO's {node.kind} would drop a NaN that was computed from an input")
