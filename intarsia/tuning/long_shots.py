"""Tells which rivals cannot be expected to win on a GPU, so that a round's measurements go to those that can."""

from __future__ import annotations

from intarsia.measure.work import multiplies_of
from intarsia.runtime.cuda.onnxruntime import has_cuda_provider
from intarsia.tuning.catalog import Catalog, is_runtime
from intarsia.tuning.records import Implementation
from intarsia.tuning.workload import Workload

_FEW_MULTIPLIES = 1 << 22  # a generated kernel does these in about the time of a launch


def is_long_shot(item: Implementation, workload: Workload, catalog: Catalog) -> bool:
    """A long shot is still measured if a cover turns out to need it."""
    graph, target = workload.graph, workload.target
    if target.device.kind != "cuda":
        return False
    if is_runtime(item.backend):
        return not has_cuda_provider()  # on the host, it pays for two copies and ends the CUDA graph
    libraries = [name for name in catalog.competitors if name != workload.generator and not is_runtime(name)]
    for index in item.nodes:
        node = graph.nodes[index]
        # A depthwise convolution is bound by memory, and gains nothing from tensor cores.
        depthwise = node.kind == "Conv" and node.attr("group", 1) > 1 and graph.types[node.inputs[1]].dims[1] == 1
        if multiplies_of(graph, node) <= _FEW_MULTIPLIES or depthwise:
            continue
        if item.backend == workload.generator:
            return any(catalog.at(name, 1 << index) for name in libraries)
        if node.kind == "Conv" and target.precision != "fp32" and not any(item.layouts):
            # Tensor cores read channels last, so the library would transpose both tensors.
            return any(any(other.layouts) for other in catalog.at(item.backend, 1 << index))
    return False
