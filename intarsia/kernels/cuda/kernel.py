"""Writes one sweep as one CUDA kernel. Its arguments are pointers alone, and its grid is fixed.

A run-time size is read from a table on the device, and the grid then steps through however many blocks of work there
are. So one CUDA graph serves every size.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from intarsia.errors import UnsupportedError
from intarsia.graph.sizes import Extent, Size, ceiling, highest, magnitude
from intarsia.kernels.cuda.lanes import KernelPrinter, VectorLanes
from intarsia.kernels.cuda.rows import RowWriter
from intarsia.kernels.cuda.schedule import ThreadMapping
from intarsia.kernels.cuda.sweep import Sweep, size_of
from intarsia.kernels.cuda.tiles import write_tiles
from intarsia.kernels.expr import Buffer, Checked
from intarsia.kernels.index import Index
from intarsia.kernels.printer import C_TYPES, Dialect
from intarsia.kernels.terms import find

_INT_MAX = 2**31 - 1  # also the most blocks in a grid
_LEAST_RANGED_GRID = 512  # fills a GPU, and costs little when most blocks find no work
_SYMBOL = re.compile(r"\bn([0-9]+)\b")


@dataclass(frozen=True)
class KernelText:
    """It takes the sweep's buffers in order, then the status if it has `checks`, and the table if it has `sizes`."""

    text: str
    grid: int
    checks: bool
    sizes: bool


def write_kernel(
    name: str, sweep: Sweep, tiling: ThreadMapping, early: bool, offsets: Mapping[Buffer, Size]
) -> KernelText:
    """The kernel adds `offsets`, in bytes, to the addresses that it is given."""
    dialect = Dialect(_index_type(sweep, tiling), "", "__uint_as_float(0x7f800000u)", "__uint_as_float(0x7fc00000u)")
    pointers = {buffer: f"b{number}" for number, buffer in enumerate(sweep.buffers)}
    printer, sweep = KernelPrinter(dialect, pointers), sweep.unrolled(tiling.unroll)
    grid = blocks = _write_block(printer, sweep, tiling)
    if highest(blocks) > _INT_MAX:
        raise UnsupportedError(f"the kernel would need {highest(blocks)} blocks, more than a grid holds")
    if isinstance(blocks, Size):
        grid = min(highest(blocks), max(2 * blocks.typical, _LEAST_RANGED_GRID))
        printer = KernelPrinter(dialect, pointers)
        printer.block_number = "block"
        with printer.block(f"for ({dialect.index_type} block = blockIdx.x; block < {blocks}; block += {grid})"):
            _write_block(printer, sweep, tiling)
            if "__shared__" in printer.text:
                printer.line("__syncthreads();")  # before the next block's work overwrites it
    opening = ["ix_await_predecessor();"] * early
    for buffer in filter(offsets.__contains__, pointers):
        offset = _SYMBOL.sub(r"sizes[\1]", str(offsets[buffer]))
        opening.append(f"{pointers[buffer]} += {offset} / {buffer.dtype.itemsize};")
    symbols = sorted(set(_SYMBOL.findall(printer.text)))
    opening += [f"const {dialect.index_type} n{number} = sizes[{number}];" for number in symbols]
    sizes = any("sizes[" in line for line in opening)
    checks = bool(find(Checked, *sweep.values))
    # The compiler takes restricted operands for constant throughout the kernel, and might load them before the wait.
    restrict = "" if early else "__restrict__ "
    parameters = (
        [
            f"{'' if buffer in sweep.targets else 'const '}{C_TYPES[buffer.dtype]}* {restrict}{pointer}"
            for buffer, pointer in pointers.items()
        ]
        + ["int* status"] * checks
        + ["const long long* sizes"] * sizes
    )
    header = f'extern "C" __global__ void __launch_bounds__({tiling.block}) {name}({", ".join(parameters)})'
    body = "".join(f"  {line}\n" for line in opening) + printer.text
    return KernelText(f"{header} {{\n{body}\n}}", highest(grid), checks, sizes)


def _write_block(printer: KernelPrinter, sweep: Sweep, tiling: ThreadMapping) -> Extent:
    """Returns the number of blocks."""
    if sweep.rows is not None:
        return RowWriter(printer, sweep, tiling).write()
    return (write_tiles if tiling.tile else _write_points)(printer, sweep, tiling)


def _index_type(sweep: Sweep, tiling: ThreadMapping) -> str:
    """32-bit arithmetic is cheaper, and serves unless some partial sum or loop counter could overflow."""
    points = size_of(sweep.axes)
    counter = highest(points) * (2 if isinstance(points, Size) else 1)  # a grid's last step may end that far
    reaches = [counter, *(highest(reduction.size) for reduction in sweep.reductions)]
    for index in find(Index, *(store.offset for store in sweep.stores), *sweep.values):
        parts = (magnitude(factor) * max(map(magnitude, atom.bounds)) for atom, factor in index.terms)
        reaches.append(magnitude(index.offset) + sum(parts))
    return "int" if max(reaches) + tiling.block <= _INT_MAX else "long long"


def _write_points(printer: KernelPrinter, sweep: Sweep, tiling: ThreadMapping) -> Extent:
    """Each thread takes one vector. Returns the number of blocks."""
    lanes, index_type = VectorLanes(printer, sweep.axes, tiling.width(sweep.axes)), printer.dialect.index_type
    vectors = size_of(lanes.axes)
    position = printer.declare(index_type, f"({index_type}){printer.block_number} * {tiling.block} + threadIdx.x", "i")
    if vectors % tiling.block:
        printer.line(f"if ({position} >= {vectors}) return;")
    printer.define_used(lanes.axes, position)
    lanes.store(sweep.stores)
    return ceiling(vectors, tiling.block)
