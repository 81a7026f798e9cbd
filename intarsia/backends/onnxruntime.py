"""The `onnxruntime` backend: a baseline, a rival for each partition, and the fallback for any op on any device."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnxruntime

from intarsia.backends import index_guards
from intarsia.backends.cuda import onnxruntime as onnxruntime_cuda
from intarsia.backends.protocol import Schedule, ScheduleSpace
from intarsia.devices.device import Device, DeviceKind, Target
from intarsia.errors import UnsupportedError
from intarsia.graph.export import to_model, widen
from intarsia.graph.ir import BFLOAT16, Array, Graph
from intarsia.graph.ort_faults import avoid_faults, may_saturate
from intarsia.graph.ort_session import widen_feeds, with_seeds
from intarsia.layout.order import Layouts
from intarsia.runtime.cuda.onnxruntime import call_on_device
from intarsia.runtime.kernel import Kernel
from intarsia.runtime.onnxruntime import has_gpu, load, open_session

_HOST = {"host": True}


class OnnxRuntimeBackend:
    name = "onnxruntime"
    devices: tuple[DeviceKind, ...] = ("cpu", "cuda")  # on the host, unless it has its CUDA provider
    load = staticmethod(load)
    takes_ranges = True

    def version(self, device: Device) -> str:
        return f"{onnxruntime.__version__}{', CUDA provider' * has_gpu(device)}"

    def rule(self) -> Mapping[str, Any]:
        from intarsia.backends.fusion_rule import fusion_rule  # not needed to load a plan

        return fusion_rule()

    def layouts(self, region: Graph, offered: Sequence[Layouts], target: Target) -> Sequence[Layouts]:
        if len(region.nodes) > 1 and has_gpu(target.device) and onnxruntime_cuda.hides_bad_indices(region):
            raise UnsupportedError("the CUDA provider does not report a computed index that is out of range")
        return offered[:1]

    def schedules(self, region: Graph, layouts: Layouts, target: Target) -> ScheduleSpace:
        """The host stays a choice, since it takes any op."""
        return ScheduleSpace(({}, _HOST)) if has_gpu(target.device) else ScheduleSpace()

    def compile(self, region: Graph, layouts: Layouts, schedule: Schedule, target: Target) -> Kernel:
        schedule = _HOST if has_gpu(target.device) and onnxruntime_cuda.hides_bad_indices(region) else schedule
        kernel = self.compile_model(region, region, schedule, target)
        if kernel.settings["gpu"] and not kernel.settings["narrow_to"]:
            return replace(kernel, settings={**kernel.settings, "ports": onnxruntime_cuda.ports_of(region)})
        return kernel

    def compile_model(self, source: Graph, graph: Graph, schedule: Schedule, target: Target) -> Kernel:
        # It has next to no bfloat16 kernels for the CPU.
        widened = any(known.dtype is not None and known.dtype == BFLOAT16 for known in graph.types.values())
        model, external = to_model(widen(source) if widened else source)
        optimize = schedule.get("optimize", True)
        avoid_faults(model, widen(graph) if widened else graph, optimize)
        results = [graph.types[name].dtype for name in source.outputs]
        gpu = optimize and schedule != _HOST and has_gpu(target.device)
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
        settings |= {"exact_sums": True} if _may_saturate(graph) else {}
        return Kernel(model.SerializeToString(), settings, external)

    def plain_call(
        self, kernel: Kernel, constants: Sequence[Array], target: Target, feeds: Mapping[str, Any]
    ) -> Callable[[], object]:
        session = open_session(kernel, constants, target, shares_cores=False)
        arrays = widen_feeds(feeds) if kernel.settings["narrow_to"] else dict(feeds)
        if kernel.settings["needs_gpu"] and all(array.dtype != object for array in arrays.values()):
            return call_on_device(session, arrays)
        return lambda: session.native.run(None, arrays)


def with_reference_noise(kernel: Kernel) -> Kernel:
    """For a check: once it is loaded, its random ops draw what the reference's draw, run for run."""
    return (
        replace(kernel, binary=with_seeds(kernel.binary, repeatable=True)) if kernel.settings.get("random") else kernel
    )


def _may_saturate(graph: Graph) -> bool:
    return any(may_saturate(each) for each in graph.constants.values() if each.ndim > 1)
