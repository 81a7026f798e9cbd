"""Ops that only remap coordinates."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from intarsia.errors import UnsupportedError
from intarsia.graph.ir import RESHAPE_OPS, Node
from intarsia.graph.protos import dense_value
from intarsia.graph.shapes import slice_range
from intarsia.graph.sizes import Extent, Extents, Size, at_most, fixed, greater, highest, lesser, lowest, volume
from intarsia.kernels.expr import (
    INT64,
    Checked,
    Const,
    Expr,
    IndexValue,
    Lookup,
    Within,
    apply,
    branch,
    index_value,
    literal,
    where,
)
from intarsia.kernels.index import Index, constant, flatten, unflatten
from intarsia.kernels.lowering.builder import LazyTensor, Lowerer, Point, ProgramBuilder
from intarsia.kernels.terms import find

PLACE = "intarsia.Place"  # no model holds this op


def reshape(source: LazyTensor, shape: Extents) -> LazyTensor:
    """Axes that the two shapes share are passed straight through, which keeps divisions few."""

    def element(point: Point) -> Expr:
        coordinates: list[Index] = []
        for old, new in _matching_runs(source.shape, shape):
            coordinates += unflatten(flatten(point[new], shape[new]), source.shape[old])
        return source.at(*coordinates)

    return LazyTensor(shape, source.dtype, element)


def _matching_runs(old: Extents, new: Extents) -> list[tuple[slice, slice]]:
    """Cut two shapes into runs of axes with equal products."""
    ends_old, ends_new = ({volume(shape[:end]): end for end in range(len(shape) + 1)} for shape in (old, new))
    cuts = [(0, 0), *((end, ends_new[size]) for size, end in ends_old.items() if size in ends_new)]
    return [(slice(a, c), slice(b, d)) for (a, b), (c, d) in itertools.pairwise(cuts)]


def transpose(source: LazyTensor, permutation: Sequence[int]) -> LazyTensor:
    shape = tuple(source.shape[axis] for axis in permutation)
    places = [list(permutation).index(axis) for axis in range(len(shape))]
    return LazyTensor(shape, source.dtype, lambda point: source.at(*(point[place] for place in places)))


def with_index(point: Point, axis: int, index: Index) -> Point:
    return (*point[:axis], index, *point[axis + 1 :])


def _reshape(builder: ProgramBuilder, node: Node) -> LazyTensor:
    builder.parameter(node, 1)
    return reshape(builder.tensor(node.inputs[0]), builder.result_shape(node))


def _transpose(builder: ProgramBuilder, node: Node) -> LazyTensor:
    source = builder.tensor(node.inputs[0])
    return transpose(source, node.attr("perm", range(len(source.shape))[::-1]))


def _expand(builder: ProgramBuilder, node: Node) -> LazyTensor:
    builder.parameter(node, 1)
    return builder.result(node, builder.tensor(node.inputs[0]).broadcast)


def _tile(builder: ProgramBuilder, node: Node) -> LazyTensor:
    builder.parameter(node, 1)
    source = builder.tensor(node.inputs[0])
    return builder.result(node, lambda point: source.at(*(i % n for i, n in zip(point, source.shape, strict=True))))


def _concat(builder: ProgramBuilder, node: Node) -> LazyTensor:
    axis = node.attr("axis") % len(builder.result_shape(node))
    parts = [part for part in builder.operands(node) if 0 not in part.shape]
    starts = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))

    def among(point: Point, first: int, stop: int) -> Expr:
        if stop - first == 1:
            return parts[first].at(*with_index(point, axis, point[axis] - starts[first]))
        middle = (first + stop) // 2
        test = Within(point[axis], 0, starts[middle])
        return branch([test], among(point, first, middle), among(point, middle, stop))

    return builder.result(node, lambda point: among(point, 0, len(parts)))


def place(builder: ProgramBuilder, node: Node) -> LazyTensor:
    """Writes its operand into part of a region's output, and leaves the rest as it is."""
    source = builder.tensor(node.inputs[0])
    return replace(source, window=(builder.result_shape(node), tuple(node.attr("starts"))))


def _split(builder: ProgramBuilder, node: Node) -> list[LazyTensor]:
    builder.parameter(node, 1)
    source = builder.tensor(node.inputs[0])
    axis = node.attr("axis", 0) % len(source.shape)
    if "" in node.outputs:
        raise UnsupportedError("Split omits a result")
    starts = itertools.accumulate((builder.region.types[name].extents[axis] for name in node.outputs[:-1]), initial=0)

    def part(position: int, start: int) -> LazyTensor:
        return builder.result(node, lambda point: source.at(*with_index(point, axis, point[axis] + start)), position)

    return [part(position, start) for position, start in enumerate(starts)]


def _slice(builder: ProgramBuilder, node: Node) -> LazyTensor:
    source = builder.tensor(node.inputs[0])
    rank = len(source.shape)
    starts = builder.parameter(node, 1, "starts")
    ends = builder.parameter(node, 2, "ends")
    axes = builder.parameter(node, 3, "axes", range(len(starts)))
    steps = builder.parameter(node, 4, default=[1] * len(starts))
    origin, stride = list[Extent]([0] * rank), [1] * rank
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        origin[axis], stride[axis] = slice_range(source.shape[axis], start, end, step)[0], step
    return builder.result(node, lambda point: source.at(*(point[i] * stride[i] + origin[i] for i in range(rank))))


def _pad(builder: ProgramBuilder, node: Node) -> LazyTensor:
    source = builder.tensor(node.inputs[0])
    rank = len(source.shape)
    pads = builder.parameter(node, 1, "pads")
    axes = [axis % rank for axis in builder.parameter(node, 3, default=range(rank))]
    before = [pads[axes.index(axis)] if axis in axes else 0 for axis in range(rank)]
    mode = node.attr("mode", "constant")
    widest = [highest(pad - source.shape[axis]) for pad, axis in zip(pads, axes * 2, strict=True)]
    if mode != "constant" and (
        min(map(lowest, pads), default=0) < 0
        or 0 in map(lowest, source.shape)
        or (mode == "reflect" and max(widest) >= 0)
    ):
        raise UnsupportedError(f"{mode} padding that is negative or wider than the tensor")
    filler = builder.optional(node, 2)
    fill = filler.first if filler else literal(node.attr("value", 0), source.dtype)

    def remap(index: Index, extent: Extent) -> Index:
        nearest = index.clamp(0, extent - 1)
        return {"edge": nearest, "reflect": nearest * 2 - index, "wrap": index % extent}[mode]

    def element(point: Point) -> Expr:
        shifted = [(index - start, extent) for index, start, extent in zip(point, before, source.shape, strict=True)]
        if mode != "constant":
            return source.at(*itertools.starmap(remap, shifted))
        tests = [Within(index, 0, extent) for index, extent in shifted]
        return branch(tests, source.at(*(index for index, _ in shifted)), fill)

    return builder.result(node, element)


def lookup(builder: ProgramBuilder, node: Node, value: Expr, extent: Extent) -> Index:
    """An index read from a tensor. A negative one counts from the end, and one out of range is a fault."""
    if lowest(extent) < 1:
        raise UnsupportedError(f"{node.kind} reads from an empty axis")
    if isinstance(value, Const) and -lowest(extent) <= value.value < lowest(extent):
        return constant(value.value + extent * (value.value < 0))
    value = value.to(INT64)
    if isinstance(value, IndexValue) and Within(value.index, 0, extent).always:
        return value.index
    bounds = "" if isinstance(extent, Size) else f"[{-extent}, {extent - 1}], "
    message = (
        f"tensor {node.inputs[1]!r} holds an index outside {bounds}"
        f"the range that node {node.name!r} can look up in {node.inputs[0]!r}"
    )
    count = value.like(extent)
    valid = apply("and", value > value.like(-extent - 1), value < count)
    return Lookup(
        builder.checked(
            valid, where(value < 0, value + count, value), 0, node.assumption or message, bool(node.assumption)
        ),
        extent,
    ).index


def _looked_up(table: LazyTensor, point: Point) -> Expr:
    """An index is checked even if the element does not depend on it, as along an axis that was broadcast."""
    value = table.at(*point)
    for check in find(Checked, *point):
        if check not in find(Checked, value):
            value = Checked(value.dtype, check.valid, value, value.like(0), check.fault)
    return value


def _gather(builder: ProgramBuilder, node: Node) -> LazyTensor:
    table, indices = builder.operands(node)
    axis = node.attr("axis", 0) % len(table.shape)
    end = axis + len(indices.shape)

    def element(point: Point) -> Expr:
        row = lookup(builder, node, indices.at(*point[axis:end]), table.shape[axis])
        return _looked_up(table, (*point[:axis], row, *point[end:]))

    return builder.result(node, element)


def _gather_elements(builder: ProgramBuilder, node: Node) -> LazyTensor:
    table, indices = builder.operands(node)
    axis = node.attr("axis", 0) % len(table.shape)
    if any(not at_most(n, m) for i, (n, m) in enumerate(zip(indices.shape, table.shape, strict=True)) if i != axis):
        raise UnsupportedError("the indices of GatherElements are larger than its data")
    return builder.result(
        node,
        lambda point: _looked_up(
            table, with_index(point, axis, lookup(builder, node, indices.at(*point), table.shape[axis]))
        ),
    )


def _gather_nd(builder: ProgramBuilder, node: Node) -> LazyTensor:
    table, indices = builder.operands(node)
    batch, outer = node.attr("batch_dims", 0), len(indices.shape) - 1
    if table.shape[:batch] != indices.shape[:batch]:
        raise UnsupportedError("the batch axes of GatherND differ")

    def element(point: Point) -> Expr:
        found = (
            lookup(builder, node, indices.at(*point[:outer], constant(i)), table.shape[batch + i])
            for i in range(fixed(indices.shape[-1]))
        )
        return _looked_up(table, (*point[:batch], *found, *point[outer:]))

    return builder.result(node, element)


def _depth_to_space(builder: ProgramBuilder, node: Node) -> LazyTensor:
    source, block = builder.tensor(node.inputs[0]), node.attr("blocksize")
    items, channels, height, width = source.shape
    depth = channels // block**2
    if node.attr("mode", "DCR") == "DCR":
        moved = transpose(reshape(source, (items, block, block, depth, height, width)), (0, 3, 4, 1, 5, 2))
    else:
        moved = transpose(reshape(source, (items, depth, block, block, height, width)), (0, 1, 4, 2, 5, 3))
    return reshape(moved, builder.result_shape(node))


def _space_to_depth(builder: ProgramBuilder, node: Node) -> LazyTensor:
    source, block = builder.tensor(node.inputs[0]), node.attr("blocksize")
    items, channels, height, width = source.shape
    tiles = reshape(source, (items, channels, height // block, block, width // block, block))
    permutation = (0, 3, 5, 1, 2, 4) if node.attr("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return reshape(transpose(tiles, permutation), builder.result_shape(node))


def _triangle(builder: ProgramBuilder, node: Node) -> LazyTensor:
    source = builder.tensor(node.inputs[0])
    diagonal, reach = builder.parameter(node, 1, default=0), highest(sum(source.shape[-2:]))
    diagonal = lesser(greater(diagonal, -reach), reach)
    low, high = (diagonal, reach) if node.attr("upper", 1) else (-reach, diagonal + 1)
    zero = literal(0, source.dtype)
    return builder.result(
        node, lambda point: branch([Within(point[-1] - point[-2], low, high)], source.at(*point), zero)
    )


def _range(builder: ProgramBuilder, node: Node) -> LazyTensor:
    start, _, step = (builder.parameter(node, position) for position in range(3))
    dtype = builder.region.types[node.outputs[0]].element
    if dtype.kind != "i":
        raise UnsupportedError("no generated kernel for a Range of floats")
    return builder.result(node, lambda point: index_value(point[0] * step + start).to(dtype))


def _constant_of_shape(builder: ProgramBuilder, node: Node) -> LazyTensor:
    value = dense_value(node.attr("value")).reshape(()) if "value" in node.attributes else 0
    return builder.result(node, lambda _: literal(value, builder.region.types[node.outputs[0]].element))


LOWERERS: dict[str, Lowerer] = {
    **dict.fromkeys(RESHAPE_OPS, _reshape),
    "Transpose": _transpose,
    "Expand": _expand,
    "Tile": _tile,
    "Concat": _concat,
    "Split": _split,
    "Slice": _slice,
    "Pad": _pad,
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "DepthToSpace": _depth_to_space,
    "SpaceToDepth": _space_to_depth,
    "Trilu": _triangle,
    "Range": _range,
    "ConstantOfShape": _constant_of_shape,
}
