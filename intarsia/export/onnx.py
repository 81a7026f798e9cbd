"""Writes a plan's graph as ONNX, with each partition as a local function that records the plan's decisions."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

import onnx
from onnx import external_data_helper, helper, numpy_helper

from intarsia.frontend.importer import specialize
from intarsia.frontend.source import source_of
from intarsia.graph.export import to_model
from intarsia.graph.ir import Graph
from intarsia.graph.protos import node_to_proto, type_to_proto
from intarsia.graph.quantised import with_own_dequantisers
from intarsia.graph.types import ValueType
from intarsia.layout.annotations import LAYOUT_MODE, set_metadata, write_layouts
from intarsia.layout.device_specs import write_specs
from intarsia.layout.modes import LayoutMode
from intarsia.layout.notations.dtensor import DTensorMesh
from intarsia.layout.sharding import Sharding
from intarsia.runtime.manifest import Manifest, PartitionRecord, Variant
from intarsia.runtime.sharded.moves import padded_axes
from intarsia.runtime.sharded.program import ShardedProgram

DOMAIN = "intarsia"
EXPORT_VERSION = 1
_IR_WITH_NODE_METADATA = 10
_MOST_INLINE_BYTES = 1 << 30
_MOST_PARAMETER_BYTES = 1024  # shape inference must be able to read these


def export_onnx(plan: Manifest, path: Path) -> None:
    """The graph is the one that was tuned: its shapes are fixed and its constants folded. Its types are the model's."""
    variant = plan.variants[0]
    graph = _tuned_graph(plan, variant)
    copied = with_own_dequantisers(graph)
    if copied.index_of.keys() <= {name for partition in variant.partitions for name in partition.nodes}:
        graph = copied
    model, _ = to_model(replace(graph, nodes=(), constants={}))
    made = set(graph.inputs)
    for number, partition in enumerate(variant.partitions):
        # The casts that a change of precision added are no part of the model.
        region = graph.extract(graph.index_of[name] for name in partition.nodes if name in graph.index_of)
        if not region.nodes or not made.issuperset(region.inputs):
            continue
        made.update(region.producer)
        function = _function(f"partition_{number}", region, partition, list(model.opset_import))
        call = helper.make_node(function.name, function.input, function.output, function.name, domain=DOMAIN)
        call.metadata_props.extend(function.metadata_props)
        model.functions.append(function)
        model.graph.node.append(call)
        # Custom and dynamic ops may leave inference unable to type what crosses a boundary.
        inner = (name for name in region.outputs if name not in graph.outputs)
        model.graph.value_info.extend(helper.make_value_info(name, type_to_proto(graph.types[name])) for name in inner)
    # What follows a computed length stays as the model has it, with the shape arithmetic that the plan folded.
    model.graph.node.extend(node_to_proto(node) for node in graph.nodes if made.isdisjoint(node.writes))
    stored = {**graph.constants, **{name: plan.constants[name] for name in plan.optional}}
    for name, value in stored.items():
        model.graph.initializer.append(numpy_helper.from_array(value, name))
    model.opset_import.append(helper.make_opsetid(DOMAIN, EXPORT_VERSION))
    model.ir_version = max(model.ir_version, _IR_WITH_NODE_METADATA)
    model.producer_name = "intarsia"
    model.metadata_props.add(key=f"{DOMAIN}.precision", value=plan.target.precision)
    for end in (*model.graph.input, *model.graph.output):
        if end.name in plan.orders:
            set_metadata(end, LAYOUT_MODE, str(LayoutMode.of(plan.orders[end.name])))
    if isinstance(variant.program, ShardedProgram):
        _write_placements(model, graph, variant.program)
    if sum(value.nbytes for value in stored.values()) > _MOST_INLINE_BYTES:
        weights = path.with_name(f"{path.name}.data")
        weights.unlink(missing_ok=True)  # onnx would append to it
        for tensor in model.graph.initializer:
            if tensor.HasField("raw_data") and stored[tensor.name].nbytes > _MOST_PARAMETER_BYTES:
                external_data_helper.set_external_data(tensor, weights.name)
    onnx.save(model, path, "protobuf")


def _write_placements(model: onnx.ModelProto, graph: Graph, program: ShardedProgram) -> None:
    """The metadata has all that the notations leave out: partial sums, uneven splits, and inner tensors."""
    placements = {name: each for name, each in program.parsed_placements.items() if name in graph.types}
    model.metadata_props.add(key=f"{DOMAIN}.mesh", value=program.mesh)
    listed = {name: program.placements[name] for name in placements}
    model.metadata_props.add(key=f"{DOMAIN}.placements", value=json.dumps(listed))
    shapes = {name: known.dims if (known := graph.types[name]).static else () for name in placements}
    write_specs(
        model, program.grid, {n: p for n, p in placements.items() if not padded_axes(shapes[n], p, program.grid)}
    )
    if program.dtensor_mesh:
        shardings = {
            name: Sharding.of(placement, program.grid, len(shape))
            for name, placement in placements.items()
            if (shape := graph.types[name].shape) is not None
        }
        write_layouts(model.graph, DTensorMesh.parse(program.dtensor_mesh), shardings)


def _tuned_graph(plan: Manifest, variant: Variant) -> Graph:
    model = onnx.ModelProto.FromString(plan.model)
    constants = {
        tensor.name: plan.constants[tensor.name] if tensor.external_data else numpy_helper.to_array(tensor)
        for tensor in model.graph.initializer
    }
    source = source_of(model, constants).graph
    shapes = zip(source.inputs, variant.guard.shapes, strict=True)
    tuned = {name: replace(source.types[name], shape=shape) for name, shape in shapes}
    named = {name for partition in variant.partitions for name in partition.nodes}
    graph = specialize(replace(source, types={**source.types, **tuned}), whole=named)
    # A band is exported at the sizes at which it was timed, for which its constants were folded.
    fixed = {name: ValueType(known.dtype, known.dims) for name, known in graph.types.items() if known.static}
    return replace(graph, types={**graph.types, **fixed})


def _function(
    name: str, region: Graph, partition: PartitionRecord, opsets: list[onnx.OperatorSetIdProto]
) -> onnx.FunctionProto:
    nodes = [node_to_proto(node) for node in region.nodes]
    function = helper.make_function(DOMAIN, name, [*region.inputs, *region.constants], region.outputs, nodes, opsets)
    facts = {"backend": partition.backend, "rule_name": partition.rule_name, "layouts": json.dumps(partition.layouts)}
    for key, value in facts.items():
        function.metadata_props.add(key=f"{DOMAIN}.{key}", value=value)
    return function
