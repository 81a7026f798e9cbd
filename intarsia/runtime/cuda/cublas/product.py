"""One matrix product, in row-major terms: `result = activation(alpha * left @ right + beta * residual + bias)`."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel

from intarsia.runtime.cuda.operands import Operand
from intarsia.runtime.cuda.weights import Weights

Activation = Literal["none", "relu", "gelu"]


class Matrix(BaseModel):
    """A batch of matrices as they lie in memory. Distances are in elements."""

    rows: int
    columns: int
    row_stride: int
    batch_stride: int
    transposed: bool = False  # whether the product uses the transpose of what is stored


class Product(BaseModel):
    dtype: str
    result_dtype: str
    tf32: bool
    batch: int
    left: Matrix
    right: Matrix
    result: Matrix
    residual: Matrix | None
    bias: bool
    bias_stride: int = 0  # from one member of the batch to the next
    alpha: float
    beta: float
    activation: Activation


class Call(BaseModel):
    product: Product
    operands: dict[str, Operand]  # left and residual, and right and bias unless `weights` gives them
    weights: tuple[Weights, ...] = ()  # one that the whole batch shares, or one for each member
    result_start: int = 0  # in elements, within the output
