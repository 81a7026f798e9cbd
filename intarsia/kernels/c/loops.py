"""The loops family, on which the others build: each nest is a C loop whose innermost axis the compiler vectorises."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self, cast

from pydantic import BaseModel, ConfigDict, PositiveInt

from intarsia.devices.cpu import InstructionSet
from intarsia.graph.ir import Graph
from intarsia.graph.sizes import (
    Extent,
    ceiling,
    highest,
    magnitude,
    volume,
)
from intarsia.kernels.c.sequential import OrderedStore, recurrence
from intarsia.kernels.c.stage import ChainLink, CpuProgram, CpuStage, Producer, TaskPrinter, find_stages
from intarsia.kernels.expr import (
    FLOAT32,
    Branch,
    Buffer,
    Expr,
    Fold,
    Load,
    Operation,
    Reduce,
    apply,
    compute_type,
    identity,
)
from intarsia.kernels.geometry import Window
from intarsia.kernels.index import Axis, Index, flatten, indices_of, invert, new_axes, new_axis, remaining
from intarsia.kernels.lowering import lower
from intarsia.kernels.lowering.builder import LazyTensor, Lowerer, Point, ProgramBuilder, RecurrentStep, stored_tensor
from intarsia.kernels.nest import Nest
from intarsia.kernels.printer import C_TYPES, FUNCTIONS
from intarsia.kernels.terms import Term, find, substitute, walk
from intarsia.layout.order import Layouts, Order, channels_last, row_major

MIN_GROUP_OUTPUTS = 4  # with fewer, a product's tile is mostly empty, and a loop across channels is faster
_TASK_POINTS = 4096  # less work than this is not worth handing to another thread
_LONGEST_RUN = 2048  # a longer plain loop is cut, so that threads can share it
_LONGEST_CACHED_ROW = 8192  # it lives on the stack


@dataclass(frozen=True)
class CpuRegion:
    graph: Graph
    layouts: Layouts
    isa: InstructionSet
    threads: int


class LoopSchedule(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    tile: PositiveInt | None = None  # rounded down to a power of two; two vectors by default


class LoopTemplate(ProgramBuilder):
    """A family overrides the lowering of the ops that it knows, and returns None to leave one to the loops."""

    cut_lanes = True
    schedule_type: ClassVar[type[LoopSchedule]] = LoopSchedule

    def __init__(
        self, schedule: LoopSchedule, isa: InstructionSet, region: Graph, layouts: Layouts, staged: bool
    ) -> None:
        super().__init__(region, layouts, staged)
        self.schedule, self.isa = schedule, isa

    @classmethod
    def lower(cls, region: CpuRegion, schedule: LoopSchedule) -> CpuProgram:
        return cast(CpuProgram, lower(region.graph, region.layouts, partial(cls, schedule, region.isa)))

    @classmethod
    def space(cls, region: CpuRegion, default: CpuProgram) -> Sequence[LoopSchedule]:
        """The schedules worth trying, or none if the family does not apply. `default` is for the empty schedule."""
        if not uses_tile(*default.stages):
            return [LoopSchedule()]
        return [LoopSchedule(tile=vectors * region.isa.lanes) for vectors in (2, 4, 1)]

    def build(self, lowerers: Mapping[str, Lowerer]) -> CpuProgram:
        program = CpuProgram(**vars(super().build(lowerers)))
        return replace(program, stages=tuple(self.join(_fuse_epilogues(program.stages))))

    def join(self, stages: list[CpuStage]) -> list[CpuStage]:
        """Merge stages that should share one launch."""
        return stages

    def stage_of(self, nest: Nest) -> Nest:
        return LoopNest(**vars(nest))

    def convolution(self, image: LazyTensor, filters: LazyTensor, window: Window, groups: int) -> LazyTensor:
        rank, result = len(image.shape), None
        if in_float32(image, filters) and 0 not in window.result:
            if groups == 1 or filters.shape[0] // groups >= MIN_GROUP_OUTPUTS:
                result = self.dense_convolution(image, filters, window, groups)
            elif image_order(image) != row_major(rank) and self.is_fixed(filters):
                filters = self.copy(filters, (*range(1, rank), 0))
                result = self.depthwise("add", image, filters, window) if filters.shape[:2] == (groups, 1) else None
        return result or super().convolution(image, filters, window, groups)

    def scatter(
        self, data: LazyTensor, updates: LazyTensor, place: Callable[[Point], Point], fold: Fold | None
    ) -> LazyTensor:
        if 0 in data.shape + updates.shape:
            return data
        target, order = Buffer("scratch", compute_type(data.dtype), volume(data.shape)), row_major(len(data.shape))
        self.write(data, target, order)
        result, axes = stored_tensor(target, data.shape, order), new_axes(updates.shape)
        point, update = place(indices_of(axes)), updates.at(*indices_of(axes))
        value = apply(fold, result.at(*point), update) if fold else update
        self.stages.append(OrderedStore(target, flatten(point, data.shape), value, axes))
        return result

    def recurrence(self, length: Extent, start: LazyTensor, steps: Sequence[RecurrentStep]) -> LazyTensor:
        return recurrence(self, self.isa.lanes, length, start, steps)

    def pool(self, fold: Fold, image: LazyTensor, window: Window) -> LazyTensor:
        return self.depthwise(fold, image, None, window) or super().pool(fold, image, window)

    def dense_convolution(
        self, image: LazyTensor, filters: LazyTensor, window: Window, groups: int
    ) -> LazyTensor | None:
        return None

    def depthwise(self, fold: Fold, image: LazyTensor, filters: LazyTensor | None, window: Window) -> LazyTensor | None:
        return None

    def copy(self, tensor: LazyTensor, order: Order) -> LazyTensor:
        return stored_tensor(self.buffer_for(tensor, order), tensor.shape, order)

    def narrow_buffer(self, tensor: LazyTensor, order: Order) -> Buffer:
        """As `buffer_for`, but 16-bit floats stay that wide."""
        buffer = Buffer("prepared" if self.is_fixed(tensor) else "scratch", tensor.dtype, volume(tensor.shape))
        self.write(tensor, buffer, order)
        return buffer


def in_float32(left: LazyTensor, right: LazyTensor) -> bool:
    return compute_type(left.dtype) == FLOAT32 and 0 not in left.shape + right.shape


def strided(value: Expr) -> bool:
    return isinstance(value, Load) and value.buffer.dtype == FLOAT32 and value.offset.linear


def image_order(image: LazyTensor) -> Order:
    """The order in which the image already lies, so that copying it transposes nothing."""
    axes = new_axes(image.shape)
    value = image.at(*indices_of(axes))
    planar = isinstance(value, Load) and axes[1].extent != 1 and value.offset.stride(axes[1]) != 1
    return row_major(len(axes)) if planar else channels_last(len(axes))


@dataclass(frozen=True)
class LoopNest(ChainLink, Nest):
    @property
    def kept_input(self) -> Buffer | None:
        return self.keeps

    def over_rows(self, row: Axis, replaced: dict[Axis, Index]) -> Self | None:
        outer = self.axes[: -1 if self.rows is None else self.rows]
        if not replaced.keys() <= set(outer):
            return None
        rows = (row, *remaining(outer, replaced))
        return replace(self, axes=rows + self.axes[len(outer) :], rows=None if self.rows is None else len(rows))

    def as_epilogue(self, producer: Producer) -> Producer | None:
        reads = [item for item in self.loads if item.buffer is producer.target]
        if len(reads) != 1 or self.size != producer.target.size or find(Reduce, self.value):
            return None
        digits = invert(reads[0].offset, self.size, producer.offset)
        if digits is None:
            return None
        value = substitute(substitute(self.value, {reads[0]: producer.total}), digits)
        return replace(producer, target=self.target, offset=substitute(self.offset, digits), value=value)

    def emit(self, printer: TaskPrinter) -> Extent:
        if self.rows is not None:
            return _emit_rows(printer, self)
        if not self.axes:
            printer.store(self.target, self.offset, self.value)
            return 1
        return _emit_tiles(printer, self)


def _fuse_epilogues(stages: Sequence[CpuStage]) -> list[CpuStage]:
    """Where one nest reads a stage's result once a point, let the stage do that nest's work as its results appear."""
    result = list(stages)
    for producer in find_stages(Producer, stages):
        match [stage for stage in result if producer.target in stage.buffers[1:]]:
            case [LoopNest() as nest] if fused := nest.as_epilogue(producer):
                result = [fused if stage is nest else stage for stage in result if stage is not producer]
    return result


def uses_tile(*stages: CpuStage) -> bool:
    return any(find(Reduce, nest.value) or _transposed_axis(nest) is not None for nest in find_stages(LoopNest, stages))


def _task_count(printer: TaskPrinter, nest: LoopNest, units: Sequence[Axis]) -> Extent:
    work = nest.size * (1 + sum(item.size for item in nest.element_reductions))
    work += volume(axis.extent for axis in units) * sum(item.size for item in nest.row_reductions)
    return printer.tasks(volume(axis.extent for axis in units), work // _TASK_POINTS)


def _transposed_axis(nest: LoopNest) -> int | None:
    """An outer axis along which an operand is contiguous while the innermost axis strides through it."""
    for item in find(Load, nest.value):
        if nest.axes and magnitude(item.offset.stride(nest.axes[-1]) or 0) > 4:
            for position, axis in enumerate(nest.axes[:-1]):
                if item.offset.stride(axis) == 1:
                    return position
    return None


def _emit_tiles(printer: TaskPrinter, nest: LoopNest) -> Extent:
    *outer, lane = nest.axes
    width = min(highest(lane.extent), printer.tile if uses_tile(nest) else _LONGEST_RUN)
    piece = new_axis(ceiling(lane.extent, width))
    transposed = _transposed_axis(nest)
    # Keeping one tile while the transposed axis runs reuses each cache line that was fetched.
    outer.insert(len(outer) if transposed is None else transposed, piece)
    tasks = _task_count(printer, nest, outer)
    with printer.task_loop(outer, tasks):
        for start, count in printer.pieces(piece, width, lane.extent):
            _emit_tile(printer, nest, start, count, width)
    return tasks


def _emit_tile(printer: TaskPrinter, nest: LoopNest, start: str, count: int | str, width: int) -> None:
    """Each element reduction gets an array of totals, so that its loops can stand outside the vectorised one."""
    lane = nest.axes[-1]
    totals: dict[Reduce, str] = {}

    @contextmanager
    def lanes() -> Iterator[str]:
        with printer.simd_loop(count) as slot:
            printer.define(lane, f"{start} + {slot}")
            for reduction, name in totals.items():
                printer.bind(reduction, f"{name}[{slot}]")
            yield slot

    for reduction in (item for item in nest.element_reductions if lane in item.free):
        name = _totals(printer, reduction, count if isinstance(count, int) else width)
        per_lane = [test for test in reduction.tests if lane in test.free]
        with printer.reduction_loops(reduction, (test for test in reduction.tests if test not in per_lane)):
            if not per_lane:
                printer.hoist(reduction.body, [lane])
            with lanes() as slot, printer.block(f"if ({printer.condition(per_lane)})"):
                printer.accumulate(reduction, f"{name}[{slot}]", printer.value(reduction.body))
        totals[reduction] = name
    _store_lanes(printer, nest, nest.value, lanes)


def _store_lanes(
    printer: TaskPrinter, nest: LoopNest, value: Expr, lanes: Callable[[], AbstractContextManager[str]]
) -> None:
    lane = nest.axes[-1]
    if isinstance(value, Branch) and all(lane not in test.free for test in value.tests):
        for header, side in ((f"if ({printer.condition(value.tests)})", value.inside), ("else", value.outside)):
            with printer.block(header):
                _store_lanes(printer, nest, side, lanes)
        return
    printer.hoist(value, [lane])
    with lanes():
        printer.store(nest.target, nest.offset, value)


def _totals(printer: TaskPrinter, reduction: Reduce, count: int) -> str:
    name = printer.fresh("r")
    printer.array(C_TYPES[reduction.dtype], name, count)
    with printer.simd_loop(count) as slot:
        printer.line(f"{name}[{slot}] = {printer.value(identity(reduction.fold, reduction.dtype))};")
    return name


def _emit_rows(printer: TaskPrinter, nest: LoopNest) -> Extent:
    outer, inner = nest.axes[: nest.rows], nest.axes[nest.rows :]
    tasks = _task_count(printer, nest, outer)
    reductions = nest.row_reductions
    kept: dict[Expr, str] = {}

    def kept_element(name: str) -> str:
        return f"{name}[{printer.index(flatten(indices_of(inner), [axis.extent for axis in inner]))}]"

    def recall() -> None:
        for term, name in kept.items():
            printer.bind(term, kept_element(name))

    with printer.task_loop(outer, tasks):
        for number, reduction in enumerate(reductions):
            later = [item.body for item in reductions[number + 1 :] if item.axes == inner] + [nest.value]
            spans_row = reduction.axes == inner
            keeping = {}
            if spans_row and highest(reduction.size) <= _LONGEST_CACHED_ROW:
                keeping = {term: printer.fresh("k") for term in _worth_keeping(reduction.body, later, inner, kept)}
            for term, name in keeping.items():
                printer.array(C_TYPES[term.dtype], name, highest(reduction.size))

            def point(spans_row: bool = spans_row, keeping: dict[Expr, str] = keeping) -> None:
                if spans_row:
                    recall()
                for term, name in keeping.items():
                    printer.line(f"{kept_element(name)} = {printer.value(term)};")

            _emit_row_reduction(printer, reduction, point)
            kept |= keeping
        printer.hoist(nest.value, inner)
        with ExitStack() as loops:
            for axis in inner[:-1]:
                loops.enter_context(printer.loop(axis))
            if inner:
                printer.bind(inner[-1], loops.enter_context(printer.simd_loop(inner[-1].extent)))
            recall()
            printer.store(nest.target, nest.offset, nest.value)
    return tasks


def _emit_row_reduction(printer: TaskPrinter, reduction: Reduce, at_point: Callable[[], None]) -> None:
    """Keeps a tile of partial totals, and folds it in halves at the end."""
    *outer, lane = reduction.axes
    width = min(printer.tile, 1 << (highest(lane.extent).bit_length() - 1))
    printer.hoist(reduction.body, reduction.axes)
    name = _totals(printer, reduction, width)

    def add(start: str, count: Extent) -> None:
        with printer.simd_loop(count) as slot:
            printer.define(lane, f"{start} + {slot}")
            at_point()
            printer.accumulate(reduction, f"{name}[{slot}]", printer.value(reduction.body))

    whole = lane.extent - lane.extent % width
    with ExitStack() as loops:
        for axis in outer:
            loops.enter_context(printer.loop(axis))
        with printer.loop(new_axis(whole), step=width) as start:
            add(start, width)
        if whole != lane.extent:
            add(str(whole), lane.extent - whole)
    while width := width // 2:
        with printer.simd_loop(width) as slot:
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
