"""Lowers products for the CPU: chooses how each operand is addressed, and copies those that do not suit."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import cast

from intarsia.graph.ir import Graph
from intarsia.kernels.c import winograd
from intarsia.kernels.c.bundle import bundle_products
from intarsia.kernels.c.fusion import form_pipeline, fuse_epilogues
from intarsia.kernels.c.producer import placeholder
from intarsia.kernels.c.product import Product, Tiling
from intarsia.kernels.c.stencil import Stencil
from intarsia.kernels.c.transform import Transform
from intarsia.kernels.expr import FLOAT32, Buffer, Expr, Fold, Load, Within, branch, compute_type, literal, load
from intarsia.kernels.geometry import Window
from intarsia.kernels.index import Axis, Index, constant, dot, flatten, indices_of, new_axes, new_axis
from intarsia.kernels.lowering.builder import LazyTensor, Lowerer, Point, ProgramBuilder, stored_tensor
from intarsia.kernels.lowering.reductions import combine
from intarsia.kernels.nest import LoopProgram, next_reshaping
from intarsia.kernels.terms import substitute
from intarsia.layout.order import Layouts, Order, channels_last, row_major, strides

_MIN_GROUP_OUTPUTS = 4  # with fewer, a tile's columns are mostly empty, and a loop across channels is faster
_WIDEST_STENCIL = 11  # a row of its filter must fit in registers


class CpuBuilder(ProgramBuilder):
    cut_lanes = True

    def __init__(self, tiling: Tiling, region: Graph, layouts: Layouts, staged: bool) -> None:
        super().__init__(region, layouts, staged)
        self.tiling = tiling

    def build(self, lowerers: Mapping[str, Lowerer]) -> LoopProgram:
        program = super().build(lowerers)
        return replace(
            program, stages=tuple(bundle_products(form_pipeline(fuse_epilogues(program.stages), self.tiling.strip)))
        )

    def matrix_product(self, left: LazyTensor, right: LazyTensor) -> LazyTensor:
        if not _tileable(left, right):
            return super().matrix_product(left, right)
        if not _strided(left.at(*indices_of(new_axes(left.shape)))):
            left = self._copy(left, row_major(len(left.shape)))
        depth = left.shape[-1]
        edges = sorted({depth * part // self.tiling.parts for part in range(self.tiling.parts + 1)})
        sums = [self._partial_product(left, right, start, stop) for start, stop in itertools.pairwise(edges)]
        return functools.reduce(functools.partial(combine, operator.add), sums)

    def _partial_product(self, left: LazyTensor, right: LazyTensor, start: int, stop: int) -> LazyTensor:
        *batch, row, depth, column = new_axes((*left.shape[:-1], stop - start, right.shape[-1]))
        items, shape = indices_of(batch), (*left.shape[:-1], column.extent)
        target = self._product(
            [*batch, row],
            [depth],
            column,
            left.at(*items, row.index, depth.index + start),
            right.at(*items, depth.index + start, column.index),
            flatten((*items, row.index, column.index), shape),
        )
        return stored_tensor(target, shape, row_major(len(shape)))

    def convolution(self, image: LazyTensor, filters: LazyTensor, window: Window, groups: int) -> LazyTensor:
        rank, (outputs, depth) = len(image.shape), filters.shape[:2]
        order = self._image_order(image)
        if not _tileable(image, filters) or 0 in window.result:
            return super().convolution(image, filters, window, groups)
        if groups > 1 and outputs // groups < _MIN_GROUP_OUTPUTS:
            if order != row_major(rank) and self.is_fixed(filters):
                filters = self._copy(filters, (*range(1, rank), 0))
                if outputs == groups and depth == 1 and (result := self._stencil("add", image, filters, window)):
                    return result
            return super().convolution(image, filters, window, groups)
        if self.tiling.winograd and winograd.suits(window, groups):
            return self._winograd(winograd.VARIANTS[self.tiling.winograd], image, filters, window)
        item, group, column = new_axes((image.shape[0], groups, outputs // groups))
        block = self.tiling.lanes
        blocked = self.tiling.blocked and depth % block == 0
        channels = new_axes((depth // block, block) if blocked else (depth,))
        channel = flatten(indices_of(channels), [axis.extent for axis in channels])
        place, taps = new_axes(window.result), new_axes(window.kernel)
        position = window.position(indices_of(place), indices_of(taps))
        point = (item.index, group.index * depth + channel, *position)
        if blocked:
            image = self._padded(image, position, order, block)
        elif not (all(test.always for test in window.inside(position)) and _strided(image.at(*point))):
            image = self._padded(image, position, order)
        shape, output = (item.extent, outputs, *window.result), group.index * column.extent + column.index
        target = self._product(
            [group, item, *place],
            [*channels, *taps],
            column,
            image.at(*point),
            filters.at(output, channel, *indices_of(taps)),
            dot((item.index, output, *indices_of(place)), strides(shape, channels_last(rank))),
        )
        return stored_tensor(target, shape, channels_last(rank))

    def pool(self, fold: Fold, image: LazyTensor, window: Window) -> LazyTensor:
        return self._stencil(fold, image, None, window) or super().pool(fold, image, window)

    def _stencil(self, fold: Fold, image: LazyTensor, filters: LazyTensor | None, window: Window) -> LazyTensor | None:
        span, lanes, shape = self.tiling.span, self.tiling.lanes, (*image.shape[:2], *window.result)
        if not span or shape[1] < lanes or window.kernel[-1] > _WIDEST_STENCIL or 0 in shape + image.shape:
            return None
        item, channel, *place = axes = new_axes(shape)
        taps, column = new_axes(window.kernel), new_axis(window.source[-1])
        position = window.position(indices_of(place), indices_of(taps))
        pixel = image.at(item.index, channel.index, *position[:-1], column.index)
        if not (isinstance(pixel, Load) and _strided(pixel) and pixel.offset.stride(channel) == 1):
            return None
        weight = filters.at(channel.index, constant(0), *indices_of(taps)) if filters else None
        order, total = channels_last(len(shape)), placeholder()
        target = Buffer("scratch", FLOAT32, math.prod(shape))
        self.stages.append(
            Stencil(
                axes=(item, *place, channel),
                taps=tuple(taps),
                column=column,
                window=window,
                tests=tuple(window.inside(position)[:-1]),
                fold=fold,
                pixel=pixel,
                weight=cast(Load | None, weight),
                span=span,
                lanes=lanes,
                total=total,
                target=target,
                offset=dot(indices_of(axes), strides(shape, order)),
                value=total,
            )
        )
        return stored_tensor(target, shape, order)

    def _winograd(
        self, variant: winograd.Winograd, image: LazyTensor, filters: LazyTensor, window: Window
    ) -> LazyTensor:
        side, step = variant.side, variant.outputs
        grid = new_axes((image.shape[0], *(-(-extent // step) for extent in window.result)))
        item, down, across = indices_of(grid)
        top, left = down * step - window.before[0], across * step - window.before[1]
        channel, column, point, slot = new_axes((filters.shape[1], filters.shape[0], side * side, step * step))
        image = self._padded(image, (top + new_axis(side).index, left + new_axis(side).index), channels_last(4))

        def place(position: Index, lane: Axis) -> Index:
            """In a buffer of patches, then points, then channels."""
            extents = [axis.extent for axis in (*grid, point, lane)]
            return flatten((item, down, across, position, lane.index), extents)

        pixels = [[image.at(item, channel.index, top + i, left + j) for j in range(side)] for i in range(side)]
        patches = Buffer("scratch", FLOAT32, math.prod(axis.extent for axis in (*grid, point, channel)))
        results, total = winograd.both_ways(variant.to_space, pixels), placeholder()
        self.stages.append(
            Transform(total, patches, place(point.index, channel), total, (*grid, channel), results, point, ())
        )
        weight = functools.reduce(
            operator.add,
            (
                filters.at(column.index, channel.index, constant(i), constant(j))
                * (variant.filter_factor(point.index // side, i) * variant.filter_factor(point.index % side, j))
                for i in range(3)
                for j in range(3)
            ),
        )
        operand = load(patches, place(point.index, channel))
        sums = self._product([*grid, point], [channel], column, operand, weight, place(point.index, column))

        square = [[load(sums, place(constant(i * side + j), column)) for j in range(side)] for i in range(side)]
        pixel = (down * step + slot.index // step, across * step + slot.index % step)
        tests = tuple(Within(index, 0, extent) for index, extent in zip(pixel, window.result, strict=True))
        shape = (image.shape[0], column.extent, *window.result)
        target = Buffer("scratch", FLOAT32, math.prod(shape))
        offset = dot((item, column.index, *pixel), strides(shape, channels_last(4)))
        results = winograd.both_ways(variant.from_space, square)
        self.stages.append(Transform(total, target, offset, total, (*grid, column), results, slot, tests))
        return stored_tensor(target, shape, channels_last(4))

    def _image_order(self, image: LazyTensor) -> Order:
        """The order in which the image already lies, so that copying it transposes nothing."""
        axes = new_axes(image.shape)
        value = image.at(*indices_of(axes))
        planar = isinstance(value, Load) and axes[1].extent > 1 and value.offset.stride(axes[1]) != 1
        return row_major(len(axes)) if planar else channels_last(len(axes))

    def _copy(self, tensor: LazyTensor, order: Order) -> LazyTensor:
        return stored_tensor(self.buffer_for(tensor, order), tensor.shape, order)

    def _blocked_copy(self, image: LazyTensor, block: int) -> LazyTensor:
        batch, channels, *space = image.shape
        shape = (batch, channels // block, *space, block)
        cut = LazyTensor(shape, image.dtype, lambda at: image.at(at[0], at[1] * block + at[-1], *at[2:-1]))
        copy = self._copy(cut, row_major(len(shape)))
        return LazyTensor(image.shape, copy.dtype, lambda at: copy.at(at[0], at[1] // block, *at[2:], at[1] % block))

    def _padded(self, image: LazyTensor, position: Sequence[Index], order: Order, block: int = 0) -> LazyTensor:
        """A copy that holds every position that is read, addressed by the image's own coordinates."""
        first = [0, 0, *(index.bounds[0] for index in position)]
        shape = (*image.shape[:2], *(index.bounds[1] - index.bounds[0] + 1 for index in position))

        def element(point: Point) -> Expr:
            source = [index + start for index, start in zip(point, first, strict=True)]
            tests = [Within(index, 0, extent) for index, extent in zip(source, image.shape, strict=True)]
            return branch(tests, image.at(*source), literal(0, image.dtype))

        padded = LazyTensor(shape, image.dtype, element)
        copy = self._blocked_copy(padded, block) if block else self._copy(padded, order)
        return LazyTensor(shape, copy.dtype, lambda point: copy.at(*(i - n for i, n in zip(point, first, strict=True))))

    def _product(
        self, outer: Sequence[Axis], depth: Sequence[Axis], column: Axis, left: Expr, right: Expr, offset: Index
    ) -> Buffer:
        assert isinstance(left, Load)
        distance = left.offset.factor
        batch = tuple(axis for axis in outer if axis in right.free)
        rows = tuple(axis for axis in outer if axis.extent > 1 and axis not in batch)
        depth = tuple(sorted((a for a in depth if a.extent > 1), key=lambda a: -abs(distance(a))))
        panel = new_axis(-(-column.extent // self.tiling.width))
        panels = self._panels(right, batch, depth, column, panel)
        while step := next_reshaping(rows, [left]):
            rows, left, offset = tuple(step[0]), substitute(left, step[1]), substitute(offset, step[1])
        while step := next_reshaping(depth, [left, panels]):
            depth, left, panels = tuple(step[0]), substitute(left, step[1]), substitute(panels, step[1])
        target = Buffer("scratch", FLOAT32, math.prod(axis.extent for axis in (*outer, column)))
        total = placeholder()
        rows, depth = rows or (new_axis(1),), depth or (new_axis(1),)
        self.stages.append(
            Product(total, target, offset, total, batch, rows, depth, column, panel, left, panels, self.tiling)
        )
        return target

    def _panels(self, right: Expr, batch: Sequence[Axis], depth: Sequence[Axis], column: Axis, panel: Axis) -> Load:
        """The right operand, in panels as wide as a tile. One that is not fixed is read in place if it can be."""
        width = self.tiling.width
        axes = (*batch, panel, *depth)

        def element(point: Point) -> Expr:
            number = point[len(batch)] * width + point[-1]
            value = substitute(right, {**dict(zip(axes, point, strict=False)), column: number})
            return branch([Within(number, 0, column.extent)], value, literal(0, FLOAT32))

        packed = LazyTensor((*(axis.extent for axis in axes), width), FLOAT32, element)
        if isinstance(right, Load) and _strided(right) and not self.is_fixed(packed):
            whole_vectors = column.extent % self.tiling.lanes == 0
            if whole_vectors and right.offset.stride(column) == 1:
                return substitute(right, {column: panel.index * width})
        buffer = self.buffer_for(packed, row_major(len(packed.shape)))
        return load(buffer, flatten((*indices_of(axes), constant(0)), packed.shape))


def _tileable(left: LazyTensor, right: LazyTensor) -> bool:
    return compute_type(left.dtype) == FLOAT32 and 0 not in left.shape + right.shape


def _strided(value: Expr) -> bool:
    return isinstance(value, Load) and value.buffer.dtype == FLOAT32 and value.offset.linear
