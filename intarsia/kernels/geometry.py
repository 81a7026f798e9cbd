"""Where the windows of a convolution or a pool lie."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from intarsia.graph.ir import Node, Shape
from intarsia.graph.sizes import Extent, Extents, fixed, greater
from intarsia.kernels.expr import Within
from intarsia.kernels.index import Index


@dataclass(frozen=True)
class Window:
    """Every field has one entry for each spatial axis."""

    source: Extents
    result: Extents
    kernel: Shape
    strides: Shape
    dilations: Shape
    before: Extents  # padding
    after: Extents

    @staticmethod
    def of(node: Node, source: Sequence[Extent], result: Sequence[Extent], kernel: Sequence[Extent]) -> Window:
        rank = len(kernel)
        strides = tuple(node.attr("strides") or (1,) * rank)
        dilations = tuple(node.attr("dilations") or (1,) * rank)
        mode = node.attr("auto_pad", "NOTSET")
        pads = tuple(node.attr("pads") or (0,) * 2 * rank) if mode != "VALID" else (0,) * 2 * rank
        if mode in ("SAME_UPPER", "SAME_LOWER"):
            totals = [
                greater((result[i] - 1) * strides[i] + (kernel[i] - 1) * dilations[i] + 1 - source[i], 0)
                for i in range(rank)
            ]
            small, large = [total // 2 for total in totals], [total - total // 2 for total in totals]
            pads = (*small, *large) if mode == "SAME_UPPER" else (*large, *small)
        return Window(
            tuple(source), tuple(result), tuple(map(fixed, kernel)), strides, dilations, pads[:rank], pads[rank:]
        )

    def position(self, point: Sequence[Index], tap: Sequence[Index]) -> tuple[Index, ...]:
        """The source coordinates that one tap of one window reads. They are outside the source in the padding."""
        return tuple(
            point[i] * self.strides[i] + tap[i] * self.dilations[i] - self.before[i] for i in range(len(self.kernel))
        )

    def inside(self, position: Sequence[Index]) -> list[Within]:
        return [Within(index, 0, extent) for index, extent in zip(position, self.source, strict=True)]
