"""Emits a product as a C task function and the register-tile functions that it calls."""

from __future__ import annotations

import math
from contextlib import ExitStack
from dataclasses import dataclass

from intarsia.kernels.c.loops import simd_loop
from intarsia.kernels.c.product import Product
from intarsia.kernels.index import constant, new_axis
from intarsia.kernels.printer import Printer
from intarsia.kernels.terms import substitute

_LINE_BYTES = 64
_TASK_MULTIPLIES = 1 << 17  # a couple of microseconds
_CACHED_WEIGHT_BYTES = 1 << 15  # fewer arrive quickly enough unasked


def _ceil(count: int, size: int) -> int:
    return -(-count // size)


@dataclass(frozen=True)
class Grid:
    """Tiles are numbered through all rows. A block is a run of tiles, and a unit of work is a block and a panel."""

    height: int  # of a tile; the last along the innermost row axis may be lower
    tiles_across: int  # along that axis
    tiles: int
    blocks: int
    tasks: int

    @staticmethod
    def of(product: Product, threads: int) -> Grid:
        batch, rows, depth, columns = product.sizes
        extent = product.rows[-1].extent
        across = _ceil(extent, product.tiling.rows)
        tiles = rows // extent * across
        left_bytes = min(product.left.buffer.nbytes // batch, rows * depth * 4)
        blocks = _ceil(left_bytes, product.tiling.block_bytes)
        others = batch * product.panel.extent
        # Units of equal size must go round evenly, unless there are so many that one more hardly shows.
        while blocks < tiles and (blocks * others) % threads and blocks * others < 8 * threads:
            blocks += 1
        blocks = min(blocks, tiles)
        tasks = min(blocks * others, batch * rows * depth * columns // _TASK_MULTIPLIES) if threads > 1 else 1
        return Grid(_ceil(extent, across), across, tiles, blocks, max(tasks, 1))


def emit_product(printer: Printer, product: Product, name: str, threads: int) -> tuple[list[str], int]:
    """Print the body of a task function. Returns the functions that it calls, and the number of tasks."""
    grid, tiling = Grid.of(product, threads), product.tiling
    *outer_rows, row = product.rows
    block, across = new_axis(grid.blocks), new_axis(grid.tiles_across)
    units = math.prod(axis.extent for axis in (*product.batch, block, product.panel))
    heights = sorted({grid.height, row.extent - (grid.tiles_across - 1) * grid.height}, reverse=True)
    last_columns = product.column.extent - (product.panel.extent - 1) * tiling.width
    widths = sorted({_ceil(last_columns, tiling.lanes), *[tiling.vectors] * (product.panel.extent > 1)}, reverse=True)
    ahead = _prefetch_bytes(product, grid)
    origin = {axis: constant(0) for axis in product.depth}

    printer.line(f"float tile[{grid.height * tiling.width}] __attribute__((aligned(64)));")
    first, stop = f"task * {units} / {grid.tasks}", f"(task + 1) * {units} / {grid.tasks}"
    with printer.loop(new_axis(units), first, stop) as unit:
        printer.define_all([*product.batch, block, product.panel], unit)
        right = substitute(product.right, origin)
        printer.line(f"const float *const right = &{printer.element(right.buffer, right.offset)};")
        is_last = f"{printer.index(product.panel.index)} == {product.panel.extent - 1}"
        printer.line(f"const long columns = {is_last} ? {last_columns} : {tiling.width};")
        printer.line(f"const char *next = (const char *)(right + {product.sizes[2] * tiling.width});")
        first, stop = (f"({printer.index(block.index + end)}) * {grid.tiles} / {grid.blocks}" for end in (0, 1))
        with printer.loop(new_axis(grid.tiles), first, stop) as number:
            printer.define_all([*outer_rows, across], number)
            top = printer.declare("long", printer.index(across.index * grid.height), "i")
            printer.line(f"const long height = {top} + {grid.height} <= {row.extent} ? {grid.height} : {heights[-1]};")
            left = substitute(product.left, {**origin, row: across.index * grid.height})
            printer.line(f"const float *const left = &{printer.element(left.buffer, left.offset)};")
            for height in heights:
                for vectors in widths:
                    fits = f"height == {height} && (columns + {tiling.lanes - 1}) / {tiling.lanes} == {vectors}"
                    printer.line(f"if ({fits}) {name}_{height}x{vectors}(left, right, next, tile);")
            printer.line(f"next += {ahead * product.sizes[2]};")
            _emit_epilogue(printer, product, top)
    functions = [
        _tile_function(printer, product, f"{name}_{height}x{vectors}", height, vectors, ahead)
        for height in heights
        for vectors in widths
    ]
    return functions, grid.tasks


def prefetches(product: Product) -> bool:
    packed, panels = product.right.buffer, product.sizes[0] * product.panel.extent
    return product.tiling.prefetch and packed.fixed and packed.nbytes > _CACHED_WEIGHT_BYTES and panels > 1


def _prefetch_bytes(product: Product, grid: Grid) -> int:
    """How much of the next panel to fetch in each step, so that it has arrived when this block is through."""
    return _ceil(product.tiling.width * 4, grid.tiles // grid.blocks) if prefetches(product) else 0


def _emit_epilogue(printer: Printer, product: Product, top: str) -> None:
    """Works a vector at a time, so that a division of the column by a head's size leaves the lanes contiguous."""
    lanes, columns = product.tiling.lanes, product.column.extent
    vector = new_axis(_ceil(columns, lanes))

    def emit_vector(row: str, slot: str, count: int) -> None:
        lane = new_axis(max(count, 2))
        printer.define(vector, f"{printer.index(product.panel.index * product.tiling.vectors)} + {slot}")
        column = {product.column: vector.index * lanes + lane.index}
        offset, value = substitute(product.offset, column), substitute(product.value, column)
        with printer.block():
            printer.hoist(value, [lane], unready=[product.total])
            with simd_loop(printer, count) as name:
                printer.bind(lane, name)
                printer.bind(product.total, f"tile[{row} * {product.tiling.width} + {slot} * {lanes} + {name}]")
                printer.store(product.target, offset, value)

    with printer.loop(new_axis(2), stop="height") as row:
        printer.define(product.rows[-1], f"{top} + {row}")
        if columns >= lanes:
            with printer.loop(new_axis(2), stop=f"columns / {lanes}") as slot:
                emit_vector(row, slot, lanes)
        if columns % lanes:
            with printer.block(f"if (columns % {lanes})"):
                emit_vector(row, f"columns / {lanes}", columns % lanes)


def _tile_function(outer: Printer, product: Product, name: str, height: int, vectors: int, ahead: int) -> str:
    printer = Printer(outer.dialect, {})
    tiling = product.tiling
    sums = [[f"s{row}_{column}" for column in range(vectors)] for row in range(height)]
    printer.line(f"ix_vector {', '.join(f'{total} = {{0}}' for row in sums for total in row)};")
    with ExitStack() as loops:
        for axis in product.depth:
            if axis is product.depth[-1]:
                printer.line(f"#pragma GCC unroll {axis.extent if axis.extent < 8 else 2}")
            loops.enter_context(printer.loop(axis))
        for pointer, operand in (("a", "left"), ("b", "right")):
            offset = getattr(product, operand).offset
            step = sum((axis.index * offset.factor(axis) for axis in product.depth), constant(0))
            printer.line(f"const float *const {pointer} = {operand} + ({printer.index(step)});")
        for line in range(0, ahead, _LINE_BYTES):
            printer.line(f"__builtin_prefetch(next + {line}, 0, 2);")
        if ahead:
            printer.line(f"next += {ahead};")
        for column in range(vectors):
            printer.line(f"const ix_vector b{column} = *(const ix_vector *)(b + {column * tiling.lanes});")
        stride = product.left.offset.factor(product.rows[-1])
        for row, totals in enumerate(sums):
            printer.line(" ".join(f"{total} += a[{row * stride}] * b{column};" for column, total in enumerate(totals)))
    for row, totals in enumerate(sums):
        for column, total in enumerate(totals):
            printer.line(f"*(ix_vector *)(tile + {row * tiling.width + column * tiling.lanes}) = {total};")
    parameters = "const float *left, const float *right, const char *next, float *tile"
    return f"static __attribute__((noinline)) void {name}({parameters}) {{\n{printer.text}\n}}"
