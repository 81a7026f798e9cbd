"""Writes nodes at shard shapes as an ordinary model, which the ordinary stages of a job can then measure and tune."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import onnx

from intarsia.frontend.files import write_arrays
from intarsia.graph.export import to_model
from intarsia.graph.ir import Array, Graph, Node, ValueType, nested_graphs
from intarsia.graph.mapped import as_bytes
from intarsia.layout.mesh import Mesh
from intarsia.layout.placement import Placement, placement_text, replicated
from intarsia.runtime.sharded.moves import shard_type
from intarsia.runtime.sharded.shards import shard
from intarsia.sharding.strategies import Strategy
from intarsia.tuning.contract import JobFiles

Placed = tuple[str, Placement]  # a tensor of the whole graph, in one placement
_ALIGNMENT = 64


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

    def save(self, files: JobFiles, value_of: Callable[[str], Array]) -> None:
        """`value_of` gives a whole tensor of the sample's run. The model is written last, and marks the rest done."""
        assert files.inputs is not None
        files.scratch.mkdir(parents=True, exist_ok=True)
        write_arrays(files.inputs, {name: self._shard(value_of(t), p) for name, (t, p) in self.inputs.items()})
        _save_model(self.graph(), files.model)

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


def _save_model(graph: Graph, path: Path) -> None:
    model, external = to_model(graph)
    weights = path.with_suffix(".weights")
    with weights.open("wb") as file:
        for tensor in model.graph.initializer:
            if tensor.name in external:
                offset = file.seek(-file.tell() % _ALIGNMENT, 1)
                length = file.write(as_bytes(graph.constants[tensor.name]).data)
                del tensor.external_data[:]
                for key, value in {"location": weights.name, "offset": offset, "length": length}.items():
                    tensor.external_data.add(key=key, value=str(value))
    unfinished = path.with_suffix(".partial")
    unfinished.write_bytes(model.SerializeToString())
    unfinished.replace(path)
