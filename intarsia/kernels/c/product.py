"""Matrix products and convolutions as one stage: a register tile over strided rows and packed columns.

A convolution is a product whose rows are pixels and whose depth is taps and channels. It reads the image in
place, or a padded copy of it, and never builds a patch matrix.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from intarsia.kernels.c.producer import Producer
from intarsia.kernels.expr import Expr, Load
from intarsia.kernels.index import Axis


@dataclass(frozen=True)
class Tiling:
    rows: int  # the most rows of a register tile
    vectors: int  # its width
    block_bytes: int  # of the left operand, kept in cache while the panels of columns pass
    lanes: int
    winograd: int = 0  # outputs along one side of a patch; 0 convolves directly
    strip: int = 0  # rows that pass through a pipeline together; 0 runs each stage whole
    parts: int = 1  # a matrix product's depth is cut into this many, so that more rows of each fit in the cache
    blocked: bool = False  # a convolution copies its image into blocks of one vector's channels, as in nChw16c
    prefetch: bool = True
    span: int = 0  # the most pixels of a stencil; 0 folds each window by itself

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


@dataclass(frozen=True)
class Product(Producer):
    """Its total is the sum over `depth` of `left * right`."""

    batch: tuple[Axis, ...]  # both operands depend on these
    rows: tuple[Axis, ...]  # at least one; tiles run along the last
    depth: tuple[Axis, ...]
    column: Axis
    panel: Axis  # `right` is the address of a panel's first column, and its others follow
    left: Load
    right: Load
    tiling: Tiling

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.left, self.right

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """Batch, rows, depth and columns."""
        batch, rows, depth = (math.prod(a.extent for a in axes) for axes in (self.batch, self.rows, self.depth))
        return batch, rows, depth, self.column.extent
