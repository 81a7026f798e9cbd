"""The product family: matrix products and convolutions as a register tile over strided rows and packed columns.

A convolution is a product whose rows are pixels and whose depth is taps and channels. It reads the image in
place, or a padded copy of it, and never builds a patch matrix.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from intarsia.graph.ir import DType
from intarsia.graph.sizes import (
    Extent,
    Size,
    ceiling,
    magnitude,
    typical,
    volume,
)
from intarsia.kernels.c import narrow_products
from intarsia.kernels.c.loops import (
    MIN_GROUP_OUTPUTS,
    CpuRegion,
    LoopSchedule,
    LoopTemplate,
    image_order,
    in_float32,
    strided,
)
from intarsia.kernels.c.stage import CpuProgram, CpuStage, find_stages, plain_store
from intarsia.kernels.c.steps import FLOAT_STEP, ProductStep
from intarsia.kernels.c.tiles import L2_BLOCK_KB, Bundle, ProductSchedule, TiledProduct, prefetches, tile_schedules
from intarsia.kernels.expr import FLOAT32, Buffer, Expr, Load, Within, branch, literal, load
from intarsia.kernels.geometry import Window
from intarsia.kernels.index import Axis, Index, constant, dot, flatten, indices_of, new_axes, new_axis
from intarsia.kernels.lowering.builder import LazyTensor, Point, stored_tensor
from intarsia.kernels.lowering.reductions import combine
from intarsia.kernels.nest import next_reshaping
from intarsia.kernels.terms import substitute
from intarsia.layout.order import Order, channels_last, row_major, strides

_PART_DEPTH = 768
_MOST_PARTS = 8
_RANGED_VECTORS = 2  # of a tile whose columns vary; its last panel is computed whole


class ProductTemplate(LoopTemplate):
    schedule_type = ProductSchedule
    schedule: ProductSchedule

    @classmethod
    def space(cls, region: CpuRegion, default: CpuProgram) -> Sequence[LoopSchedule]:
        if not (products := find_stages(TiledProduct, default.stages)):
            return []

        def products_with(**options: Any) -> list[TiledProduct]:
            return find_stages(TiledProduct, cls.lower(region, ProductSchedule(**options)).stages)

        product, vary = products[-1], ProductSchedule.extending
        _, rows, depth, _ = map(typical, product.sizes)
        tiles, parts = tile_schedules(product), depth // _PART_DEPTH
        schedules = list(tiles)
        deep = product.right.buffer.fixed or isinstance(product.sizes[2], int)
        deep &= 1 < parts <= _MOST_PARTS and rows * depth * 4 > L2_BLOCK_KB << 10
        if deep and len(products_with(parts=parts)) > len(products):
            schedules += [vary(tile, block_kb=2 * L2_BLOCK_KB, parts=parts) for tile in tiles[:2]]
        # Timed alone, weights may come from the last cache, where prefetching seems not to pay. Rows that vary keep it.
        if prefetches(product) and isinstance(product.sizes[1], int):
            schedules.append(vary(tiles[0], prefetch=False))
        if 1 < len(product.depth) < len(products_with(blocked=True)[-1].depth):
            schedules.append(vary(tiles[0], blocked=True))
        return schedules

    def join(self, stages: list[CpuStage]) -> list[CpuStage]:
        result: list[CpuStage] = []
        for stage in stages:
            match result[-1:], stage:
                case [TiledProduct() | Bundle() as last], TiledProduct() if not set(last.targets) & set(stage.buffers):
                    result[-1] = Bundle(find_stages(TiledProduct, [last, stage]))
                case _:
                    result.append(stage)
        return result

    def matrix_product(self, left: LazyTensor, right: LazyTensor) -> LazyTensor:
        if narrow := narrow_products.matrix_product(self, left, right):
            return narrow
        if not in_float32(left, right):
            return super().matrix_product(left, right)
        if not strided(left.at(*indices_of(new_axes(left.shape)))):
            left = self.copy(left, row_major(len(left.shape)))
        depth = left.shape[-1]
        edges = dict.fromkeys(depth * part // self.schedule.parts for part in range(self.schedule.parts + 1))
        sums = [self._partial_product(left, right, start, stop) for start, stop in itertools.pairwise(edges)]
        return functools.reduce(functools.partial(combine, operator.add), sums)

    def _partial_product(self, left: LazyTensor, right: LazyTensor, start: Extent, stop: Extent) -> LazyTensor:
        *batch, row, depth, column = new_axes((*left.shape[:-1], stop - start, right.shape[-1]))
        items, shape = indices_of(batch), (*left.shape[:-1], column.extent)
        target = self.product(
            [*batch, row],
            [depth],
            column,
            left.at(*items, row.index, depth.index + start),
            right.at(*items, depth.index + start, column.index),
            flatten((*items, row.index, column.index), shape),
        )
        return stored_tensor(target, shape, row_major(len(shape)))

    def convolution(self, image: LazyTensor, filters: LazyTensor, window: Window, groups: int) -> LazyTensor:
        dense = groups == 1 or filters.shape[0] // groups >= MIN_GROUP_OUTPUTS
        narrow = narrow_products.convolution(self, image, filters, window, groups) if dense else None
        return narrow or super().convolution(image, filters, window, groups)

    def dense_convolution(self, image: LazyTensor, filters: LazyTensor, window: Window, groups: int) -> LazyTensor:
        rank, (outputs, depth) = len(image.shape), filters.shape[:2]
        order = image_order(image)
        item, group, column = new_axes((image.shape[0], groups, outputs // groups))
        block = self.isa.lanes
        blocked = self.schedule.blocked and depth % block == 0
        channels = new_axes((depth // block, block) if blocked else (depth,))
        channel = flatten(indices_of(channels), [axis.extent for axis in channels])
        place, taps = new_axes(window.result), new_axes(window.kernel)
        position = window.position(indices_of(place), indices_of(taps))
        point = (item.index, group.index * depth + channel, *position)
        if blocked:
            image = self.padded(image, position, order, block)
        elif not (all(test.always for test in window.inside(position)) and strided(image.at(*point))):
            image = self.padded(image, position, order)
        shape, output = (item.extent, outputs, *window.result), group.index * column.extent + column.index
        target = self.product(
            [group, item, *place],
            [*channels, *taps],
            column,
            image.at(*point),
            filters.at(output, channel, *indices_of(taps)),
            dot((item.index, output, *indices_of(place)), strides(shape, channels_last(rank))),
        )
        return stored_tensor(target, shape, channels_last(rank))

    def _blocked_copy(self, image: LazyTensor, block: int) -> LazyTensor:
        batch, channels, *space = image.shape
        shape = (batch, channels // block, *space, block)
        cut = LazyTensor(shape, image.dtype, lambda at: image.at(at[0], at[1] * block + at[-1], *at[2:-1]))
        copy = self.copy(cut, row_major(len(shape)))
        return LazyTensor(image.shape, copy.dtype, lambda at: copy.at(at[0], at[1] // block, *at[2:], at[1] % block))

    def padded(self, image: LazyTensor, position: Sequence[Index], order: Order, block: int = 0) -> LazyTensor:
        """A copy that holds every position that is read, addressed by the image's own coordinates."""
        first = [0, 0, *(index.bounds[0] for index in position)]
        shape = (*image.shape[:2], *(index.bounds[1] - index.bounds[0] + 1 for index in position))

        def element(point: Point) -> Expr:
            source = [index + start for index, start in zip(point, first, strict=True)]
            tests = [Within(index, 0, extent) for index, extent in zip(source, image.shape, strict=True)]
            return branch(tests, image.at(*source), literal(0, image.dtype))

        padded = LazyTensor(shape, image.dtype, element)
        copy = self._blocked_copy(padded, block) if block else self.copy(padded, order)
        return LazyTensor(shape, copy.dtype, lambda point: copy.at(*(i - n for i, n in zip(point, first, strict=True))))

    def in_groups(
        self, tensor: LazyTensor, point: Point, axis: int, group: int, dtype: DType, outside: Expr | None = None
    ) -> Load:
        """Reads at `point` a `dtype` that runs along `axis` in whole groups, from a copy unless it already lies so."""
        first, shape = list[Extent]([0] * len(point)), list(tensor.shape)
        for n, index in enumerate(point if outside else ()):
            if not Within(index, 0, shape[n]).always:
                first[n], shape[n] = index.bounds[0], index.bounds[1] - index.bounds[0] + 1
        shape[axis] = ceiling(shape[axis], group) * group
        axes = new_axes(tensor.shape)
        value = tensor.at(*indices_of(axes))
        fits = tuple(shape) == tensor.shape and not any(first)
        if fits and isinstance(value, Load) and value.buffer.dtype == dtype and value.offset.linear:
            adjacent = group == 1 or value.offset.stride(axes[axis]) == 1
            if adjacent:
                return substitute(value, dict(zip(axes, point, strict=True)))

        def element(at: Point) -> Expr:
            source = [index + start for index, start in zip(at, first, strict=True)]
            tests = [Within(index, 0, extent) for index, extent in zip(source, tensor.shape, strict=True)]
            return branch(tests, tensor.at(*source), outside or literal(0, dtype))

        order = (*(n for n in range(len(shape)) if n != axis), axis)
        buffer = self.narrow_buffer(LazyTensor(tuple(shape), dtype, element), order)
        return load(
            buffer, dot([index - start for index, start in zip(point, first, strict=True)], strides(shape, order))
        )

    def product(
        self,
        outer: Sequence[Axis],
        depth: Sequence[Axis],
        column: Axis,
        left: Expr,
        right: Expr,
        offset: Index,
        step: ProductStep = FLOAT_STEP,
        member: Axis | None = None,
    ) -> Buffer:
        """`member` runs through the elements of `right` that one step takes from a column."""
        assert isinstance(left, Load)
        distance = left.offset.factor
        depth = sorted((a for a in depth if a.extent != 1), key=lambda a: -magnitude(distance(a)))
        product = self.tiled(outer, tuple(depth), column, left, right, offset, step, member)
        axes, (left, panels) = product.depth, product.operands
        while change := next_reshaping(axes, [left, panels]):
            axes, left, panels = tuple(change[0]), substitute(left, change[1]), substitute(panels, change[1])
        self.stages.append(replace(product, depth=axes or (new_axis(1),), operands=(left, panels)))
        return product.target

    def tiled(
        self,
        outer: Sequence[Axis],
        depth: tuple[Axis, ...],
        column: Axis,
        left: Load,
        right: Expr,
        offset: Index,
        step: ProductStep,
        member: Axis | None,
    ) -> TiledProduct:
        batch = tuple(axis for axis in outer if axis in right.free)
        rows = tuple(axis for axis in outer if axis.extent != 1 and axis not in batch)
        schedule = self.schedule
        if isinstance(column.extent, Size) and schedule.vectors > _RANGED_VECTORS:
            schedule = schedule.model_copy(update={"vectors": _RANGED_VECTORS, "rows": None})
        width = schedule.vectors * self.isa.lanes
        panel = new_axis(ceiling(column.extent, width))
        panels = self.panels(right, batch, depth, column, panel, width, step.right, member)
        while change := next_reshaping(rows, [left]):
            rows, left, offset = tuple(change[0]), substitute(left, change[1]), substitute(offset, change[1])
        store = plain_store(volume(axis.extent for axis in (*outer, column)), offset, step.total)
        rows = rows or (new_axis(1),)
        return TiledProduct(*store, (left, panels), batch, rows, depth, column, panel, schedule, self.isa, step)

    def panels(
        self,
        right: Expr,
        batch: Sequence[Axis],
        depth: Sequence[Axis],
        column: Axis,
        panel: Axis,
        width: int,
        dtype: DType,
        member: Axis | None = None,
    ) -> Load:
        """The right operand, in panels as wide as a tile. One that is not fixed is read in place if it can be."""
        axes, member = (*batch, panel, *depth), member or new_axis(1)

        def element(point: Point) -> Expr:
            number = point[len(batch)] * width + point[-2]
            value = substitute(right, {**dict(zip(axes, point, strict=False)), column: number, member: point[-1]})
            return branch([Within(number, 0, column.extent)], value, literal(0, dtype))

        packed = LazyTensor((*(axis.extent for axis in axes), width, member.extent), dtype, element)
        if isinstance(right, Load) and right.buffer.dtype == dtype == FLOAT32 and not self.is_fixed(packed):
            whole_vectors = isinstance(column.extent, int) and column.extent % self.isa.lanes == 0
            if whole_vectors and right.offset.stride(column) == 1 and None not in map(right.offset.stride, depth):
                return substitute(right, {column: panel.index * width})
        buffer = self.narrow_buffer(packed, row_major(len(packed.shape)))
        return load(buffer, flatten((*indices_of(axes), constant(0), constant(0)), packed.shape))
