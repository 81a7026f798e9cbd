"""Rewrites of quantised graphs, which give the check something exact to compare with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from intarsia.graph.ir import Array, Graph, Node, ValueType

_FLOAT = np.dtype(np.float32)
_KEEP_VALUES = frozenset(
    {"Cast", "DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Reshape", "Resize", "Slice"}
    | {"SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
)
_QLINEAR_UNARY = ("QLinearAveragePool", "QLinearGlobalAveragePool", "QLinearLeakyRelu", "QLinearSigmoid")
_INTEGER_PRODUCTS = ("MatMulInteger", "ConvInteger", "QLinearMatMul", "QLinearConv")


def rounds_activations(graph: Graph, node: Node) -> bool:
    if node.op == "MatMulNBits":
        return bool(node.attr("accuracy_level", 0) > 1)
    rounds = node.op.startswith(("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm"))
    return rounds and not all(name in graph.constants for name in node.reads)


def is_quantised(graph: Graph) -> bool:
    return any(node.op in ("DequantizeLinear", "MatMulNBits", *_INTEGER_PRODUCTS) for node in graph.nodes)


def with_own_dequantisers(graph: Graph) -> Graph:
    """Each reader of a DequantizeLinear gets a copy of it, so that the integers are what passes between partitions."""
    nodes, types = list[Node](), dict(graph.types)
    for index, node in enumerate(graph.nodes):
        copies = {}
        for name in dict.fromkeys(name for name in node.inputs if name in graph.producer):
            source, copy = graph.nodes[graph.producer[name]], f"{name} (for {node.name})"
            if source.kind == "DequantizeLinear" and graph.consumers[name][0] != index and copy not in types:
                nodes.append(replace(source, name=f"{source.name} (for {node.name})", outputs=(copy,)))
                copies[name], types[copy] = copy, types[name]
        nodes.append(replace(node, inputs=tuple(copies.get(name, name) for name in node.inputs)) if copies else node)
    return replace(graph, nodes=tuple(nodes), types=types) if len(nodes) > len(graph.nodes) else graph


def without_rounding(graph: Graph) -> Graph:
    """The same graph with its activations left unquantised: what was a rounded integer is now an unrounded float.

    They are still cut to their type's range, since quantisers fold a ReLU into that.
    The graph must have all its types, and no 16-bit floats.
    """
    return _Unrounder(graph).result()


class _Unrounder:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._nodes: list[Node] = []
        self._constants: dict[str, Array] = dict(graph.constants)
        self._unrounded: dict[str, str] = {}  # for a tensor of the graph, the float that replaces it

    def result(self) -> Graph:
        graph = self._graph
        for node in graph.nodes:
            if (value := self._rewrite(node)) is None:
                self._nodes.append(node)
            elif graph.types[node.outputs[0]].dtype == _FLOAT:
                self._add("Identity", [value], node.outputs[0])
            else:
                self._define(node.outputs[0], value)
        outputs = tuple(self._unrounded.get(name, name) for name in graph.outputs)
        types = {**graph.types, **dict.fromkeys(self._unrounded.values(), ValueType(_FLOAT, None))}
        changed = replace(graph, nodes=tuple(self._nodes), outputs=outputs, types=types, constants=self._constants)
        return changed.without_dead_nodes()

    def _define(self, name: str, value: str) -> None:
        """An op that has no float form here reads the rounded value after all."""
        self._unrounded[name] = value
        dtype = self._graph.types[name].element
        halves = self._add("Add", [value, self._number(0.5)])  # Round came only with opset 11
        self._add("Cast", [self._add("Floor", [halves])], name, to=helper.np_dtype_to_tensor_dtype(dtype))

    def _rewrite(self, node: Node) -> str | None:
        """The first result as a float, or None to keep the node."""
        op, x = node.op, [node.operand(at) for at in range(max(len(node.inputs), 9))]
        own = {name: node.attr(name) for name in node.attributes}
        if all(name in self._graph.constants for name in node.reads) or node.attr("channels_last", 0):
            return None
        if node.attr("block_size", 0) and op != "MatMulNBits":
            return None
        match op:
            case "MatMulNBits":
                own["accuracy_level"] = 0
                return self._add(op, node.inputs, domain=node.domain, **own)
            case "QuantizeLinear" if self._graph.types[node.outputs[0]].element.kind in "iu":
                return self._quantised(node, x[0], x[1], x[2], self._axes_after(node))
            case "DequantizeLinear" if x[0] in self._unrounded:
                return self._real(x[0], x[1], x[2], self._axes_after(node))
            case "DynamicQuantizeLinear":
                self._nodes.append(replace(node, outputs=(f"{node.outputs[0]} (unused)", *node.outputs[1:])))
                return self._add("Add", [self._add("Div", [x[0], node.outputs[1]]), self._float(node.outputs[2])])
            case "MatMulInteger":
                return self._add("MatMul", [self._real(x[0], "", x[2], 1), self._real(x[1], "", x[3])])
            case "ConvInteger":
                weights = self._real(x[1], "", x[3], self._rank(x[1]) - 1)
                return self._add("Conv", [self._real(x[0], "", x[2]), weights], **own)
            case "DynamicQuantizeMatMul":
                return self._biased(self._add("MatMul", [x[0], self._real(x[1], x[2], x[3])]), x[4])
            case "MatMulIntegerToFloat":
                product = self._add("MatMul", [self._real(x[0], x[2], x[4]), self._real(x[1], x[3], x[5])])
                return self._biased(product, x[6])
            case "QLinearMatMul" | "QLinearAdd" | "QLinearMul":
                value = self._add(
                    op.removeprefix("QLinear"), [self._real(x[0], x[1], x[2]), self._real(x[3], x[4], x[5])]
                )
                return self._quantised(node, value, x[6], x[7])
            case "QLinearConv":
                weights = self._real(x[3], x[4], x[5], self._rank(x[3]) - 1)
                bias = [self._real(x[8], self._add("Mul", [x[1], x[4]]), "")] if x[8] else []
                return self._quantised(
                    node, self._add("Conv", [self._real(x[0], x[1], x[2]), weights, *bias], **own), x[6], x[7]
                )
            case "QGemm" if x[6]:
                weights = self._real(x[3], x[4], x[5], node.attr("transB", 0))
                bias = [self._real(x[6], self._add("Mul", [x[1], x[4]]), "")]
                value = self._add(
                    "Gemm", [self._real(x[0], x[1], x[2]), weights, *bias], beta=node.attr("alpha", 1.0), **own
                )
                return self._quantised(node, value, x[7], x[8]) if x[7] else value
            case "QLinearConcat":
                parts = [self._real(x[at], x[at + 1], x[at + 2]) for at in range(2, len(node.inputs), 3)]
                return self._quantised(node, self._add("Concat", parts, **own), x[0], x[1])
            case _ if op in _QLINEAR_UNARY:
                own.pop("channels_last", None)
                value = self._add(op.removeprefix("QLinear"), [self._real(x[0], x[1], x[2])], **own)
                return self._quantised(node, value, x[3], x[4])
            case _ if node.kind in _KEEP_VALUES and x[0] in self._unrounded and len(node.outputs) == 1:
                if op == "Cast":
                    return self._unrounded[x[0]] if node.attr("to") == TensorProto.FLOAT else None
                return self._add(op, [self._unrounded[x[0]], *node.inputs[1:]], **own)
        return None

    def _rank(self, name: str) -> int:
        return len(self._graph.types[name].shape or ())

    def _axes_after(self, node: Node) -> int:
        rank = self._rank(node.inputs[0])
        return int(rank - 1 - node.attr("axis", 1) % rank) if rank else 0

    def _float(self, name: str, axes_after: int = 0) -> str:
        """A vector gains trailing axes, so that it broadcasts along its own."""
        value = self._unrounded.get(name) or self._add("Cast", [name], to=TensorProto.FLOAT)
        if axes_after and self._graph.types[name].shape not in ((), (1,)) and self._rank(name) == 1:
            return self._add("Reshape", [value, self._constant(np.array([-1] + [1] * axes_after))])
        return value

    def _real(self, name: str, scale: str, zero: str, axes_after: int = 0) -> str:
        value = self._add("Sub", [self._float(name), self._float(zero, axes_after)]) if zero else self._float(name)
        return self._add("Mul", [value, self._float(scale, axes_after)]) if scale else value

    def _quantised(self, node: Node, value: str, scale: str, zero: str, axes_after: int = 0) -> str:
        value = self._add("Div", [value, self._float(scale, axes_after)])
        value = self._add("Add", [value, self._float(zero, axes_after)]) if zero else value
        limits = np.iinfo(self._graph.types[node.outputs[0]].element)
        return self._add("Min", [self._add("Max", [value, self._number(limits.min)]), self._number(limits.max)])

    def _biased(self, value: str, bias: str) -> str:
        return self._add("Add", [value, bias]) if bias else value

    def _number(self, value: float) -> str:
        return self._constant(np.array(value, _FLOAT))

    def _constant(self, value: Array) -> str:
        name = f"unrounded constant {len(self._constants)}"
        self._constants[name] = value
        return name

    def _add(self, op: str, inputs: Sequence[str], output: str = "", domain: str = "", **attributes: Any) -> str:
        name = f"unrounded {op} {len(self._nodes)}"
        protos = {key: helper.make_attribute(key, value) for key, value in attributes.items()}
        self._nodes.append(Node(name, op, tuple(inputs), (output or name,), protos, domain))
        return output or name
