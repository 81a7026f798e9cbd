"""Classifies nodes: the kinds that decide what may fuse, and the nodes that stay on the host."""

from __future__ import annotations

from enum import IntEnum

import onnx

from intarsia.graph.ir import Graph, Node, ValueType


class FusionKind(IntEnum):
    """The kind of a set of nodes is the highest in it."""

    ELEMWISE = 0
    BROADCAST = 1
    INJECTIVE = 2
    REDUCE = 3
    OUT_FUSABLE = 4
    TUPLE = 5
    OPAQUE = 6


_OPS_OF_KIND = {
    FusionKind.ELEMWISE: """Abs Neg Relu LeakyRelu Elu Selu Sigmoid HardSigmoid HardSwish Tanh Gelu Softplus
        Erf Exp Log Sqrt Reciprocal Sin Cos Floor Ceil Round Sign Not Clip Cast Identity Trilu""",
    FusionKind.BROADCAST: """Add Sub Mul Div Pow Mod Min Max Sum And Or Xor Equal Less LessOrEqual Greater
        GreaterOrEqual Where PRelu Expand Tile Unsqueeze QuantizeLinear DequantizeLinear BatchNormalization""",
    FusionKind.INJECTIVE: """Reshape Flatten Squeeze Transpose Concat Split Slice Gather GatherElements GatherND
        Pad Resize DepthToSpace SpaceToDepth""",
    FusionKind.REDUCE: """ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
        ReduceProd ReduceSum ReduceSumSquare""",
    FusionKind.OUT_FUSABLE: """Conv ConvTranspose MatMul Gemm Einsum MaxPool AveragePool GlobalMaxPool GlobalAveragePool
        Softmax LogSoftmax LayerNormalization InstanceNormalization GroupNormalization""",
}
_KIND_OF_OP = {op: kind for kind, ops in _OPS_OF_KIND.items() for op in ops.split()}
_SHAPE_READERS = frozenset({"Shape", "Size"})
_SHAPE_ARITHMETIC = frozenset(
    {"Gather", "Slice", "Concat", "Squeeze", "Unsqueeze", "Cast", "Add", "Sub", "Mul", "Div", "Mod", "ReduceProd"}
)
_CONTROL_FLOW = frozenset({"If", "Loop", "Scan"})


def node_kinds(graph: Graph) -> list[FusionKind]:
    foreseeable = set(graph.constants)  # tensors that follow from shapes and constants alone
    kinds = []
    for node in graph.nodes:
        opaque = _trains(node) or _shape_depends_on_values(graph, node, foreseeable)
        kinds.append(FusionKind.OPAQUE if opaque else _KIND_OF_OP.get(node.kind, FusionKind.OPAQUE))
        if node.kind in _SHAPE_READERS or (foreseeable.issuperset(node.reads) and not node.random):
            foreseeable.update(node.writes)
    return kinds


def _trains(node: Node) -> bool:
    return node.kind == "BatchNormalization" and (len(node.writes) > 1 or bool(node.attr("training_mode", 0)))


def _shape_depends_on_values(graph: Graph, node: Node, foreseeable: set[str]) -> bool:
    computed = [
        name
        for position, name in enumerate(node.inputs)
        if name and name not in graph.constants and node.is_shape_parameter(position)
        if (node.kind, position) != ("Pad", 2)  # the fill value
    ]
    return bool(computed) and not (foreseeable.issuperset(computed) and graph.is_static(node))


def host_nodes(graph: Graph) -> list[int]:
    """Shape nodes, control flow, and ops on sequences or optionals."""
    shape_values: set[str] = set()
    found = []
    for index, node in enumerate(graph.nodes):
        variables = [name for name in node.reads if name not in graph.constants]
        if node.kind in _SHAPE_READERS or (
            node.kind in _SHAPE_ARITHMETIC and variables and shape_values.issuperset(variables)
        ):
            shape_values.update(node.writes)
            found.append(index)
        elif node.kind in _CONTROL_FLOW or any(_is_container(graph.types[name]) for name in node.reads + node.writes):
            found.append(index)
    return found


def _is_container(value_type: ValueType) -> bool:
    if value_type.container is None:
        return False
    return onnx.TypeProto.FromString(value_type.container).WhichOneof("value") in ("sequence_type", "optional_type")
