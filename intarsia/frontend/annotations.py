"""Gathers a model's annotations, in whatever notations it has them, into constraints on the search."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from intarsia.errors import BadInputError
from intarsia.frontend.files import read_model
from intarsia.graph.ir import nested_nodes
from intarsia.layout import annotations as keys
from intarsia.layout.annotations import Annotations, label, located, metadata, node_mesh, wrapper_layout
from intarsia.layout.constraints import LayoutConstraints, PlacementPin
from intarsia.layout.device_specs import read_specs
from intarsia.layout.mesh import Mesh
from intarsia.layout.modes import LayoutMode
from intarsia.layout.notations.context import NotationContext
from intarsia.layout.notations.dtensor import DTensorLayout, DTensorMesh
from intarsia.layout.notations.hlo import HloSharding
from intarsia.layout.notations.onnx_spec import OnnxSpec
from intarsia.layout.notations.sdy import SdySharding
from intarsia.layout.placement import REPLICATED, Entry, Placement, Split
from intarsia.layout.sharding import MeshAxis, Sharding
from intarsia.layout.syntax import InexpressibleError

_PLAN = "a plan"
_NODE_KEYS = {keys.LAYOUT, keys.MESH, keys.WRAPPER, keys.CLUSTER, keys.SDY_SHARDING, keys.HLO_SHARDING}
_MOST_PARAMETERS = 128  # elements of a constant that shape inference may need to read

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class _Note:
    tensor: str
    where: str
    value: DTensorLayout | SdySharding | HloSharding | OnnxSpec

    @property
    def mesh(self) -> Mesh | None:
        match self.value:
            case DTensorLayout(mesh=named):
                return named.mesh
            case SdySharding(mesh=declared):
                return declared.mesh if declared else None
            case HloSharding(named=Sharding(mesh=mesh)):
                return mesh
        return None

    @property
    def device_count(self) -> int:
        """Of a notation with no mesh; 1 if it does not say."""
        if isinstance(self.value, OnnxSpec):
            return sum(map(len, self.value.groups)) or 1
        return len(self.value.tiling.devices) if isinstance(self.value, HloSharding) and self.value.tiling else 1

    def pin(self, mesh: Mesh, shapes: Shapes) -> PlacementPin | None:
        with located(self.where):
            context = NotationContext(shapes.get(self.tensor), mesh)
            self.value.check(context)
            if context.shape is None and isinstance(self.value, OnnxSpec | HloSharding) and not self.mesh:
                raise BadInputError("the tensor's rank cannot be inferred; declare its shape in value_info")
            return _pin(self.value.sharding(context), mesh)


def read_constraints(path: Path, mesh: Mesh | None = None) -> LayoutConstraints:
    """Of an ONNX or StableHLO file. `mesh` is the job's; without one, the model's own is used."""
    return gather_constraints(read_model(path), mesh)


def gather_constraints(model: onnx.ModelProto, mesh: Mesh | None = None) -> LayoutConstraints:
    graph = model.graph
    _refuse_hidden_annotations(model)
    annotations, modes = Annotations(graph), _modes(graph)
    notes = [*_notes(graph, annotations), *(_Note(s.tensor, where, s) for where, s in read_specs(model, mesh))]
    defaults = [(value.name, annotations.default_layout(index)) for index, value in enumerate(graph.output)]
    shapes = _shapes(model) if notes or any(layout for _, layout in defaults) else {}
    node_meshes = list(_node_meshes(graph, annotations))
    named = [*((where, own.mesh) for where, own in node_meshes), *((note.where, note.mesh) for note in notes)]
    mesh = _one_mesh(mesh, named) or _fitting_mesh(notes, shapes)
    if mesh is None:
        return LayoutConstraints(modes=modes)
    hints = {
        name: hint for name, layout in defaults if (hint := _hint(layout, NotationContext(shapes.get(name), mesh)))
    }
    layouts = [note.value for note in notes] + [layout for _, layout in defaults]
    spelt = [*(each.mesh for each in layouts if isinstance(each, DTensorLayout)), *(own for _, own in node_meshes)]
    dtensor_mesh = next((str(each) for each in spelt if each.grid == mesh), "")
    return LayoutConstraints(mesh, _pins(notes, mesh, shapes), hints, modes, dtensor_mesh)


def _refuse_hidden_annotations(model: onnx.ModelProto) -> None:
    bodies = [attribute.g for node in model.graph.node for attribute in node.attribute if attribute.HasField("g")]
    for node in (*nested_nodes(bodies), *(node for function in model.functions for node in function.node)):
        if node.device_configurations or any(entry.key in _NODE_KEYS for entry in node.metadata_props):
            raise BadInputError(
                f"{label(node)} has a layout or a mesh, but is inside a local function or a control-flow body; "
                "inline it, or annotate the node that holds it"
            )


def _modes(graph: onnx.GraphProto) -> dict[str, LayoutMode]:
    modes = {}
    for value in (*graph.input, *graph.output):
        if (text := metadata(value, keys.LAYOUT_MODE)) is not None:
            with located(f"{keys.LAYOUT_MODE} of {value.name!r}"):
                if not value.type.HasField("tensor_type"):
                    raise BadInputError("only a tensor has a memory order; remove it")
                modes[value.name] = LayoutMode.parse(text)
                if value.type.tensor_type.HasField("shape"):
                    modes[value.name].check(len(value.type.tensor_type.shape.dim))
    return modes


def _notes(graph: onnx.GraphProto, annotations: Annotations) -> Iterator[_Note]:
    layouts: list[tuple[str, str, DTensorLayout | None]] = []
    for name in annotations.arguments:
        layouts.append((name, f"{keys.ARGUMENT_LAYOUT} of {name!r}", annotations.operand_layout(name)))
    for node in graph.node:
        own = [wrapped] if (wrapped := wrapper_layout(node)) else annotations.layouts(node)
        layouts += [(name, f"the layout of {label(node)}", each) for name, each in zip(node.output, own, strict=False)]
        yield from _xla_notes(node, list(node.output), label(node))
    yield from (_Note(name, where, layout) for name, where, layout in layouts if layout and layout.kind != "empty")
    for value in (*annotations.arguments.values(), *graph.output):
        yield from _xla_notes(value, [value.name], repr(value.name))


def _xla_notes(proto: Any, tensors: list[str], owner: str) -> Iterator[_Note]:
    for key, notation in ((keys.SDY_SHARDING, SdySharding), (keys.HLO_SHARDING, HloSharding)):
        if (text := metadata(proto, key)) is not None:
            with located(where := f"{key} of {owner}"):
                if len(tensors) != 1:
                    raise BadInputError("it describes one tensor; put it on an Identity node after each result")
                value = notation.parse(text)
            yield _Note(tensors[0], where, value)


def _node_meshes(graph: onnx.GraphProto, annotations: Annotations) -> Iterator[tuple[str, DTensorMesh]]:
    for node in graph.node:
        own = node_mesh(node)
        if own is None and metadata(node, keys.CLUSTER) is not None:
            own = annotations.enclosing_mesh(node)
        if own and own != DTensorMesh():
            yield f"the mesh of {label(node)}", own


def _one_mesh(given: Mesh | None, named: list[tuple[str, Mesh | None]]) -> Mesh | None:
    """Annotations that name only one device do not make a job sharded."""
    first, chosen = "the job", given
    for where, mesh in named:
        if chosen is None and mesh and mesh.size > 1:
            first, chosen = where, mesh
    for where, mesh in named:
        if chosen and mesh and mesh != chosen and chosen.size * mesh.size > 1:
            raise BadInputError(
                f"{where} is on {f'the mesh {mesh}' if mesh.rank else 'one device'}, but {first} is on the mesh "
                f"{chosen}; a plan has one mesh, so make them agree"
            )
    return chosen


def _fitting_mesh(notes: list[_Note], shapes: Shapes) -> Mesh | None:
    """For notations with no mesh: the one with the fewest axes, up to three, that can give all their tiles."""
    for note in notes:
        with located(note.where):
            note.value.check(NotationContext(shapes.get(note.tensor)))
            if isinstance(note.value, SdySharding) and note.value.axes.used and not note.mesh:
                raise BadInputError(f"the mesh {note.value.symbol} is not known; write it inline, or pass --mesh")
    count = max((note.device_count for note in notes), default=1)
    if count == 1:
        return None
    sizes = [size for size in range(2, count) if count % size == 0]
    pairs = [(size, count // size) for size in sizes]
    triples = [
        (major, size, rest // size) for major, rest in pairs for size in sizes if size < rest and not rest % size
    ]
    refusal = None
    for shape in [(count,), *pairs, *triples]:
        try:
            _pins(notes, Mesh.of(shape), shapes)
            return Mesh.of(shape)
        except BadInputError as error:
            refusal = refusal or error
    raise BadInputError(f"no mesh was found for the model's shardings, so pass one with --mesh. On one axis, {refusal}")


def _pins(notes: list[_Note], mesh: Mesh, shapes: Shapes) -> dict[str, PlacementPin]:
    pins: dict[str, PlacementPin] = {}
    for note in notes:
        if pin := note.pin(mesh, shapes):
            earlier = pins.get(note.tensor, pin)
            pins[note.tensor] = PlacementPin(tuple(map(frozenset.intersection, earlier.choices, pin.choices)))
            if not all(pins[note.tensor].choices):
                raise BadInputError(
                    f"{note.where} places {note.tensor!r} as {pin}, but another annotation says {earlier}; "
                    "make them agree, or put an Identity node between them"
                )
    return pins


def _pin(sharding: Sharding, mesh: Mesh) -> PlacementPin | None:
    axes = sharding.axes
    if mesh.size == 1 or (axes.dims and not axes.used and all(dim.open for dim in axes.dims)):
        return None
    if sharding.mesh != mesh:
        raise InexpressibleError(_PLAN, "a tensor on one device of a larger mesh", "replicate it")

    def choices(position: int, entry: Entry) -> frozenset[Entry]:
        if entry != REPLICATED or mesh.names[position] in (axis.name for axis in axes.replicated):
            return frozenset({entry})
        earlier = set(map(MeshAxis, mesh.names[:position]))  # an axis that is added is the most minor
        splits = (Split(at) for at, dim in enumerate(axes.dims) if dim.open and earlier.issuperset(dim.axes))
        return frozenset({entry, *splits})

    return PlacementPin(
        tuple(choices(position, entry) for position, entry in enumerate(sharding.closed_placement(_PLAN)))
    )


def _hint(layout: DTensorLayout | None, context: NotationContext) -> Placement | None:
    """A hint that does not suit the mesh or the tensor binds nothing, so it is dropped."""
    with contextlib.suppress(BadInputError):
        if layout and layout.kind == "static":
            layout.check(context)
            return layout.sharding(context).closed_placement(_PLAN)
    return None


def _shapes(model: onnx.ModelProto) -> Shapes:
    """An axis of unknown size counts as 0, which any number of shards divides."""
    source = model.graph
    small = [each for each in source.initializer if math.prod(each.dims) <= _MOST_PARAMETERS and not each.external_data]
    declared = {value.name for value in source.input} | {tensor.name for tensor in small}
    weights = [
        onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
        for tensor in source.initializer
        if tensor.name not in declared
    ]
    light = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    light.graph.CopyFrom(
        onnx.helper.make_graph(
            source.node, "", [*source.input, *weights], source.output, small, None, source.value_info
        )
    )
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        light = onnx.shape_inference.infer_shapes(light, data_prop=True)  # import reports a faulty node better
    types = {
        each.name: each.type.tensor_type for each in (*light.graph.value_info, *light.graph.output, *light.graph.input)
    }
    known = {
        name: tuple(max(dim.dim_value, 0) for dim in t.shape.dim) for name, t in types.items() if t.HasField("shape")
    }
    return {tensor.name: tuple(tensor.dims) for tensor in small} | known
