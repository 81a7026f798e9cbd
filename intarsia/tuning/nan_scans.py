"""Keeps a NaN from being lost in the ReLU that a GPU library fuses into a call, which may turn it into 0.

Such a call's operands are scanned, unless they are known to be finite. In a convolutional network that leaves one
scan, of the image. A scan that finds something makes the run's input unsuited to the plan.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from intarsia.devices.device import Target
from intarsia.graph.ir import VIEW_OPS, Array, Graph, is_float
from intarsia.runtime.kernel import Kernel
from intarsia.tuning.assembly import PlacedRegion

_LIBRARIES = ("cublas", "cudnn")
_HUGE = 2.0**100
# Short of an overflow, these make finite results of finite operands.
_KEEP_FINITE = frozenset(
    {
        *VIEW_OPS,
        *("Add", "Sub", "Sum", "Mul", "Max", "Min", "Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization"),
        *("Relu", "LeakyRelu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "LRN"),
        *("AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool"),
        *("Concat", "Identity", "Pad", "Resize", "Slice", "Split"),
    }
)


def with_unfused_relus(
    excludes: Mapping[str, Sequence[str]], graph: Graph, samples: Iterable[Array], target: Target
) -> Mapping[str, Sequence[str]]:
    """A job's exclusions. If a scan would stop the user's own samples, the libraries are given no ReLU."""
    if target.device.kind != "cuda" or all(node.kind != "Relu" for node in graph.nodes):
        return excludes
    if all((np.abs(sample.astype(np.float64)) < _HUGE).all() for sample in samples if is_float(sample.dtype)):
        return excludes
    return {**excludes, "op:Relu": [*excludes.get("op:Relu", ()), *_LIBRARIES]}


def with_nan_scans(graph: Graph, regions: Sequence[PlacedRegion], kernels: Sequence[Kernel]) -> list[Kernel]:
    finite, result = set(graph.constants), []
    for placed, kernel in zip(regions, kernels, strict=True):
        region, nodes = placed.region, [graph.nodes[index] for index in placed.partition.nodes]
        fuses_relu = placed.partition.backend in _LIBRARIES and any(node.kind == "Relu" for node in nodes)
        doubtful = [name for name in region.inputs if name not in finite] if fuses_relu else []
        if doubtful:
            scans = [(region.inputs.index(name), _bytes(region, name), _scan(region, name)) for name in doubtful]
            message = (
                f"{' or '.join(map(repr, doubtful))} holds NaN, infinity or a huge number, which a fused ReLU may drop"
            )
            kernel = replace(kernel, settings={**kernel.settings, "scans": scans}, faults=(message,))
            finite.update(doubtful)
        for node in nodes:
            if fuses_relu or (node.kind in _KEEP_FINITE and all(_is_finite(graph, finite, n) for n in node.reads)):
                finite.update(node.writes)
        result.append(kernel)
    return result


def _bytes(region: Graph, name: str) -> int | str:
    nbytes = region.types[name].size_in_bytes
    return nbytes if isinstance(nbytes, int) else str(nbytes)


def _is_finite(graph: Graph, finite: set[str], name: str) -> bool:
    return name in finite or not is_float(graph.types[name].element)


def _scan(region: Graph, name: str) -> str:
    """The name of a kernel in `runtime/cuda/faults.cu`. A call may begin by casting its operand."""
    own, computed = (region.types[tensor].element.name for tensor in (name, region.outputs[0]))
    return f"scan_{own}{'_for_float16' * (own == 'float32' and computed == 'float16')}"
