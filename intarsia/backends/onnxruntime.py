"""The `onnxruntime` backend: a baseline, a rival for each partition, and the fallback for any op on any device."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
import onnxruntime

from intarsia.backends import index_guards
from intarsia.backends.cuda import onnxruntime as onnxruntime_cuda
from intarsia.backends.protocol import Kernel, Schedule, ScheduleSpace
from intarsia.devices.cuda import current_device
from intarsia.devices.device import Device, DeviceKind, Target
from intarsia.errors import BadInputError, UnavailableError, UnsupportedError
from intarsia.graph.export import to_model, widen, widen_array
from intarsia.graph.ir import BFLOAT16, RANDOM_OPS, Array, Graph, nested_nodes
from intarsia.graph.session import RuntimeRefusalError, Session, widen_feeds
from intarsia.layout.order import Layouts
from intarsia.runtime.engine import Engine

_HOST = {"host": True}


def _has_gpu(device: Device) -> bool:
    return device.kind == "cuda" and onnxruntime_cuda.has_cuda_provider()


class OnnxRuntimeBackend:
    name = "onnxruntime"
    devices: tuple[DeviceKind, ...] = ("cpu", "cuda")  # on the host, unless it has its CUDA provider

    def version(self, device: Device) -> str:
        return f"{onnxruntime.__version__}{', CUDA provider' * _has_gpu(device)}"

    def rule(self) -> Mapping[str, Any]:
        from intarsia.backends.fusion_rule import fusion_rule  # not needed to load a plan

        return fusion_rule()

    def layouts(self, region: Graph, offered: Sequence[Layouts], target: Target) -> Sequence[Layouts]:
        if len(region.nodes) > 1 and _has_gpu(target.device) and onnxruntime_cuda.hides_bad_indices(region):
            raise UnsupportedError("the CUDA provider does not report a computed index that is out of range")
        return offered[:1]

    def schedules(self, region: Graph, layouts: Layouts, target: Target) -> ScheduleSpace:
        """The host stays a choice, since it takes any op."""
        return ScheduleSpace(({}, _HOST)) if _has_gpu(target.device) else ScheduleSpace()

    def compile(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> Kernel:
        schedule = _HOST if _has_gpu(target.device) and onnxruntime_cuda.hides_bad_indices(region) else schedule
        kernel = self.compile_model(region, region, schedule, target)
        if kernel.settings["gpu"] and not kernel.settings["narrow_to"]:
            return replace(kernel, settings={**kernel.settings, "ports": onnxruntime_cuda.ports_of(region)})
        return kernel

    def compile_model(self, source: Graph, graph: Graph, schedule: Schedule, target: Target) -> Kernel:
        # It has next to no bfloat16 kernels for the CPU.
        widened = any(known.dtype is not None and known.dtype == BFLOAT16 for known in graph.types.values())
        model, external = to_model(widen(source) if widened else source)
        results = [graph.types[name].dtype for name in source.outputs]
        optimize = schedule.get("optimize", True)
        gpu = optimize and schedule != _HOST and _has_gpu(target.device)
        as_fallback = "optimize" in schedule  # which must run anywhere, and report every bad index
        settings = {
            "inputs": source.inputs,
            "optimize": optimize,
            "gpu": gpu and not (as_fallback and onnxruntime_cuda.hides_bad_indices(graph)),
            "needs_gpu": gpu and not as_fallback,
            "random": any(node.random for node in source.nodes),
            "narrow_to": [None if dtype is None else dtype.name for dtype in results] if widened else None,
            "guards": index_guards.guards(graph),
            "indices": {node.name: node.inputs[1] for node in index_guards.run_time_indexers(graph)},
        }
        return Kernel(model.SerializeToString(), settings, external)

    def load(
        self, kernel: Kernel, constants: Sequence[Array], target: Target, engine: Engine
    ) -> OnnxRuntimeStep | onnxruntime_cuda.ArenaStep:
        settings = kernel.settings
        on_gpu = settings["gpu"] and _has_gpu(target.device)
        session = _open(kernel, constants, target, shares_cores=True)
        if on_gpu and settings.get("ports"):
            return onnxruntime_cuda.ArenaStep(session, settings["ports"], current_device())
        return OnnxRuntimeStep(session, settings, on_gpu)

    def plain_call(
        self, kernel: Kernel, constants: Sequence[Array], target: Target, feeds: Mapping[str, Any]
    ) -> Callable[[], object]:
        session = _open(kernel, constants, target, shares_cores=False)
        arrays = widen_feeds(feeds) if kernel.settings["narrow_to"] else dict(feeds)
        return lambda: session.native.run(None, arrays)


def _open(kernel: Kernel, constants: Sequence[Array], target: Target, shares_cores: bool) -> Session:
    settings = kernel.settings
    on_gpu = settings["gpu"] and _has_gpu(target.device)
    if settings["needs_gpu"] and not on_gpu:
        raise UnavailableError("ONNX Runtime has no working CUDA provider here; install onnxruntime-gpu")
    providers = onnxruntime_cuda.cuda_providers(target.precision) if on_gpu else []
    if settings["narrow_to"]:
        constants = [widen_array(value) for value in constants]
    model = _with_fresh_seeds(kernel.binary) if settings["random"] else kernel.binary
    weights = dict(zip(kernel.constants, constants, strict=True))
    try:
        return Session(model, weights, target.threads, settings["optimize"], providers, shares_cores)
    except RuntimeRefusalError as error:
        if on_gpu:
            onnxruntime_cuda.raise_device_failure(error)
        raise UnsupportedError(str(error)) from error


@dataclass(frozen=True)
class OnnxRuntimeStep:
    session: Session
    settings: Mapping[str, Any]
    on_gpu: bool

    def run(self, inputs: Sequence[Any]) -> Sequence[Any]:
        feeds, narrow_to = dict(zip(self.settings["inputs"], inputs, strict=True)), self.settings["narrow_to"]
        if self.on_gpu:  # where an index out of range gives zeros
            index_guards.enforce(self.settings["guards"], inputs)
        try:
            results = self.session.run(widen_feeds(feeds) if narrow_to else feeds)
        except RuntimeRefusalError as error:
            if self.on_gpu:
                onnxruntime_cuda.raise_device_failure(error)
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
