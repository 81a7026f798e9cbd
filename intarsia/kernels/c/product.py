"""The product family: matrix products and convolutions as a register tile over strided rows and packed columns.

A convolution is a product whose rows are pixels and whose depth is taps and channels. It reads the image in
place, or a padded copy of it, and never builds a patch matrix.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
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
    highest,
    lesser,
    lowest,
    magnitude,
    symbols_of,
    typical,
    volume,
)
from intarsia.kernels.c.loops import CpuRegion, LoopSchedule, LoopTemplate, image_order, in_float32, strided
from intarsia.kernels.c.stage import CpuProgram, CpuStage, Producer, TaskPrinter, find_stages, plain_store, task_count
from intarsia.kernels.expr import FLOAT32, Buffer, Expr, Load, Within, branch, literal, load
from intarsia.kernels.geometry import Window
from intarsia.kernels.index import Axis, Index, constant, dot, flatten, indices_of, new_axes, new_axis, remaining
from intarsia.kernels.lowering.builder import LazyTensor, Point, stored_tensor
from intarsia.kernels.lowering.reductions import combine
from intarsia.kernels.nest import next_reshaping
from intarsia.kernels.printer import Printer
from intarsia.kernels.terms import substitute
from intarsia.layout.order import Order, channels_last, row_major, strides

_L1_BLOCK_KB = 16
_L2_BLOCK_KB = 256
_PART_DEPTH = 768
_MOST_PARTS = 8
_MAX_ROWS = 16  # more streams than a prefetcher follows
_RANGED_VECTORS = 2  # of a tile whose columns vary; its last panel is computed whole
_LINE_BYTES = 64
_TASK_MULTIPLIES = 1 << 17  # a couple of microseconds
_MOST_RANGED_TASKS = 32  # for each thread
_CACHED_WEIGHT_BYTES = 1 << 15  # fewer arrive quickly enough unasked


class ProductSchedule(LoopSchedule):
    rows: PositiveInt | None = None  # the most rows of a register tile; by default, all that fit
    vectors: PositiveInt = 2  # its width
    block_kb: PositiveInt = _L2_BLOCK_KB  # of the left operand, kept in cache while the panels of columns pass
    parts: PositiveInt = 1  # a matrix product's depth is cut into this many, so that more rows of each fit in the cache
    blocked: bool = False  # a convolution copies its image into blocks of one vector's channels, as in nChw16c
    prefetch: bool = True

    @classmethod
    def extending(cls, base: ProductSchedule, **options: Any) -> Self:
        return cls(**base.model_dump(exclude_unset=True) | options)


class ProductTemplate(LoopTemplate):
    schedule_type = ProductSchedule
    schedule: ProductSchedule

    @classmethod
    def space(cls, region: CpuRegion, default: CpuProgram) -> Sequence[LoopSchedule]:
        if not (products := find_stages(TiledProduct, default.stages)):
            return []

        def products_with(**options: Any) -> list[TiledProduct]:
            return find_stages(TiledProduct, cls.lower(region, ProductSchedule(**options)).stages)

        product, vary = products[-1], ProductSchedule.extending
        _, rows, depth, _ = map(typical, product.sizes)
        tiles, parts = tile_schedules(product), depth // _PART_DEPTH
        schedules = list(tiles)
        deep = product.right.buffer.fixed or isinstance(product.sizes[2], int)
        deep &= 1 < parts <= _MOST_PARTS and rows * depth * 4 > _L2_BLOCK_KB << 10
        if deep and len(products_with(parts=parts)) > len(products):
            schedules += [vary(tile, block_kb=2 * _L2_BLOCK_KB, parts=parts) for tile in tiles[:2]]
        if _prefetches(product):
            schedules.append(vary(tiles[0], prefetch=False))
        if 1 < len(product.depth) < len(products_with(blocked=True)[-1].depth):
            schedules.append(vary(tiles[0], blocked=True))
        return schedules

    def join(self, stages: list[CpuStage]) -> list[CpuStage]:
        result: list[CpuStage] = []
        for stage in stages:
            match result[-1:], stage:
                case [TiledProduct() | Bundle() as last], TiledProduct() if not set(last.targets) & set(stage.buffers):
                    result[-1] = Bundle(find_stages(TiledProduct, [last, stage]))
                case _:
                    result.append(stage)
        return result

    def matrix_product(self, left: LazyTensor, right: LazyTensor) -> LazyTensor:
        if not in_float32(left, right):
            return super().matrix_product(left, right)
        if not strided(left.at(*indices_of(new_axes(left.shape)))):
            left = self.copy(left, row_major(len(left.shape)))
        depth = left.shape[-1]
        edges = dict.fromkeys(depth * part // self.schedule.parts for part in range(self.schedule.parts + 1))
        sums = [self._partial_product(left, right, start, stop) for start, stop in itertools.pairwise(edges)]
        return functools.reduce(functools.partial(combine, operator.add), sums)

    def _partial_product(self, left: LazyTensor, right: LazyTensor, start: Extent, stop: Extent) -> LazyTensor:
        *batch, row, depth, column = new_axes((*left.shape[:-1], stop - start, right.shape[-1]))
        items, shape = indices_of(batch), (*left.shape[:-1], column.extent)
        target = self.product(
            [*batch, row],
            [depth],
            column,
            left.at(*items, row.index, depth.index + start),
            right.at(*items, depth.index + start, column.index),
            flatten((*items, row.index, column.index), shape),
        )
        return stored_tensor(target, shape, row_major(len(shape)))

    def dense_convolution(self, image: LazyTensor, filters: LazyTensor, window: Window, groups: int) -> LazyTensor:
        rank, (outputs, depth) = len(image.shape), filters.shape[:2]
        order = image_order(image)
        item, group, column = new_axes((image.shape[0], groups, outputs // groups))
        block = self.isa.lanes
        blocked = self.schedule.blocked and depth % block == 0
        channels = new_axes((depth // block, block) if blocked else (depth,))
        channel = flatten(indices_of(channels), [axis.extent for axis in channels])
        place, taps = new_axes(window.result), new_axes(window.kernel)
        position = window.position(indices_of(place), indices_of(taps))
        point = (item.index, group.index * depth + channel, *position)
        if blocked:
            image = self.padded(image, position, order, block)
        elif not (all(test.always for test in window.inside(position)) and strided(image.at(*point))):
            image = self.padded(image, position, order)
        shape, output = (item.extent, outputs, *window.result), group.index * column.extent + column.index
        target = self.product(
            [group, item, *place],
            [*channels, *taps],
            column,
            image.at(*point),
            filters.at(output, channel, *indices_of(taps)),
            dot((item.index, output, *indices_of(place)), strides(shape, channels_last(rank))),
        )
        return stored_tensor(target, shape, channels_last(rank))

    def _blocked_copy(self, image: LazyTensor, block: int) -> LazyTensor:
        batch, channels, *space = image.shape
        shape = (batch, channels // block, *space, block)
        cut = LazyTensor(shape, image.dtype, lambda at: image.at(at[0], at[1] * block + at[-1], *at[2:-1]))
        copy = self.copy(cut, row_major(len(shape)))
        return LazyTensor(image.shape, copy.dtype, lambda at: copy.at(at[0], at[1] // block, *at[2:], at[1] % block))

    def padded(self, image: LazyTensor, position: Sequence[Index], order: Order, block: int = 0) -> LazyTensor:
        """A copy that holds every position that is read, addressed by the image's own coordinates."""
        first = [0, 0, *(index.bounds[0] for index in position)]
        shape = (*image.shape[:2], *(index.bounds[1] - index.bounds[0] + 1 for index in position))

        def element(point: Point) -> Expr:
            source = [index + start for index, start in zip(point, first, strict=True)]
            tests = [Within(index, 0, extent) for index, extent in zip(source, image.shape, strict=True)]
            return branch(tests, image.at(*source), literal(0, image.dtype))

        padded = LazyTensor(shape, image.dtype, element)
        copy = self._blocked_copy(padded, block) if block else self.copy(padded, order)
        return LazyTensor(shape, copy.dtype, lambda point: copy.at(*(i - n for i, n in zip(point, first, strict=True))))

    def product(
        self, outer: Sequence[Axis], depth: Sequence[Axis], column: Axis, left: Expr, right: Expr, offset: Index
    ) -> Buffer:
        assert isinstance(left, Load)
        distance = left.offset.factor
        batch = tuple(axis for axis in outer if axis in right.free)
        rows = tuple(axis for axis in outer if axis.extent != 1 and axis not in batch)
        depth = tuple(sorted((a for a in depth if a.extent != 1), key=lambda a: -magnitude(distance(a))))
        schedule = self.schedule
        if isinstance(column.extent, Size) and schedule.vectors > _RANGED_VECTORS:
            schedule = schedule.model_copy(update={"vectors": _RANGED_VECTORS, "rows": None})
        panel = new_axis(ceiling(column.extent, schedule.vectors * self.isa.lanes))
        panels = self._panels(right, batch, depth, column, panel, schedule.vectors * self.isa.lanes)
        while step := next_reshaping(rows, [left]):
            rows, left, offset = tuple(step[0]), substitute(left, step[1]), substitute(offset, step[1])
        while step := next_reshaping(depth, [left, panels]):
            depth, left, panels = tuple(step[0]), substitute(left, step[1]), substitute(panels, step[1])
        store = plain_store(volume(axis.extent for axis in (*outer, column)), offset)
        rows, depth = rows or (new_axis(1),), depth or (new_axis(1),)
        self.stages.append(TiledProduct(*store, (left, panels), batch, rows, depth, column, panel, schedule, self.isa))
        return store[0]

    def _panels(
        self, right: Expr, batch: Sequence[Axis], depth: Sequence[Axis], column: Axis, panel: Axis, width: int
    ) -> Load:
        """The right operand, in panels as wide as a tile. One that is not fixed is read in place if it can be."""
        axes = (*batch, panel, *depth)

        def element(point: Point) -> Expr:
            number = point[len(batch)] * width + point[-1]
            value = substitute(right, {**dict(zip(axes, point, strict=False)), column: number})
            return branch([Within(number, 0, column.extent)], value, literal(0, FLOAT32))

        packed = LazyTensor((*(axis.extent for axis in axes), width), FLOAT32, element)
        if isinstance(right, Load) and right.buffer.dtype == FLOAT32 and not self.is_fixed(packed):
            whole_vectors = isinstance(column.extent, int) and column.extent % self.isa.lanes == 0
            if whole_vectors and right.offset.stride(column) == 1 and None not in map(right.offset.stride, depth):
                return substitute(right, {column: panel.index * width})
        buffer = self.buffer_for(packed, row_major(len(packed.shape)))
        return load(buffer, flatten((*indices_of(axes), constant(0)), packed.shape))


@dataclass(frozen=True)
class TiledProduct(Producer):
    """Its total is the sum over `depth` of `left * right`."""

    operands: tuple[Load, Load]
    batch: tuple[Axis, ...]  # both operands depend on these
    rows: tuple[Axis, ...]  # at least one; tiles run along the last
    depth: tuple[Axis, ...]
    column: Axis
    panel: Axis  # `right` is the address of a panel's first column, and its others follow
    schedule: ProductSchedule
    isa: InstructionSet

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

        printer.array("float", "tile", grid.heights[0] * self.width)
        with printer.task_loop([*self.batch, block, self.panel], grid.tasks):
            right = substitute(self.right, origin)
            printer.line(f"const float *const right = &{printer.element(right.buffer, right.offset)};")
            is_last = f"{printer.index(self.panel.index)} == {self.panel.extent - 1}"
            printer.line(f"const long columns = {is_last} ? {last_columns} : {self.width};")
            printer.line(f"const char *next = (const char *)(right + {self.sizes[2] * self.width});")
            first, stop = (f"({printer.index(block.index + end)}) * {grid.tiles} / {grid.blocks}" for end in (0, 1))
            pace: int | str = ahead
            if ahead and isinstance(grid.tiles, Size):
                pace = printer.declare("long", f"({self.width * 4} - 1) / max({stop} - {first}, 1) + 1")
                pace = printer.declare("long", f"{pace} < {ahead} ? {pace} : {ahead}")
            with printer.loop(new_axis(grid.tiles), first, stop) as number:
                printer.define_all([*outer_rows, across], number)
                top = grid.emit_rows(printer, across, row)
                left = substitute(self.left, origin)
                printer.line(f"const float *const left = &{printer.element(left.buffer, left.offset)};")
                for height, vectors in itertools.product(grid.heights, sorted(widths, reverse=True)):
                    call = _tile_call(printer, self, height, vectors, ahead, pace)
                    wide = f" && (columns + {lanes - 1}) / {lanes} == {vectors}" * (len(widths) > 1)
                    printer.line(f"if (height == {height}{wide}) {call};")
                printer.line(f"next += {pace} * {self.sizes[2]};")
                _emit_epilogue(printer, self, top)
        return grid.tasks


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


def _most_rows(isa: InstructionSet, vectors: int) -> int:
    """Beside its sums, a tile holds one row of the right operand and one broadcast value."""
    return min((isa.registers - vectors - 1) // vectors, _MAX_ROWS)


def tile_schedules(product: TiledProduct) -> list[ProductSchedule]:
    """The best tile shapes by a model of their loads, at each cache block that could matter."""
    isa = product.isa
    _, rows, depth, columns = map(typical, product.sizes)
    extent, all_vectors = typical(product.rows[-1].extent), -(-columns // isa.lanes)

    def shape(vectors: int, most_rows: int) -> tuple[int, int]:
        vectors = min(vectors, all_vectors)
        if isinstance(product.rows[-1].extent, Size):
            return min(_most_rows(isa, vectors), highest(product.rows[-1].extent)), vectors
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
        if _most_rows(isa, vectors) >= min(highest(product.rows[-1].extent), 4)
    ]
    tiles = dict.fromkeys(shape(vectors, _most_rows(isa, vectors)) for vectors in widths)
    ranked = sorted(tiles, key=loads_per_multiply)[:3]
    blocks = [_L2_BLOCK_KB]
    left_bytes, right_bytes = min(typical(product.left.buffer.nbytes), rows * depth * 4), depth * columns * 4
    if left_bytes > 2 * _L1_BLOCK_KB << 10 and right_bytes <= _L2_BLOCK_KB << 10:
        blocks.append(_L1_BLOCK_KB)
    elif left_bytes > _L2_BLOCK_KB << 10:
        blocks.append(3 * _L2_BLOCK_KB)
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
        most = product.schedule.rows or _most_rows(product.isa, product.schedule.vectors)
        across = ceiling(extent, most)
        tiles = volume(axis.extent for axis in product.rows[:-1]) * across
        whole = product.left.buffer.nbytes
        own = whole // batch if isinstance(batch, int) else exact_quotient(whole, batch) or whole
        blocks = ceiling(min(own, rows * depth * 4, key=typical), product.schedule.block_kb << 10)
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
    counts = range(max(lowest(extent), 1), min(highest(extent), lowest(extent) + most * (most + 1)) + 1)
    found = {height for n in counts for height in (n // _ceil(n, most), _ceil(n, _ceil(n, most)))}
    return tuple(sorted(found, reverse=True))


def _prefetches(product: TiledProduct) -> bool:
    packed, panels = product.right.buffer, product.sizes[0] * product.panel.extent
    return product.schedule.prefetch and packed.fixed and packed.nbytes > _CACHED_WEIGHT_BYTES and panels != 1


def _prefetch_bytes(product: TiledProduct, grid: TileGrid) -> int:
    """The most of the next panel to fetch in each step, so that it has arrived when this block is through."""
    if not _prefetches(product):
        return 0
    return _ceil(product.width * 4, max(min(typical(grid.tiles) // typical(grid.blocks), lowest(grid.tiles)), 1))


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
    sums = [[f"s{row}_{column}" for column in range(vectors)] for row in range(height)]
    printer.line(f"ix_vector {', '.join(f'{total} = {{0}}' for row in sums for total in row)};")
    with ExitStack() as loops:
        for axis in product.depth:
            if axis is product.depth[-1]:
                printer.line(
                    f"#pragma GCC unroll {axis.extent if isinstance(axis.extent, int) and axis.extent < 8 else 2}"
                )
            loops.enter_context(printer.loop(axis))
        for pointer, name, operand in (("a", "left", product.left), ("b", "right", product.right)):
            step = sum((axis.index * operand.offset.factor(axis) for axis in product.depth), constant(0))
            printer.line(f"const float *const {pointer} = {name} + ({printer.index(step)});")
        for line in range(0, ahead, _LINE_BYTES):
            printer.line(f"__builtin_prefetch(next + {line}, 0, 2);")
        if ahead:
            printer.line(f"next += {pace if isinstance(pace, int) else 'pace'};")
        for column in range(vectors):
            printer.line(f"const ix_vector b{column} = *(const ix_vector *)(b + {column * product.isa.lanes});")
        stride = product.left.offset.factor(product.rows[-1])
        for row, totals in enumerate(sums):
            printer.line(" ".join(f"{total} += a[{row * stride}] * b{column};" for column, total in enumerate(totals)))
    for row, totals in enumerate(sums):
        for column, total in enumerate(totals):
            printer.line(f"*(ix_vector *)(tile + {row * product.width + column * product.isa.lanes}) = {total};")
    steps = [operand.offset.factor(axis) for operand in product.operands for axis in product.depth]
    sizes = {str(each): str(each) for each in symbols_of([stride, *steps, *(axis.extent for axis in product.depth)])}
    sizes |= {} if isinstance(pace, int) else {"pace": pace}
    parameters = "const float *left, const float *right, const char *next, float *tile"
    definition = f"({parameters}{''.join(f', long {name}' for name in sizes)}) {{\n{printer.text}\n}}"
    name = outer.helper(f"tile_{height}x{vectors}", definition)
    return f"{name}({', '.join(['left', 'right', 'next', 'tile', *sizes.values()])})"
