"""Lowers matrix products and convolutions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from intarsia.frontend.stablehlo.movement import pad, reverse
from intarsia.frontend.stablehlo.program import Op, UnsupportedOpError
from intarsia.frontend.stablehlo.tensors import Builder, Tensor
from intarsia.graph.ir import is_float
from intarsia.layout.order import inverse


def _in_result_type(b: Builder, op: Op, operands: Sequence[Tensor]) -> list[Tensor]:
    dtype = op.results[0].dtype
    assert dtype is not None
    return [b.cast(each, dtype) for each in operands]


def _dot_general(b: Builder, op: Op, *operands: Tensor) -> Tensor:
    numbers, (lhs, rhs) = op.attributes["dot_dimension_numbers"], _in_result_type(b, op, operands)
    left_batch, right_batch = numbers["lhs_batching_dimensions"], numbers["rhs_batching_dimensions"]
    left_sum, right_sum = numbers["lhs_contracting_dimensions"], numbers["rhs_contracting_dimensions"]
    left_free = [axis for axis in range(lhs.rank) if axis not in left_batch + left_sum]
    right_free = [axis for axis in range(rhs.rank) if axis not in right_batch + right_sum]
    batch, rows = [lhs.shape[axis] for axis in left_batch], [lhs.shape[axis] for axis in left_free]
    if batch or not rows:  # without a batch, MatMul takes any number of axes of rows
        rows = [math.prod(rows)]
    depth, columns = math.prod(lhs.shape[axis] for axis in left_sum), math.prod(rhs.shape[axis] for axis in right_free)
    lhs = b.reshape(b.transpose(lhs, left_batch + left_free + left_sum), [*batch, *rows, depth])
    rhs = b.reshape(b.transpose(rhs, right_batch + right_sum + right_free), [*batch, depth, columns])
    return b.reshape(b.node("MatMul", [lhs, rhs], lhs.dtype, [*batch, *rows, columns]), op.results[0].shape)


def _dot(b: Builder, op: Op, *operands: Tensor) -> Tensor:
    lhs, rhs = _in_result_type(b, op, operands)
    return b.node("MatMul", [lhs, rhs], lhs.dtype, op.results[0].shape)


def window_padding(op: Op, rank: int) -> tuple[list[int], list[int]]:
    low, high = np.reshape(op.attributes.get("padding", [0] * 2 * rank), (rank, 2)).T.tolist()
    return low, high


def _convolution(b: Builder, op: Op, *operands: Tensor) -> Tensor:
    numbers, (x, kernel) = op.attributes["dimension_numbers"], _in_result_type(b, op, operands)
    rank = x.rank - 2
    if op.attributes["batch_group_count"] != 1:
        raise UnsupportedOpError("with batch groups")
    if not rank or not is_float(x.dtype):
        raise UnsupportedOpError("of integers, or with no spatial axes")

    def order(operand: str, first: str, second: str) -> list[int]:
        leading = (numbers[f"{operand}_{role}_dimension"] for role in (first, second))
        return [*leading, *numbers[f"{operand}_spatial_dimensions"]]

    x = b.transpose(x, order("input", "batch", "feature"))
    kernel = b.transpose(kernel, order("kernel", "output_feature", "input_feature"))
    kernel = reverse(b, kernel, [2 + at for at, flip in enumerate(op.attributes.get("window_reversal", ())) if flip])
    low, high = window_padding(op, rank)
    cuts = ([0, 0, *(min(edge, 0) for edge in edges)] for edges in (low, high))
    gaps = [0, 0, *(step - 1 for step in op.attributes.get("lhs_dilation", ()))]
    x = pad(b, x, b.constant(0, x.dtype), next(cuts), next(cuts), gaps)
    result_order = order("output", "batch", "feature")
    result = b.node(
        "Conv",
        [x, kernel],
        x.dtype,
        [op.results[0].shape[axis] for axis in result_order],
        kernel_shape=list(kernel.shape[2:]),
        strides=op.attributes.get("window_strides") or [1] * rank,
        dilations=op.attributes.get("rhs_dilation") or [1] * rank,
        pads=[max(edge, 0) for edge in low + high],
        group=op.attributes["feature_group_count"],
    )
    return b.transpose(result, inverse(tuple(result_order)), of_image=True)


LOWERERS: dict[str, Callable[..., Tensor]] = {
    "stablehlo.convolution": _convolution,
    "stablehlo.dot": _dot,
    "stablehlo.dot_general": _dot_general,
}
