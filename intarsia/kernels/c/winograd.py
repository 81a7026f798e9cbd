"""The Winograd family: F(2x2, 3x3) and F(4x4, 3x3), which need 2.25 and 4 times fewer multiplications.

Each patch of the image and each filter is moved to a space in which convolution is a pointwise product. There it
is one matrix product for each point of a patch, and the results are moved back. Rounding errors grow, which the
check against the reference decides on like any other.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from intarsia.kernels.c.loops import CpuRegion
from intarsia.kernels.c.pipeline import PLAIN_RIVALS, StripSchedule, StripTemplate
from intarsia.kernels.c.product import ProductSchedule, TiledProduct, tile_schedules
from intarsia.kernels.c.stage import CpuProgram, CpuStage, Link, Producer, TaskPrinter, find_stages, plain_store
from intarsia.kernels.expr import FLOAT32, Expr, Within, branch, literal, load
from intarsia.kernels.geometry import Window
from intarsia.kernels.index import Axis, Index, constant, dot, flatten, indices_of, new_axes, new_axis, remaining
from intarsia.kernels.lowering.builder import LazyTensor, stored_tensor
from intarsia.layout.order import channels_last, strides

Line = Callable[[Sequence[Expr]], list[Expr]]

_MIN_CHANNELS = 16


class WinogradSchedule(StripSchedule):
    winograd: Literal[0, 2, 4] = 0  # outputs along one side of a patch; 0 convolves directly


class WinogradTemplate(StripTemplate):
    schedule_type = WinogradSchedule
    schedule: WinogradSchedule

    @classmethod
    def space(cls, region: CpuRegion, default: CpuProgram) -> Sequence[ProductSchedule]:
        if not (products := find_stages(TiledProduct, default.stages)):
            return []
        _, pixels, depth, columns = products[-1].sizes
        if depth % 9 or min(depth // 9, columns) < _MIN_CHANNELS or not products[-1].right.buffer.fixed:
            return []
        schedules = []
        # Transformed filters are larger, and a small image has too few patches to pay for reading them.
        for outputs in (4,) * (pixels > 100) + (2,) * (pixels < 400):
            program = cls.lower(region, WinogradSchedule.model_validate({"winograd": outputs}))
            if find_stages(Transform, program.stages):
                whole = tile_schedules(find_stages(TiledProduct, program.stages)[-1])[0]
                tiles = [whole, *cls.strips(program, region.threads)]
                schedules += [WinogradSchedule.extending(tile, winograd=outputs) for tile in tiles]
        return [*tile_schedules(products[-1])[:PLAIN_RIVALS], *schedules] if schedules else []

    @staticmethod
    def chain(stages: Sequence[CpuStage]) -> list[Link]:
        match stages:
            case [*_, Transform() as first, TiledProduct() as product, Transform() as last]:
                return [first, product, last] if product.target in last.buffers else []
        return []

    def dense_convolution(self, image: LazyTensor, filters: LazyTensor, window: Window, groups: int) -> LazyTensor:
        suits = groups == 1 and window.kernel == (3, 3) and window.strides == window.dilations == (1, 1)
        if not (self.schedule.winograd and suits):
            return super().dense_convolution(image, filters, window, groups)
        variant = _VARIANTS[self.schedule.winograd]
        side, step = variant.side, variant.outputs
        grid = new_axes((image.shape[0], *(-(-extent // step) for extent in window.result)))
        item, down, across = indices_of(grid)
        top, left = down * step - window.before[0], across * step - window.before[1]
        channel, column, point, slot = new_axes((filters.shape[1], filters.shape[0], side * side, step * step))
        image = self.padded(image, (top + new_axis(side).index, left + new_axis(side).index), channels_last(4))

        def place(position: Index, lane: Axis) -> Index:
            """In a buffer of patches, then points, then channels."""
            extents = [axis.extent for axis in (*grid, point, lane)]
            return flatten((item, down, across, position, lane.index), extents)

        pixels = [[image.at(item, channel.index, top + i, left + j) for j in range(side)] for i in range(side)]
        store = plain_store(math.prod(axis.extent for axis in (*grid, point, channel)), place(point.index, channel))
        self.stages.append(Transform(*store, _both_ways(variant.to_space, pixels), (*grid, channel), point, ()))
        weight = functools.reduce(
            operator.add,
            (
                filters.at(column.index, channel.index, constant(i), constant(j))
                * (variant.filter_factor(point.index // side, i) * variant.filter_factor(point.index % side, j))
                for i in range(3)
                for j in range(3)
            ),
        )
        operand = load(store[0], place(point.index, channel))
        sums = self.product([*grid, point], [channel], column, operand, weight, place(point.index, column))

        square = [[load(sums, place(constant(i * side + j), column)) for j in range(side)] for i in range(side)]
        pixel = (down * step + slot.index // step, across * step + slot.index % step)
        tests = tuple(Within(index, 0, extent) for index, extent in zip(pixel, window.result, strict=True))
        shape = (image.shape[0], column.extent, *window.result)
        store = plain_store(math.prod(shape), dot((item, column.index, *pixel), strides(shape, channels_last(4))))
        self.stages.append(Transform(*store, _both_ways(variant.from_space, square), (*grid, column), slot, tests))
        return stored_tensor(store[0], shape, channels_last(4))


@dataclass(frozen=True)
class Transform(Producer):
    """Computes several results from shared work. Each `slot` that passes the tests has the total `operands[slot]`."""

    axes: tuple[Axis, ...]  # the last is vectorised
    slot: Axis
    tests: tuple[Within, ...]

    def map_terms(self, change: Callable[[Any], Any]) -> Self:
        return replace(super().map_terms(change), tests=tuple(map(change, self.tests)))

    def over_rows(self, row: Axis, replaced: dict[Axis, Index]) -> Self | None:
        *outer, lane = self.axes
        return replace(self, axes=(row, *remaining(outer, replaced), lane)) if replaced.keys() <= set(outer) else None

    def emit(self, printer: TaskPrinter) -> int:
        *outer, lane = self.axes
        width = min(lane.extent, printer.tile)
        piece = new_axis(-(-lane.extent // width))
        tasks = min(printer.most_tasks, max(axis.extent for axis in (*outer, piece)))
        with printer.task_loop([*outer, piece], tasks):
            for start, count in printer.pieces(piece, width, lane.extent):
                printer.array("float", "results", len(self.operands), width)
                for result in self.operands:
                    printer.hoist(result, [lane])
                with printer.simd_loop(count) as place:
                    printer.define(lane, f"{start} + {place}")
                    for number, result in enumerate(self.operands):
                        printer.line(f"results[{number}][{place}] = {printer.value(result)};")
                with printer.loop(self.slot) as slot, printer.block(f"if ({printer.condition(self.tests)})"):
                    self.emit_epilogue(printer, lane, start, count, f"results[{slot}]")
        return tasks


@dataclass(frozen=True)
class _Variant:
    outputs: int  # along one side of a patch
    to_space: Line
    from_space: Line
    filter_rows: Sequence[Sequence[float]]

    @property
    def side(self) -> int:
        return self.outputs + 2

    def filter_factor(self, row: Index, tap: int) -> Expr:
        values: list[Expr] = [literal(factors[tap], FLOAT32) for factors in self.filter_rows]
        numbered = enumerate(values[1:], 1)
        return functools.reduce(
            lambda rest, item: branch([Within(row, item[0], item[0] + 1)], item[1], rest), numbered, values[0]
        )


def _both_ways(line: Line, square: Sequence[Sequence[Expr]]) -> tuple[Expr, ...]:
    """Apply a transform to the columns and then the rows. The results are in row-major order."""
    columns = [line(column) for column in zip(*square, strict=True)]
    return tuple(value for row in zip(*columns, strict=True) for value in line(row))


def _to_six(d: Sequence[Expr]) -> list[Expr]:
    even, odd, near, far = d[4] - d[2] * 4, d[3] - d[1] * 4, d[4] - d[2], (d[3] - d[1]) * 2
    return [d[0] * 4 - d[2] * 5 + d[4], even + odd, even - odd, near + far, near - far, d[1] * 4 - d[3] * 5 + d[5]]


def _from_six(m: Sequence[Expr]) -> list[Expr]:
    inner_sum, inner_gap, outer_sum, outer_gap = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    return [
        m[0] + inner_sum + outer_sum,
        inner_gap + outer_gap * 2,
        inner_sum + outer_sum * 4,
        inner_gap + outer_gap * 8 + m[5],
    ]


# Interpolation at 0, 1, -1 and infinity; and for the larger one at 2 and -2 as well.
_VARIANTS = {
    2: _Variant(
        2,
        lambda d: [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]],
        lambda m: [m[0] + m[1] + m[2], m[1] - m[2] - m[3]],
        [(1, 0, 0), (1 / 2, 1 / 2, 1 / 2), (1 / 2, -1 / 2, 1 / 2), (0, 0, 1)],
    ),
    4: _Variant(
        4,
        _to_six,
        _from_six,
        [
            (1 / 4, 0, 0),
            (-1 / 6, -1 / 6, -1 / 6),
            (-1 / 6, 1 / 6, -1 / 6),
            (1 / 24, 1 / 12, 1 / 6),
            (1 / 24, -1 / 12, 1 / 6),
            (0, 0, 1),
        ],
    ),
}
