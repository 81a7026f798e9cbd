"""A stage that computes several results at each point, from work that they share."""

from __future__ import annotations

from dataclasses import dataclass

from intarsia.kernels.c.loops import LoopSchedule, simd_loop, task_loop, whole_or_tail
from intarsia.kernels.c.producer import Producer
from intarsia.kernels.expr import Expr, Within
from intarsia.kernels.index import Axis, new_axis
from intarsia.kernels.printer import Printer


@dataclass(frozen=True)
class Transform(Producer):
    """It stores a value for each `slot` that passes the tests, whose total is `results[slot]`."""

    axes: tuple[Axis, ...]  # the last is vectorised
    results: tuple[Expr, ...]
    slot: Axis
    tests: tuple[Within, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.results


def emit_transform(printer: Printer, stage: Transform, schedule: LoopSchedule) -> int:
    *outer, lane = stage.axes
    width = min(lane.extent, schedule.tile)
    piece = new_axis(-(-lane.extent // width))
    tasks = min(schedule.tasks, max(axis.extent for axis in (*outer, piece)))

    def emit(count: int) -> None:
        printer.line(f"float results[{len(stage.results)}][{width}] __attribute__((aligned(64)));")
        for result in stage.results:
            printer.hoist(result, [lane])
        with simd_loop(printer, count) as place:
            printer.define(lane, f"{start} + {place}")
            for number, result in enumerate(stage.results):
                printer.line(f"results[{number}][{place}] = {printer.value(result)};")
        with printer.loop(stage.slot) as slot, printer.block(f"if ({printer.condition(stage.tests)})"):
            printer.hoist(stage.value, [lane], unready=[stage.total])
            with simd_loop(printer, count) as place:
                printer.define(lane, f"{start} + {place}")
                printer.bind(stage.total, f"results[{slot}][{place}]")
                printer.store(stage.target, stage.offset, stage.value)

    with task_loop(printer, [*outer, piece], tasks):
        start = printer.declare("long", printer.index(piece.index * width), "i")
        whole_or_tail(printer, start, lane.extent, width, emit)
    return tasks
