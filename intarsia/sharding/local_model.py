"""Nodes at shard shapes, as an ordinary model that an ordinary tuner can measure and tune."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import onnx

from intarsia.frontend.model import Model
from intarsia.graph.ir import Array, Graph, Node, ValueType, nested_graphs
from intarsia.graph.mapped import spill
from intarsia.layout.mesh import Mesh
from intarsia.layout.placement import Placement, placement_text, replicated
from intarsia.runtime.sharded.moves import shard_type
from intarsia.runtime.sharded.shards import shard
from intarsia.sharding.strategies import Strategy

Placed = tuple[str, Placement]  # a tensor of the whole graph, in one placement


class LocalModel:
    """It holds the shards of the mesh's first device."""

    def __init__(self, whole: Graph, mesh: Mesh) -> None:
        self._whole, self._mesh = whole, mesh
        self.nodes: list[Node] = []
        self.inputs: dict[str, Placed] = {}
        self.outputs: list[str] = []
        self.weights: dict[str, Placed] = {}
        self._types: dict[str, ValueType] = {}
        self.parameters: dict[str, Array] = {}

    def input(self, name: str, placed: Placed) -> str:
        self.inputs[name], self._types[name] = placed, shard_type(self._whole.types[placed[0]], placed[1], self._mesh)
        return name

    def weight(self, placed: Placed, name: str = "") -> str:
        tensor, placement = placed
        name = name or (tensor if placement == replicated(self._mesh) else f"{tensor} ({placement_text(placement)})")
        self.weights[name], self._types[name] = placed, shard_type(self._whole.types[tensor], placement, self._mesh)
        return name

    def add(self, node: Node, strategy: Strategy, operand: Callable[[Placed], str], suffix: str = "") -> Node:
        """`operand` names what the node reads, other than its scalars and shape parameters."""
        whole, (local,) = self._whole, strategy.local.nodes
        placements, reads = iter(strategy.operands), []
        for position, name in enumerate(node.inputs + node.captures):
            placed = name, next(placements) if name else ()
            if name in whole.constants and (node.is_shape_parameter(position) or not whole.constants[name].ndim):
                value = strategy.local.constants[local.inputs[position]] if not node.bodies else whole.constants[name]
                name = name if node.bodies else f"{node.name}{suffix} (operand {position})"
                self.parameters[name], self._types[name] = value, ValueType.of(value)
                reads.append(name)
            else:
                reads.append(name and operand(placed))
        outputs = tuple(name and name + suffix for name in node.outputs)
        for name, result in zip(outputs, (node if node.bodies else local).outputs, strict=True):
            if name:
                self._types[name] = (whole if node.bodies else strategy.local).types[result]
        inputs, captures = tuple(reads[: len(node.inputs)]), tuple(reads[len(node.inputs) :])
        attributes = (
            _rewired(node, dict(zip(node.captures, captures, strict=True))) if node.bodies else local.attributes
        )
        changes = {"inputs": inputs, "outputs": outputs, "captures": captures, "attributes": attributes}
        self.nodes.append(replace(node, name=node.name + suffix, **changes))  # type: ignore[arg-type]
        return self.nodes[-1]

    def graph(self) -> Graph:
        constants = {name: self._shard(self._whole.constants[t], p) for name, (t, p) in self.weights.items()}
        return Graph(
            tuple(self.nodes),
            tuple(self.inputs),
            tuple(self.outputs),
            self._types,
            {**constants, **self.parameters},
            self._whole.opsets,
        )

    def model(self, value_of: Callable[[str], Array]) -> Model:
        """`value_of` gives a whole tensor of the sample's run."""
        graph = self.graph()
        samples = {name: self._shard(value_of(tensor), placement) for name, (tensor, placement) in self.inputs.items()}
        return Model.of(replace(graph, constants=spill(graph.constants)), samples)

    def _shard(self, value: Array, placement: Placement) -> Array:
        return shard(value, placement, self._mesh, self._mesh.device_ids[0])


def _rewired(node: Node, names: Mapping[str, str]) -> dict[str, onnx.AttributeProto]:
    """Its attributes, with bodies that read the outer tensors under their new names."""
    attributes = {name: onnx.AttributeProto.FromString(a.SerializeToString()) for name, a in node.attributes.items()}
    for body in nested_graphs(attribute.g for attribute in attributes.values() if attribute.HasField("g")):
        for inner in body.node:
            inner.input[:] = [names.get(name, name) for name in inner.input]
        for output in body.output:
            output.name = names.get(output.name, output.name)
    return attributes
