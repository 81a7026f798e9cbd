"""Writes a sweep whose rows have reductions. A team of threads shares a row, and takes its vectors in *turns*.

A short row's turns are spelled out, so each element is loaded once and stays in a register from pass to pass. A long
row is a loop in each pass.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from intarsia.graph.sizes import Extent, at_most, ceiling, highest, lowest
from intarsia.kernels.cuda.lanes import KernelPrinter, VectorLanes
from intarsia.kernels.cuda.schedule import WARP, ThreadMapping
from intarsia.kernels.cuda.sweep import Sweep, exposed, size_of
from intarsia.kernels.expr import Expr, Load, Reduce
from intarsia.kernels.index import Axis, Index, indices_of, new_axes
from intarsia.kernels.printer import C_TYPES
from intarsia.kernels.terms import Term, find, substitute

_MOST_RESIDENT = 32  # elements of one operand for each thread


@dataclass(frozen=True, eq=False)
class _RowTotal(Expr):
    """Stands for a finished row reduction, which would otherwise bind the axes that a turn replaces."""

    reduction: Reduce


@dataclass(frozen=True)
class _Turn:
    lanes: VectorLanes
    point: dict[Axis, Index]
    within_row: str  # a condition, if some threads have run past the end; they repeat the last vector


class RowWriter:
    def __init__(self, printer: KernelPrinter, sweep: Sweep, tiling: ThreadMapping) -> None:
        self._printer, self._sweep, self._tiling = printer, sweep, tiling
        self._outer, self._inner = sweep.axes[: sweep.rows], sweep.axes[sweep.rows :]
        self._resident: dict[tuple[Axis, ...], list[_Turn]] = {}
        self._member = "0"

    def write(self) -> Extent:
        """Returns the number of blocks."""
        printer, tiling, stores = self._printer, self._tiling, self._sweep.stores
        within_sweep = self._place_team()
        if tiling.team > 1:
            self._member = printer.declare("int", f"threadIdx.x % {tiling.team}", "i")
        self._load_ahead()
        while siblings := self._next_reductions([store.value for store in stores]):
            totals = self._reduce(siblings)
            stores = tuple(replace(store, value=substitute(store.value, totals)) for store in stores)
        for store in stores:
            printer.hoist(store.value, self._inner)
        for turn in self._turns(self._inner):
            turn.lanes.store([store.substitute(turn.point) for store in stores], within_sweep, turn.within_row)
        return ceiling(size_of(self._outer), tiling.block // tiling.team)

    def _place_team(self) -> str:
        """Returns a condition if spare teams must stay, since a shuffle needs every lane of its warp."""
        printer, team, rows = self._printer, self._tiling.team, size_of(self._outer)
        index_type, per_block = printer.dialect.index_type, self._tiling.block // team
        block = printer.block_number
        number = f"({index_type}){block} * {per_block} + threadIdx.x / {team}" if per_block > 1 else block
        row, within_sweep = printer.declare(index_type, number, "i"), ""
        if 1 < team < WARP and rows % (WARP // team):
            within_sweep = f"{row} < {rows}"
            row = printer.declare(index_type, f"{within_sweep} ? {row} : {rows - 1}", "i")
        elif rows % per_block:
            printer.line(f"if ({row} >= {rows}) return;")
        printer.define_used(self._outer, row)
        return within_sweep

    def _load_ahead(self) -> None:
        """Where registers are plenty, a scale and a bias arrive while the reductions run."""
        if self._inner and at_most(size_of(self._inner), self._tiling.team * self._tiling.width(self._inner)):
            loads = [item for item in exposed(Load, self._sweep.values) if not find(Reduce, item)]
            for turn in self._turns(self._inner):
                turn.lanes.values([substitute(item, turn.point) for item in loads])

    def _next_reductions(self, values: Sequence[Expr]) -> list[Reduce]:
        """Some that use no other, and can share a loop."""

        def of_a_row(*roots: Term) -> list[Reduce]:
            return [item for item in find(Reduce, *roots) if item.free <= set(self._outer)]

        ready = [item for item in of_a_row(*values) if not of_a_row(item.body)]
        return [item for item in ready if item.axes == ready[0].axes]

    def _turns(self, axes: tuple[Axis, ...]) -> Iterator[_Turn]:
        """Each turn, with the printer in the block where its work belongs. Neighbours read neighbours."""
        printer, team, width = self._printer, self._tiling.team, self._tiling.width(axes)
        vectors = size_of(axes) // width
        most = highest(vectors)
        if lowest(vectors) and (-(-most // team) * width * self._tiling.unroll <= _MOST_RESIDENT or most <= team):
            if axes not in self._resident:
                self._resident[axes] = [self._spelled_turn(axes, start) for start in range(0, most, team)]
            yield from self._resident[axes]
            return
        lanes, step = VectorLanes(printer, axes, width), printer.fresh("i")
        header = f"{printer.dialect.index_type} {step} = {self._member}; {step} < {vectors}; {step} += {team}"
        with printer.block(f"for ({header})"):
            printer.define_used(lanes.axes, step)
            yield _Turn(lanes, {}, "")

    def _spelled_turn(self, axes: tuple[Axis, ...], start: int) -> _Turn:
        printer, own = self._printer, new_axes(axis.extent for axis in axes)
        lanes = VectorLanes(printer, own, self._tiling.width(axes))
        vectors, step = size_of(lanes.axes), f"({self._member} + {start})"
        within_row = "" if at_most(start + self._tiling.team, vectors) else f"{step} < {vectors}"
        printer.define_used(lanes.axes, f"({within_row} ? {step} : {vectors - 1})" if within_row else step)
        return _Turn(lanes, dict(zip(axes, indices_of(own), strict=True)), within_row)

    def _reduce(self, siblings: Sequence[Reduce]) -> dict[Reduce, _RowTotal]:
        """Afterwards every member of the team holds the totals."""
        printer, team = self._printer, self._tiling.team
        for reduction in siblings:
            printer.hoist(reduction.body, reduction.axes)
        totals = {reduction: printer.accumulator(reduction) for reduction in siblings}
        for turn in self._turns(siblings[0].axes):
            addends = turn.lanes.values([substitute(reduction.body, turn.point) for reduction in siblings])
            with printer.guard(turn.within_row):
                for (reduction, total), values in zip(totals.items(), addends, strict=True):
                    for value in values:
                        printer.accumulate(reduction, total, value)
        for level in reversed(range(min(team, WARP).bit_length() - 1)):
            for reduction, total in totals.items():
                shuffle = f"__shfl_xor_sync(0xffffffffu, {total}, {1 << level})"
                printer.accumulate(reduction, total, printer.declare(C_TYPES[reduction.dtype], shuffle))
        if team > WARP:
            self._join_warps(totals)
        finished = {reduction: _RowTotal(reduction.dtype, reduction) for reduction in siblings}
        for reduction, total in totals.items():
            printer.bind(finished[reduction], total)
        return finished

    def _join_warps(self, totals: dict[Reduce, str]) -> None:
        """Each reduction has its own array, so that none needs a second barrier before the next one writes."""
        printer, member, warps = self._printer, self._member, self._tiling.team // WARP
        partials = {reduction: printer.fresh("s") for reduction in totals}
        for reduction, array in partials.items():
            printer.line(f"__shared__ {C_TYPES[reduction.dtype]} {array}[{warps}];")
            printer.line(f"if ({member} % {WARP} == 0) {array}[{member} / {WARP}] = {totals[reduction]};")
        printer.line("__syncthreads();")
        for reduction, array in partials.items():
            printer.line(f"{totals[reduction]} = {array}[0];")
            for warp in range(1, warps):
                printer.accumulate(reduction, totals[reduction], f"{array}[{warp}]")
