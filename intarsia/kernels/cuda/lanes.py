"""Computes neighbouring points of one axis together, so that their loads and stores are single wide accesses.

Each *lane* is the scalar expression at one of the points. Whatever the lanes can share (a wide load, a branch that
they all take, a reduction's loop) is printed first and bound in the printer, which then prints the rest.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from intarsia.graph.sizes import at_most
from intarsia.kernels.cuda.sweep import MOST_TAPS, PointStore, exposed
from intarsia.kernels.expr import Branch, Buffer, Expr, Load, Reduce, Within
from intarsia.kernels.index import Axis, Index, new_axis
from intarsia.kernels.printer import C_TYPES, Printer, narrowed, widened
from intarsia.kernels.terms import T, Term, substitute


class KernelPrinter(Printer):
    block_number = "blockIdx.x"  # of the work that this block of threads is doing

    def knows(self, term: Term) -> bool:
        return term in self._known

    @contextmanager
    def guard(self, *conditions: str) -> Iterator[None]:
        """A block that runs if all hold. An empty condition always does."""
        condition = " && ".join(filter(None, conditions))
        with self.block(f"if ({condition})") if condition else nullcontext():
            yield

    def define_used(self, axes: Sequence[Axis], position: str) -> None:
        self.define_all([axis for axis in axes if axis.extent != 1], position)


class VectorLanes:
    """Runs over `axes` in steps of `width`, which divides the last one. The caller defines `self.axes`."""

    def __init__(self, printer: KernelPrinter, axes: Sequence[Axis], width: int) -> None:
        self._printer = printer
        self._width = width
        self._points: list[dict[Axis, Index]] = [{}]
        self.axes = tuple(axes)
        if width > 1:
            step = new_axis(axes[-1].extent // width)
            self._points = [{axes[-1]: step.index * width + lane} for lane in range(width)]
            self.axes = (*axes[:-1], step)

    def values(self, exprs: Sequence[Expr]) -> list[list[str]]:
        """For each expression, a name for each lane's value."""
        self._share(exprs)
        return [[self._printer.value(lane) for lane in self._spread(expr)] for expr in exprs]

    def store(self, stores: Sequence[PointStore], *conditions: str) -> None:
        """The values are computed whether or not the conditions hold."""
        values = self.values([store.value for store in stores])
        with self._printer.guard(*conditions):
            for store, names in zip(stores, values, strict=True):
                self._store(store.target, store.offset, [narrowed(name, store.target.dtype) for name in names])

    def _store(self, buffer: Buffer, offset: Index, stored: Sequence[str]) -> None:
        printer = self._printer
        if self._is_aligned_run(offset):
            pack, first = self._pack_type(buffer), printer.element(buffer, self._spread(offset)[0])
            lanes = ", ".join(f"({C_TYPES[buffer.dtype]}){text}" for text in stored)
            printer.line(f"*reinterpret_cast<{pack}*>(&{first}) = {pack}{{{{{lanes}}}}};")
            return
        for lane, text in zip(self._spread(offset), stored, strict=True):
            printer.line(f"{printer.element(buffer, lane)} = {text};")

    def _spread(self, term: T) -> list[T]:
        return [substitute(term, point) if point else term for point in self._points]

    def _pack_type(self, buffer: Buffer) -> str:
        return f"ix_pack<{C_TYPES[buffer.dtype]}, {self._width}>"

    def _is_aligned_run(self, index: Index) -> bool:
        """Whether the lanes' values are consecutive, starting from a multiple of the width."""
        lanes = self._spread(index)
        aligned = all(number % self._width == 0 for number in (lanes[0].offset, *(n for _, n in lanes[0].terms)))
        return self._width > 1 and aligned and all(lane is lanes[0] + step for step, lane in enumerate(lanes))

    def _is_uniform(self, test: Within) -> bool:
        on_edges = test.low % self._width == 0 and test.high % self._width == 0
        return test.free.isdisjoint(self._points[0]) or (on_edges and self._is_aligned_run(test.index))

    def _is_pending(self, term: Expr) -> bool:
        return not all(map(self._printer.knows, self._spread(term)))

    def _share(self, exprs: Sequence[Expr]) -> None:
        """When the lanes part ways at a branch or a reduction, each guards its own loads."""
        for load in reversed(exposed(Load, exprs)):  # an index before the row that it looks up
            if self._is_aligned_run(load.offset) and self._is_pending(load):
                self._bind(load, self._load(load))
        for branch in exposed(Branch, exprs):
            varies = not branch.free.isdisjoint(self._points[0])
            if varies and all(map(self._is_uniform, branch.tests)) and self._is_pending(branch):
                self._bind(branch, self._branch(branch))
        loops: dict[object, list[Reduce]] = {}
        for reduction in exposed(Reduce, exprs):
            if all(map(self._is_uniform, reduction.tests)) and self._is_pending(reduction):
                loops.setdefault((reduction.axes, reduction.tests), []).append(reduction)
        for siblings in loops.values():
            self._reduce(siblings)

    def _bind(self, term: Expr, names: Sequence[str]) -> None:
        for lane, name in zip(self._spread(term), names, strict=True):
            self._printer.bind(lane, name)

    def _load(self, load: Load) -> list[str]:
        printer, pack_type = self._printer, self._pack_type(load.buffer)
        first = printer.element(load.buffer, self._spread(load.offset)[0])
        pack = printer.declare(pack_type, f"*reinterpret_cast<const {pack_type}*>(&{first})", "w")
        elements = (widened(f"{pack}.lane[{lane}]", load.buffer.dtype) for lane in range(self._width))
        return [printer.declare(C_TYPES[load.dtype], element) for element in elements]

    def _branch(self, branch: Branch) -> list[str]:
        printer = self._printer
        names = [printer.fresh("v") for _ in self._points]
        printer.line(f"{C_TYPES[branch.dtype]} {', '.join(names)};")
        condition = printer.condition(self._spread(test)[0] for test in branch.tests)
        for header, side in ((f"if ({condition})", branch.inside), ("else", branch.outside)):
            with printer.block(header):
                for name, value in zip(names, self.values([side])[0], strict=True):
                    printer.line(f"{name} = {value};")
        return names

    def _reduce(self, siblings: Sequence[Reduce]) -> None:
        """One loop for them all."""
        printer, first = self._printer, siblings[0]
        totals = [[printer.accumulator(reduction) for _ in self._points] for reduction in siblings]
        if at_most(first.size, MOST_TAPS):
            printer.line("#pragma unroll")  # so that all of a window's loads are in flight together
        with printer.reduction_loops(first, [self._spread(test)[0] for test in first.tests]):
            addends = self.values([reduction.body for reduction in siblings])
            for reduction, names, values in zip(siblings, totals, addends, strict=True):
                for total, value in zip(names, values, strict=True):
                    printer.accumulate(reduction, total, value)
        for reduction, names in zip(siblings, totals, strict=True):
            self._bind(reduction, names)
