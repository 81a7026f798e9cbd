"""Splits a MatMulNBits into a generated kernel that dequantises its weights, and a plain product for the library."""

from __future__ import annotations

from dataclasses import replace

from onnx import helper

from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Graph, ValueType
from intarsia.graph.protos import node_from_proto


def split_narrow_product(region: Graph) -> tuple[Graph, Graph | None]:
    """The product, and the region that makes its last input. Any other region is returned as it is, with None."""
    node = region.nodes[0]
    if node.kind != "com.microsoft.MatMulNBits":
        return region, None
    if len(region.nodes) > 1 or region.inputs != node.inputs[:1] or not region.is_static(node):
        raise UnsupportedError("cuBLASLt takes a MatMulNBits only alone, with constant weights and known shapes")
    (result,), bias, known = node.outputs, node.operand(5), region.types[node.outputs[0]]
    weights, turned, unbiased = (f"{result}\0{role}" for role in ("weights", "turned", "unbiased"))
    shape = node.attr("N"), node.attr("K")
    added = {weights: ValueType(known.dtype, shape), turned: ValueType(known.dtype, shape[::-1]), unbiased: known}
    protos = [
        helper.make_node("Transpose", [weights], [turned], perm=[1, 0]),
        helper.make_node("MatMul", [node.inputs[0], turned], [unbiased if bias else result]),
        *([helper.make_node("Add", [unbiased, bias], [result])] if bias else []),
    ]
    product = replace(
        region,
        nodes=tuple(node_from_proto(proto, proto.op_type, region.opsets) for proto in protos),
        inputs=(*region.inputs, weights),
        types={**region.types, **added},
    )
    dequantiser = replace(node, inputs=("", *node.inputs[1:5]), outputs=(weights,))
    return product, replace(product, nodes=(dequantiser,), inputs=(), outputs=(weights,)).extract([0])
