"""How much a region computes and moves, whatever runs it."""

from __future__ import annotations

import math

from intarsia.graph.ir import Graph, Node, ValueType

_PRODUCTS = {
    "Conv",
    "ConvInteger",
    "QLinearConv",
    "Gemm",
    "MatMul",
    "MatMulInteger",
    "QLinearMatMul",
    "com.microsoft.MatMulNBits",
}
_MOST_SHAPES = 12
_LARGEST_PARAMETER = 8  # elements; such a constant is a scalar or a shape, not a weight


def multiplies_of(region: Graph, node: Node) -> int:
    if node.kind in ("ConvTranspose", "GRU", "LSTM", "RNN") and region.is_static(node):
        x, *matrices = (region.types[name].dims for name in node.reads[: 2 if node.op == "ConvTranspose" else 3])
        if node.op == "ConvTranspose":
            return math.prod(x) * math.prod(matrices[0][1:])
        return math.prod(x[:2]) * sum(map(math.prod, matrices))
    if node.kind not in _PRODUCTS or not region.is_static(node):
        return 0
    second = node.inputs[3 if node.op.startswith("QLinear") else 1]
    left, right, result = (region.types[name].dims for name in (node.inputs[0], second, node.outputs[0]))
    depth = math.prod(right[1:]) if "Conv" in node.op else left[0 if node.attr("transA", 0) else -1]
    return math.prod(result) * depth


def flops_of(region: Graph) -> int:
    return 2 * sum(multiplies_of(region, node) for node in region.nodes)


def boundary_types(region: Graph) -> list[ValueType]:
    """Of the static inputs, weights and outputs."""
    weights = [name for name, value in region.constants.items() if value.size > _LARGEST_PARAMETER]
    return [region.types[name] for name in (*region.inputs, *weights, *region.outputs) if region.types[name].static]


def shapes_of(region: Graph) -> list[list[int]]:
    shapes = [list(item.dims) for item in boundary_types(region)]
    return shapes if len(shapes) <= _MOST_SHAPES else [*shapes[: _MOST_SHAPES - 1], shapes[-1]]
