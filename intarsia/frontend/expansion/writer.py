"""Writes the nodes that replace one node, in the spelling of the model's own opset."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import helper

from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Array, DType, Graph, Node, ValueType
from intarsia.graph.protos import node_from_proto
from intarsia.graph.sizes import Extent, Extents, lowest, symbols_of, typical

_OLDEST_OPSET = 11  # the first with Range, and with negative axes


class NodeWriter:
    """`single` holds only the node to replace. `shared` has the tensors that earlier replacements made, by recipe, so
    that the layers of a model use one mask.
    """

    def __init__(self, single: Graph, shared: Mapping[object, str]) -> None:
        (self.node,) = single.nodes
        self.single, self.opset = single, single.opsets.get("", 0)
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}
        self.types: dict[str, ValueType] = {}
        self.shared = dict(shared)

    def understands(self, operands: Collection[int], attributes: str = "", **required: Any) -> None:
        """Refuses a node that has any other operand or attribute, or whose sizes are unknown or may be 0."""
        node = self.node
        self.require(self.opset >= _OLDEST_OPSET and all(self.single.types[name].static for name in node.reads))
        self.require(all(position in operands for position, name in enumerate(node.inputs) if name))
        self.require(node.attributes.keys() <= {*attributes.split(), *required})
        self.require(all(node.attr(name, value) == value for name, value in required.items()))
        self.require(0 not in map(lowest, self.shape(0)))

    def require(self, holds: object) -> None:
        if not holds:
            raise UnsupportedError(f"this form of {self.node.kind} is not expanded")

    def shape(self, position: int, *ranks: int) -> Extents:
        """Of an operand, which must have one of the ranks if any are given."""
        self.require(name := self.node.operand(position))
        shape = self.single.types[name].extents
        self.require(not ranks or len(shape) in ranks)
        return shape

    def dtype(self, position: int = 0) -> DType:
        return self.single.types[self.node.inputs[position]].element

    def operands(self, count: int) -> list[str]:
        return [self.node.operand(position) for position in range(count)]

    def fresh(self, label: str) -> str:
        return f"{self.node.name}/{label}#{len(self.nodes) + len(self.constants)}"

    def append(self, node: Node) -> None:
        self.nodes.append(node)
        self.types |= dict.fromkeys(node.writes, ValueType(None, None))

    def op(
        self, op: str, *operands: str, label: Any = "", assumption: Any = "", fresh: Any = False, **attributes: Any
    ) -> str:
        recipe = (op, operands, repr(attributes))
        if fresh or recipe not in self.shared:
            name = self.shared[recipe] = self.fresh(label or op)
            proto = helper.make_node(op, operands, [name], **attributes)
            self.append(replace(node_from_proto(proto, name, self.single.opsets), assumption=assumption))
        return self.shared[recipe]

    def add_constant(self, name: str, value: Array, contents: Extents = ()) -> None:
        self.constants[name], self.types[name] = value, replace(ValueType.of(value), contents=contents)

    def constant(self, value: Any, dtype: DType | type = np.int64) -> str:
        """A number or a short list, which may hold run-time sizes."""
        items = np.array(value, object)
        recipe = (repr(value), np.dtype(dtype))
        if recipe not in self.shared:
            name = self.shared[recipe] = self.fresh("constant")
            contents = tuple(items.flat) if symbols_of(items.flat) else ()
            numbers = np.reshape(list(map(typical, contents)), items.shape) if contents else value
            self.add_constant(name, np.array(numbers, dtype), contents)
        return self.shared[recipe]

    def number(self, value: float) -> str:
        """Of the first operand's type."""
        return self.constant(value, self.dtype())

    def cast(self, x: str, dtype: DType | type = np.int64) -> str:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, x: str, *shape: Extent) -> str:
        return self.op("Reshape", x, self.constant(list(shape)))

    def slice(self, x: str, axis: int, start: Extent, stop: Extent, step: int = 1) -> str:
        return self.op("Slice", x, *(self.constant([n]) for n in (start, stop, axis, step)))

    def count(self, start: Extent, stop: Extent) -> str:
        return self.op("Range", *map(self.constant, (start, stop, 1)))

    def reduce_last(self, op: str, x: str) -> str:
        axes_are_operand = self.opset >= (13 if op == "ReduceSum" else 18)
        return self.op(op, x, self.constant([-1])) if axes_are_operand else self.op(op, x, axes=[-1])

    def plus(self, x: str, addend: str) -> str:
        """Either may be omitted."""
        return self.op("Add", x, addend) if x and addend else x or addend

    def finish(self, results: Sequence[str], needed: Collection[str]) -> None:
        """Give the results the names of the node's own. An empty one was not computed."""
        names: dict[str, str] = {}
        captured = {name for node in self.nodes for name in node.captures}
        written = {name for node in self.nodes for name in node.writes} - captured
        for position, output in enumerate(self.node.outputs):
            result = results[position] if position < len(results) else ""
            self.require(result or output not in needed)
            if output and result:
                if result not in written or result in names:
                    copy = self.fresh("Identity")
                    self.append(
                        node_from_proto(helper.make_node("Identity", [result], [copy]), copy, self.single.opsets)
                    )
                    result = copy
                names[result] = output

        def renamed(tensors: Sequence[str]) -> tuple[str, ...]:
            return tuple(names.get(name, name) for name in tensors)

        self.nodes = [replace(node, inputs=renamed(node.inputs), outputs=renamed(node.outputs)) for node in self.nodes]
        self.types = {name: known for name, known in self.types.items() if name not in names}
        self.shared = {recipe: names.get(name, name) for recipe, name in self.shared.items()}


Expansion = Callable[[NodeWriter], Sequence[str]]
