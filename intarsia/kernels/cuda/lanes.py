"""Computes neighbouring points of one axis together, so that their loads and stores are single wide accesses.

Each *lane* is the scalar expression at one of the points. Whatever the lanes can share (a wide load, a branch that
they all take, a reduction's loop) is printed first and bound in the printer, which then prints the rest.
"""

from __future__ import annotations

from collections.abc import Sequence

from intarsia.kernels.expr import Branch, Buffer, Expr, Load, Reduce, Within
from intarsia.kernels.index import Axis, Index, new_axis
from intarsia.kernels.printer import C_TYPES, Printer, narrowed, widened
from intarsia.kernels.terms import T, Term, substitute


class Lanes:
    """Runs over `axes` in steps of `width`, which divides the last one. The caller defines `self.axes`."""

    def __init__(self, printer: Printer, axes: Sequence[Axis], width: int) -> None:
        self._printer = printer
        self._width = width
        self._points: list[dict[Axis, Index]] = [{}]
        self.axes = tuple(axes)
        if width > 1:
            step = new_axis(axes[-1].extent // width)
            self._points = [{axes[-1]: step.index * width + lane} for lane in range(width)]
            self.axes = (*axes[:-1], step) if step.extent > 1 else self.axes[:-1]

    def values(self, expr: Expr, outer: frozenset[Term] = frozenset()) -> list[str]:
        """A name for each lane's value. `outer` holds the terms that enclosing blocks have already shared."""
        self._share(expr, set(outer))
        return [self._printer.value(lane) for lane in self._spread(expr)]

    def store(self, buffer: Buffer, offset: Index, value: Expr) -> None:
        printer = self._printer
        stored = [narrowed(name, buffer.dtype) for name in self.values(value)]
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

    def _share(self, term: Term, done: set[Term]) -> None:
        if self._width == 1 or term in done:
            return
        done.add(term)
        if term.free.isdisjoint(self._points[0]):
            if isinstance(term, Expr):
                self._printer.value(term)
            return
        names = None
        if isinstance(term, Branch | Reduce):
            # When the lanes part ways, each guards its own loads.
            if all(self._is_uniform(test) for test in term.tests):
                outer = frozenset(done)
                names = self._branch(term, outer) if isinstance(term, Branch) else self._reduce(term, outer)
        elif isinstance(term, Load) and self._is_aligned_run(term.offset):
            names = self._load(term)
        else:
            for child in term.children:
                self._share(child, done)
        if names:
            for lane, name in zip(self._spread(term), names, strict=True):
                self._printer.bind(lane, name)

    def _load(self, load: Load) -> list[str]:
        printer, pack_type = self._printer, self._pack_type(load.buffer)
        first = printer.element(load.buffer, self._spread(load.offset)[0])
        pack = printer.declare(pack_type, f"*reinterpret_cast<const {pack_type}*>(&{first})", "w")
        elements = (widened(f"{pack}.lane[{lane}]", load.buffer.dtype) for lane in range(self._width))
        return [printer.declare(C_TYPES[load.dtype], element) for element in elements]

    def _branch(self, branch: Branch, outer: frozenset[Term]) -> list[str]:
        printer = self._printer
        names = [printer.fresh("v") for _ in self._points]
        printer.line(f"{C_TYPES[branch.dtype]} {', '.join(names)};")
        condition = printer.condition(self._spread(test)[0] for test in branch.tests)
        for header, side in ((f"if ({condition})", branch.inside), ("else", branch.outside)):
            with printer.block(header):
                for name, value in zip(names, self.values(side, outer), strict=True):
                    printer.line(f"{name} = {value};")
        return names

    def _reduce(self, reduction: Reduce, outer: frozenset[Term]) -> list[str]:
        printer = self._printer
        totals = [printer.accumulator(reduction) for _ in self._points]
        with printer.reduction_loops(reduction, [self._spread(test)[0] for test in reduction.tests]):
            for total, value in zip(totals, self.values(reduction.body, outer), strict=True):
                printer.accumulate(reduction, total, value)
        return totals
