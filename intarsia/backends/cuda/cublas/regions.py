"""Reads a region as one cuBLASLt call: a product, sibling products, or a convolution over single pixels."""

from __future__ import annotations

import numpy as np

from intarsia.backends.cuda.convolution import match_convolution
from intarsia.backends.cuda.cublas.matching import match_product
from intarsia.devices.device import Precision
from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Graph
from intarsia.graph.sizes import Extent, volume
from intarsia.layout.order import Layouts
from intarsia.runtime.cuda.cublas.product import CublasCall, MatmulProblem, MatrixLayout
from intarsia.runtime.engine import aligned


def match_call(region: Graph, layouts: Layouts, precision: Precision) -> tuple[CublasCall, tuple[str, ...]]:
    """The call, and the constants that it reads."""
    if any(node.kind == "Conv" for node in region.nodes):
        return _pointwise_convolution(region, layouts, precision)
    constants: list[str] = []
    if region.nodes[-1].kind == "Concat":
        return _wide_product(region, layouts, precision, constants), tuple(constants)
    if len(region.outputs) > 1:
        return _siblings(region, layouts, precision, constants), tuple(constants)
    return match_product(region, layouts, precision, constants), tuple(constants)


def _ancestry(region: Graph, name: str) -> set[int]:
    found, pending = set(), [name]
    for tensor in pending:
        if (index := region.producer.get(tensor)) is not None and index not in found:
            found.add(index)
            pending += region.nodes[index].reads
    return found


def _siblings(region: Graph, layouts: Layouts, precision: Precision, constants: list[str]) -> CublasCall:
    """The members of the batch share their left operand, and their results lie one after the other."""
    parts = [_ancestry(region, name) for name in region.outputs]
    if len(region.inputs) != 1 or sum(map(len, parts)) != len(region.nodes):
        raise UnsupportedError("a cuBLASLt call has several results only for separate products of one input")
    calls = [match_product(region.extract(part), layouts, precision, constants) for part in parts]
    # A product without a bias gets one of zeros.
    bias = any(call.product.bias for call in calls)
    first, *others = (call.product.model_copy(update={"bias": bias}) for call in calls)
    alike = all(other.model_copy(update={"right": first.right}) == first for other in others)
    if not alike or first.batch != 1 or first.residual or not all(call.weights for call in calls):
        raise UnsupportedError("sibling products may differ only in their constant weights and biases")
    distance = aligned(region.types[region.outputs[0]].nbytes) // np.dtype(first.result_dtype).itemsize
    batched = {"batch": len(calls), "result": first.result.model_copy(update={"batch_stride": distance})}
    weights = tuple(call.weights[0] for call in calls)
    return CublasCall(product=first.model_copy(update=batched), operands=calls[0].operands, weights=weights)


def _wide_product(region: Graph, layouts: Layouts, precision: Precision, constants: list[str]) -> CublasCall:
    """Sibling products whose results are joined along their columns, as their weights then are."""
    concat, result = region.nodes[-1], region.types[region.outputs[0]].extents
    siblings = region.extract(range(len(region.nodes) - 1))
    along_columns = concat.attr("axis") % len(result) == len(result) - 1 and region.outputs[0] not in layouts
    if not along_columns or region.outputs != concat.outputs or siblings.outputs != concat.inputs:
        raise UnsupportedError("cuBLASLt joins only the results of sibling products, along their columns")
    call = _siblings(siblings, layouts, precision, constants)
    each = call.product.result
    if each.columns * call.product.batch != result[-1]:
        raise UnsupportedError("cuBLASLt joins only results that are not reshaped")
    wide = MatrixLayout(rows=each.rows, columns=result[-1], row_stride=result[-1], batch_stride=0)
    return call.model_copy(update={"product": call.product.model_copy(update={"batch": 1, "result": wide})})


def _pointwise_convolution(region: Graph, layouts: Layouts, precision: Precision) -> tuple[CublasCall, tuple[str, ...]]:
    match = match_convolution(region, layouts, precision, "cuBLASLt")
    convolution = match.convolution
    image, result = convolution.image, convolution.result
    window = {
        *convolution.filters.shape[2:],
        *convolution.strides,
        *(n + 1 for n in convolution.before + convolution.after),
    }
    if window != {1} or convolution.filters.shape[1] != image.shape[1] or not match.weights:
        raise UnsupportedError("cuBLASLt convolves only with constant 1x1 filters, and no stride, padding or groups")
    pixels = volume(image.shape[2:])
    if pixels != 1 and not (image.channels_last and result.channels_last):
        raise UnsupportedError("cuBLASLt convolves only images whose channels are last")
    if "bias" in match.operands:
        raise UnsupportedError("cuBLASLt convolves only with a constant bias")

    def dense(rows: Extent, columns: Extent) -> MatrixLayout:
        return MatrixLayout(rows=rows, columns=columns, row_stride=columns, batch_stride=0)

    rows, depth, columns = image.shape[0] * pixels, image.shape[1], result.shape[1]
    product = MatmulProblem(
        dtype=convolution.dtype,
        result_dtype=convolution.dtype,
        tf32=convolution.dtype == "float32" and convolution.tensor_cores,
        batch=1,
        left=dense(rows, depth),
        right=dense(depth, columns),
        result=MatrixLayout(rows=rows, columns=columns, row_stride=columns + result.spare_channels, batch_stride=0),
        residual=dense(rows, columns) if convolution.residual else None,
        bias=bool(match.weights.folds),
        alpha=1,
        beta=convolution.residual,
        activation="relu" if convolution.relu else "none",
    )
    operands = {"left" if role == "image" else role: operand for role, operand in match.operands.items()}
    call = CublasCall(product=product, operands=operands, weights=(match.weights,), result_start=result.first_channel)
    return call, match.constants
