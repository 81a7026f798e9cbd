"""Depthwise convolutions and pools over channels-last images: one vector of channels, for a span of pixels in a row.

The span's totals stay in registers, and each pixel that is loaded serves every window that holds it. A span at the
edge has code of its own that leaves out the padding, so the image is never copied.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass

from intarsia.kernels.c.loops import LoopSchedule, simd_loop, task_loop
from intarsia.kernels.c.producer import Producer
from intarsia.kernels.expr import FLOAT32, Expr, Fold, Load, Within, identity
from intarsia.kernels.geometry import Window
from intarsia.kernels.index import Axis, Index, constant, new_axis
from intarsia.kernels.printer import Printer
from intarsia.kernels.terms import substitute

_TASK_POINTS = 1 << 15

Reads = dict[int, list[tuple[int, int]]]  # by column, counted from the span's first window: results and their taps


@dataclass(frozen=True)
class Stencil(Producer):
    """Its total is the fold of `pixel * weight` over a window."""

    axes: tuple[Axis, ...]  # the batch, the result's spatial axes, and the channels
    taps: tuple[Axis, ...]
    column: Axis  # of the image, along its last spatial axis
    window: Window
    tests: tuple[Within, ...]  # on the other spatial axes
    fold: Fold
    pixel: Load
    weight: Load | None
    span: int
    lanes: int

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.pixel, self.weight) if self.weight else (self.pixel,)


def emit_stencil(printer: Printer, stage: Stencil, schedule: LoopSchedule) -> int:
    *outer, across, channel = stage.axes
    spans = new_axis(-(-across.extent // stage.span))
    span, lanes = -(-across.extent // spans.extent), stage.lanes
    work = math.prod(axis.extent for axis in (*stage.axes, *stage.taps)) // _TASK_POINTS
    tasks = max(1, min(schedule.tasks, work, math.prod(axis.extent for axis in (*outer, spans))))
    printer.line(f"float totals[{span * lanes}] __attribute__((aligned(64)));")
    with task_loop(printer, [*outer, spans], tasks), printer.loop(new_axis(channel.extent), step=lanes) as wanted:
        # The last vector overlaps the one before it, if the channels do not fill it.
        last = channel.extent - lanes
        start = printer.define(channel, f"{wanted} < {last} ? {wanted} : {last}" if last % lanes else wanted)
        number = printer.index(spans.index)
        for reads, group in itertools.groupby(range(spans.extent), lambda n: _reads(stage, n * span, span)):
            alike = list(group)
            with printer.block(f"if ({alike[0]} <= {number} && {number} <= {alike[-1]})"):
                _emit_span(printer, stage, spans.index * span, span, reads)
        first = printer.declare("long", printer.index(spans.index * span), "i")
        count = f"({first} + {span} <= {across.extent} ? {span} : {across.extent % span})"
        with printer.loop(new_axis(2), stop=count) as slot:
            printer.define(across, f"{first} + {slot}")
            printer.hoist(stage.value, [channel], unready=[stage.total])
            with simd_loop(printer, lanes) as lane:
                printer.define(channel, f"{start} + {lane}")
                printer.bind(stage.total, f"totals[{slot} * {lanes} + {lane}]")
                printer.store(stage.target, stage.offset, stage.value)
    return tasks


def _reads(stage: Stencil, first: int, span: int) -> Reads:
    window, reads = stage.window, defaultdict(list)
    stride = window.strides[-1]
    for result, tap in itertools.product(range(min(span, window.result[-1] - first)), range(window.kernel[-1])):
        column = result * stride + tap * window.dilations[-1] - window.before[-1]
        if 0 <= first * stride + column < window.source[-1]:
            reads[column].append((result, tap))
    return dict(sorted(reads.items()))


def _emit_span(printer: Printer, stage: Stencil, first: Index, span: int, reads: Reads) -> None:
    def vector(item: Load, axis: Axis, place: Index) -> str:
        offset = substitute(item.offset, {axis: constant(0)}) + place * item.offset.factor(axis)
        return printer.declare("ix_vector", f"*(const ix_vector *)&{printer.element(item.buffer, offset)}")

    *outer_taps, last_tap = stage.taps
    nothing = printer.value(identity(stage.fold, FLOAT32))
    printer.line(f"ix_vector {', '.join(f's{result} = {nothing} - (ix_vector){{0}}' for result in range(span))};")
    with ExitStack() as loops:
        for tap in outer_taps:
            loops.enter_context(printer.loop(tap))
        loops.enter_context(printer.block(f"if ({printer.condition(stage.tests)})"))
        taps = range(last_tap.extent)
        weights = [vector(stage.weight, last_tap, constant(tap)) for tap in taps] if stage.weight else []
        for column, uses in reads.items():
            pixel = vector(stage.pixel, stage.column, first * stage.window.strides[-1] + column)
            for result, tap_number in uses:
                term = f"{pixel} * {weights[tap_number]}" if weights else pixel
                folded = f"s{result} + {term}" if stage.fold == "add" else f"IX_LARGER(s{result}, {term})"
                printer.line(f"s{result} = {folded};")
    for result in range(span):
        printer.line(f"*(ix_vector *)(totals + {result * stage.lanes}) = s{result};")
