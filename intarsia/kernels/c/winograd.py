"""The Winograd family: F(2x2, 3x3) and F(4x4, 3x3), which need 2.25 and 4 times fewer multiplications.

Each patch of the image and each filter is moved to a space in which convolution is a pointwise product. There it
is one matrix product for each point of a patch, and the results are moved back.

That mixes all the pixels of a patch, so each output takes rounding errors from pixels outside its own window. The
input transform therefore marks the windows that are far smaller than their patch, and those are convolved directly.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, cast

import numpy as np

from intarsia.graph.sizes import (
    Extent,
    ceiling,
    highest,
    typical,
    volume,
)
from intarsia.kernels.c.loops import CpuRegion, strided
from intarsia.kernels.c.pipeline import PLAIN_RIVALS, StripSchedule, StripTemplate
from intarsia.kernels.c.stage import ChainLink, CpuProgram, CpuStage, Producer, TaskPrinter, find_stages, plain_store
from intarsia.kernels.c.steps import FLOAT_STEP
from intarsia.kernels.c.tiles import ProductSchedule, TiledProduct, tile_schedules
from intarsia.kernels.expr import FLOAT32, Buffer, Expr, Load, Within, branch, literal, load
from intarsia.kernels.geometry import Window
from intarsia.kernels.index import Axis, Index, constant, dot, flatten, indices_of, new_axes, new_axis, remaining
from intarsia.kernels.lowering.builder import LazyTensor, stored_tensor
from intarsia.layout.order import channels_last, row_major, strides

Line = Callable[[Sequence[Expr]], list[Expr]]

_MIN_CHANNELS = 16
_MAX_CHANNELS = 4096  # a window is gathered on the stack

_MARK_WINDOWS = """(int outputs, long channels, long pitch, int *marks, const float *patch,
    const float *const *middle) {
  const float peak = ix_float(ix_peak(patch, outputs + 2, channels, pitch));
  /* A window needs a 32nd of the patch's peak. Past 2^96, the transforms could overflow where no window does. */
  const unsigned least = peak < 0x1p96f ? ix_bits(peak / 32) + (peak > 0) : -1u;
  int even = 1;
  for (int n = 0; n < outputs * outputs / 4; n++) even &= ix_peak(middle[n], 1, channels, pitch) >= least;
  *marks = 0;
  for (int slot = 0; !even && slot < outputs * outputs; slot++)
    *marks |= (ix_peak(patch + slot / outputs * pitch + slot % outputs * channels, 3, channels, pitch) < least) << slot;
}"""

_CONVOLVE_WINDOWS = """(int outputs, long channels, long pitch, int marks, const float *patch,
    const float *filters, long count, float *results, long width) {
  float window[9 * channels];
  for (; marks; marks &= marks - 1) {
    const int slot = __builtin_ctz(marks);
    const float *const corner = patch + slot / outputs * pitch + slot % outputs * channels;
    const float peak = ix_float(ix_peak(corner, 3, channels, pitch));
    /* A window of zeros, or one with a NaN, needs no sum. */
    for (long tap = 0; peak > 0 && tap < 9; tap++)
      for (long j = 0; j < channels; j++) window[j * 9 + tap] = corner[tap / 3 * pitch + tap % 3 * channels + j];
    for (long n = 0; n < count; n++) {
      float total = 0;
      if (peak > 0) {
#pragma omp simd reduction(+ : total)
        for (long j = 0; j < 9 * channels; j++) total += window[j] * filters[n * 9 * channels + j];
      }
      results[slot * width + n] = peak > 0 ? total : peak;
    }
  }
}"""


class WinogradSchedule(StripSchedule):
    winograd: Literal[0, 2, 4] = 0  # outputs along one side of a patch; 0 convolves directly


class WinogradTemplate(StripTemplate):
    schedule_type = WinogradSchedule
    schedule: WinogradSchedule

    @classmethod
    def space(cls, region: CpuRegion, default: CpuProgram) -> Sequence[ProductSchedule]:
        if not (products := find_stages(TiledProduct, default.stages)):
            return []
        if products[-1].step != FLOAT_STEP:
            return []
        _, pixels, depth, columns = map(typical, products[-1].sizes)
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
    def chain(stages: Sequence[CpuStage]) -> list[ChainLink]:
        match stages:
            case [*_, InputTransform() as first, TiledProduct() as product, OutputTransform() as last]:
                return [first, product, last] if product.target in last.buffers else []
        return []

    def dense_convolution(self, image: LazyTensor, filters: LazyTensor, window: Window, groups: int) -> LazyTensor:
        suits = groups == 1 and window.kernel == (3, 3) and window.strides == window.dilations == (1, 1)
        guarded = max(map(highest, window.before + window.after)) <= 2 and filters.shape[1] <= _MAX_CHANNELS
        if not (self.schedule.winograd and suits and guarded):
            return super().dense_convolution(image, filters, window, groups)
        variant = _VARIANTS[self.schedule.winograd]
        side, step = variant.side, variant.outputs
        grid = new_axes((image.shape[0], *(ceiling(extent, step) for extent in window.result)))
        item, down, across = indices_of(grid)
        top, left = down * step - window.before[0], across * step - window.before[1]
        channel, column, point, slot = new_axes((filters.shape[1], filters.shape[0], side * side, step * step))
        image = self.padded(image, (top + new_axis(side).index, left + new_axis(side).index), channels_last(4))

        def place(position: Index, lane: Axis) -> Index:
            """In a buffer of patches, then points, then channels."""
            extents = [axis.extent for axis in (*grid, point, lane)]
            return flatten((item, down, across, position, lane.index), extents)

        def pixel_at(y: Index, x: Index) -> Load:
            return cast(Load, image.at(item, constant(0), y, x))

        counts, sizes = [axis.extent for axis in grid], (step, channel.extent, image.shape[3] * channel.extent)
        marks = load(Buffer("scratch", np.dtype(np.int32), volume(counts)), flatten((item, down, across), counts))
        # Each window that gives an output holds one of the patch's middle pixels, once they are moved into the image.
        middle = [
            [(start + 2 + n).clamp(0, extent - 1) for n in range(step // 2)]
            for start, extent in zip((top, left), window.source, strict=True)
        ]
        guard = (marks, pixel_at(top, left), *itertools.starmap(pixel_at, itertools.product(*middle)))
        pixels = [[image.at(item, channel.index, top + i, left + j) for j in range(side)] for i in range(side)]
        store = plain_store(volume(axis.extent for axis in (*grid, point, channel)), place(point.index, channel))
        results = _both_ways(variant.to_space, pixels)
        self.stages.append(InputTransform(*store, results, (*grid, channel), point, (), guard, sizes))
        table = self.copy(LazyTensor((side * 3,), FLOAT32, lambda at: variant.filter_factor(*at)), (0,))
        row, other = point.index // side * 3, point.index % side * 3
        terms = (
            filters.at(column.index, channel.index, constant(i), constant(j))
            * (table.at(row + i) * table.at(other + j))
            for i, j in itertools.product(range(3), repeat=2)
        )
        weight = functools.reduce(operator.add, terms)
        operand = load(store[0], place(point.index, channel))
        sums = self.product([*grid, point], [channel], column, operand, weight, place(point.index, column))

        square = [[load(sums, place(constant(i * side + j), column)) for j in range(side)] for i in range(side)]
        pixel = (down * step + slot.index // step, across * step + slot.index % step)
        tests = tuple(Within(index, 0, extent) for index, extent in zip(pixel, window.result, strict=True))
        shape = (image.shape[0], column.extent, *window.result)
        store = plain_store(volume(shape), dot((item, column.index, *pixel), strides(shape, channels_last(4))))
        results, guard = _both_ways(variant.from_space, square), (*guard[:2], self._row_major(filters))
        self.stages.append(OutputTransform(*store, results, (*grid, column), slot, tests, guard, sizes))
        return stored_tensor(store[0], shape, channels_last(4))

    def _row_major(self, filters: LazyTensor) -> Load:
        """The first element of the filters as row-major float32, in place if they already lie so."""
        point = indices_of(new_axes(filters.shape))
        value = filters.at(*point)
        in_place = isinstance(value, Load) and strided(value) and value.offset is flatten(point, filters.shape)
        return cast(Load, (filters if in_place else self.copy(filters, row_major(4))).first)


@dataclass(frozen=True)
class Transform(Producer):
    """Computes several results from shared work. Each `slot` that passes the tests has the total `operands[slot]`."""

    axes: tuple[Axis, ...]  # the last is vectorised
    slot: Axis
    tests: tuple[Within, ...]
    guard: tuple[Load, ...]  # the patch's marks, its first pixel, and what else `guard_call` needs the address of
    sizes: tuple[
        int, Extent, Extent
    ]  # outputs along a patch's side, and the floats in a pixel and a row of the padded image

    @property
    def loads(self) -> list[Load]:
        return [*super().loads, *self.guard]

    def guard_call(
        self, printer: TaskPrinter, addresses: Sequence[str], start: str, count: int | str, width: int
    ) -> str:
        raise NotImplementedError

    def map_terms(self, change: Callable[[Any], Any]) -> Self:
        tests, guard = tuple(map(change, self.tests)), tuple(map(change, self.guard))
        return replace(super().map_terms(change), tests=tests, guard=guard)

    def over_rows(self, row: Axis, replaced: dict[Axis, Index]) -> Self | None:
        *outer, lane = self.axes
        return replace(self, axes=(row, *remaining(outer, replaced), lane)) if replaced.keys() <= set(outer) else None

    def emit(self, printer: TaskPrinter) -> Extent:
        *outer, lane = self.axes
        width = min(highest(lane.extent), printer.tile)
        piece = new_axis(ceiling(lane.extent, width))
        tasks = printer.tasks(max((axis.extent for axis in (*outer, piece)), key=typical))
        with printer.task_loop([*outer, piece], tasks):
            for start, count in printer.pieces(piece, width, lane.extent):
                printer.array("float", "results", len(self.operands), width)
                for result in self.operands:
                    printer.hoist(result, [lane])
                with printer.simd_loop(count) as place:
                    printer.define(lane, f"{start} + {place}")
                    for number, result in enumerate(self.operands):
                        printer.line(f"results[{number}][{place}] = {printer.value(result)};")
                addresses = [f"&{printer.element(item.buffer, item.offset)}" for item in self.guard]
                printer.line(self.guard_call(printer, addresses, start, count, width))
                with printer.loop(self.slot) as slot, printer.block(f"if ({printer.condition(self.tests)})"):
                    self.emit_epilogue(printer, lane, start, count, f"results[{slot}]")
        return tasks


class InputTransform(Transform):
    """Also sets a bit of the patch's marks for each window that the other pixels would spoil."""

    @property
    def targets(self) -> list[Buffer]:
        return [self.target, self.guard[0].buffer]

    def guard_call(
        self, printer: TaskPrinter, addresses: Sequence[str], start: str, count: int | str, width: int
    ) -> str:
        marks, patch, *middle = addresses
        arguments = (*self.sizes, marks, patch, f"(const float *[]){{{', '.join(middle)}}}")
        return f"if ({start} == 0) {printer.helper('mark_windows', _MARK_WINDOWS)}({', '.join(map(str, arguments))});"


class OutputTransform(Transform):
    """Replaces the totals of the marked windows by a direct convolution."""

    def guard_call(
        self, printer: TaskPrinter, addresses: Sequence[str], start: str, count: int | str, width: int
    ) -> str:
        marks, patch, filters = addresses
        arguments = (
            *self.sizes,
            f"*{marks}",
            patch,
            f"{filters} + {start} * {9 * self.sizes[1]}",
            count,
            "*results",
            width,
        )
        return (
            f"if (*{marks}) {printer.helper('convolve_windows', _CONVOLVE_WINDOWS)}({', '.join(map(str, arguments))});"
        )


@dataclass(frozen=True)
class _Variant:
    outputs: int  # along one side of a patch
    to_space: Line
    from_space: Line
    filter_rows: Sequence[Sequence[float]]

    @property
    def side(self) -> int:
        return self.outputs + 2

    def filter_factor(self, place: Index) -> Expr:
        """An element of the flattened `filter_rows`. It is a chain of branches, which is worth storing as a table."""
        values: list[Expr] = [literal(factor, FLOAT32) for row in self.filter_rows for factor in row]
        numbered = enumerate(values[1:], 1)
        return functools.reduce(
            lambda rest, item: branch([Within(place, item[0], item[0] + 1)], item[1], rest), numbered, values[0]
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
