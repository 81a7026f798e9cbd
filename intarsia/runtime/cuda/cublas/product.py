"""One matrix product, in row-major terms: `result = activation(alpha * left @ right + beta * residual + bias)`."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel

from intarsia.graph.sizes import Extent
from intarsia.runtime.cuda.operands import Operand
from intarsia.runtime.cuda.sized import CallExtent
from intarsia.runtime.cuda.weights import FoldedWeights

Activation = Literal["none", "relu", "gelu"]


class MatrixLayout(BaseModel):
    """A batch of matrices as they lie in memory. Distances are in elements."""

    rows: CallExtent
    columns: CallExtent
    row_stride: CallExtent
    batch_stride: CallExtent
    transposed: bool = False  # whether the product uses the transpose of what is stored


class MatmulProblem(BaseModel):
    dtype: str
    result_dtype: str
    tf32: bool
    batch: CallExtent
    left: MatrixLayout
    right: MatrixLayout
    result: MatrixLayout
    residual: MatrixLayout | None
    bias: bool
    bias_stride: CallExtent = 0  # from one member of the batch to the next
    alpha: float
    beta: float
    activation: Activation

    @property
    def depth(self) -> Extent:
        return self.left.rows if self.left.transposed else self.left.columns


class CublasCall(BaseModel):
    product: MatmulProblem
    operands: dict[str, Operand]  # left and residual, and right and bias unless `weights` gives them
    weights: tuple[FoldedWeights, ...] = ()  # one for the whole batch, one for each member, or a wide product's parts
    result_start: int = 0  # in elements, within the output

    @property
    def is_wide(self) -> bool:
        return len(self.weights) > 1 and self.product.batch == 1
