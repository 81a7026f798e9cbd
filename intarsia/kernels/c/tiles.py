"""The stage that computes a product, one register tile at a time, and the shapes that its tiles may have."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, Self

from pydantic import PositiveInt

from intarsia.devices.cpu import InstructionSet
from intarsia.graph.sizes import (
    Extent,
    Size,
    ceiling,
    common_factor,
    exact_quotient,
    fixed,
    greater,
    highest,
    lesser,
    lowest,
    symbols_of,
    typical,
    volume,
)
from intarsia.kernels.c.loops import LoopSchedule
from intarsia.kernels.c.stage import CpuStage, Producer, TaskPrinter, task_count
from intarsia.kernels.c.steps import ProductStep
from intarsia.kernels.expr import Load
from intarsia.kernels.index import Axis, Index, constant, new_axis, remaining
from intarsia.kernels.printer import C_TYPES, Printer
from intarsia.kernels.terms import substitute

_L1_BLOCK_KB = 16
L2_BLOCK_KB = 256
_MAX_ROWS = 16  # more streams than a prefetcher follows
_LINE_BYTES = 64
_TASK_MULTIPLIES = 1 << 17  # a couple of microseconds
_MOST_RANGED_TASKS = 32  # for each thread
_CACHED_WEIGHT_BYTES = 1 << 15  # fewer arrive quickly enough unasked


class ProductSchedule(LoopSchedule):
    rows: PositiveInt | None = None  # the most rows of a register tile; by default, all that fit
    vectors: PositiveInt = 2  # its width
    block_kb: PositiveInt = L2_BLOCK_KB  # of the left operand, kept in cache while the panels of columns pass
    parts: PositiveInt = 1  # a matrix product's depth is cut into this many, so that more rows of each fit in the cache
    blocked: bool = False  # a convolution copies its image into blocks of one vector's channels, as in nChw16c
    prefetch: bool = True

    @classmethod
    def extending(cls, base: ProductSchedule, **options: Any) -> Self:
        return cls(**base.model_dump(exclude_unset=True) | options)


@dataclass(frozen=True)
class TiledProduct(Producer):
    """Its total is the sum over `depth` of `left * right`."""

    operands: tuple[Load, ...]  # left, right, and any tables that go with the right one
    batch: tuple[Axis, ...]  # both operands depend on these
    rows: tuple[Axis, ...]  # at least one; tiles run along the last
    depth: tuple[Axis, ...]
    column: Axis
    panel: Axis  # `right` is the address of a panel's first column, and its others follow
    schedule: ProductSchedule
    isa: InstructionSet
    step: ProductStep

    @property
    def width(self) -> int:
        return self.schedule.vectors * self.isa.lanes

    @property
    def left(self) -> Load:
        return self.operands[0]

    @property
    def right(self) -> Load:
        return self.operands[1]

    @property
    def sizes(self) -> tuple[Extent, Extent, Extent, Extent]:
        """Batch, rows, depth and columns."""
        batch, rows, depth = (volume(a.extent for a in axes) for axes in (self.batch, self.rows, self.depth))
        return batch, rows, depth, self.column.extent

    @property
    def pointers(self) -> dict[str, Load]:
        return dict(zip(("left", "right", "table0", "table1"), self.operands, strict=False))

    def over_rows(self, row: Axis, replaced: dict[Axis, Index]) -> Self | None:
        tileable = self.left.offset.stride(row) is not None and row not in self.right.free
        whole = not remaining(self.rows, replaced) and replaced.keys() <= {*self.batch, *self.rows}
        return replace(self, batch=remaining(self.batch, replaced), rows=(row,)) if tileable and whole else None

    def emit(self, printer: TaskPrinter) -> Extent:
        grid, lanes = TileGrid.of(self, printer.threads), self.isa.lanes
        *outer_rows, row = self.rows
        block, across = new_axis(grid.blocks), new_axis(grid.tiles_across)
        last_columns = self.column.extent - (self.panel.extent - 1) * self.width
        widths = {self.schedule.vectors}
        if isinstance(last_columns, int):
            widths = {_ceil(last_columns, lanes), *[self.schedule.vectors] * (self.panel.extent != 1)}
        ahead = _prefetch_bytes(self, grid)
        origin = {axis: constant(0) for axis in self.depth}

        def point_to(name: str, operand: Load) -> None:
            start = printer.element(operand.buffer, substitute(operand.offset, origin))
            printer.line(f"const {C_TYPES[operand.buffer.dtype]} *const {name} = &{start};")

        printer.array(C_TYPES[self.step.total], "tile", grid.heights[0] * self.width)
        with printer.task_loop([*self.batch, block, self.panel], grid.tasks):
            for name, operand in list(self.pointers.items())[1:]:
                point_to(name, operand)
            is_last = f"{printer.index(self.panel.index)} == {self.panel.extent - 1}"
            printer.line(f"const long columns = {is_last} ? {last_columns} : {self.width};")
            printer.line(
                f"const char *next = (const char *)(right + {self.sizes[2] * self.width * self.step.elements});"
            )
            first, stop = (f"({printer.index(block.index + end)}) * {grid.tiles} / {grid.blocks}" for end in (0, 1))
            pace: int | str = ahead
            if ahead and isinstance(grid.tiles, Size):
                pace = printer.declare(
                    "long", f"({self.width * self.step.right_bytes} - 1) / max({stop} - {first}, 1) + 1"
                )
                pace = printer.declare("long", f"{pace} < {ahead} ? {pace} : {ahead}")
            with printer.loop(new_axis(grid.tiles), first, stop) as number:
                printer.define_all([*outer_rows, across], number)
                top = grid.emit_rows(printer, across, row)
                point_to("left", self.left)
                for height, vectors in itertools.product(grid.heights, sorted(widths, reverse=True)):
                    call = _tile_call(printer, self, height, vectors, ahead, pace)
                    wide = f" && (columns + {lanes - 1}) / {lanes} == {vectors}" * (len(widths) > 1)
                    printer.line(f"if (height == {height}{wide}) {call};")
                printer.line(f"next += {pace} * {self.sizes[2]};")
                _emit_epilogue(printer, self, top)
        return grid.tasks

    def emit_sums(self, printer: Printer, height: int, vectors: int, prefetch: list[str]) -> None:
        """The body of a tile's function, which leaves the totals in `tile`."""
        step, lanes, stride = self.step, self.isa.lanes, self.left.offset.factor(self.rows[-1])
        sums = [[f"s{row}_{column}" for column in range(vectors)] for row in range(height)]
        printer.line(f"{step.vector_type} {', '.join(f'{total} = {{0}}' for row in sums for total in row)};")
        with ExitStack() as loops:
            for axis in self.depth:
                if axis is self.depth[-1]:
                    short = isinstance(axis.extent, int) and axis.extent < 8
                    printer.line(f"#pragma GCC unroll {axis.extent if short else 2}")
                loops.enter_context(printer.loop(axis))
            self.emit_addresses(printer, prefetch)
            kind = step.vector_type if step.group == 1 else "ix_ints"
            for column in range(vectors):
                printer.line(f"const {kind} b{column} = {step.read_right.format(column * lanes * step.elements)};")
            for row, totals in enumerate(sums):
                left = step.read_left.format(row * stride)
                printer.line(
                    " ".join(step.multiply.format(total=t, left=left, right=f"b{n}") for n, t in enumerate(totals))
                )
        for row, totals in enumerate(sums):
            for column, total in enumerate(totals):
                printer.line(f"*({step.vector_type} *)(tile + {row * self.width + column * lanes}) = {total};")

    def emit_addresses(self, printer: Printer, prefetch: list[str]) -> None:
        """Points `a` and `b` at one step's operands."""
        for pointer, name, operand in (("a", "left", self.left), ("b", "right", self.right)):
            step = sum((axis.index * operand.offset.factor(axis) for axis in self.depth), constant(0))
            printer.line(f"const {C_TYPES[operand.buffer.dtype]} *const {pointer} = {name} + ({printer.index(step)});")
        for line in prefetch:
            printer.line(line)


@dataclass(frozen=True)
class Bundle(CpuStage):
    """Products that need nothing of one another, such as Q, K and V. The threads share them out as one."""

    products: Sequence[TiledProduct]

    @property
    def members(self) -> Sequence[TiledProduct]:
        return self.products

    def emit(self, printer: TaskPrinter) -> Extent:
        printer.line("const long any_task = task;")
        first: Extent = 0
        for product in self.products:
            stop = first + TileGrid.of(product, printer.threads).tasks
            with printer.block(f"if ({first} <= any_task && any_task < {stop})"):
                printer.line(f"const long task = any_task - {first};")
                product.emit(printer)
            first = stop
        return first


def _most_rows(product: TiledProduct, vectors: int) -> int:
    """Beside its sums, a tile holds one row of the right operand and one broadcast value."""
    return min(max((product.isa.registers - product.step.spare_registers - vectors - 1) // vectors, 1), _MAX_ROWS)


def tile_schedules(product: TiledProduct) -> list[ProductSchedule]:
    """The best tile shapes by a model of their loads, at each cache block that could matter."""
    isa = product.isa
    _, rows, depth, columns, extent = (max(typical(size), 1) for size in (*product.sizes, product.rows[-1].extent))
    all_vectors = -(-columns // isa.lanes)

    def shape(vectors: int, most_rows: int) -> tuple[int, int]:
        vectors = min(vectors, all_vectors)
        if isinstance(product.rows[-1].extent, Size):
            return min(_most_rows(product, vectors), highest(product.rows[-1].extent)), vectors
        return -(-extent // -(-extent // most_rows)), vectors

    def loads_per_multiply(tile: tuple[int, int]) -> float:
        height, vectors = tile
        panels, tiles = -(-all_vectors // vectors), -(-extent // height)
        # Fewer than eight sums leave the multipliers waiting for their own results.
        stall = max(8 * panels * tiles / (extent * all_vectors), 1)
        # A vector of the right operand comes from further away than a broadcast value, so it counts twice.
        return (panels / all_vectors + 2 * tiles / extent) * stall

    widths = [
        vectors
        for vectors in (8, 6, 4, 3, 2, 1)
        if _most_rows(product, vectors) >= min(highest(product.rows[-1].extent), 4)
    ]
    tiles = dict.fromkeys(shape(vectors, _most_rows(product, vectors)) for vectors in widths)
    ranked = sorted(tiles, key=loads_per_multiply)[:3]
    blocks = [L2_BLOCK_KB]
    left_bytes, right_bytes = (
        min(typical(product.left.buffer.nbytes), rows * depth * product.step.left_bytes),
        depth * columns * product.step.right_bytes,
    )
    if left_bytes > 2 * _L1_BLOCK_KB << 10 and right_bytes <= L2_BLOCK_KB << 10:
        blocks.append(_L1_BLOCK_KB)
    elif left_bytes > L2_BLOCK_KB << 10:
        blocks.append(3 * L2_BLOCK_KB)
    return [ProductSchedule(rows=height, vectors=vectors, block_kb=kb) for kb in blocks for height, vectors in ranked]


def _ceil(count: int, size: int) -> int:
    return -(-count // size)


@dataclass(frozen=True)
class TileGrid:
    """Tiles are numbered through all rows. A block is a run of tiles, and a unit of work is a block and a panel."""

    heights: tuple[int, ...]  # that a tile may have, the greatest first
    tiles_across: Extent  # along the innermost row axis
    tiles: Extent
    blocks: Extent
    tasks: Extent

    @staticmethod
    def of(product: TiledProduct, threads: int) -> TileGrid:
        batch, rows, depth, columns = product.sizes
        extent = product.rows[-1].extent
        most = product.schedule.rows or _most_rows(product, product.schedule.vectors)
        across = ceiling(extent, most)
        tiles = volume(axis.extent for axis in product.rows[:-1]) * across
        whole = product.left.buffer.nbytes
        own = whole // batch if isinstance(batch, int) else exact_quotient(whole, batch) or whole
        blocks = ceiling(min(own, rows * depth * product.step.left_bytes, key=typical), product.schedule.block_kb << 10)
        if lowest(depth) < 1:  # a product of no depth must still write its zeros
            blocks = greater(blocks, 1)
        others = batch * product.panel.extent
        # Units of equal size must go round evenly, unless there are so many that one more hardly shows.
        if isinstance(blocks, int) and isinstance(others, int):
            while blocks < highest(tiles) and (blocks * others) % threads and blocks * others < 8 * threads:
                blocks += 1
        elif lowest(others) < 8 * threads:
            turn = threads // math.gcd(threads, fixed(common_factor(threads, others)))
            blocks = ceiling(blocks, turn) * turn
        blocks = lesser(blocks, tiles)
        work = batch * rows * depth * columns // _TASK_MULTIPLIES
        tasks = task_count(blocks * others, work) if threads > 1 else 1
        if isinstance(tasks, Size):  # more would only be claimed one by one, or be empty
            tasks = task_count(blocks * others, work, _MOST_RANGED_TASKS * threads)
        return TileGrid(_tile_heights(extent, most), across, tiles, blocks, tasks)

    def emit_rows(self, printer: TaskPrinter, across: Axis, row: Axis) -> str:
        """Define a tile's `height`, and the row axis as its top row, whose name is returned."""
        extent, full = row.extent, self.heights[0]
        if isinstance(extent, Size):
            top, bottom = (f"({printer.index(across.index + end)}) * {extent} / {self.tiles_across}" for end in (0, 1))
            top = printer.define(row, top)
            printer.line(f"const long height = {bottom} - {top};")
        else:
            top = printer.define(row, printer.index(across.index * full))
            printer.line(f"const long height = {top} + {full} <= {extent} ? {full} : {self.heights[-1]};")
        return top


def _tile_heights(extent: Extent, most: int) -> tuple[int, ...]:
    """A fixed count of rows ends in one lower tile. One that varies is shared out evenly, so that few heights occur."""
    if isinstance(extent, int):
        height = _ceil(extent, _ceil(extent, most))
        return tuple(sorted({height, extent % height or height}, reverse=True))
    least = max(lowest(extent), 1)
    counts = range(least, min(highest(extent), least + most * (most + 1)) + 1)
    found = {height for n in counts for height in (n // _ceil(n, most), _ceil(n, _ceil(n, most)))}
    return tuple(sorted(found, reverse=True))


def prefetches(product: TiledProduct) -> bool:
    packed, panels = product.right.buffer, product.sizes[0] * product.panel.extent
    return product.schedule.prefetch and packed.fixed and packed.nbytes > _CACHED_WEIGHT_BYTES and panels != 1


def _prefetch_bytes(product: TiledProduct, grid: TileGrid) -> int:
    """The most of the next panel to fetch in each step, so that it has arrived when this block is through."""
    if not prefetches(product):
        return 0
    return _ceil(
        product.width * product.step.right_bytes,
        max(min(typical(grid.tiles) // max(typical(grid.blocks), 1), lowest(grid.tiles)), 1),
    )


def _emit_epilogue(printer: TaskPrinter, product: TiledProduct, top: str) -> None:
    """Works a vector at a time, so that a division of the column by a head's size leaves the lanes contiguous."""
    lanes, columns = product.isa.lanes, product.column.extent
    vector = new_axis(ceiling(columns, lanes))

    def emit_vector(row: str, slot: str, count: int | str) -> None:
        lane = new_axis(max(count, 2) if isinstance(count, int) else lanes)
        printer.define(vector, f"{printer.index(product.panel.index * product.schedule.vectors)} + {slot}")
        column = {product.column: vector.index * lanes + lane.index}
        offset, value = substitute(product.offset, column), substitute(product.value, column)
        with printer.block():
            if count == lanes:
                product.emit_vector(printer, column, lane, f"tile + {row} * {product.width} + {slot} * {lanes}")
                return
            printer.hoist(value, [lane], unready=[product.total])
            with printer.simd_loop(count) as name:
                printer.bind(lane, name)
                printer.bind(product.total, f"tile[{row} * {product.width} + {slot} * {lanes} + {name}]")
                printer.store(product.target, offset, value)

    with printer.loop(new_axis(2), stop="height") as row:
        printer.define(product.rows[-1], f"{top} + {row}")
        if highest(columns) >= lanes:
            with printer.loop(new_axis(2), stop=f"columns / {lanes}") as slot:
                emit_vector(row, slot, lanes)
        if columns % lanes:
            with printer.block(f"if (columns % {lanes})"):
                emit_vector(
                    row, f"columns / {lanes}", columns % lanes if isinstance(columns, int) else f"columns % {lanes}"
                )


def _tile_call(
    outer: TaskPrinter, product: TiledProduct, height: int, vectors: int, ahead: int, pace: int | str
) -> str:
    """Writes the function for one shape of tile. It prefetches `ahead` bytes in each step, and moves on by `pace`."""
    printer = Printer(outer.dialect, {})
    prefetch = [f"__builtin_prefetch(next + {line}, 0, 2);" for line in range(0, ahead, _LINE_BYTES)]
    prefetch += [f"next += {pace if isinstance(pace, int) else 'pace'};"] * bool(ahead)
    product.emit_sums(printer, height, vectors, prefetch)
    stride = product.left.offset.factor(product.rows[-1])
    steps = [operand.offset.factor(axis) for operand in product.operands for axis in product.depth]
    sizes = {str(each): str(each) for each in symbols_of([stride, *steps, *(axis.extent for axis in product.depth)])}
    sizes |= {} if isinstance(pace, int) else {"pace": pace}
    pointers = (f"const {C_TYPES[operand.buffer.dtype]} *{name}" for name, operand in product.pointers.items())
    parameters = f"{', '.join(pointers)}, const char *next, {C_TYPES[product.step.total]} *tile"
    definition = f"({parameters}{''.join(f', long {name}' for name in sizes)}) {{\n{printer.text}\n}}"
    name = outer.helper(f"tile_{height}x{vectors}", definition)
    return f"{name}({', '.join([*product.pointers, 'next', 'tile', *sizes.values()])})"
