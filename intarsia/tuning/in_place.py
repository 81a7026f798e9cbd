"""Writes Concat in place: its operands are made, and read, where they lie in its result, so that nothing is copied.

Generated kernels can address such a window, and the GPU libraries can convolve into one. An operand that anything
else touches is still copied.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from onnx.helper import make_attribute

from intarsia.backends.cuda.convolution import library_takes
from intarsia.graph.ir import Graph, Node, Shape, ValueType
from intarsia.graph.sizes import Size, highest
from intarsia.kernels.lowering.movement import PLACE
from intarsia.tuning.assembly import PlacedRegion


@dataclass(frozen=True)
class TensorWindow:
    whole: str
    starts: Shape


def with_concats_in_place(graph: Graph, parts: Sequence[PlacedRegion], generator: str) -> list[PlacedRegion]:
    windows = _windows(graph, parts, generator)
    result: list[PlacedRegion] = []
    for part in parts:
        concat = _lone_concat(part, generator)
        if concat is None or windows.keys().isdisjoint(concat.reads + concat.writes):
            result.append(with_windows(graph.types, part, windows))
            continue
        for operand, window in _operand_windows(graph, concat, windows):
            if windows.get(operand) != window and graph.types[operand].size_in_bytes:
                result.append(with_windows(graph.types, _copy(part, operand), {**windows, concat.outputs[0]: window}))
    return result


def _lone_concat(part: PlacedRegion, generator: str) -> Node | None:
    """One along an axis whose sizes are fixed."""
    region, concat = part.region, part.region.nodes[0]
    if part.partition.backend != generator or [node.kind for node in region.nodes] != ["Concat"]:
        return None
    lengths = (region.types[name].extents[concat.attr("axis")] for name in concat.inputs)
    return None if any(isinstance(length, Size) for length in lengths) else concat


def _operand_windows(graph: Graph, concat: Node, windows: Mapping[str, TensorWindow]) -> list[tuple[str, TensorWindow]]:
    rank = len(graph.types[concat.outputs[0]].dims)
    home = windows.get(concat.outputs[0], TensorWindow(concat.outputs[0], (0,) * rank))
    axis, starts, found = concat.attr("axis") % rank, list(home.starts), []
    for operand in concat.inputs:
        found.append((operand, TensorWindow(home.whole, tuple(starts))))
        starts[axis] += graph.types[operand].dims[axis]
    return found


def _windows(graph: Graph, parts: Sequence[PlacedRegion], generator: str) -> dict[str, TensorWindow]:
    """Later Concats go first, so that a chain of them ends up in the last one's result."""
    users: dict[str, list[PlacedRegion]] = defaultdict(list)
    for part in parts:
        for name in part.region.inputs + part.region.outputs:
            users[name].append(part)
    windows: dict[str, TensorWindow] = {}
    for part in reversed(parts):
        if concat := _lone_concat(part, generator):
            order = part.layouts.get(concat.outputs[0])
            for operand, window in _operand_windows(graph, concat, windows):
                inner = operand in graph.producer and operand not in graph.outputs and graph.types[operand].nbytes
                if inner and all(
                    _addresses(with_windows(graph.types, user, {operand: window}), generator)
                    and user.layouts.get(operand) == order
                    for user in users[operand]
                ):
                    windows.setdefault(operand, window)
    return windows


def _addresses(part: PlacedRegion, generator: str) -> bool:
    backend = part.partition.backend
    return backend == generator or library_takes(backend, part.region, part.layouts)


def _copy(concat: PlacedRegion, operand: str) -> PlacedRegion:
    """Gives the Concat's result the operand's shape, so that it can be placed like any other."""
    region, (result,) = concat.region, concat.region.outputs
    constants = {name: value for name, value in region.constants.items() if name == operand}
    copy = replace(
        region,
        nodes=(Node("copy", "Identity", (operand,), (result,)),),
        inputs=() if constants else (operand,),
        types=dict.fromkeys((operand, result), region.types[operand]),
        constants=constants,
    )
    layouts = {name: order for name, order in concat.layouts.items() if name in copy.types}
    return PlacedRegion(replace(concat.partition, schedule=None), copy, layouts)


def with_windows(
    wholes: Mapping[str, ValueType], part: PlacedRegion, windows: Mapping[str, TensorWindow]
) -> PlacedRegion:
    """The region as it reads and writes these tensors where they lie in larger ones, whose types `wholes` has."""
    region = part.region
    outer = {name: f"{name}\0whole" for name in region.inputs + region.outputs if name in windows}
    if not outer:
        return part

    def node(name: str) -> Node:
        starts, shape = windows[name].starts, map(highest, region.types[name].extents)
        bounds = {"starts": starts, "ends": [start + extent for start, extent in zip(starts, shape, strict=True)]}
        attributes = {key: make_attribute(key, list(values)) for key, values in bounds.items()}
        if name in region.inputs:
            return Node("window", "Slice", (outer[name],), (name,), attributes)
        return Node("window", PLACE, (name,), (outer[name],), attributes)

    before, after = ([node(name) for name in side if name in outer] for side in (region.inputs, region.outputs))
    inputs, outputs = (tuple(outer.get(name, name) for name in side) for side in (region.inputs, region.outputs))
    types = {**region.types, **{outer[name]: wholes[windows[name].whole] for name in outer}}
    return PlacedRegion(
        part.partition,
        replace(region, nodes=(*before, *region.nodes, *after), inputs=inputs, outputs=outputs, types=types),
        {outer.get(name, name): order for name, order in part.layouts.items()},
        {outer[name]: windows[name].whole for name in outer},
        tuple(windows[name].starts for name in outer),
    )
