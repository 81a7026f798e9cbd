"""Writes a sweep that transposes. A block reads a square tile along its operands' rows into shared memory, and then
works along the result's rows, so that both its loads and its stores are coalesced.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from intarsia.graph.sizes import Extent, ceiling
from intarsia.kernels.cuda.lanes import KernelPrinter, VectorLanes
from intarsia.kernels.cuda.schedule import ThreadMapping
from intarsia.kernels.cuda.sweep import PointStore, Sweep, size_of
from intarsia.kernels.expr import Buffer, load
from intarsia.kernels.index import Axis, new_axis
from intarsia.kernels.printer import C_TYPES
from intarsia.kernels.terms import substitute

_SHARED_BYTES = 48 << 10  # what a kernel may declare


def write_tiles(printer: KernelPrinter, sweep: Sweep, tiling: ThreadMapping) -> Extent:
    """Returns the number of blocks."""
    assert sweep.crossing
    (across, loads), along, edge = sweep.crossing, sweep.axes[-1], tiling.tile
    tiles = {axis: new_axis(ceiling(axis.extent, edge)) for axis in (across, along)}
    blocks = [tiles.get(axis, axis) for axis in sweep.axes]
    printer.define_all(blocks, printer.declare(printer.dialect.index_type, printer.block_number, "i"))

    # An odd pitch spreads a column over the memory banks.
    place, size = along.index % edge * (edge + 1) + across.index % edge, edge * (edge + 1)
    room = _SHARED_BYTES // (size * max(item.dtype.itemsize for item in loads))
    staged = {item: Buffer("scratch", item.dtype, size) for item in loads[:room]}
    for buffer in staged.values():
        printer.buffers = {**printer.buffers, buffer: printer.fresh("s")}
        printer.line(f"__shared__ {C_TYPES[buffer.dtype]} {printer.buffers[buffer]}[{size}];")

    def visit(slow: Axis, fast: Axis, stores: Sequence[PointStore]) -> None:
        width = tiling.width([fast])
        lanes, turn, per_row = VectorLanes(printer, [fast], width), printer.fresh("i"), edge // width
        printer.line("#pragma unroll")
        with printer.block(f"for (int {turn} = 0; {turn} < {edge * per_row}; {turn} += {tiling.block})"):
            step = printer.declare("int", f"{turn} + threadIdx.x", "i")
            row = printer.define(slow, f"({printer.index(tiles[slow].index * edge)}) + {step} / {per_row}")
            vector = printer.define(
                lanes.axes[0], f"({printer.index(tiles[fast].index * per_row)}) + {step} % {per_row}"
            )
            with printer.guard(
                f"{step} < {edge * per_row}" * bool(edge * per_row % tiling.block),
                f"{row} < {slow.extent}" * bool(slow.extent % edge),
                f"{vector} < {fast.extent // width}" * bool(fast.extent % edge),
            ):
                lanes.store(stores)

    visit(along, across, [PointStore(buffer, place, item) for item, buffer in staged.items()])
    printer.line("__syncthreads();")
    from_tiles = {item: load(buffer, place) for item, buffer in staged.items()}
    visit(across, along, [replace(store, value=substitute(store.value, from_tiles)) for store in sweep.stores])
    return size_of(blocks)
