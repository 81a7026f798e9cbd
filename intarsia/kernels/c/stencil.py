"""The stencil family: depthwise convolutions and pools, on one vector of channels and a span of pixels in a row.

The span's totals stay in registers, and each pixel that is loaded serves every window that holds it. A span at the
edge has code of its own that leaves out the padding, so the image is never copied.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from typing import cast

from pydantic import NonNegativeInt

from intarsia.graph.sizes import (
    Extent,
    Size,
    ceiling,
    fixed,
    highest,
    typical,
    volume,
)
from intarsia.kernels.c.loops import CpuRegion, LoopSchedule, LoopTemplate, uses_tile
from intarsia.kernels.c.stage import CpuProgram, Producer, TaskPrinter, find_stages, plain_store
from intarsia.kernels.expr import FLOAT32, Const, Fold, Load, Within, identity
from intarsia.kernels.geometry import Window
from intarsia.kernels.index import Axis, Index, constant, dot, indices_of, new_axes, new_axis
from intarsia.kernels.lowering.builder import LazyTensor, stored_tensor
from intarsia.kernels.quantised import QuantisedValue
from intarsia.kernels.terms import substitute
from intarsia.layout.order import channels_last, strides

_WIDEST_FILTER = 11  # one of its rows must fit in registers
_LONGEST_SPAN = 16
_TASK_POINTS = 1 << 15

_FLOAT_READS = {"float32": "*(const ix_vector *)", "float16": "ix_widen_f16", "bfloat16": "ix_widen_bf16"}

Reads = dict[int, list[tuple[int, int]]]  # by column, counted from the span's first window: results and their taps


class StencilSchedule(LoopSchedule):
    span: NonNegativeInt = 0  # the most pixels whose totals are held together; 0 folds each window by itself


class StencilTemplate(LoopTemplate):
    schedule_type = StencilSchedule
    schedule: StencilSchedule

    @classmethod
    def space(cls, region: CpuRegion, default: CpuProgram) -> Sequence[LoopSchedule]:
        if not uses_tile(*default.stages):
            return []
        if not (stencils := find_stages(Stencil, cls.lower(region, StencilSchedule(span=1)).stages)):
            return []
        # Beside its totals, a span holds one row of the filter and a pixel.
        window = stencils[0].window
        most = min(region.isa.registers - window.kernel[-1] - 2, _LONGEST_SPAN, typical(window.result[-1]))
        spans = dict.fromkeys((most, min(most, _LONGEST_SPAN // 2)))
        return [*(StencilSchedule(span=span) for span in spans), LoopSchedule(tile=4 * region.isa.lanes)]

    def depthwise(self, fold: Fold, image: LazyTensor, filters: LazyTensor | None, window: Window) -> LazyTensor | None:
        span, lanes, shape = self.schedule.span, self.isa.lanes, (*image.shape[:2], *window.result)
        if (
            not span
            or isinstance(shape[1], Size)
            or shape[1] < lanes
            or isinstance(window.before[-1], Size)
            or window.kernel[-1] > _WIDEST_FILTER
            or 0 in shape + image.shape
        ):
            return None
        item, channel, *place = axes = new_axes(shape)
        taps, column = new_axes(window.kernel), new_axis(window.source[-1])
        position = window.position(indices_of(place), indices_of(taps))
        pixel = image.at(item.index, channel.index, *position[:-1], column.index)
        zero, scale = 0, None
        match QuantisedValue.of(pixel):
            case QuantisedValue(zero=Const(value=level), scale=Const() as step, stored=Load() as stored):
                if step.value > 0:  # or the greatest level would not be the greatest value
                    pixel, zero, scale = stored, level, step
        if not (isinstance(pixel, Load) and pixel.offset.linear and pixel.offset.stride(channel) == 1):
            return None
        if pixel.dtype != FLOAT32 and not scale:
            return None
        operands = (
            (pixel, cast(Load, filters.at(channel.index, constant(0), *indices_of(taps)))) if filters else (pixel,)
        )
        order, tests = channels_last(len(shape)), tuple(window.inside(position)[:-1])
        store = plain_store(volume(shape), dot(indices_of(axes), strides(shape, order)))
        loops = (item, *place, channel)
        self.stages.append(Stencil(*store, operands, loops, taps, column, window, tests, fold, span, lanes, zero))
        totals = stored_tensor(store[0], shape, order)
        return totals.map(lambda total: total * scale) if scale else totals


@dataclass(frozen=True)
class Stencil(Producer):
    """Its total is the fold of `pixel * weight` over a window."""

    operands: tuple[Load, ...]  # the pixel, and its weight unless this is a pool
    axes: tuple[Axis, ...]  # the batch, the result's spatial axes, and the channels
    taps: tuple[Axis, ...]
    column: Axis  # of the image, along its last spatial axis
    window: Window
    tests: tuple[Within, ...]  # on the other spatial axes
    fold: Fold
    span: int
    lanes: int
    zero: int  # of pixels that are bytes

    def emit(self, printer: TaskPrinter) -> Extent:
        *outer, across, channel = self.axes
        spans = new_axis(ceiling(across.extent, self.span))
        span, lanes = (
            self.span if isinstance(spans.extent, Size) else -(-highest(across.extent) // spans.extent),
            self.lanes,
        )
        work = volume(axis.extent for axis in (*self.axes, *self.taps)) // _TASK_POINTS
        tasks = printer.tasks(work, volume(axis.extent for axis in (*outer, spans)))
        printer.array("float", "totals", span * lanes)
        with printer.task_loop([*outer, spans], tasks), printer.loop(new_axis(channel.extent), step=lanes) as wanted:
            # The last vector overlaps the one before it, if the channels do not fill it.
            last = channel.extent - lanes
            printer.define(channel, f"{wanted} < {last} ? {wanted} : {last}" if last % lanes else wanted)
            for header, reads, guarded in _sorts_of_span(printer, self, spans, span):
                with printer.block(header):
                    _emit_span(printer, self, spans.index * span, span, reads, guarded)
            first = printer.declare("long", printer.index(spans.index * span), "i")
            count = f"({first} + {span} <= {across.extent} ? {span} : {across.extent} - {first})"
            with printer.loop(new_axis(2), stop=count) as slot:
                printer.define(across, f"{first} + {slot}")
                base, lane = new_axes((last + 1, lanes))
                printer.define(base, printer.index(channel.index))
                self.emit_vector(printer, {channel: base.index + lane.index}, lane, f"totals + {slot} * {lanes}")
        return tasks


def _sorts_of_span(printer: TaskPrinter, stage: Stencil, spans: Axis, span: int) -> Iterator[tuple[str, Reads, bool]]:
    """The test for each sort, what it reads, and whether it must test each column, as the edges of a ranged row do."""
    window, number = stage.window, printer.index(spans.index)
    if isinstance(spans.extent, int) and isinstance(window.source[-1], int):
        for reads, group in itertools.groupby(range(spans.extent), lambda n: _reads(stage, n * span, span)):
            alike = list(group)
            yield f"if ({alike[0]} <= {number} && {number} <= {alike[-1]})", reads, False
        return
    reads, first = _reads(stage, None, span), spans.index * (span * window.strides[-1])
    ends = [Within(first + column, 0, window.source[-1]) for column in (min(reads), max(reads))]
    yield f"if ({printer.condition(ends)})", reads, False
    yield "else", reads, True


def _reads(stage: Stencil, first: int | None, span: int) -> Reads:
    """For the span that starts at `first`, or for one that meets no edge."""
    window, reads = stage.window, defaultdict(list)
    stride, count = window.strides[-1], span if first is None else min(span, fixed(window.result[-1]) - first)
    for result, tap in itertools.product(range(count), range(window.kernel[-1])):
        column = result * stride + tap * window.dilations[-1] - fixed(window.before[-1])
        if first is None or 0 <= first * stride + column < window.source[-1]:
            reads[column].append((result, tap))
    return dict(sorted(reads.items()))


def _emit_span(printer: TaskPrinter, stage: Stencil, first: Index, span: int, reads: Reads, guarded: bool) -> None:
    def vector(item: Load, axis: Axis, place: Index) -> str:
        offset = substitute(item.offset, {axis: constant(0)}) + place * item.offset.factor(axis)
        address, dtype = f"&{printer.element(item.buffer, offset)}", item.buffer.dtype
        if dtype.itemsize == 1:
            return printer.declare("ix_vector", f"IX_FLOATS(ix_widen_{dtype.name}({address}) - {stage.zero})")
        return printer.declare("ix_vector", f"{_FLOAT_READS[dtype.name]}({address})")

    *outer_taps, last_tap = stage.taps
    nothing = printer.value(identity(stage.fold, FLOAT32))
    printer.line(f"ix_vector {', '.join(f's{result} = {nothing} - (ix_vector){{0}}' for result in range(span))};")
    with ExitStack() as loops:
        for tap in outer_taps:
            loops.enter_context(printer.loop(tap))
        loops.enter_context(printer.block(f"if ({printer.condition(stage.tests)})"))
        taps = map(constant, range(fixed(last_tap.extent)))
        weights = [vector(weight, last_tap, tap) for tap in taps for weight in stage.operands[1:]]
        for column, uses in reads.items():
            place = first * stage.window.strides[-1] + column
            inside = printer.condition([Within(place, 0, stage.window.source[-1])])
            with printer.block(f"if ({inside})") if guarded else nullcontext():
                pixel = vector(stage.operands[0], stage.column, place)
                for result, tap_number in uses:
                    term = f"{pixel} * {weights[tap_number]}" if weights else pixel
                    folded = f"s{result} + {term}" if stage.fold == "add" else f"IX_LARGER(s{result}, {term})"
                    printer.line(f"s{result} = {folded};")
    for result in range(span):
        printer.line(f"*(ix_vector *)(totals + {result * stage.lanes}) = s{result};")
