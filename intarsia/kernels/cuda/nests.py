"""Writes one nest as one CUDA kernel. Sizes are in the source, so a kernel's arguments are pointers alone."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from intarsia.errors import UnsupportedError
from intarsia.kernels.cuda.lanes import Lanes
from intarsia.kernels.cuda.schedule import WARP, Tiling
from intarsia.kernels.expr import Checked, Expr, Reduce
from intarsia.kernels.index import Axis, Index
from intarsia.kernels.nest import Nest
from intarsia.kernels.printer import C_TYPES, Dialect, Printer
from intarsia.kernels.terms import Term, find, rewrite

_INT_MAX = 2**31 - 1  # also the most blocks in a grid


@dataclass(frozen=True)
class NestKernel:
    """It takes the nest's buffers in order, and then the status if it has `checks`."""

    text: str
    grid: int
    checks: bool


@dataclass(frozen=True, eq=False)
class _RowTotal(Expr):
    """Stands for a finished row reduction, which would otherwise bind the axes that `Lanes` replaces."""

    reduction: Reduce


def nest_kernel(name: str, nest: Nest, tiling: Tiling) -> NestKernel:
    dialect = Dialect(_index_type(nest, tiling), "", "__uint_as_float(0x7f800000u)", "__uint_as_float(0x7fc00000u)")
    printer = Printer(dialect, {buffer: f"b{number}" for number, buffer in enumerate(nest.buffers)})
    writer = _Writer(printer, nest, tiling)
    teams = writer.points() if nest.rows is None else writer.rows(nest.rows)
    grid = -(-teams * tiling.team // tiling.block)
    if grid > _INT_MAX:
        raise UnsupportedError(f"the kernel would need {grid} blocks, more than a grid holds")
    checks = bool(find(Checked, nest.value))
    parameters = [
        f"{'' if buffer is nest.target else 'const '}{C_TYPES[buffer.dtype]}* __restrict__ {pointer}"
        for buffer, pointer in printer.buffers.items()
    ] + ["int* status"] * checks
    header = f'extern "C" __global__ void __launch_bounds__({tiling.block}) {name}({", ".join(parameters)})'
    return NestKernel(f"{header} {{\n{printer.text}\n}}", grid, checks)


def _index_type(nest: Nest, tiling: Tiling) -> str:
    """32-bit arithmetic is cheaper, and serves unless some partial sum or loop counter could overflow."""
    reaches = [nest.size, *(reduction.size for reduction in find(Reduce, nest.value))]
    for index in find(Index, nest.offset, nest.value):
        parts = (abs(factor) * max(map(abs, atom.bounds)) for atom, factor in index.terms)
        reaches.append(abs(index.offset) + sum(parts))
    return "int" if max(reaches) + tiling.block <= _INT_MAX else "long long"


def _size(axes: Sequence[Axis]) -> int:
    return math.prod(axis.extent for axis in axes)


class _Writer:
    """`points` and `rows` each write a whole body, and return the number of teams that it needs."""

    def __init__(self, printer: Printer, nest: Nest, tiling: Tiling) -> None:
        self._printer = printer
        self._nest = nest
        self._tiling = tiling

    def points(self) -> int:
        lanes = Lanes(self._printer, self._nest.axes, self._tiling.widths[-1])
        self._place_team(lanes.axes)
        lanes.store(self._nest.target, self._nest.offset, self._nest.value)
        return _size(lanes.axes)

    def rows(self, rank: int) -> int:
        printer, nest, team = self._printer, self._nest, self._tiling.team
        outer, inner = nest.axes[:rank], nest.axes[rank:]
        self._place_team(outer)
        member = printer.declare("int", f"threadIdx.x % {team}", "i") if team > 1 else "0"
        widths = iter(self._tiling.widths)

        def finish(term: Term) -> Term:
            if not isinstance(term, Reduce) or not term.free <= set(outer):
                return term
            total = _RowTotal(term.dtype, term)
            printer.bind(total, self._reduce_row(term, member, next(widths)))
            return total

        value = rewrite(nest.value, finish)
        printer.hoist(value, inner)
        with self._shared_loop(inner, member, self._tiling.widths[-1]) as lanes:
            lanes.store(nest.target, nest.offset, value)
        return _size(outer)

    def _place_team(self, axes: Sequence[Axis]) -> None:
        printer, team = self._printer, self._tiling.team
        index_type, per_block = printer.dialect.index_type, self._tiling.block // team
        within = "threadIdx.x" if team == 1 else f"threadIdx.x / {team}"
        number = "blockIdx.x" if per_block == 1 else f"({index_type})blockIdx.x * {per_block} + {within}"
        position = printer.declare(index_type, number, "i")
        if _size(axes) % per_block:
            # Whole teams leave together, so no shuffle misses a lane.
            printer.line(f"if ({position} >= {_size(axes)}) return;")
        printer.define_all(axes, position)

    @contextmanager
    def _shared_loop(self, axes: Sequence[Axis], member: str, width: int) -> Iterator[Lanes]:
        """The members of a team take the vectors of a row in turn, so that neighbours read neighbours."""
        printer = self._printer
        lanes, turn = Lanes(printer, axes, width), printer.fresh("i")
        header = f"{printer.dialect.index_type} {turn} = {member}; {turn} < {_size(lanes.axes)}"
        with printer.block(f"for ({header}; {turn} += {self._tiling.team})"):
            printer.define_all(lanes.axes, turn)
            yield lanes

    def _reduce_row(self, reduction: Reduce, member: str, width: int) -> str:
        """Afterwards every member of the team holds the total."""
        printer, team = self._printer, self._tiling.team
        printer.hoist(reduction.body, reduction.axes)
        total = printer.accumulator(reduction)
        with self._shared_loop(reduction.axes, member, width) as lanes:
            for value in lanes.values(reduction.body):
                printer.accumulate(reduction, total, value)
        self._exchange(reduction, total, min(team, WARP))
        if team > WARP:
            # Each reduction has its own array, so that none needs a second barrier before the next one writes.
            warps, partials = team // WARP, printer.fresh("s")
            printer.line(f"__shared__ {C_TYPES[reduction.dtype]} {partials}[{warps}];")
            printer.line(f"if ({member} % {WARP} == 0) {partials}[{member} / {WARP}] = {total};")
            printer.line("__syncthreads();")
            printer.line(f"{total} = {partials}[{member} % {warps}];")
            self._exchange(reduction, total, warps)
        return total

    def _exchange(self, reduction: Reduce, total: str, span: int) -> None:
        """Fold the totals of each `span` neighbouring threads of a warp, in a butterfly."""
        for level in reversed(range(span.bit_length() - 1)):
            shuffle = f"__shfl_xor_sync(0xffffffffu, {total}, {1 << level})"
            self._printer.accumulate(reduction, total, self._printer.declare(C_TYPES[reduction.dtype], shuffle))
