"""Emits a nest as a C task function. The innermost loop is marked for the compiler to vectorise."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

from intarsia.kernels.expr import Branch, Expr, Load, Operation, Reduce, identity
from intarsia.kernels.index import Axis, flatten, indices_of, new_axis
from intarsia.kernels.nest import Nest
from intarsia.kernels.printer import C_TYPES, FUNCTIONS, Printer
from intarsia.kernels.terms import Term, find, walk

_TASK_POINTS = 4096  # less work than this is not worth handing to another thread
_LONGEST_RUN = 2048  # a longer plain loop is cut, so that threads can share it
_LONGEST_CACHED_ROW = 8192  # it lives on the stack


@dataclass(frozen=True)
class LoopSchedule:
    tile: int  # points of the innermost axis that are in flight together; a power of two
    tasks: int  # the most tasks to cut the nest into


def emit_nest(printer: Printer, nest: Nest, schedule: LoopSchedule) -> int:
    """Print the body of a task function, and return the number of tasks."""
    if nest.rows is not None:
        return _emit_rows(printer, nest, schedule)
    if not nest.axes:
        printer.store(nest.target, nest.offset, nest.value)
        return 1
    return _emit_tiles(printer, nest, schedule)


def uses_tile(nest: Nest) -> bool:
    return bool(find(Reduce, nest.value)) or _transposed_axis(nest) is not None


@contextmanager
def simd_loop(printer: Printer, count: int | str) -> Iterator[str]:
    printer.line("#pragma omp simd")
    with printer.loop(new_axis(2), stop=str(count)) as name:
        yield name


@contextmanager
def task_loop(printer: Printer, axes: Sequence[Axis], tasks: int) -> Iterator[None]:
    """Loop over this task's share of the points."""
    units = math.prod(axis.extent for axis in axes)
    with printer.loop(new_axis(units), f"task * {units} / {tasks}", f"(task + 1) * {units} / {tasks}") as unit:
        printer.define_all(axes, unit)
        yield


def _task_count(nest: Nest, units: Sequence[Axis], schedule: LoopSchedule) -> int:
    work = nest.size * (1 + sum(item.size for item in nest.element_reductions))
    work += math.prod(axis.extent for axis in units) * sum(item.size for item in nest.row_reductions)
    return max(1, min(math.prod(axis.extent for axis in units), schedule.tasks, work // _TASK_POINTS))


def _transposed_axis(nest: Nest) -> int | None:
    """An outer axis along which an operand is contiguous while the innermost axis strides through it."""
    for item in find(Load, nest.value):
        if nest.axes and abs(item.offset.stride(nest.axes[-1]) or 0) > 4:
            for position, axis in enumerate(nest.axes[:-1]):
                if item.offset.stride(axis) == 1:
                    return position
    return None


def _emit_tiles(printer: Printer, nest: Nest, schedule: LoopSchedule) -> int:
    *outer, lane = nest.axes
    width = min(lane.extent, schedule.tile if uses_tile(nest) else _LONGEST_RUN)
    piece = new_axis(-(-lane.extent // width))
    transposed = _transposed_axis(nest)
    # Keeping one tile while the transposed axis runs reuses each cache line that was fetched.
    outer.insert(len(outer) if transposed is None else transposed, piece)
    tasks = _task_count(nest, outer, schedule)
    with task_loop(printer, outer, tasks):
        start = printer.declare("long", printer.index(piece.index * width), "i")
        whole_or_tail(printer, start, lane.extent, width, lambda count: _emit_tile(printer, nest, start, count))
    return tasks


def whole_or_tail(printer: Printer, start: str, extent: int, width: int, emit: Callable[[int], None]) -> None:
    """Both loops get a constant length, so that neither needs code for leftovers at run time."""
    if extent % width == 0:
        emit(width)
        return
    with printer.block(f"if ({start} + {width} <= {extent})"):
        emit(width)
    with printer.block("else"):
        emit(extent % width)


def _emit_tile(printer: Printer, nest: Nest, start: str, count: int) -> None:
    """Each element reduction gets an array of totals, so that its loops can stand outside the vectorised one."""
    lane = nest.axes[-1]
    totals: dict[Reduce, str] = {}

    @contextmanager
    def lanes() -> Iterator[str]:
        with simd_loop(printer, count) as slot:
            printer.define(lane, f"{start} + {slot}")
            for reduction, name in totals.items():
                printer.bind(reduction, f"{name}[{slot}]")
            yield slot

    for reduction in (item for item in nest.element_reductions if lane in item.free):
        name = _totals(printer, reduction, count)
        per_lane = [test for test in reduction.tests if lane in test.free]
        with printer.reduction_loops(reduction, (test for test in reduction.tests if test not in per_lane)):
            if not per_lane:
                printer.hoist(reduction.body, [lane])
            with lanes() as slot, printer.block(f"if ({printer.condition(per_lane)})"):
                printer.accumulate(reduction, f"{name}[{slot}]", printer.value(reduction.body))
        totals[reduction] = name
    _store_lanes(printer, nest, nest.value, lanes)


def _store_lanes(printer: Printer, nest: Nest, value: Expr, lanes: Callable[[], AbstractContextManager[str]]) -> None:
    lane = nest.axes[-1]
    if isinstance(value, Branch) and all(lane not in test.free for test in value.tests):
        for header, side in ((f"if ({printer.condition(value.tests)})", value.inside), ("else", value.outside)):
            with printer.block(header):
                _store_lanes(printer, nest, side, lanes)
        return
    printer.hoist(value, [lane])
    with lanes():
        printer.store(nest.target, nest.offset, value)


def _totals(printer: Printer, reduction: Reduce, count: int) -> str:
    name = printer.fresh("r")
    printer.line(f"{C_TYPES[reduction.dtype]} {name}[{count}] __attribute__((aligned(64)));")
    with simd_loop(printer, count) as slot:
        printer.line(f"{name}[{slot}] = {printer.value(identity(reduction.fold, reduction.dtype))};")
    return name


def _emit_rows(printer: Printer, nest: Nest, schedule: LoopSchedule) -> int:
    outer, inner = nest.axes[: nest.rows], nest.axes[nest.rows :]
    tasks = _task_count(nest, outer, schedule)
    reductions = nest.row_reductions
    kept: dict[Expr, str] = {}

    def kept_element(name: str) -> str:
        return f"{name}[{printer.index(flatten(indices_of(inner), [axis.extent for axis in inner]))}]"

    def recall() -> None:
        for term, name in kept.items():
            printer.bind(term, kept_element(name))

    with task_loop(printer, outer, tasks):
        for number, reduction in enumerate(reductions):
            later = [item.body for item in reductions[number + 1 :] if item.axes == inner] + [nest.value]
            spans_row = reduction.axes == inner
            keeping = {}
            if spans_row and reduction.size <= _LONGEST_CACHED_ROW:
                keeping = {term: printer.fresh("k") for term in _worth_keeping(reduction.body, later, inner, kept)}
            for term, name in keeping.items():
                printer.line(f"{C_TYPES[term.dtype]} {name}[{reduction.size}] __attribute__((aligned(64)));")

            def point(spans_row: bool = spans_row, keeping: dict[Expr, str] = keeping) -> None:
                if spans_row:
                    recall()
                for term, name in keeping.items():
                    printer.line(f"{kept_element(name)} = {printer.value(term)};")

            _emit_row_reduction(printer, reduction, schedule.tile, point)
            kept |= keeping
        printer.hoist(nest.value, inner)
        with ExitStack() as loops:
            for axis in inner[:-1]:
                loops.enter_context(printer.loop(axis))
            if inner:
                printer.bind(inner[-1], loops.enter_context(simd_loop(printer, inner[-1].extent)))
            recall()
            printer.store(nest.target, nest.offset, nest.value)
    return tasks


def _emit_row_reduction(printer: Printer, reduction: Reduce, tile: int, at_point: Callable[[], None]) -> None:
    """Keeps a tile of partial totals, and folds it in halves at the end."""
    *outer, lane = reduction.axes
    width = min(tile, 1 << (lane.extent.bit_length() - 1))
    printer.hoist(reduction.body, reduction.axes)
    name = _totals(printer, reduction, width)

    def add(start: str, count: int) -> None:
        with simd_loop(printer, count) as slot:
            printer.define(lane, f"{start} + {slot}")
            at_point()
            printer.accumulate(reduction, f"{name}[{slot}]", printer.value(reduction.body))

    whole = lane.extent - lane.extent % width
    with ExitStack() as loops:
        for axis in outer:
            loops.enter_context(printer.loop(axis))
        with printer.loop(new_axis(whole), step=width) as start:
            add(start, width)
        if whole < lane.extent:
            add(str(whole), lane.extent - whole)
    while width := width // 2:
        with simd_loop(printer, width) as slot:
            printer.accumulate(reduction, f"{name}[{slot}]", f"{name}[{slot} + {width}]")
    printer.bind(reduction, printer.declare(C_TYPES[reduction.dtype], f"{name}[0]"))


def _worth_keeping(body: Expr, later: Sequence[Expr], inner: Sequence[Axis], kept: dict[Expr, str]) -> list[Expr]:
    """The largest parts of a pass that later passes repeat, and that cost more than reading them back."""

    def computed(*roots: Term) -> set[Term]:
        found: set[Term] = set()
        pending = list(roots)
        while pending:
            term = pending.pop()
            if isinstance(term, Expr) and term not in found and term not in kept and not term.free.isdisjoint(inner):
                found.add(term)
                pending += term.operands if isinstance(term, Operation) else ()
        return found

    def costly(term: Term) -> bool:
        parts = computed(term)
        return sum(not isinstance(part, Operation) for part in parts) > 1 or any(
            isinstance(part, Operation) and part.name in (*FUNCTIONS, "div") for part in parts
        )

    shared = computed(body) & computed(*later)
    enclosed = {child for term in shared for child in term.children}
    return [term for term in walk(body) if isinstance(term, Expr) and term in shared - enclosed and costly(term)]
