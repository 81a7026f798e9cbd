"""The schedules worth trying for a program on one instruction set, most promising first."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from intarsia.devices.cpu import InstructionSet
from intarsia.kernels.c.loops import LoopSchedule, uses_tile
from intarsia.kernels.c.product import Product, Tiling
from intarsia.kernels.nest import Nest, Program

_L1_BLOCK_KB = 16
_L2_BLOCK_KB = 256
_TASKS_PER_THREAD = 4
_MAX_ROWS = 16  # more streams than a prefetcher follows


@dataclass(frozen=True)
class CSchedule:
    tiling: Tiling
    loops: LoopSchedule

    @staticmethod
    def of(schedule: Mapping[str, Any], isa: InstructionSet, threads: int) -> CSchedule:
        vectors = schedule.get("vectors", 2)
        rows = schedule.get("rows", _most_rows(isa, vectors))
        tiling = Tiling(rows, vectors, schedule.get("block_kb", _L2_BLOCK_KB) << 10, isa.lanes)
        tasks = 1 if threads == 1 or schedule.get("serial") else threads * _TASKS_PER_THREAD
        return CSchedule(tiling, LoopSchedule(schedule.get("tile", 4 * isa.lanes), tasks))


def _most_rows(isa: InstructionSet, vectors: int) -> int:
    """Beside its sums, a tile holds one row of the right operand and one broadcast value."""
    return min((isa.registers - vectors - 1) // vectors, _MAX_ROWS)


def schedule_space(program: Program, isa: InstructionSet, threads: int) -> tuple[list[dict[str, Any]], str]:
    """The schedules, and a name for the programs that share them."""
    products = [stage for stage in program.stages if isinstance(stage, Product)]
    if products:
        product = max(products, key=lambda item: item.sizes[1] * item.sizes[2] * item.sizes[3])
        extents = [[axis.extent for axis in axes] for axes in (product.batch, product.rows, product.depth)]
        return _product_schedules(product, isa), repr((extents, product.column.extent, product.right.buffer.fixed))
    nests = [stage for stage in program.stages if isinstance(stage, Nest)]
    schedules: list[dict[str, Any]] = [{}]
    if any(map(uses_tile, nests)):
        schedules = [{"tile": vectors * isa.lanes} for vectors in (4, 2, 1)]
    if threads > 1 and 1 << 13 <= sum(nest.size for nest in nests) <= 1 << 14:
        schedules.append({**schedules[0], "serial": True})
    return schedules, ""


def _product_schedules(product: Product, isa: InstructionSet) -> list[dict[str, Any]]:
    _, rows, depth, columns = product.sizes
    extent, all_vectors = product.rows[-1].extent, -(-columns // isa.lanes)

    def shape(vectors: int, most_rows: int) -> tuple[int, int]:
        return -(-extent // -(-extent // most_rows)), min(vectors, all_vectors)

    def loads_per_multiply(tile: tuple[int, int]) -> float:
        height, vectors = tile
        panels, tiles = -(-all_vectors // vectors), -(-extent // height)
        # Fewer than eight sums leave the multipliers waiting for their own results.
        stall = max(8 * panels * tiles / (extent * all_vectors), 1)
        return (panels / all_vectors + tiles / extent) * stall

    widths = [vectors for vectors in (8, 6, 4, 3, 2, 1) if _most_rows(isa, vectors) >= min(extent, 4)]
    tiles = dict.fromkeys(shape(vectors, _most_rows(isa, vectors)) for vectors in widths)
    ranked = sorted(tiles, key=loads_per_multiply)[:3]
    blocks = [_L2_BLOCK_KB]
    left_bytes, right_bytes = min(product.left.buffer.nbytes, rows * depth * 4), depth * columns * 4
    if left_bytes > 2 * _L1_BLOCK_KB << 10 and right_bytes <= _L2_BLOCK_KB << 10:
        blocks.append(_L1_BLOCK_KB)
    elif left_bytes > _L2_BLOCK_KB << 10:
        blocks.append(3 * _L2_BLOCK_KB)
    return [{"rows": height, "vectors": vectors, "block_kb": kb} for kb in blocks for height, vectors in ranked]
