"""The graph that every stage works on. It is immutable, and its nodes are in topological order.

Initializers and the results of `Constant` are *constants*, never nodes. A *weight* is a constant of rank 1 or
more that is not a shape parameter. A *region* is a set of nodes extracted as a graph of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from intarsia.graph.sizes import Symbol, symbols_of
from intarsia.graph.types import Array as Array
from intarsia.graph.types import DType as DType
from intarsia.graph.types import Shape as Shape
from intarsia.graph.types import ValueType as ValueType

BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
HALF_TYPES: tuple[DType, ...] = (np.dtype(np.float16), BFLOAT16)

RESHAPE_OPS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")  # they keep the elements in their order
VIEW_OPS = (*RESHAPE_OPS, "Transpose")  # they keep every element, once
RANDOM_OPS = frozenset(
    {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
)
_SHAPE_PARAMETER_OPS = frozenset(
    {"Reshape", "Expand", "Tile", "Slice", "Pad", "Resize", "Squeeze", "Unsqueeze", "Split"}
)


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def float_limits(dtype: DType) -> Any:
    """As `np.finfo`, for bfloat16 too."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


@dataclass(frozen=True, eq=False)
class Node:
    """One operation. An empty name in `inputs` or `outputs` is an omitted operand or result."""

    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    domain: str = ""
    version: int = 0  # the opset in which this op last changed meaning
    captures: tuple[str, ...] = ()  # outer tensors that its bodies read, and those that hold lengths that it uses
    assumption: str = ""  # set on a look-up that import added, which is out of range if valid inputs break this

    @property
    def kind(self) -> str:
        """The op type, qualified by its domain unless that is ONNX's own."""
        return f"{self.domain}.{self.op}" if self.domain else self.op

    @cached_property
    def reads(self) -> tuple[str, ...]:
        return tuple(name for name in self.inputs + self.captures if name)

    @cached_property
    def writes(self) -> tuple[str, ...]:
        return tuple(name for name in self.outputs if name)

    @cached_property
    def bodies(self) -> tuple[onnx.GraphProto, ...]:
        return tuple(a.g for a in self.attributes.values() if a.type == onnx.AttributeProto.GRAPH)

    @cached_property
    def random(self) -> bool:
        may_drop = self.op == "Dropout" and bool(self.operand(2))
        return (
            may_drop or self.op in RANDOM_OPS or any(inner.op_type in RANDOM_OPS for inner in nested_nodes(self.bodies))
        )

    def operand(self, position: int) -> str:
        """The operand's name, or an empty string if it is omitted."""
        return self.inputs[position] if position < len(self.inputs) else ""

    def attr(self, name: str, default: Any = None) -> Any:
        if name not in self.attributes:
            return default
        value = onnx.helper.get_attribute_value(self.attributes[name])
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def is_shape_parameter(self, position: int) -> bool:
        return position > 0 and (self.kind in _SHAPE_PARAMETER_OPS or self.kind.startswith("Reduce"))


def nested_graphs(graphs: Iterable[onnx.GraphProto]) -> list[onnx.GraphProto]:
    """These graphs and all the bodies within them."""
    found = list(graphs)
    for graph in found:
        found.extend(a.g for node in graph.node for a in node.attribute if a.type == onnx.AttributeProto.GRAPH)
    return found


def nested_nodes(graphs: Iterable[onnx.GraphProto]) -> list[onnx.NodeProto]:
    return [node for graph in nested_graphs(graphs) for node in graph.node]


@dataclass(frozen=True, eq=False)
class Graph:
    nodes: tuple[Node, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    types: Mapping[str, ValueType]  # of every input, constant and result
    constants: Mapping[str, Array]
    opsets: Mapping[str, int]

    @cached_property
    def index_of(self) -> dict[str, int]:
        """The index of each node, by its name."""
        return {node.name: index for index, node in enumerate(self.nodes)}

    @cached_property
    def producer(self) -> dict[str, int]:
        """The index of the node that writes each tensor."""
        return {name: index for index, node in enumerate(self.nodes) for name in node.writes}

    @cached_property
    def consumers(self) -> dict[str, list[int]]:
        """The indices of the nodes that read each tensor, in order. An unread tensor has no entry."""
        readers: dict[str, list[int]] = {}
        for index, node in enumerate(self.nodes):
            for name in dict.fromkeys(node.reads):
                readers.setdefault(name, []).append(index)
        return readers

    @cached_property
    def symbols(self) -> list[Symbol]:
        """Of the sizes that are known only at run time."""
        return symbols_of(n for known in self.types.values() for n in (*(known.shape or ()), *known.contents))

    @cached_property
    def computed_symbols(self) -> list[Symbol]:
        """Of the sizes that its own nodes compute."""
        return symbols_of(n for name in self.producer for n in self.types[name].lengths)

    @cached_property
    def input_symbols(self) -> list[Symbol]:
        return symbols_of(n for name in self.inputs for n in self.types[name].shape or ())

    def contents(self, name: str) -> Array:
        """A constant's elements as Python's own numbers, and as sizes where they vary."""
        value, sizes = self.constants[name], self.types[name].contents
        return np.array(sizes, object).reshape(value.shape) if sizes else value.astype(object)

    def weights(self, node: Node) -> tuple[str, ...]:
        return tuple(
            name
            for position, name in enumerate(node.inputs + node.captures)
            if name in self.constants and self.constants[name].ndim > 0 and not node.is_shape_parameter(position)
            if not self.types[name].contents
        )

    def reached_from(self, is_source: Callable[[Node], bool]) -> set[str]:
        """The tensors that depend on such nodes."""
        reached = set[str]()
        for node in self.nodes:
            if is_source(node) or not reached.isdisjoint(node.reads):
                reached.update(node.writes)
        return reached

    def is_static(self, node: Node) -> bool:
        """Whether all its shapes are known before it runs."""
        return not node.bodies and all(self.types[name].static for name in node.reads + node.writes)

    def boundary(self, indices: Iterable[int]) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """A region's inputs in order of first use, and its outputs in order of production."""
        inside = set(indices)
        nodes = [self.nodes[index] for index in sorted(inside)]
        inputs = dict.fromkeys(
            name
            for node in nodes
            for name in node.reads
            if name not in self.constants and self.producer.get(name) not in inside
        )
        outputs = (
            name
            for node in nodes
            for name in node.writes
            if name in self.outputs or not inside.issuperset(self.consumers.get(name, ()))
        )
        return tuple(inputs), tuple(outputs)

    def extract(self, indices: Iterable[int]) -> Graph:
        """A region as a graph. Its constants are in order of first use."""
        ordered = sorted(indices)
        nodes = tuple(self.nodes[index] for index in ordered)
        inputs, outputs = self.boundary(ordered)
        names = dict.fromkeys(name for node in nodes for name in node.reads + node.writes)
        constants = {name: self.constants[name] for name in names if name in self.constants}
        return Graph(nodes, inputs, outputs, {name: self.types[name] for name in names}, constants, self.opsets)

    def without_dead_nodes(self) -> Graph:
        needed = set(self.outputs)
        live = []
        for node in reversed(self.nodes):
            if needed.intersection(node.writes):
                live.append(node)
                needed.update(node.reads)
        constants = {name: value for name, value in self.constants.items() if name in needed}
        return replace(self, nodes=tuple(reversed(live)), constants=constants)


def loops_of(graph: Graph) -> list[str]:
    """The nodes that might never end."""
    return [
        node.name
        for node in graph.nodes
        if node.op == "Loop" or any(inner.op_type == "Loop" for inner in nested_nodes(node.bodies))
    ]
