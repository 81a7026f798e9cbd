"""Matrix products and convolutions as one stage: a register tile over strided rows and packed columns.

A convolution is a product whose rows are pixels and whose depth is taps and channels. It reads the image in
place, or a padded copy of it, and never builds a patch matrix.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from intarsia.kernels.expr import Buffer, Expr, Load, Reduce, load
from intarsia.kernels.index import Axis, Index, constant
from intarsia.kernels.nest import Nest, Stage
from intarsia.kernels.terms import find, substitute


@dataclass(frozen=True)
class Tiling:
    rows: int  # the most rows of a register tile
    vectors: int  # its width
    block_bytes: int  # of the left operand, kept in cache while the panels of columns pass
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


@dataclass(frozen=True)
class Product:
    """`target[offset] = value`, in which `total` stands for the sum over `depth` of `left * right`."""

    batch: tuple[Axis, ...]  # both operands depend on these
    rows: tuple[Axis, ...]  # at least one; tiles run along the last
    depth: tuple[Axis, ...]
    column: Axis
    panel: Axis  # `right` is the address of a panel's first column, and its others follow
    left: Load
    right: Load
    tiling: Tiling
    total: Load
    target: Buffer
    offset: Index
    value: Expr

    @property
    def buffers(self) -> list[Buffer]:
        operands = [item.buffer for item in find(Load, self.value) if item is not self.total]
        return list(dict.fromkeys([self.target, self.left.buffer, self.right.buffer, *operands]))

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """Batch, rows, depth and columns."""
        batch, rows, depth = (math.prod(a.extent for a in axes) for axes in (self.batch, self.rows, self.depth))
        return batch, rows, depth, self.column.extent


def placeholder(target: Buffer) -> Load:
    """A term for a product's sum that no other expression can equal."""
    return load(Buffer("scratch", target.dtype, 1), constant(0))


def fuse_epilogues(stages: Sequence[Stage]) -> list[Stage]:
    """Where one nest reads a product's result once a point, let the product do that nest's work on each tile."""
    result = list(stages)
    for product in [stage for stage in stages if isinstance(stage, Product)]:
        readers = [stage for stage in result if stage is not product and product.target in stage.buffers]
        if len(readers) == 1 and isinstance(nest := readers[0], Nest) and (fused := _fuse(product, nest)):
            result = [fused if stage is nest else stage for stage in result if stage is not product]
    return result


def _fuse(product: Product, nest: Nest) -> Product | None:
    reads = [item for item in find(Load, nest.value) if item.buffer is product.target]
    if len(reads) != 1 or nest.size != product.target.size or find(Reduce, nest.value):
        return None
    (read,) = reads
    if read.offset.offset or not read.offset.linear:
        return None
    # The read is one to one if its factors are the place values of a mixed-radix number, and then it inverts.
    digits: dict[Axis, Index] = {}
    place = 1
    for axis in sorted(nest.axes, key=read.offset.factor):
        if read.offset.stride(axis) != place:
            return None
        digits[axis] = product.offset // place % axis.extent
        place *= axis.extent
    value = substitute(substitute(nest.value, {read: product.total}), digits)
    return replace(product, target=nest.target, offset=substitute(nest.offset, digits), value=value)
