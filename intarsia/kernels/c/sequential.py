"""Stages whose steps run in order: a scatter, and the recurrence of an LSTM, a GRU or a plain recurrent layer."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from intarsia.graph.sizes import Extent, fixed, volume
from intarsia.kernels.c.stage import ChainLink, TaskPrinter
from intarsia.kernels.expr import FLOAT32, Buffer, Expr, Load, Within, branch, literal, load
from intarsia.kernels.index import Axis, Index, constant, flatten, indices_of, new_axes
from intarsia.kernels.lowering.builder import LazyTensor, Point, ProgramBuilder, RecurrentStep, stored_tensor
from intarsia.kernels.terms import find
from intarsia.layout.order import row_major

_TOTALS = 8  # vectors of them; fewer would leave the multipliers waiting for their own results


@dataclass(frozen=True)
class OrderedStore(ChainLink):
    """One thread stores the points in order, so those that share a place all take effect."""

    axes: tuple[Axis, ...]

    @property
    def loads(self) -> list[Load]:
        return find(Load, self.value, self.offset)

    def emit(self, printer: TaskPrinter) -> Extent:
        with ExitStack() as loops:
            for axis in self.axes:
                loops.enter_context(printer.loop(axis))
            printer.store(self.target, self.offset, self.value)
        return 1


@dataclass(frozen=True)
class _StepProduct:
    """A vector of the state times packed matrices. A panel's totals update its units while they are in the cache."""

    panel: Axis
    depth: Axis
    vectors: int  # of a panel, for each matrix
    state: Load
    weights: Load  # the first of a panel's weights at one depth
    totals: tuple[Load, ...]
    stores: tuple[tuple[Index, Expr], ...]

    @property
    def terms(self) -> list[Expr]:
        return [self.state, self.weights, *(value for _, value in self.stores)]


@dataclass(frozen=True)
class Recurrence(ChainLink):
    """Each item of the batch is a task. The packed matrices are all that it reads again, so they stay in the cache."""

    item: Axis
    step: Axis
    unit: Axis
    products: tuple[_StepProduct, ...]
    lanes: int

    @property
    def loads(self) -> list[Load]:
        return [item for each in self.products for item in find(Load, *each.terms) if item not in each.totals]

    def emit(self, printer: TaskPrinter) -> Extent:
        tasks = printer.tasks(self.item.extent)
        with printer.task_loop([self.item], tasks), printer.loop(self.step):
            for product in self.products:
                with printer.loop(product.panel):
                    self._emit_totals(printer, product)
                    self._emit_update(printer, product)
        return tasks

    def _emit_totals(self, printer: TaskPrinter, product: _StepProduct) -> None:
        sums = [f"s{number}" for number in range(len(product.totals) * product.vectors)]
        printer.array("float", "tile", len(sums) * self.lanes)
        printer.line(f"ix_vector {', '.join(f'{total} = {{0}}' for total in sums)};")
        with printer.loop(product.depth):
            state, weights = printer.value(product.state), product.weights
            printer.line(
                f"const ix_vector *const w = (const ix_vector *)&{printer.element(weights.buffer, weights.offset)};"
            )
            printer.line(" ".join(f"{total} += {state} * w[{number}];" for number, total in enumerate(sums)))
        printer.line(" ".join(f"((ix_vector *)tile)[{number}] = {total};" for number, total in enumerate(sums)))

    def _emit_update(self, printer: TaskPrinter, product: _StepProduct) -> None:
        width = product.vectors * self.lanes
        for start, count in printer.pieces(product.panel, width, self.unit.extent):
            with printer.simd_loop(count) as slot:
                printer.define(self.unit, f"{start} + {slot}")
                for number, total in enumerate(product.totals):
                    printer.bind(total, f"tile[{number * width} + {slot}]")
                for offset, value in product.stores:
                    printer.store(self.target, offset, value)


def recurrence(
    builder: ProgramBuilder, lanes: int, length: Extent, start: LazyTensor, steps: Sequence[RecurrentStep]
) -> LazyTensor:
    batch, carried, size = start.shape
    item, step, unit = new_axes((batch, length, size))
    point, zero = indices_of((item, step, unit)), literal(0, FLOAT32)
    parts = 1 + max(part for each in steps for part in each.update(point, [zero] * _TOTALS, [zero] * _TOTALS))
    shape = (batch, length + 1, parts, size)
    target = Buffer("scratch", FLOAT32, volume(shape))
    states = stored_tensor(target, shape, row_major(4))
    first = LazyTensor((batch, 1, carried, size), FLOAT32, lambda at: start.at(at[0], *at[2:]), (shape, (0,) * 4))
    builder.write(first, target, row_major(4))

    def place(part: int, which: Index, written: bool) -> Index:
        return flatten((item.index, step.index + written, constant(part), which), shape)

    products, written = [], set[int]()
    for each in steps:
        count = fixed(each.matrices.shape[0])
        vectors = min(-(-_TOTALS // count), -(-fixed(size) // lanes))
        packed = _packed(each.matrices, vectors * lanes)
        panel, depth = new_axes(packed.shape[:2])
        row = flatten((panel.index, depth.index, constant(0), constant(0)), packed.shape)
        weights = load(builder.buffer_for(packed, row_major(4)), row)
        totals = tuple(load(Buffer("scratch", FLOAT32, 1), constant(0)) for _ in range(count))
        state = [load(target, place(part, unit.index, part in written)) for part in range(parts)]
        values = each.update(point, totals, state)
        stores = tuple((place(part, unit.index, True), value) for part, value in values.items())
        vector = load(target, place(each.part, depth.index, each.part in written))
        products.append(_StepProduct(panel, depth, vectors, vector, weights, totals, stores))
        written |= values.keys()
    builder.stages.append(Recurrence(target, *products[-1].stores[0], item, step, unit, tuple(products), lanes))
    return LazyTensor((batch, length, carried, size), FLOAT32, lambda at: states.at(at[0], at[1] + 1, *at[2:]))


def _packed(matrices: LazyTensor, width: int) -> LazyTensor:
    count, size, depth = map(fixed, matrices.shape)

    def element(at: Point) -> Expr:
        unit = at[0] * width + at[3]
        return branch([Within(unit, 0, size)], matrices.at(at[2], unit, at[1]), literal(0, FLOAT32))

    return LazyTensor((-(-size // width), depth, count, width), FLOAT32, element)
