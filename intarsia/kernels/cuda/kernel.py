"""Writes one sweep as one CUDA kernel. Sizes are in the source, so a kernel's arguments are pointers alone."""

from __future__ import annotations

from dataclasses import dataclass

from intarsia.errors import UnsupportedError
from intarsia.kernels.cuda.lanes import KernelPrinter, VectorLanes
from intarsia.kernels.cuda.rows import RowWriter
from intarsia.kernels.cuda.schedule import ThreadMapping
from intarsia.kernels.cuda.sweep import Sweep, size_of
from intarsia.kernels.cuda.tiles import write_tiles
from intarsia.kernels.expr import Checked
from intarsia.kernels.index import Index
from intarsia.kernels.printer import C_TYPES, Dialect
from intarsia.kernels.terms import find

_INT_MAX = 2**31 - 1  # also the most blocks in a grid


@dataclass(frozen=True)
class KernelText:
    """It takes the sweep's buffers in order, and then the status if it has `checks`."""

    text: str
    grid: int
    checks: bool


def write_kernel(name: str, sweep: Sweep, tiling: ThreadMapping, early: bool = False) -> KernelText:
    dialect = Dialect(_index_type(sweep, tiling), "", "__uint_as_float(0x7f800000u)", "__uint_as_float(0x7fc00000u)")
    pointers = {buffer: f"b{number}" for number, buffer in enumerate(sweep.buffers)}
    printer, sweep = KernelPrinter(dialect, pointers), sweep.unrolled(tiling.unroll)
    if early:
        printer.line("ix_await_predecessor();")
    if sweep.rows is not None:
        grid = RowWriter(printer, sweep, tiling).write()
    else:
        grid = (write_tiles if tiling.tile else _write_points)(printer, sweep, tiling)
    if grid > _INT_MAX:
        raise UnsupportedError(f"the kernel would need {grid} blocks, more than a grid holds")
    checks = bool(find(Checked, *sweep.values))
    # The compiler takes restricted operands for constant throughout the kernel, and might load them before the wait.
    restrict = "" if early else "__restrict__ "
    parameters = [
        f"{'' if buffer in sweep.targets else 'const '}{C_TYPES[buffer.dtype]}* {restrict}{pointer}"
        for buffer, pointer in pointers.items()
    ] + ["int* status"] * checks
    header = f'extern "C" __global__ void __launch_bounds__({tiling.block}) {name}({", ".join(parameters)})'
    return KernelText(f"{header} {{\n{printer.text}\n}}", grid, checks)


def _index_type(sweep: Sweep, tiling: ThreadMapping) -> str:
    """32-bit arithmetic is cheaper, and serves unless some partial sum or loop counter could overflow."""
    reaches = [size_of(sweep.axes), *(reduction.size for reduction in sweep.reductions)]
    for index in find(Index, *(store.offset for store in sweep.stores), *sweep.values):
        parts = (abs(factor) * max(map(abs, atom.bounds)) for atom, factor in index.terms)
        reaches.append(abs(index.offset) + sum(parts))
    return "int" if max(reaches) + tiling.block <= _INT_MAX else "long long"


def _write_points(printer: KernelPrinter, sweep: Sweep, tiling: ThreadMapping) -> int:
    """Each thread takes one vector. Returns the number of blocks."""
    lanes, index_type = VectorLanes(printer, sweep.axes, tiling.width(sweep.axes)), printer.dialect.index_type
    vectors = size_of(lanes.axes)
    position = printer.declare(index_type, f"({index_type})blockIdx.x * {tiling.block} + threadIdx.x", "i")
    if vectors % tiling.block:
        printer.line(f"if ({position} >= {vectors}) return;")
    printer.define_used(lanes.axes, position)
    lanes.store(sweep.stores)
    return -(-vectors // tiling.block)
