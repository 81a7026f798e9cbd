"""Lowers products for a GPU. Their weights are reordered at load time, so that neighbouring threads read neighbours."""

from __future__ import annotations

import math

from intarsia.graph.ir import Graph
from intarsia.kernels.expr import Buffer, Expr, Load, branch, literal, reduce
from intarsia.kernels.geometry import Window
from intarsia.kernels.index import dot, indices_of, new_axes, new_axis
from intarsia.kernels.lowering import lower
from intarsia.kernels.lowering.builder import LazyTensor, Point, ProgramBuilder, stored_tensor
from intarsia.kernels.nest import LoopProgram
from intarsia.layout.order import Layouts, Order, strides

_FEW_ROWS = 32


def lower_for_gpu(region: Graph, layouts: Layouts) -> LoopProgram:
    return lower(region, layouts, _GpuBuilder)


class _GpuBuilder(ProgramBuilder):
    def matrix_product(self, left: LazyTensor, right: LazyTensor) -> LazyTensor:
        """Few rows give too few results to fill a GPU, so threads share each sum and read along it."""
        *batch, depth, column = range(len(right.shape))
        order = (*batch, column, depth) if math.prod(left.shape[:-1]) <= _FEW_ROWS else (*batch, depth, column)
        return super().matrix_product(left, self._packed(right, order))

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
        buffer = Buffer("prepared", value.buffer.dtype, math.prod(shape))
        self.write(LazyTensor(shape, buffer.dtype, tensor.element), buffer, order)
        return LazyTensor(tensor.shape, tensor.dtype, stored_tensor(buffer, shape, order).broadcast)
