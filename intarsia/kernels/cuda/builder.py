"""Lowers products and long reductions for a GPU.

Weights are reordered at load time, so that neighbouring threads read neighbours.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from intarsia.graph.ir import Graph
from intarsia.graph.sizes import Extent, Size, ceiling, highest, typical, volume
from intarsia.kernels.expr import Buffer, Expr, Fold, Load, Within, branch, compute_type, identity, literal, reduce
from intarsia.kernels.geometry import Window
from intarsia.kernels.index import dot, indices_of, new_axes, new_axis, unflatten
from intarsia.kernels.lowering import lower
from intarsia.kernels.lowering.builder import LazyTensor, Point, ProgramBuilder, stored_tensor
from intarsia.kernels.lowering.movement import reshape
from intarsia.kernels.nest import LoopProgram
from intarsia.layout.order import Layouts, Order, strides

_FEW_ROWS = 32
LONG_REDUCTION = 2048
_LEAST_PART = 64
_LEAST_RANGED_PART = 16  # at the longest
_WIDEST_VECTOR = 8


def may_be_cut(length: Extent) -> bool:
    """Whether a reduction is long enough for a schedule's `parts` to matter."""
    return isinstance(length, Size) or length >= LONG_REDUCTION


def lower_for_gpu(region: Graph, layouts: Layouts, parts: int = 1) -> LoopProgram:
    return lower(region, layouts, partial(_GpuBuilder, parts=parts))


class _GpuBuilder(ProgramBuilder):
    def __init__(self, region: Graph, layouts: Layouts, staged: bool, parts: int) -> None:
        super().__init__(region, layouts, staged)
        self._parts = parts

    def fold(self, fold: Fold, tensor: LazyTensor, axes: Sequence[int]) -> LazyTensor:
        """A few long reductions would leave most of a GPU idle, so each is cut into parts that run side by side."""
        length = typical(volume(tensor.shape[axis] for axis in axes))
        count = typical(volume(n for axis, n in enumerate(tensor.shape) if axis not in axes))
        if self._parts == 1 or length < max(LONG_REDUCTION, _LEAST_PART * self._parts, count) or not count:
            return super().fold(fold, tensor, axes)
        return self._fold_in_parts(fold, tensor, axes)

    def _fold_in_parts(self, fold: Fold, tensor: LazyTensor, axes: Sequence[int]) -> LazyTensor:
        ordered = [axis for axis in self.natural_order(len(tensor.shape)) if axis in axes]
        extents = [tensor.shape[axis] for axis in ordered]
        length = volume(extents)
        chunk = ceiling(length, self._parts * _WIDEST_VECTOR) * _WIDEST_VECTOR

        def part_total(point: Point) -> Expr:
            step = new_axis(chunk)
            position = point[ordered[0]] * chunk + step.index
            source = dict(enumerate(point)) | dict(zip(ordered, unflatten(position, extents), strict=True))
            value = tensor.at(*source.values())
            return reduce(fold, [step], branch([Within(position, 0, length)], value, identity(fold, value.dtype)))

        shape = [1 if axis in axes else extent for axis, extent in enumerate(tensor.shape)]
        shape[ordered[0]] = self._parts if isinstance(chunk, Size) else ceiling(length, chunk)
        totals = self.store(LazyTensor(tuple(shape), tensor.dtype, part_total))
        return self.store(super().fold(fold, totals, axes))

    def matrix_product(self, left: LazyTensor, right: LazyTensor) -> LazyTensor:
        """Few rows give too few results to fill a GPU, so threads share each sum and read along it."""
        length = left.shape[-1]
        long = isinstance(length, Size) and highest(length) >= _LEAST_RANGED_PART * self._parts
        if self._parts > 1 and long and typical(left.shape[-2]) <= _FEW_ROWS:
            return self._product_in_parts(left, right)
        *batch, depth, column = range(len(right.shape))
        order = (*batch, column, depth) if typical(volume(left.shape[:-1])) <= _FEW_ROWS else (*batch, depth, column)
        return super().matrix_product(left, self._packed(right, order))

    def _product_in_parts(self, left: LazyTensor, right: LazyTensor) -> LazyTensor:
        """A decoding step sums down the columns of its cache, which cannot be reordered as weights can."""

        def term(point: Point) -> Expr:
            *batch, row, depth, column = point
            return left.at(*batch, row, depth) * right.at(*batch, depth, column)

        terms = LazyTensor((*left.shape, right.shape[-1]), compute_type(left.dtype), term)
        sums = self._fold_in_parts("add", terms, [len(left.shape) - 1])
        return replace(reshape(sums, (*left.shape[:-1], right.shape[-1])), dtype=left.dtype)

    def convolution(self, image: LazyTensor, filters: LazyTensor, window: Window, groups: int) -> LazyTensor:
        """Padding guards a pixel and not its product, so that neighbouring windows share their pixels."""
        outputs, depth = filters.shape[:2]
        packed = self._packed(filters, (*range(2, len(filters.shape)), 1, 0))

        def element(point: Point) -> Expr:
            item, output, *place = point
            taps, channel = new_axes(window.kernel), new_axis(depth)
            position = window.position(place, indices_of(taps))
            pixel = image.at(item, output // (outputs // groups) * depth + channel.index, *position)
            padded = branch(window.inside(position), pixel, literal(0, image.dtype))
            return reduce("add", [*taps, channel], padded * packed.at(output, channel.index, *indices_of(taps)))

        return self.reduction(LazyTensor((image.shape[0], outputs, *window.result), image.dtype, element))

    def _packed(self, tensor: LazyTensor, order: Order) -> LazyTensor:
        """Weights in this order and in their own type. Any other tensor is left as it is."""
        axes = new_axes(tensor.shape)
        value = tensor.at(*indices_of(axes))
        if not isinstance(value, Load) or not self.is_fixed(tensor):
            return tensor
        shape = tuple(axis.extent if axis in value.free else 1 for axis in axes)  # a broadcast is stored once
        if value.offset is dot([axis.index * (axis in value.free) for axis in axes], strides(shape, order)):
            return tensor
        buffer = Buffer("prepared", value.buffer.dtype, volume(shape))
        self.write(LazyTensor(shape, buffer.dtype, tensor.element), buffer, order)
        return LazyTensor(tensor.shape, tensor.dtype, stored_tensor(buffer, shape, order).broadcast)
