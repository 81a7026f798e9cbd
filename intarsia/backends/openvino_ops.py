"""What OpenVINO may run: only the ops, types and fusions on which it passes the tests in `tests/edges`."""

from __future__ import annotations

import numpy as np

from intarsia.backends import index_guards
from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Graph, Node

_MOVES = {
    *("Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "Pad", "Reshape", "Slice", "SpaceToDepth"),
    *("Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_ARITHMETIC = {"Abs", "Add", "Elu", "HardSwish", "LeakyRelu", "Mul", "Neg", "PRelu", "Sigmoid", "Sub", "Tanh"}
_SUMS = {"AveragePool", "BatchNormalization", "Conv", "Gemm", "GlobalAveragePool", "MatMul", "ReduceMean", "ReduceSum"}
_DROPS_NAN = {"Clip", "GlobalMaxPool", "HardSigmoid", "Max", "MaxPool", "Min", "QuantizeLinear", "Relu"}
_BOUNDED = {"HardSigmoid", "Sigmoid", "Tanh"}

ADMITTED: dict[str, set[str]] = {  # the types that an op's operands and results may have
    **{op: {"float32"} for op in _MOVES | _ARITHMETIC | _SUMS | _DROPS_NAN},
    "QuantizeLinear": {"float32", "int8", "uint8"},
    "DequantizeLinear": {"float32", "int8", "uint8", "int32"},
}


def require_admitted(region: Graph) -> None:
    for node in region.nodes:
        if node.kind not in ADMITTED:
            raise UnsupportedError(f"OpenVINO is not known to get {node.kind} right on edge values")
        if not region.is_static(node):
            raise UnsupportedError(f"the shapes of {node.kind} are known only at run time")
        if others := types_of(region, node) - ADMITTED[node.kind]:
            raise UnsupportedError(f"OpenVINO is not known to get {node.kind} of {min(others)} right on edge values")
        if node.kind == "PRelu" and not np.isfinite(region.constants.get(node.inputs[1], np.inf)).all():
            raise UnsupportedError("without AVX-512, OpenVINO's PRelu gives NaN for 0 with a slope that is not finite")
    for node in index_guards.run_time_indexers(region):
        if index_guards.guard(region, node) is None:
            raise UnsupportedError(f"OpenVINO does not report an index out of range in {node.kind}")
    _refuse_unrounded_products(region)
    if drops_nan(region):
        _refuse_overflows(region)


def types_of(region: Graph, node: Node) -> set[str]:
    """Without indices and shape parameters."""
    values = node.inputs[:1] if node.kind == "Gather" else node.inputs
    operands = [name for place, name in enumerate(values) if name and not node.is_shape_parameter(place)]
    return {region.types[name].element.name for name in (*operands, *node.writes)}


def drops_nan(region: Graph) -> bool:
    """If so, its step takes only inputs that are finite, and too small to overflow."""
    return any(node.kind in _DROPS_NAN for node in region.nodes)


def _refuse_unrounded_products(region: Graph) -> None:
    """With a product merged into a subtraction, `x * x - x * x` is not zero, and its square root may be NaN."""
    products: set[str] = set()
    for node in region.nodes:
        reads_product = not products.isdisjoint(node.reads)
        if reads_product and node.kind in ("Add", "Sub"):
            raise UnsupportedError(f"OpenVINO does not round a Mul before the {node.kind} that follows it")
        if node.kind == "Mul" or (reads_product and node.kind in {"Neg", *_MOVES}):
            products.update(node.writes)


def _refuse_overflows(region: Graph) -> None:
    """Sums of ordinary inputs stay finite, but their products with each other may not, and then become NaN."""
    fixed, bounded, unsafe = set(region.constants), set[str](), set[str]()
    for node in region.nodes:
        if not unsafe.isdisjoint(node.reads) and node.kind in _DROPS_NAN:
            raise UnsupportedError(f"OpenVINO's {node.kind} would drop a NaN that an overflow left")
        factors = node.reads[:2] if node.kind in ("Conv", "Gemm", "MatMul", "Mul") else ()
        if (factors and fixed.isdisjoint(factors) and bounded.isdisjoint(factors)) or not unsafe.isdisjoint(node.reads):
            unsafe.update(node.writes)
        if fixed.issuperset(node.reads):
            fixed.update(node.writes)
        if node.kind in _BOUNDED or (node.kind in _MOVES and bounded.issuperset(node.reads[:1])):
            bounded.update(node.writes)
