"""The ways in which constant weights may be laid out at load time. Each has algorithms of its own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from intarsia.graph.sizes import fixed
from intarsia.graph.types import Array, dtype_named
from intarsia.runtime.cuda.cublas.product import CublasCall, MatmulProblem, MatrixLayout
from intarsia.runtime.cuda.operands import ALIGNED_BYTES


class WeightPacking(BaseModel):
    by_column: bool = False  # whether the weights of each column of the result lie together
    padding: int = 0  # columns of zeros, which make the call write to its workspace, and a copy drop them again

    def product(self, call: CublasCall) -> MatmulProblem:
        """The product that the library is asked for."""
        product = call.product
        if not call.weights:
            return product
        depth, width = product.depth, product.result.columns + self.padding
        rows, columns = (width, depth) if self.by_column else (depth, width)
        apart = len(call.weights) > 1 and product.batch != 1
        right = MatrixLayout(
            rows=rows,
            columns=columns,
            row_stride=columns,
            batch_stride=apart * rows * columns,
            transposed=self.by_column,
        )
        result = product.result
        if self.padding:
            result = result.model_copy(update={"columns": width, "row_stride": width})
        return product.model_copy(update={"right": right, "result": result, "bias_stride": apart * width})

    def pack(self, call: CublasCall, constants: Sequence[Array]) -> dict[str, Array]:
        members = [weights.folded(constants) for weights in call.weights]
        if call.is_wide:
            members = [(np.concatenate([each for each, _ in members]), np.concatenate([each for _, each in members]))]
        (columns,), depth, dtype = members[0][1].shape, members[0][0][0].size, members[0][0].dtype
        width = columns + self.padding
        right = np.zeros((len(members), width, depth) if self.by_column else (len(members), depth, width), dtype)
        biases = np.zeros((len(members), width), dtype)
        for number, (weights, bias) in enumerate(members):
            (right[number] if self.by_column else right[number].T)[:columns] = weights.reshape(columns, depth)
            biases[number, :columns] = bias
        return {"right": right, "bias": biases}


def packings(call: CublasCall) -> list[WeightPacking]:
    product = call.product
    if not call.weights:
        return [WeightPacking()]
    padding = -fixed(product.result.columns) % (ALIGNED_BYTES // dtype_named(product.dtype).itemsize)
    if padding and product.batch == 1 and not product.residual:
        return [WeightPacking(by_column=True, padding=padding), WeightPacking(by_column=True)]
    return [WeightPacking(by_column=True), WeightPacking()]
