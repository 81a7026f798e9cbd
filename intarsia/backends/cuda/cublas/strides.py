"""Expresses views of stored tensors as strided matrices, which is all the addressing that cuBLASLt has."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from intarsia.backends.cuda.views import addressing
from intarsia.errors import UnsupportedError
from intarsia.graph.sizes import Extent, at_most, highest, volume
from intarsia.kernels.lowering.builder import LazyTensor
from intarsia.runtime.cuda.cublas.product import MatrixLayout

_INT_MAX = 2**31 - 1


@dataclass(frozen=True)
class StridedMatrices:
    """Each axis is an extent and a stride. Along an axis of extent 1, the stride means nothing."""

    batch: tuple[tuple[Extent, Extent], ...]
    rows: tuple[Extent, Extent]
    columns: tuple[Extent, Extent]

    @staticmethod
    def of(view: LazyTensor, role: str) -> StridedMatrices:
        strides, _ = addressing(view, f"cuBLASLt cannot address the {role}")
        *batch, rows, columns = zip(view.shape, strides, strict=True)
        return StridedMatrices(tuple(batch), rows, columns)

    @property
    def is_shared(self) -> bool:
        """Whether all members of the batch are one matrix."""
        return not any(stride for _, stride in self.batch)

    @property
    def is_one_row(self) -> bool:
        """Whether it repeats one dense row throughout, as a bias does."""
        return self.is_shared and self.rows[1] == 0 and (self.columns[0] == 1 or self.columns[1] == 1)

    def stacked(self) -> StridedMatrices | None:
        """The whole batch as one tall matrix, if its rows are evenly spaced."""
        rows = _merged([*self.batch, self.rows])
        return StridedMatrices((), rows, self.columns) if rows else None

    def matrix(self, role: str, may_transpose: bool) -> MatrixLayout:
        batch = _merged(self.batch)
        if batch is None:
            raise UnsupportedError(f"cuBLASLt cannot address the {role}: its batch axes have no single stride")
        for transposed in (False, True)[: 1 + may_transpose]:
            (rows, step), (columns, unit) = (self.columns, self.rows) if transposed else (self.rows, self.columns)
            step = step if rows != 1 else columns
            if (unit == 1 or columns == 1) and at_most(columns, step):
                if max(map(highest, (batch[0], rows, step))) > _INT_MAX:
                    raise UnsupportedError(f"the {role} has an axis too long for cuBLASLt")
                return MatrixLayout(
                    rows=rows, columns=columns, row_stride=step, batch_stride=batch[1], transposed=transposed
                )
        lines = "rows or columns" if may_transpose else "rows"
        raise UnsupportedError(f"cuBLASLt cannot address the {role}: it does not consist of separate, dense {lines}")


def _merged(axes: Sequence[tuple[Extent, Extent]]) -> tuple[Extent, Extent] | None:
    long = [(extent, stride) for extent, stride in axes if extent != 1]
    if any(outer != extent * inner for (_, outer), (extent, inner) in itertools.pairwise(long)):
        return None
    return volume(extent for extent, _ in long), long[-1][1] if long else 0
