"""The shapes of ops' results where sizes are known only at run time. ONNX's own inference does no arithmetic on them.

A rule gives None for a shape that it cannot state for the whole of the ranges. Such a node is left to a runtime.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from intarsia.errors import IntarsiaError, UnsupportedError
from intarsia.graph.ir import Graph, Node
from intarsia.graph.sizes import (
    Assignment,
    Extent,
    Extents,
    at_most,
    ceiling,
    exact_quotient,
    fixed,
    greater,
    highest,
    lesser,
    probes,
    value_at,
    volume,
)

_ARITHMETIC = ("Add", "Div", "Max", "Mean", "Min", "Mod", "Mul", "Pow", "PRelu", "Sub", "Sum")
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_LOGIC = ("And", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Or", "Where", "Xor")
_EXACT_IN_FLOAT32 = 1 << 24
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


def transposed_windows(node: Node, source: Extents, kernel: Sequence[int]) -> tuple[Extents, tuple[int, ...]]:
    """The spatial sizes of ConvTranspose's result, and how many positions it crops from the start of each."""
    rank, mode, asked = len(kernel), node.attr("auto_pad", "NOTSET"), node.attr("output_shape")
    pads = (node.attr("pads") if mode == "NOTSET" else None) or (0,) * 2 * rank
    strides, dilations = (node.attr(name) or (1,) * rank for name in ("strides", "dilations"))
    sizes, cropped = [], []
    for axis, more in enumerate(node.attr("output_padding") or (0,) * rank):
        whole = (source[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1 + more
        size, cut = whole - pads[axis] - pads[axis + rank], pads[axis]
        if asked or mode.startswith("SAME"):
            size = asked[axis - rank] if asked else source[axis] * strides[axis]
            excess = fixed(whole - size)
            if excess < 0 and not asked:
                raise UnsupportedError("runtimes disagree on padding where ConvTranspose's stride exceeds its kernel")
            cut = max(excess // 2 if mode == "SAME_UPPER" else excess - excess // 2, 0)
        sizes.append(size)
        cropped.append(cut)
    return _not_negative(sizes, least=1)[0], tuple(cropped)


def _conv_transpose(graph: Graph, node: Node) -> list[Extents]:
    image, (inputs, outputs, *kernel) = _shape(graph, node), map(fixed, _shape(graph, node, 1))
    _same(image[1], inputs, "an image of {} channels meets filters for {}")
    return [(image[0], outputs * node.attr("group", 1), *transposed_windows(node, image[2:], kernel)[0])]


def resize_axes(graph: Graph, node: Node) -> dict[int, tuple[Extent, float | None]]:
    """The new size of each axis that Resize lists, and its scale unless that is just the ratio of the sizes."""
    shape = _shape(graph, node)
    axes = [axis % len(shape) for axis in node.attr("axes") or range(len(shape))]
    scales, sizes = parameter(graph, node, 2 if node.version > 10 else 1), parameter(graph, node, 3)
    if len(sizes or scales or ()) != len(axes):
        raise UnsupportedError("Resize does not have one size or scale for each axis")
    if not sizes:
        return {axis: (_scaled(shape[axis], scale), scale) for axis, scale in zip(axes, scales, strict=True)}
    if (policy := node.attr("keep_aspect_ratio_policy", "stretch")) == "stretch":
        return {axis: (size, None) for axis, size in zip(axes, sizes, strict=True)}
    ratios = [fixed(size) / max(fixed(shape[axis]), 1) for axis, size in zip(axes, sizes, strict=True)]
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return {axis: (math.floor(fixed(shape[axis]) * scale + 0.5), scale) for axis in axes}


def _scaled(extent: Extent, scale: float) -> Extent:
    if isinstance(extent, int):
        return int(np.float32(extent) * np.float32(scale))
    ratio = Fraction(scale if 0 < scale < math.inf else 0)
    if not 0 < ratio.numerator * highest(extent) < _EXACT_IN_FLOAT32 and scale != 1:
        raise UnsupportedError("Resize rounds a size in a way that no formula follows")
    return extent * ratio.numerator // ratio.denominator


def _resize(graph: Graph, node: Node) -> list[Extents]:
    new = resize_axes(graph, node)
    return _not_negative(new[axis][0] if axis in new else extent for axis, extent in enumerate(_shape(graph, node)))


def einsum_labels(graph: Graph, node: Node) -> tuple[list[str], str, dict[str, Extent]]:
    """A label for each axis of each operand and of the result, with the ellipsis spelt out, and each label's size."""
    left, arrow, result = node.attr("equation").replace(" ", "").partition("->")
    terms, shapes = left.split(","), [graph.types[name].extents for name in node.inputs]
    spare = [len(shape) - len(term.replace("...", "")) for term, shape in zip(terms, shapes, strict=False)]
    dots = "".join(chr(0x100 + number) for number in range(max(spare)))
    if not arrow:
        result = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    terms = [term.replace("...", dots[len(dots) - count :]) for term, count in zip(terms, spare, strict=False)]
    result = result.replace("...", dots)
    if list(map(len, terms)) != list(map(len, shapes)) or not set(result) <= set("".join(terms)):
        raise UnsupportedError("the equation of Einsum does not fit its operands")
    sizes: dict[str, Extent] = {}
    for label, extent in zip("".join(terms), itertools.chain(*shapes), strict=True):
        sizes[label] = _broadcast_axis(sizes.get(label, 1), extent)
    return terms, result, sizes


def _einsum(graph: Graph, node: Node) -> list[Extents]:
    _, result, sizes = einsum_labels(graph, node)
    return [tuple(sizes[label] for label in result)]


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
    "ConvTranspose": _conv_transpose,
    "Resize": _resize,
    "Einsum": _einsum,
    **dict.fromkeys(("MaxPool", "AveragePool", "LpPool"), _pool),
    "Range": _range,
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _regroup),
}
