"""Products with weights of 2, 4 or 8 bits that have a scale for each block. They are unpacked only in registers.

A column's weights lie in 32-bit words. Shifting and masking a word leaves four consecutive ones in its four bytes.
"""

from __future__ import annotations

import functools
import itertools
import operator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from intarsia.graph.sizes import Extent, ceiling, fixed, volume
from intarsia.kernels.c.stage import ChainLink, TaskPrinter
from intarsia.kernels.c.steps import FLOAT_STEP, NIBBLE_STEPS, runnable
from intarsia.kernels.c.tiles import TiledProduct
from intarsia.kernels.expr import FLOAT32, INT8, UINT8, Buffer, Const, Expr, Operation, Within, branch, load
from intarsia.kernels.index import Axis, Index, constant, flatten, indices_of, new_axes
from intarsia.kernels.lowering.builder import LazyTensor, stored_tensor
from intarsia.kernels.printer import Printer
from intarsia.kernels.quantised import QuantisedValue
from intarsia.kernels.terms import substitute

if TYPE_CHECKING:
    from intarsia.kernels.c.narrow_products import Contraction
    from intarsia.kernels.c.product import ProductTemplate

_BLOCKS = (256, 128, 64, 32, 16)
_TRAILER_BYTES = 8  # a block of activations ends in its scale and its sum
_TASK_POINTS = 8192


def block_product(template: ProductTemplate, sums: Contraction, left: LazyTensor) -> LazyTensor | None:
    weights, channel = QuantisedValue.of(sums.right), sums.channel
    if not (weights and weights.scale) or not sums.right.free.isdisjoint(sums.outer):
        return None
    weights, depth = weights.with_sign(False), fixed(channel.extent)
    if not (size := _block_size(weights, channel)):
        return None
    bits, per_word = weights.bits, 32 // weights.bits
    block, word, byte = new_axes((ceiling(depth, size), size // per_word, 4))

    def level(part: int) -> Expr:
        place = block.index * size + word.index * per_word + byte.index + 4 * part
        value = branch([Within(place, 0, depth)], substitute(weights.level, {channel: place}), weights.level.like(0))
        return value * (1 << part * bits)

    packed = functools.reduce(operator.add, map(level, range(8 // bits))).to(UINT8)
    zero = weights.zero.value if isinstance(weights.zero, Const) else None
    narrowable = isinstance(sums.left, Operation) and sums.left.name == "narrowable"
    source = left.map(lambda value: value.operands[0] if narrowable and isinstance(value, Operation) else value)
    # Whole bytes need an instruction that takes them unsigned, and does not saturate.
    dots = [dot for dot in runnable(NIBBLE_STEPS, template.isa) if bits < 8 or "vnni" in dot.needs]
    if narrowable and dots:
        step = replace(dots[0], left=INT8, total=FLOAT32, spare_registers=dots[0].spare_registers + 2)
        first = _quantised_blocks(template, sums.outer, source, block, size, 1 if zero is None else -zero)
        operand = load(first[0], first[1] + word.index * per_word)
    else:
        step = replace(FLOAT_STEP, spare_registers=2)
        operand = template.in_groups(source, indices_of((*sums.outer, channel)), len(sums.outer), size, FLOAT32)
        operand = substitute(operand, {channel: block.index * size + word.index * per_word})
    step = replace(step, right=UINT8, group=per_word, values_per_element=8 // bits)
    offset = flatten(sums.point, sums.shape)
    product = template.tiled(sums.outer, (block, word), sums.column, operand, packed, offset, step, byte)
    assert weights.scale is not None
    tables = [
        template.panels(
            substitute(value, {channel: block.index * size}),
            (),
            [block],
            product.column,
            product.panel,
            product.width,
            value.dtype,
        )
        for value in (weights.scale, *[weights.zero.to(UINT8)] * (zero is None))
    ]
    template.stages.append(BlockProduct(**vars(replace(product, operands=(*product.operands, *tables))), zero=zero))
    return LazyTensor(sums.shape, left.dtype, stored_tensor(product.target, sums.shape, sums.order).element)


def _block_size(weights: QuantisedValue, channel: Axis) -> int | None:
    """The longest run of the depth over which the scale and the zero point stay the same."""
    depth = fixed(channel.extent)
    sizes = _BLOCKS if channel in weights.parameters else [size for size in _BLOCKS if depth % size == 0] or [16]
    for size in (size for size in sizes if size < depth + 16 or size == 16):
        block, place = new_axes((ceiling(depth, size), size))
        values = (value for value in (weights.scale, weights.zero) if value)
        if all(place not in substitute(value, {channel: block.index * size + place.index}).free for value in values):
            return size
    return None


def _quantised_blocks(
    template: ProductTemplate, rows: tuple[Axis, ...], source: LazyTensor, block: Axis, size: int, factor: int
) -> tuple[Buffer, Index]:
    """The buffer, and where a block starts in it. Products that read the same activations share it."""
    axes = (*new_axes(axis.extent for axis in rows), *new_axes((block.extent, size)))
    shape, place = (*(axis.extent for axis in axes[:-1]), size + _TRAILER_BYTES), axes[-2].index * size + axes[-1].index
    value = source.at(*indices_of(axes[:-2]), place)
    value = branch([Within(place, 0, source.shape[-1])], value, value.like(0))
    stage = BlockQuantiser(
        Buffer("scratch", INT8, volume(shape)),
        flatten((*indices_of(axes[:-1]), constant(0)), shape),
        value,
        axes,
        factor,
    )
    stage = next(
        (other for other in template.stages if isinstance(other, BlockQuantiser) and other.equals(stage)), stage
    )
    if stage not in template.stages:
        template.stages.append(stage)
    return stage.target, flatten((*indices_of((*rows, block)), constant(0)), shape)


@dataclass(frozen=True)
class BlockQuantiser(ChainLink):
    """Rounds each block of activations to signed bytes, as ONNX Runtime does at accuracy level 4."""

    axes: tuple[Axis, ...]  # the last runs through a block
    factor: int

    def equals(self, other: BlockQuantiser) -> bool:
        if (self.factor, [a.extent for a in self.axes]) != (other.factor, [a.extent for a in other.axes]):
            return False
        return substitute(other.value, dict(zip(other.axes, indices_of(self.axes), strict=True))) is self.value

    def emit(self, printer: TaskPrinter) -> Extent:
        *outer, lane = self.axes
        tasks = printer.tasks(volume(axis.extent for axis in self.axes) // _TASK_POINTS)
        printer.array("float", "block", fixed(lane.extent))
        with printer.task_loop(outer, tasks):
            printer.hoist(self.value, [lane])
            with printer.simd_loop(lane.extent) as place:
                printer.bind(lane, place)
                printer.line(f"block[{place}] = {printer.value(self.value)};")
            target = printer.element(self.target, self.offset)
            printer.line(f"ix_quantise_block(block, {lane.extent}, {self.factor}, &{target});")
        return tasks


@dataclass(frozen=True)
class BlockProduct(TiledProduct):
    """Its depth is blocks and then words. Its further operands are the scales, and the zero points if they vary."""

    zero: int | None

    def emit_sums(self, printer: Printer, height: int, vectors: int, prefetch: list[str]) -> None:
        block, word = self.depth
        rows, columns, lanes = range(height), range(vectors), self.isa.lanes
        stride, integers = self.left.offset.factor(self.rows[-1]), self.step.left == INT8
        cells = {
            (row, column): f"*(ix_vector *)(tile + {row * self.width + column * lanes})"
            for row, column in itertools.product(rows, columns)
        }
        for (row, column), cell in cells.items():
            printer.line(f"{cell} = (ix_vector){{0}};" if integers else f"ix_vector s{row}_{column} = {{0}};")
        with printer.loop(block):
            for column in columns:
                place, other = (
                    printer.index(block.index * table.offset.factor(block) + column * lanes)
                    for table in (self.operands[2], self.operands[-1])
                )
                printer.line(f"const ix_vector *const scale{column} = (const ix_vector *)(table0 + {place});")
                zero = f"IX_FLOATS(ix_widen_uint8(table1 + {other}))"
                if self.zero is None:
                    printer.line(f"const ix_vector zero{column} = {zero};")
            if integers:
                end = block.index * self.left.offset.factor(block) + word.extent * self.step.group
                printer.line(f"const signed char *const trailer = left + {printer.index(end)};")
                for row, column in cells:
                    start = "{0}" if self.zero is None else f"ix_spread(trailer + {row * stride + 4})"
                    printer.line(f"ix_ints s{row}_{column} = {start};")
            printer.line(f"#pragma GCC unroll {4 if integers and height <= 2 else 1}")
            with printer.loop(word):
                self.emit_addresses(printer, prefetch)
                (self._emit_dots if integers else self._emit_floats)(printer, rows, columns)
            for (row, column), cell in cells.items() if integers else ():
                total = f"IX_FLOATS(s{row}_{column})"
                if self.zero is None:
                    total = f"({total} - zero{column} * (float)ix_word(trailer + {row * stride + 4}))"
                printer.line(f"{cell} += {total} * *scale{column} * (ix_vector)ix_spread(trailer + {row * stride});")
        for (row, column), cell in () if integers else cells.items():
            printer.line(f"{cell} = s{row}_{column};")

    def _shifted(self, column: int, shift: int) -> str:
        return f"*(const ix_words *)(b + {column * self.isa.lanes * 4}) >> {shift}"

    def _emit_dots(self, printer: Printer, rows: range, columns: range) -> None:
        bits, stride = 32 // self.step.group, self.left.offset.factor(self.rows[-1])
        for part in range(8 // bits):
            mask = hex(0x01010101 * (2**bits - 1))
            levels = [
                printer.declare("ix_ints", f"(ix_ints)({self._shifted(c, part * bits)} & {mask})") for c in columns
            ]
            for row in rows:
                value = printer.declare("ix_ints", self.step.read_left.format(row * stride + 4 * part))
                for column, level in enumerate(levels):  # the weights are the unsigned operand
                    printer.line(self.step.multiply.format(total=f"s{row}_{column}", left=level, right=value))

    def _emit_floats(self, printer: Printer, rows: range, columns: range) -> None:
        bits, stride = 32 // self.step.group, self.left.offset.factor(self.rows[-1])
        for place in range(self.step.group):
            weights = []
            for column in columns:
                word, zero = self._shifted(column, place % 4 * 8 + place // 4 * bits), self.zero or 0
                level = f"ix_nibbles({word}, {zero})" if bits == 4 else f"IX_FLOATS({word} & {2**bits - 1}) - {zero}"
                level += f" - zero{column}" * (self.zero is None)
                weights.append(printer.declare("ix_vector", f"({level}) * *scale{column}"))
            for row in rows:
                printer.line(" ".join(f"s{row}_{c} += a[{row * stride + place}] * {w};" for c, w in enumerate(weights)))
