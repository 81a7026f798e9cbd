"""Products whose weights stay narrow. Each function gives None for operands that it leaves to the float32 tiles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from intarsia.graph.ir import DType
from intarsia.graph.sizes import Extent, Extents, ceiling, volume
from intarsia.kernels.c.blocks import block_product
from intarsia.kernels.c.steps import HALF_STEPS, INTEGER_STEPS, ProductStep, runnable
from intarsia.kernels.expr import FLOAT32, INT8, INT32, UINT8, Const, Expr, Load, Within, branch, literal, reduce
from intarsia.kernels.geometry import Window
from intarsia.kernels.index import Axis, Index, constant, dot, indices_of, new_axes, new_axis
from intarsia.kernels.lowering.builder import LazyTensor, Point, stored_tensor
from intarsia.kernels.quantised import QuantisedValue
from intarsia.kernels.terms import substitute
from intarsia.layout.order import Order, channels_last, row_major, strides

if TYPE_CHECKING:
    from intarsia.kernels.c.product import ProductTemplate

_DEEPEST_FLOAT_SUM = 33_000  # a deeper sum of integers could overflow, where the model's own sum of floats does not


@dataclass(frozen=True)
class Contraction:
    """The sum of `left * right` over `taps` and `channel`, at each point of a result."""

    outer: tuple[Axis, ...]
    taps: tuple[Axis, ...]
    channel: Axis
    column: Axis
    left: Expr
    right: Expr
    point: Point  # of the result
    shape: Extents
    order: Order
    locate: Callable[[Point], dict[Axis, Index]]  # the axes at a point of the result
    # Stores the left operand as a type, in whole groups of channels, with a value for what lies outside an image.
    stored_left: Callable[[Callable[[Expr], Expr], DType, int, Expr], Load]


def matrix_product(template: ProductTemplate, left: LazyTensor, right: LazyTensor) -> LazyTensor | None:
    if 0 in left.shape + right.shape or not isinstance(left.shape[-1], int):
        return None
    *outer, channel = axes = new_axes(left.shape)
    column, items = new_axis(right.shape[-1]), indices_of(outer)
    value, shape = left.at(*indices_of(axes)), (*left.shape[:-1], column.extent)

    def stored_left(change: Callable[[Expr], Expr], dtype: DType, group: int, _: Expr) -> Load:
        return template.in_groups(left.map(change), indices_of(axes), len(outer), group, dtype)

    sums = Contraction(
        *(tuple(outer), (), channel, column, value, right.at(*items[:-1], channel.index, column.index)),
        *((*items, column.index), shape, row_major(len(shape))),
        lambda point: dict(zip((*outer, column), point, strict=True)),
        stored_left,
    )
    return _narrow_product(template, sums, left.dtype, right) or block_product(template, sums, left)


def convolution(
    template: ProductTemplate, image: LazyTensor, filters: LazyTensor, window: Window, groups: int
) -> LazyTensor | None:
    outputs, depth = filters.shape[:2]
    # Channels are read four at a time, and a group's must not run into the next one's.
    if 0 in (*image.shape, *window.result) or not isinstance(depth, int) or (groups > 1 and depth % 4):
        return None
    group, item, channel, column = new_axes((groups, image.shape[0], depth, outputs // groups))
    place, taps = new_axes(window.result), new_axes(window.kernel)
    position, output = window.position(indices_of(place), indices_of(taps)), group.index * column.extent + column.index
    point, order = (item.index, group.index * depth + channel.index, *position), channels_last(len(image.shape))

    def stored_left(change: Callable[[Expr], Expr], dtype: DType, size: int, outside: Expr) -> Load:
        return template.in_groups(image.map(change), point, 1, size, dtype, outside)

    def locate(at: Point) -> dict[Axis, Index]:
        digits = {item: at[0], group: at[1] // column.extent, column: at[1] % column.extent}
        return digits | dict(zip(place, at[2:], strict=True))

    sums = Contraction(
        *((group, item, *place), taps, channel, column, image.at(*point)),
        filters.at(output, channel.index, *indices_of(taps)),
        *((item.index, output, *indices_of(place)), (item.extent, outputs, *window.result), order, locate, stored_left),
    )
    if (left := QuantisedValue.of(sums.left)) and left.parameters:
        return None
    return _narrow_product(template, sums, image.dtype, filters)


def _narrow_product(template: ProductTemplate, sums: Contraction, dtype: DType, right: LazyTensor) -> LazyTensor | None:
    quantised = QuantisedValue.of(sums.left), QuantisedValue.of(sums.right)
    if quantised[0] and quantised[1]:
        return _integer_product(template, sums, quantised[0], quantised[1])
    if not (isinstance(sums.right, Load) and sums.right.buffer.fixed and sums.right.buffer.dtype in HALF_STEPS):
        return None
    steps = runnable(HALF_STEPS[sums.right.buffer.dtype], template.isa)
    step = next(step for step in steps if step.left in (dtype, FLOAT32))
    left = sums.stored_left(lambda value: value, step.left, step.group, literal(0, FLOAT32))
    return LazyTensor(sums.shape, dtype, _tiled(template, sums, left, sums.right, step).element)


def _tiled(template: ProductTemplate, sums: Contraction, left: Load, right: Expr, step: ProductStep) -> LazyTensor:
    word, member = new_axes((ceiling(sums.channel.extent, step.group), step.group))
    place = word.index * step.group + member.index
    right = branch([Within(place, 0, sums.channel.extent)], substitute(right, {sums.channel: place}), right.like(0))
    left = substitute(left, {sums.channel: word.index * step.group})
    offset = dot(sums.point, strides(sums.shape, sums.order))
    target = template.product(sums.outer, [*sums.taps, word], sums.column, left, right, offset, step, member)
    return stored_tensor(target, sums.shape, sums.order)


def _integer_product(
    template: ProductTemplate, sums: Contraction, left: QuantisedValue, right: QuantisedValue
) -> LazyTensor | None:
    """Σ(a - za)(w - zw) = Σaw - za·Σw - zw·Σ(a - za), in integers that may wrap."""
    depth = (*sums.taps, sums.channel)
    count: Extent = volume(axis.extent for axis in depth)
    if not (left.parameters | right.parameters).isdisjoint(depth) or left.bits != 8:
        return None
    if left.scale and not (isinstance(count, int) and count <= _DEEPEST_FLOAT_SUM):
        return None
    step, own = runnable(INTEGER_STEPS, template.isa)[0], INT8 if left.signed else UINT8
    seen, right = left, right.with_sign(True)
    if step.left.itemsize == 1 and step.left != own:
        step, seen = step.flipping(own), left.with_sign(not left.signed)

    def level(value: Expr) -> Expr:
        found = QuantisedValue.of(value)
        assert found is not None, "the operand has one form at every point"
        return found.stored if found.stored.dtype == step.left else found.level.to(step.left)

    stored = sums.stored_left(level, step.left, step.group, left.zero.to(step.left))
    totals = _tiled(template, sums, stored, right.level.to(INT8), step)
    columns = _summed(template, right.level, (*sums.outer, sums.column), depth)
    correction = seen.zero * columns
    if not (isinstance(right.zero, Const) and right.zero.value == 0):
        rows = _summed(template, stored.to(INT32), sums.outer, depth)
        correction += right.zero * (rows - left.zero * rows.like(count))
    scale = left.scale * right.scale if left.scale and right.scale else None

    def element(point: Point) -> Expr:
        total = totals.at(*point) - substitute(correction, sums.locate(point))
        return total.to(FLOAT32) * substitute(scale, sums.locate(point)) if scale else total

    return LazyTensor(sums.shape, FLOAT32 if scale else INT32, element)


def _summed(template: ProductTemplate, value: Expr, kept: Sequence[Axis], depth: Sequence[Axis]) -> Expr:
    """Stored, so that an epilogue only has to read it."""
    axes = [axis for axis in kept if axis in value.free]

    def element(point: Point) -> Expr:
        loops = new_axes(axis.extent for axis in depth)
        places = dict(zip((*axes, *depth), (*point[1:], *indices_of(loops)), strict=True))
        return reduce("add", loops, substitute(value, places))

    tensor = LazyTensor((1, *(axis.extent for axis in axes)), INT32, element)
    return template.copy(tensor, row_major(len(tensor.shape))).at(constant(0), *indices_of(axes))
