"""The schedules worth trying for a program on one instruction set, most promising first."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from intarsia.devices.cpu import InstructionSet
from intarsia.kernels.c.bundle import products_of
from intarsia.kernels.c.fusion import Link, Pipeline, chain_of, row_count, strip_heights
from intarsia.kernels.c.loops import LoopSchedule, uses_tile
from intarsia.kernels.c.product import Product, Tiling
from intarsia.kernels.c.stencil import Stencil
from intarsia.kernels.c.tiles import prefetches
from intarsia.kernels.c.transform import Transform
from intarsia.kernels.index import new_axis
from intarsia.kernels.nest import LoopProgram, Nest

Options = dict[str, Any]

_L1_BLOCK_KB = 16
_L2_BLOCK_KB = 256
_TASKS_PER_THREAD = 4
_BESIDE_BETTER = 2  # plain schedules that are still tried where a better sort applies
_MIN_WINOGRAD_CHANNELS = 16
_PART_DEPTH = 768
_MOST_PARTS = 8
_STRIP_ROWS = (16, 64)
_MAX_ROWS = 16  # more streams than a prefetcher follows


@dataclass(frozen=True)
class CSchedule:
    tiling: Tiling
    loops: LoopSchedule

    @staticmethod
    def of(schedule: Mapping[str, Any], isa: InstructionSet, threads: int) -> CSchedule:
        vectors = schedule.get("vectors", 2)
        rows = schedule.get("rows", _most_rows(isa, vectors))
        tiling = Tiling(
            rows,
            vectors,
            schedule.get("block_kb", _L2_BLOCK_KB) << 10,
            isa.lanes,
            schedule.get("winograd", 0),
            schedule.get("strip", 0),
            schedule.get("parts", 1),
            schedule.get("blocked", False),
            schedule.get("prefetch", True),
            schedule.get("span", 0),
        )
        tasks = 1 if threads == 1 else threads * _TASKS_PER_THREAD
        return CSchedule(tiling, LoopSchedule(schedule.get("tile", 2 * isa.lanes), tasks))


def _most_rows(isa: InstructionSet, vectors: int) -> int:
    """Beside its sums, a tile holds one row of the right operand and one broadcast value."""
    return min((isa.registers - vectors - 1) // vectors, _MAX_ROWS)


def schedule_space(
    lower: Callable[[Options], LoopProgram], isa: InstructionSet, threads: int
) -> tuple[list[Options], str]:
    """The schedules of the region that `lower` gives, and a name for the regions that share them."""
    program = lower({})
    if products := _products(program):
        product = products[-1]
        extents = [[axis.extent for axis in axes] for axes in (product.batch, product.rows, product.depth)]
        direct, winograd = _product_schedules(product, isa), _winograd_schedules(lower, product, isa, threads)
        strips = _pipeline_schedules(lower, program, isa, threads)
        parted = [] if strips else _parted_schedules(lower, products, isa)
        variants = [] if strips or winograd else _variants(lower, product, direct[0])
        sorts = (strips, direct[: _BESIDE_BETTER if winograd or strips else None], winograd, parted, variants)
        family = (extents, product.column.extent, product.right.buffer.fixed, len(products), *map(len, sorts))
        return [schedule for sort in sorts for schedule in sort], repr(family)
    nests = [stage for stage in program.stages if isinstance(stage, Nest)]
    if not any(map(uses_tile, nests)):
        return [{}], ""
    spans = _stencil_schedules(lower, isa)
    return spans + [{"tile": vectors * isa.lanes} for vectors in ((4,) if spans else (2, 4, 1))], ""


def _stencil_schedules(lower: Callable[[Options], LoopProgram], isa: InstructionSet) -> list[Options]:
    """Beside its totals, a span holds one row of the filter and a pixel."""
    stencil = next((stage for stage in lower({"span": 1}).stages if isinstance(stage, Stencil)), None)
    if stencil is None:
        return []
    most = min(isa.registers - stencil.window.kernel[-1] - 2, _MAX_ROWS, stencil.window.result[-1])
    return [{"span": span} for span in dict.fromkeys((most, min(most, _MAX_ROWS // 2)))]


def _products(program: LoopProgram) -> list[Product]:
    return [product for stage in program.stages for product in products_of(stage)]


def _variants(lower: Callable[[Options], LoopProgram], product: Product, favourite: Options) -> list[Options]:
    """The favourite tile without prefetch, and over a blocked image if it reads a window."""
    variants = [{**favourite, "prefetch": False}] * prefetches(product)
    if len(product.depth) > 1 and len(_products(lower({"blocked": True}))[-1].depth) > len(product.depth):
        variants.append({**favourite, "blocked": True})
    return variants


def _strips(chain: list[Link], product: Product, isa: InstructionSet, threads: int) -> list[Options]:
    """A low strip stays nearer the core; a high one reads the right operand less often."""
    heights = [n for n in strip_heights(chain) if n >= 6 and row_count(chain) // n >= 2 * threads - 1] if chain else []
    nearest = dict.fromkeys(min(heights, key=lambda n: abs(math.log(n / aim))) for aim in _STRIP_ROWS if heights)
    return [{**_product_schedules(replace(product, rows=(new_axis(n),)), isa)[0], "strip": n} for n in nearest]


def _pipeline_schedules(
    lower: Callable[[Options], LoopProgram], program: LoopProgram, isa: InstructionSet, threads: int
) -> list[Options]:
    strips = _strips(chain_of(program.stages), _products(program)[-1], isa, threads)
    if strips and not isinstance(lower(strips[0]).stages[-1], Pipeline):
        return []  # rows that overlap, as a window's do, cannot be cut apart
    return [{**schedule, "tile": isa.lanes} for schedule in strips]


def _parted_schedules(
    lower: Callable[[Options], LoopProgram], whole: list[Product], isa: InstructionSet
) -> list[Options]:
    _, rows, depth, _ = whole[-1].sizes
    parts = depth // _PART_DEPTH
    if not 1 < parts <= _MOST_PARTS or rows * depth * 4 <= _L2_BLOCK_KB << 10:
        return []
    if len(_products(lower({"parts": parts}))) == len(whole):
        return []
    tiles = _product_schedules(whole[-1], isa)[:2]
    return [{**schedule, "block_kb": 2 * _L2_BLOCK_KB, "parts": parts} for schedule in tiles]


def _winograd_schedules(
    lower: Callable[[Options], LoopProgram], direct: Product, isa: InstructionSet, threads: int
) -> list[Options]:
    _, pixels, depth, columns = direct.sizes
    if depth % 9 or min(depth // 9, columns) < _MIN_WINOGRAD_CHANNELS or not direct.right.buffer.fixed:
        return []
    schedules = []
    # Transformed filters are larger, and a small image has too few patches to pay for reading them.
    for outputs in (4,) * (pixels > 100) + (2,) * (pixels < 400):
        program = lower({"winograd": outputs})
        if any(isinstance(stage, Transform) for stage in program.stages):
            product = _products(program)[-1]
            options = _product_schedules(product, isa)[:1] + _strips(chain_of(program.stages), product, isa, threads)
            schedules += [{**schedule, "winograd": outputs} for schedule in options]
    return schedules


def _product_schedules(product: Product, isa: InstructionSet) -> list[Options]:
    _, rows, depth, columns = product.sizes
    extent, all_vectors = product.rows[-1].extent, -(-columns // isa.lanes)

    def shape(vectors: int, most_rows: int) -> tuple[int, int]:
        return -(-extent // -(-extent // most_rows)), min(vectors, all_vectors)

    def loads_per_multiply(tile: tuple[int, int]) -> float:
        height, vectors = tile
        panels, tiles = -(-all_vectors // vectors), -(-extent // height)
        # Fewer than eight sums leave the multipliers waiting for their own results.
        stall = max(8 * panels * tiles / (extent * all_vectors), 1)
        # A vector of the right operand comes from further away than a broadcast value, so it counts twice.
        return (panels / all_vectors + 2 * tiles / extent) * stall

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
