"""The `onnxruntime` backend: a baseline, a rival for each partition, and the fallback for any op on any device."""

from __future__ import annotations

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx

from intarsia.backends import index_guards
from intarsia.backends.fusion_rule import fusion_rule
from intarsia.backends.protocol import Kernel, Schedule, ScheduleSpace
from intarsia.devices.device import Device, DeviceKind, Target
from intarsia.devices.engine import Engine
from intarsia.errors import BadInputError, UnsupportedError
from intarsia.graph.export import to_model, widen, widen_array
from intarsia.graph.ir import BFLOAT16, RANDOM_OPS, Array, Graph, nested_nodes
from intarsia.graph.session import RuntimeRefusalError, Session, widen_feeds
from intarsia.layout.order import Layouts


class OnnxRuntimeBackend:
    name = "onnxruntime"
    devices: tuple[DeviceKind, ...] = ("cpu", "cuda")  # beside a GPU, it runs on the host

    def version(self, device: Device) -> str:
        return version("onnxruntime")

    def rule(self) -> Mapping[str, Any]:
        return fusion_rule()

    def layouts(self, region: Graph, offered: Sequence[Layouts], target: Target) -> Sequence[Layouts]:
        return offered[:1]

    def schedules(self, region: Graph, layouts: Layouts, target: Target) -> ScheduleSpace:
        return ScheduleSpace()

    def compile(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> Kernel:
        return self.compile_model(region, region, schedule, target)

    def compile_model(self, source: Graph, graph: Graph, schedule: Schedule, target: Target) -> Kernel:
        # It has next to no bfloat16 kernels for the CPU.
        widened = any(known.dtype is not None and known.dtype == BFLOAT16 for known in graph.types.values())
        model, external = to_model(widen(source) if widened else source)
        results = [graph.types[name].dtype for name in source.outputs]
        settings = {
            "inputs": source.inputs,
            "optimize": schedule.get("optimize", True),
            "random": any(node.random for node in source.nodes),
            "narrow_to": [None if dtype is None else dtype.name for dtype in results] if widened else None,
            "guards": index_guards.guards(graph),
            "indices": {node.name: node.inputs[1] for node in index_guards.run_time_indexers(graph)},
        }
        return Kernel(model.SerializeToString(), settings, external)

    def load(self, kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine) -> OnnxRuntimeStep:
        settings = kernel.settings
        if settings["narrow_to"]:
            constants = [widen_array(value) for value in constants]
        model = _with_fresh_seeds(kernel.binary) if settings["random"] else kernel.binary
        weights = dict(zip(kernel.constants, constants, strict=True))
        try:
            return OnnxRuntimeStep(Session(model, weights, target.threads, settings["optimize"]), settings)
        except RuntimeRefusalError as error:
            raise UnsupportedError(str(error)) from error


@dataclass(frozen=True)
class OnnxRuntimeStep:
    session: Session
    settings: Mapping[str, Any]

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        feeds, narrow_to = dict(zip(self.settings["inputs"], inputs, strict=True)), self.settings["narrow_to"]
        try:
            results = self.session.run(widen_feeds(feeds) if narrow_to else feeds)
        except RuntimeRefusalError as error:
            index_guards.enforce(self.settings["guards"], inputs)
            for node, tensor in self.settings["indices"].items():
                if f"Name:'{node}'" in str(error):
                    raise BadInputError(f"tensor {tensor!r} holds an index out of range: {error}") from error
            raise BadInputError(f"the model fails on these inputs: {error}") from error
        if not narrow_to:
            return results
        return [value.astype(np.dtype(name)) if name else value for value, name in zip(results, narrow_to, strict=True)]


def _with_fresh_seeds(binary: bytes) -> bytes:
    """An unseeded node is seeded by its position, so lone nodes in two sessions would draw the same numbers."""
    model = onnx.ModelProto.FromString(binary)
    for node in nested_nodes([model.graph]):
        if node.op_type in RANDOM_OPS and all(attribute.name != "seed" for attribute in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("seed", float(secrets.randbits(24))))
    return model.SerializeToString()
