"""The shapes of ops' results where sizes are known only at run time. ONNX's own inference does no arithmetic on them.

A rule gives None for a shape that it cannot state for the whole of the ranges. Such a node is left to a runtime.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from intarsia.errors import IntarsiaError, UnsupportedError
from intarsia.graph.ir import Graph, Node
from intarsia.graph.sizes import (
    Assignment,
    Extent,
    Extents,
    at_most,
    ceiling,
    exact_quotient,
    greater,
    lesser,
    probes,
    value_at,
    volume,
)

_ARITHMETIC = ("Add", "Div", "Max", "Mean", "Min", "Mod", "Mul", "Pow", "PRelu", "Sub", "Sum")
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_LOGIC = ("And", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Or", "Where", "Xor")
_BROADCASTING = _ARITHMETIC + _COMPARISONS + _LOGIC


class SizeConflictError(IntarsiaError):
    """A node cannot run at some point of the ranges."""

    def __init__(self, point: Assignment, reason: str) -> None:
        super().__init__(reason)
        self.point = point


def ranged_shapes(single: Graph) -> list[Extents] | None:
    """For a graph of one node, whose op is in `RULES`."""
    (node,) = single.nodes
    if not all(single.types[name].static for name in node.reads):
        return None
    try:
        return RULES[node.kind](single, node)
    except UnsupportedError:
        return None


def parameter(graph: Graph, node: Node, position: int, attribute: str = "", default: Any = None) -> Any:
    """A constant operand as Python numbers and sizes. Older opsets give it as an attribute."""
    name = node.operand(position)
    if not name:
        return node.attr(attribute, default)
    if name not in graph.constants:
        raise UnsupportedError(f"operand {position} of {node.kind} is known only at run time")
    return graph.contents(name).tolist()


def slice_range(extent: Extent, start: Extent, end: Extent, step: int) -> tuple[Extent, Extent]:
    """The first position that Slice takes, and how many."""
    start, end = (edge + extent if edge < 0 else edge for edge in (start, end))
    if step > 0:
        start, end = (lesser(greater(edge, 0), extent) for edge in (start, end))
        return start, ceiling(greater(end - start, 0), step)
    start, end = lesser(greater(start, 0), extent - 1), lesser(greater(end, -1), extent - 1)
    return start, ceiling(greater(start - end, 0), -step)


def _require(holds: Callable[..., bool], reason: str, *values: Extent) -> None:
    for point in probes(values):
        if not holds(*(found := [value_at(value, point) for value in values])):
            raise SizeConflictError(point, reason.format(*found))


def _same(first: Extent, second: Extent, reason: str = "sizes {} and {} must be equal") -> Extent:
    if first != second:
        _require(lambda a, b: a == b, reason, first, second)
        raise UnsupportedError("two sizes are not known to be equal")
    return first


def _broadcast_axis(first: Extent, second: Extent) -> Extent:
    if first == second or 1 in (first, second):
        return second if first == 1 else first
    _require(lambda a, b: a == b or 1 in (a, b), "sizes {} and {} do not broadcast", first, second)
    raise UnsupportedError("which operand is broadcast depends on a size")


def broadcast(shapes: Iterable[Sequence[Extent]]) -> Extents:
    axes = itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple(functools.reduce(_broadcast_axis, axis) for axis in axes)[::-1]


def _shape(graph: Graph, node: Node, position: int = 0) -> Extents:
    return graph.types[node.inputs[position]].extents


def _with(shape: Extents, axis: int, extent: Extent) -> Extents:
    return tuple(extent if place == axis % len(shape) else old for place, old in enumerate(shape))


def _not_negative(shape: Iterable[Extent], least: int = 0) -> list[Extents]:
    shape = tuple(shape)
    for extent in shape:
        if not at_most(least, extent):
            _require(lambda n: n >= least, "its result would have an axis of size {}", extent)
            raise UnsupportedError("a size may be negative")
    return [shape]


def _second_operand(node: Node) -> int:
    """In a QLinear op, the first operand's scale and zero point come before it."""
    return 3 if node.op.startswith("QLinear") else 1


def _matmul(graph: Graph, node: Node) -> list[Extents]:
    left, right = _shape(graph, node), _shape(graph, node, _second_operand(node))
    _same(left[-1], right[-min(len(right), 2)])
    return [(*broadcast([left[:-2], right[:-2]]), *left[-2:-1], *right[1:][-1:])]


def _reshape(graph: Graph, node: Node) -> list[Extents]:
    old, new = _shape(graph, node), list(parameter(graph, node, 1, "shape"))
    for axis, extent in enumerate(new):
        if not node.attr("allowzero", 0) and extent != -1 and extent not in old[axis : axis + 1] and extent < 1:
            new[axis] = old[axis]  # a 0 keeps the operand's size
    total, known = volume(old), volume(extent for extent in new if extent != -1)
    if -1 not in new:
        _same(total, known, "it would reshape {} elements into {}")
        return _not_negative(new)
    if (rest := exact_quotient(total, known)) is None:
        _require(lambda a, b: not b or a % b == 0, "{} elements do not divide by {}", total, known)
        raise UnsupportedError("the size that Reshape infers is no polynomial")
    return _not_negative(rest if extent == -1 else extent for extent in new)


def _flatten(graph: Graph, node: Node) -> list[Extents]:
    shape, axis = _shape(graph, node), node.attr("axis", 1)
    return [(volume(shape[:axis]), volume(shape[axis:]))]


def _squeeze(graph: Graph, node: Node) -> list[Extents]:
    shape, axes = _shape(graph, node), parameter(graph, node, 1, "axes")
    if axes is None:
        return [tuple(extent for extent in shape if extent > 1 or extent < 1)]
    for axis in axes:
        _same(shape[axis], 1, "it removes an axis of size {}")
    return [tuple(n for axis, n in enumerate(shape) if axis not in axes and axis - len(shape) not in axes)]


def _concat(graph: Graph, node: Node) -> list[Extents]:
    shapes, axis = [graph.types[name].extents for name in node.reads], node.attr("axis")
    others = zip(*(_with(shape, axis, 0) for shape in shapes), strict=True)
    return [_with(tuple(functools.reduce(_same, each) for each in others), axis, sum(shape[axis] for shape in shapes))]


def _slice(graph: Graph, node: Node) -> list[Extents]:
    shape, starts, ends = _shape(graph, node), parameter(graph, node, 1, "starts"), parameter(graph, node, 2, "ends")
    axes = parameter(graph, node, 3, "axes", range(len(starts)))
    for axis, start, end, step in zip(axes, starts, ends, parameter(graph, node, 4) or [1] * len(starts), strict=True):
        shape = _with(shape, axis, slice_range(shape[axis], start, end, step)[1])
    return [shape]


def _split(graph: Graph, node: Node) -> list[Extents]:
    shape, axis, count = _shape(graph, node), node.attr("axis", 0), len(node.outputs)
    part = ceiling(shape[axis], count)
    parts = parameter(graph, node, 1, "split") or [*[part] * (count - 1), shape[axis] - part * (count - 1)]
    _same(sum(parts), shape[axis], "parts that add up to {} split an axis of size {}")
    if not (node.operand(1) or node.attr("split") or node.attr("num_outputs")):
        _same(part * count, shape[axis], "equal parts that add up to {} split an axis of size {}")
    return [_with(shape, axis, extent) for extent in _not_negative(parts)[0]]


def _pad(graph: Graph, node: Node) -> list[Extents]:
    shape, pads = _shape(graph, node), parameter(graph, node, 1, "pads")
    axes = parameter(graph, node, 3, default=range(len(shape)))
    for place, axis in enumerate(axes):
        shape = _with(shape, axis, shape[axis] + pads[place] + pads[place + len(axes)])
    return _not_negative(shape)


def _windows(node: Node, source: Extents, kernel: Sequence[int]) -> Extents:
    rank, mode = len(kernel), node.attr("auto_pad", "NOTSET")
    pads = (node.attr("pads") if mode == "NOTSET" else None) or (0,) * 2 * rank
    strides, dilations = (node.attr(name) or (1,) * rank for name in ("strides", "dilations"))

    def count(axis: int) -> Extent:
        if mode.startswith("SAME"):
            return ceiling(source[axis], strides[axis])
        room = source[axis] + pads[axis] + pads[axis + rank] - (kernel[axis] - 1) * dilations[axis] - 1
        if not node.attr("ceil_mode", 0):
            return room // strides[axis] + 1
        # A last window that would start in the padding is dropped.
        return lesser(ceiling(room, strides[axis]) + 1, ceiling(source[axis] + pads[axis], strides[axis]))

    return _not_negative(map(count, range(rank)), least=1)[0]


def _conv(graph: Graph, node: Node) -> list[Extents]:
    image, filters = _shape(graph, node), graph.types[node.inputs[_second_operand(node)]]
    if filters.ranged:
        raise UnsupportedError("the filters' sizes vary")
    _same(image[1], filters.dims[1] * node.attr("group", 1), "an image of {} channels meets filters for {}")
    return [(image[0], filters.dims[0], *_windows(node, image[2:], filters.dims[2:]))]


def _pool(graph: Graph, node: Node) -> list[Extents]:
    image = _shape(graph, node)
    return [(*image[:2], *_windows(node, image[2:], node.attr("kernel_shape")))] * len(node.outputs)


def _range(graph: Graph, node: Node) -> list[Extents]:
    start, limit, step = (parameter(graph, node, position) for position in range(3))
    if graph.types[node.inputs[0]].element.kind != "i" or not isinstance(step, int) or not step:
        raise UnsupportedError("Range does not count in fixed steps of whole numbers")
    return [(ceiling(greater(limit - start if step > 0 else start - limit, 0), abs(step)),)]


def _regroup(graph: Graph, node: Node) -> list[Extents]:
    items, channels, *space = _shape(graph, node)
    block = node.attr("blocksize")
    if node.op == "DepthToSpace":
        return [(items, channels // block**2, *(extent * block for extent in space))]
    for extent in space:
        _same(extent // block * block, extent, "blocks that cover {} pixels meet an axis of size {}")
    return [(items, channels * block**2, *(extent // block for extent in space))]


RULES: dict[str, Callable[[Graph, Node], list[Extents]]] = {
    **dict.fromkeys(_BROADCASTING, lambda graph, node: [broadcast(graph.types[name].extents for name in node.reads)]),
    "Expand": lambda graph, node: _not_negative(broadcast([_shape(graph, node), parameter(graph, node, 1)])),
    "ConstantOfShape": lambda graph, node: _not_negative(parameter(graph, node, 0)),
    "Tile": lambda graph, node: _not_negative(
        extent * times for extent, times in zip(_shape(graph, node), parameter(graph, node, 1), strict=True)
    ),
    **dict.fromkeys(("MatMul", "MatMulInteger", "QLinearMatMul"), _matmul),
    "com.microsoft.MatMulNBits": lambda graph, node: [(*_shape(graph, node)[:-1], node.attr("N"))],
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Concat": _concat,
    "Slice": _slice,
    "Split": _split,
    "Pad": _pad,
    **dict.fromkeys(("Conv", "ConvInteger", "QLinearConv"), _conv),
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool"), _pool),
    "Range": _range,
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _regroup),
}
