"""Resize. Each axis has small tables of where its results come from, so the image itself needs only lookups.

Coordinates are worked out in float32 and in ONNX Runtime's order, since a last bit decides which pixel is nearest.
"""

from __future__ import annotations

import functools
import math
import operator
from dataclasses import dataclass

from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Node, is_float
from intarsia.graph.shapes import resize_axes
from intarsia.graph.sizes import Extent, Size, lowest
from intarsia.kernels.expr import FLOAT32, INT64, Expr, Lookup, apply, index_value, literal, reduce, where
from intarsia.kernels.index import Index, constant, new_axis
from intarsia.kernels.lowering.builder import LazyTensor, Lowerer, Point, ProgramBuilder
from intarsia.kernels.lowering.elementwise import absolute
from intarsia.kernels.lowering.movement import with_index
from intarsia.kernels.lowering.reductions import combine

_FIRST_WITH_MODES = 11
_RADII = {"linear": 1, "cubic": 2}
_CROP = "tf_crop_and_resize"


def _number(value: Extent | float) -> Expr:
    return literal(0, FLOAT32).like(value)


@dataclass(frozen=True)
class _ResizedAxis:
    node: Node
    number: int
    source: Extent
    result: Extent
    given_scale: float | None
    crop: tuple[float, float]

    @property
    def transform(self) -> str:
        return str(self.node.attr("coordinate_transformation_mode", "half_pixel"))

    @property
    def unchanged(self) -> bool:
        return self.source == self.result and self.given_scale in (None, 1) and self.crop == (0, 1)

    @property
    def scale(self) -> Expr:
        return _number(self.given_scale) if self.given_scale else _number(self.result) / _number(self.source)

    def coordinate(self, place: Index) -> Expr:
        x, source, result = index_value(place).to(FLOAT32), _number(self.source), _number(self.result)
        centred, (start, end) = (x + 0.5) / self.scale - 0.5, map(_number, self.crop)
        coordinates = {
            "asymmetric": x / self.scale,
            "half_pixel": centred,
            "pytorch_half_pixel": where(result > 1, centred, 0),
            "half_pixel_symmetric": source / 2 * (_number(1) - result / (self.scale * source)) + centred,
            "align_corners": where(result > 1, x * (source - 1) / (result - 1), 0),
            _CROP: where(
                result > 1,
                start * (source - 1) + x * (end - start) * (source - 1) / (result - 1),
                (start + end) * 0.5 * (source - 1),
            ),
        }
        if self.transform not in coordinates:
            raise UnsupportedError(f"no generated kernel for Resize with {self.transform} coordinates")
        return coordinates[self.transform]

    def clamped(self, position: Expr) -> Expr:
        """Written so that a NaN gives 0, and clamped again as an integer, since a float may round a size up."""
        whole = where(position > 0, apply("min", position, position.like(self.source)), 0).to(INT64)
        return apply("min", whole, whole.like(self.source - 1))

    def whole_factor(self, rounding: str) -> int | None:
        """By how much it repeats each pixel, if that is all it does."""
        scale = self.given_scale or lowest(self.result) // lowest(self.source)
        repeats = scale in (2, 4, 8, 16) and self.result == self.source * int(scale)
        plain = (self.transform, rounding.partition("_")[0]) in (("asymmetric", "floor"), ("half_pixel", "round"))
        return int(scale) if repeats and plain else None


def _nearest(builder: ProgramBuilder, image: LazyTensor, axis: _ResizedAxis) -> LazyTensor:
    rounding = axis.node.attr("nearest_mode", "round_prefer_floor")

    def pixel(point: Point) -> Expr:
        x = axis.coordinate(point[0])
        below, above = apply("floor", x), apply("ceil", x)
        rounded = {
            "floor": below,
            "ceil": above,
            "round_prefer_floor": where(x - below > 0.5, above, below),
            "round_prefer_ceil": where(x - below < 0.5, below, above),
        }
        if rounding not in rounded:
            raise UnsupportedError(f"no generated kernel for Resize with {rounding} rounding")
        return axis.clamped(rounded[rounding])

    factor = axis.whole_factor(rounding)
    pixels = None if factor else builder.store(LazyTensor((axis.result,), INT64, pixel))

    def element(point: Point) -> Expr:
        place = point[axis.number]
        source = Lookup(pixels.at(place), axis.source).index if pixels else place // (factor or 1)
        return image.at(*with_index(point, axis.number, source))

    return LazyTensor(_resized_shape(image, axis), image.dtype, element)


def _resized_shape(image: LazyTensor, axis: _ResizedAxis) -> tuple[Extent, ...]:
    return (*image.shape[: axis.number], axis.result, *image.shape[axis.number + 1 :])


def _filter(node: Node, distance: Expr) -> Expr:
    if node.attr("mode") == "linear":
        return apply("max", -distance + 1, 0)
    a = node.attr("cubic_coeff_a", -0.75)
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = ((distance * a - 5 * a) * distance + 8 * a) * distance - 4 * a
    return where(distance < 1, near, where(distance < 2, far, 0))


def _interpolated(builder: ProgramBuilder, image: LazyTensor, axis: _ResizedAxis) -> LazyTensor:
    node, narrowing = axis.node, 1.0
    if node.attr("antialias", 0):
        if not axis.given_scale and (isinstance(axis.source, Size) or isinstance(axis.result, Size)):
            raise UnsupportedError("the width of Resize's antialiasing filter depends on a run-time size")
        narrowing = min(axis.given_scale or lowest(axis.result) / lowest(axis.source), 1)
    reach = math.ceil(_RADII[node.attr("mode")] / narrowing)
    shape = (axis.result, 2 * reach)

    def position(point: Point) -> Expr:
        return apply("floor", axis.coordinate(point[0])) + index_value(point[1] + 1 - reach).to(FLOAT32)

    def weight(point: Point) -> Expr:
        at = position(point)
        value = _filter(node, absolute(at - axis.coordinate(point[0])) * narrowing)
        outside = apply("or", at < 0, at > at.like(axis.source - 1))
        return where(outside, value.like(0), value) if node.attr("exclude_outside", 0) else value

    weights = LazyTensor(shape, FLOAT32, weight)
    if narrowing < 1 or node.attr("exclude_outside", 0):
        weights = combine(operator.truediv, weights, builder.store(builder.fold("add", weights, [1])))
    weights = builder.store(weights)
    pixels = builder.store(LazyTensor(shape, INT64, lambda point: axis.clamped(position(point))))

    def term(point: Point, tap: Index) -> Expr:
        place = point[axis.number]
        value = image.at(*with_index(point, axis.number, Lookup(pixels.at(place, tap), axis.source).index))
        return value * weights.at(place, tap).to(value.dtype)

    def element(point: Point) -> Expr:
        if narrowing < 1:
            return reduce("add", [tap := new_axis(2 * reach)], term(point, tap.index))
        return functools.reduce(operator.add, (term(point, constant(tap)) for tap in range(2 * reach)))

    return LazyTensor(_resized_shape(image, axis), image.dtype, element)


def _resize(builder: ProgramBuilder, node: Node) -> LazyTensor:
    image, shape, mode = builder.tensor(node.inputs[0]), builder.result_shape(node), node.attr("mode", "nearest")
    if node.version < _FIRST_WITH_MODES:
        raise UnsupportedError("Resize before opset 11 does not say where its pixels lie")
    if mode != "nearest" and not (mode in _RADII and is_float(image.dtype)):
        raise UnsupportedError(f"no generated kernel for a {mode} Resize of {image.dtype}")
    if 0 in map(lowest, image.shape):
        raise UnsupportedError("Resize reads from an empty axis")
    crops = node.attr("coordinate_transformation_mode") == _CROP
    listed = resize_axes(builder.region, node)
    roi = (builder.parameter(node, 1) if crops else None) or [0] * len(listed) + [1] * len(listed)
    axes = [
        _ResizedAxis(node, number, image.shape[number], shape[number], scale, (roi[at], roi[at + len(listed)]))
        for at, (number, (_, scale)) in enumerate(listed.items())
    ]
    axes = sorted((axis for axis in axes if not axis.unchanged), key=lambda axis: -axis.number)
    if tuple(next((a.result for a in axes if a.number == n), size) for n, size in enumerate(image.shape)) != shape:
        raise UnsupportedError("the shape of Resize's result does not follow from its operands")
    for axis in axes:
        if mode == "nearest":
            image = _nearest(builder, image, axis)
        else:  # one pass for each axis takes fewer steps than one for all
            image = _interpolated(builder, image if axis is axes[0] else builder.store(image), axis)

    def cropped(point: Point) -> Expr:
        value = image.at(*point)
        for axis in axes:
            x = axis.coordinate(point[axis.number])
            outside = apply("or", x < 0, x > x.like(axis.source - 1))
            value = where(outside, value.like(node.attr("extrapolation_value", 0.0)), value)
        return value

    return builder.result(node, cropped) if crops else image


LOWERERS: dict[str, Lowerer] = {"Resize": _resize}
