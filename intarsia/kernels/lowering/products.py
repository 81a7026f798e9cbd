"""Matrix products and convolutions. The builder supplies the sums; this adds what ONNX wraps round them."""

from __future__ import annotations

from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Node, is_float
from intarsia.graph.shapes import broadcast
from intarsia.graph.sizes import volume
from intarsia.kernels.geometry import Window
from intarsia.kernels.lowering.builder import LazyTensor, Lowerer, ProgramBuilder
from intarsia.kernels.lowering.movement import reshape, transpose
from intarsia.kernels.lowering.normalization import per_channel
from intarsia.kernels.lowering.reductions import combine


def _matmul(builder: ProgramBuilder, node: Node) -> LazyTensor:
    return multiply(builder, node, *builder.operands(node))


def multiply(builder: ProgramBuilder, node: Node, left: LazyTensor, right: LazyTensor) -> LazyTensor:
    if len(left.shape) == 1:
        left = reshape(left, (1, *left.shape))
    if len(right.shape) == 1:
        right = reshape(right, (*right.shape, 1))
    batch = broadcast([left.shape[:-2], right.shape[:-2]])
    left, right = (LazyTensor((*batch, *side.shape[-2:]), side.dtype, side.broadcast) for side in (left, right))
    return reshape(builder.matrix_product(left, right), builder.result_shape(node))


def _gemm(builder: ProgramBuilder, node: Node) -> LazyTensor:
    left, right = builder.operands(node)[:2]
    if node.attr("transA", 0):
        if len(left.shape) != 2:
            raise UnsupportedError("Gemm transposes an operand that is no matrix")
        left = transpose(left, (1, 0))
    if node.attr("transB", 0):
        right = transpose(right, (1, 0))
    if not is_float(left.dtype):
        raise UnsupportedError("no generated kernel for Gemm on integers")
    if left.shape[-1] != right.shape[0]:
        raise UnsupportedError("the depths of Gemm's operands are not known to agree")
    # The newest opset lets the left operand have any rank.
    rows = reshape(left, (volume(left.shape[:-1]), left.shape[-1]))
    product = reshape(builder.matrix_product(rows, right), builder.result_shape(node))
    product = product.map(lambda x: x * node.attr("alpha", 1.0))
    addend, beta = builder.optional(node, 2), node.attr("beta", 1.0)
    return product if addend is None or beta == 0 else combine(lambda x, c: x + c * beta, product, addend)


def convolve(builder: ProgramBuilder, node: Node, image: LazyTensor, filters: LazyTensor) -> LazyTensor:
    groups = node.attr("group", 1)
    if 0 in filters.shape or image.shape[1] != filters.shape[1] * groups or filters.shape[0] % groups:
        raise UnsupportedError("the filters of Conv do not fit its input's channels")
    window = Window.of(node, image.shape[2:], builder.result_shape(node)[2:], filters.shape[2:])
    return builder.convolution(image, filters, window, groups)


def _conv(builder: ProgramBuilder, node: Node) -> LazyTensor:
    image, filters = builder.operands(node)[:2]
    result, bias = convolve(builder, node, image, filters), builder.optional(node, 2)
    return result if bias is None else combine(lambda x, b: x + b, result, per_channel(bias, len(image.shape)))


LOWERERS: dict[str, Lowerer] = {"MatMul": _matmul, "Gemm": _gemm, "Conv": _conv}
