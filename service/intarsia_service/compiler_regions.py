"""For a compiler that has kernels of its own: its candidates with their cost keys, and each as a small model.

Nothing here runs the graph, so it may lack weights. As written, it may hold any op whose results have declared shapes.
Folded, it is the graph that a job sees.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
from onnx import helper

from intarsia.api.compilers import ListedCandidate
from intarsia.api.costs import CompilerTarget
from intarsia.devices.device import Precision, Target
from intarsia.errors import BadInputError
from intarsia.frontend.files import external_range, internalize, read_model
from intarsia.frontend.sizing import bind_dims
from intarsia.frontend.weightless import ReadRange, write_without_weights
from intarsia.graph.as_written import graph_as_written
from intarsia.graph.export import to_model
from intarsia.graph.ir import Graph, nested_nodes
from intarsia.graph.protos import node_to_proto, report_names, type_to_proto
from intarsia.graph.sizes import typical
from intarsia.graph.structure import digest, region_digest, structure_digest
from intarsia.layout.images import ImageTensors
from intarsia.layout.order import Layouts
from intarsia.measure.features import features_of
from intarsia.measure.keys import REPORTED, cost_key
from intarsia.measure.work import shapes_of
from intarsia.rules import Spec, enumerate_candidates, members, node_names
from intarsia.rules.names import unknown_name


def read_parameters(model: onnx.ModelProto, read: ReadRange) -> None:
    """Bring the external scalars and shape parameters into the model: their values are part of a key."""
    graph = graph_as_written(model)
    needed = {name for node in graph.nodes for name in node.reads if name not in graph.weights(node)}
    tensors = {tensor.name: tensor for tensor in model.graph.initializer}
    tensors |= {node.output[0]: a.t for node in model.graph.node if node.op_type == "Constant" for a in node.attribute}
    for name in needed & graph.constants.keys() & tensors.keys():
        if found := external_range(tensors[name]):
            content = read(found.location, found.offset, graph.constants[name].nbytes)
            if content is None:
                raise BadInputError(
                    f"the value of {name!r} is part of a cost key, but lies in the omitted file {found.location!r}; "
                    "upload that file, or save small tensors inside the model"
                )
            internalize(tensors[name], content)


def _sized_graph(model: onnx.ModelProto, dims: Mapping[str, int]) -> Graph:
    """The graph as written, with a size in place of every symbol that its inputs have."""
    bound, sizes = bind_dims(graph_as_written(model), dims)
    for value in (*model.graph.value_info, *model.graph.output):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param in sizes:
                axis.dim_value = typical(sizes[axis.dim_param])
    for value in model.graph.input:
        if value.name in bound.inputs:
            value.type.CopyFrom(type_to_proto(bound.types[value.name]))
    return graph_as_written(model)


def compiler_graph(
    model: onnx.ModelProto, dims: Mapping[str, int], folded: bool, read: ReadRange, folder: Path
) -> Graph:
    """The model is changed. `folder` is for temporary files."""
    if not folded:
        read_parameters(model, read)
        return _sized_graph(model, dims)
    from intarsia.frontend.importer import import_model  # it loads ONNX Runtime, which nothing else here needs

    return import_model(write_without_weights(model, read, folder), dims)


@dataclass(frozen=True)
class Region:
    """Some nodes, with what their cost is keyed by."""

    graph: Graph
    structure: str
    offered: Sequence[Layouts]  # each choice that it may have been measured at
    prefix: str  # of the backend's name in its keys
    whole: str = ""  # the graph's structure, if this is all of it, and so may have been timed as a baseline

    @property
    def ops(self) -> str:
        return "+".join(node.op for node in self.graph.nodes)

    def keys(self, backend: str, version: str, target: Target) -> list[str]:
        orders = ([layouts.get(name) for name in self.graph.inputs + self.graph.outputs] for layouts in self.offered)
        keys = [cost_key(self.structure, each, self.prefix + backend, version, target) for each in orders]
        return [*keys, cost_key(self.whole, (), backend, version, target, whole=True)] if self.whole else keys


class CompilerView:
    """The graph whose regions a compiler reports on."""

    def __init__(self, graph_id: str, model: onnx.ModelProto, graph: Graph, folded: bool) -> None:
        self.model, self.graph = model, graph
        self._functions = {(each.domain, each.name): each.SerializeToString().hex() for each in model.functions}
        # As written, the structure is blind to the constants that lost shapes may be computed from.
        self._whole = structure_digest(graph) if folded else digest([graph_id, structure_digest(graph)])

    def region(self, nodes: Sequence[int]) -> Region:
        region = self.graph.extract(nodes)
        structure = region_digest(region, self._whole, nodes)
        if any((inner.domain, inner.op_type) in self._functions for inner in _all_nodes(region)):
            shapes = [value.tolist() for value in region.constants.values() if value.dtype.name == "int64"]
            structure = digest([structure, list(self._functions.values()), shapes])
        return Region(region, structure, [{}], REPORTED)

    def regions(self, partitions: Sequence[Sequence[str]]) -> list[Region | str]:
        return _regions(self.model, self.graph, partitions, self.region)


def imported_regions(
    model: Path, dims: Mapping[str, int], precision: Precision, partitions: Sequence[Sequence[str]], device: str
) -> list[Region | str]:
    """As a job sees them, with constants folded."""
    from intarsia.frontend.importer import import_model
    from intarsia.frontend.precision import with_precision

    graph = with_precision(import_model(model, dims), precision, device)
    images, whole = ImageTensors(graph), structure_digest(graph)

    def keyed(indices: list[int]) -> Region:
        part = graph.extract(indices)
        region = Region(part, region_digest(part, whole, indices), images.offers(part), "")
        return replace(region, whole=whole) if len(part.nodes) == len(graph.nodes) else region

    return _regions(read_model(model), graph, partitions, keyed)


def _regions(
    source: onnx.ModelProto, graph: Graph, partitions: Sequence[Sequence[str]], region: Callable[[list[int]], Region]
) -> list[Region | str]:
    """Each partition's region, or why it has none: a compiler cannot know which of its nodes we drop."""
    dropped = set(report_names(source.graph.node)).difference(graph.index_of)
    return [
        f"node {min(lacking)!r} is constant, unused or inlined, so no partition has it"
        if (lacking := dropped.intersection(nodes))
        else region(_indices(graph, nodes))
        for nodes in partitions
    ]


def list_candidates(view: CompilerView, spec: Spec, declared: CompilerTarget) -> list[ListedCandidate]:
    if spec.device not in (None, declared.device.kind):
        raise BadInputError(f"device: the spec {spec.name!r} is for {spec.device}; declare a device of that kind")
    target = Target(device=declared.device, threads=declared.threads, precision=declared.precision)
    listed = []
    for number, candidate in enumerate(enumerate_candidates(view.graph, spec)):
        region = view.region(members(candidate.nodes))
        (key,) = region.keys(spec.backend_name, declared.backend_version, target)
        listed.append(
            ListedCandidate(
                id=f"{spec.name}:{number}",
                spec=spec.name,
                rule_name=candidate.rule_name,
                nodes=node_names(view.graph, candidate.nodes),
                ops=region.ops,
                shapes=shapes_of(region.graph),
                inputs=list(region.graph.inputs),
                outputs=list(region.graph.outputs),
                features=features_of(region.graph, {}),
                cost_key=key,
                refused=candidate.refused,
            )
        )
    return listed


def _indices(graph: Graph, nodes: Sequence[str]) -> list[int]:
    for name in nodes:
        if name not in graph.index_of:
            raise BadInputError(f"nodes: {unknown_name('node', name, graph.index_of)}")
    return sorted({graph.index_of[name] for name in nodes})


def _all_nodes(region: Graph) -> list[onnx.NodeProto]:
    return nested_nodes([onnx.GraphProto(node=map(node_to_proto, region.nodes))])


def region_model(view: CompilerView, nodes: Sequence[str]) -> onnx.ModelProto:
    """Weights become inputs, which keeps the model small. Its metadata says which inputs they are."""
    source, graph = view.model, view.graph
    region = graph.extract(_indices(graph, nodes))
    weights = tuple(dict.fromkeys(name for node in region.nodes for name in region.weights(node)))
    parameters = {name: value for name, value in region.constants.items() if name not in weights}
    model, _ = to_model(replace(region, inputs=region.inputs + weights, constants=parameters))
    inner = [name for name in region.producer if name not in region.outputs and region.types[name].dtype is not None]
    model.graph.value_info.extend(helper.make_value_info(name, type_to_proto(region.types[name])) for name in inner)
    model.functions.extend(source.functions)
    model.ir_version = max(model.ir_version, source.ir_version)
    model.metadata_props.add(key="intarsia.weights", value=json.dumps(weights))
    return model
