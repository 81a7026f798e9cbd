"""The `openvino` backend: a baseline, and a rival for each partition."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np
import onnx

from intarsia.backends import index_guards
from intarsia.backends.openvino_ops import drops_nan, require_admitted
from intarsia.backends.protocol import Schedule, ScheduleSpace
from intarsia.devices.device import Device, DeviceKind, Target
from intarsia.errors import UnavailableError, UnsupportedError
from intarsia.graph.export import to_model
from intarsia.graph.ir import BFLOAT16, Array, Graph
from intarsia.layout.order import Layouts
from intarsia.runtime.kernel import Kernel
from intarsia.runtime.openvino import MISSING, load, plain_call


def runs_bfloat16(device: Device) -> bool:
    """If so, bfloat16 is OpenVINO's own default."""
    return "avx512_bf16" in device.details.get("extensions", "").split()


class OpenVinoBackend:
    name = "openvino"
    devices: tuple[DeviceKind, ...] = ("cpu",)
    load = staticmethod(load)
    takes_ranges = True

    def version(self, device: Device) -> str:
        try:
            return version("openvino")
        except PackageNotFoundError as error:
            raise UnavailableError(MISSING) from error

    def rule(self) -> Mapping[str, Any]:
        from intarsia.backends.fusion_rule import fusion_rule  # not needed to load a plan

        return fusion_rule()

    def layouts(self, region: Graph, offered: Sequence[Layouts], target: Target) -> Sequence[Layouts]:
        require_admitted(region)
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
        settings: dict[str, Any] = {"guards": index_guards.guards(graph), "keeps_nan": not drops_nan(graph)}
        lowered = source is not graph and schedule.get("precision", target.precision) == "bf16"
        if lowered and runs_bfloat16(target.device):
            settings["precision"] = "bf16"
        return Kernel(model.SerializeToString(), settings, external)

    def plain_call(
        self, kernel: Kernel, constants: Sequence[Array], target: Target, feeds: Mapping[str, Any]
    ) -> Callable[[], object]:
        return plain_call(kernel, constants, target, list(feeds.values()))
