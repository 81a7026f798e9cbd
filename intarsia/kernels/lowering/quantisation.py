"""Quantised ops. Each is its float counterpart between `dequantise` and `quantise`, which a backend may recognise."""

from __future__ import annotations

import operator
from collections.abc import Callable

from intarsia.errors import UnsupportedError
from intarsia.graph.ir import DType, Node
from intarsia.graph.sizes import Extents, ceiling, fixed, volume
from intarsia.kernels.expr import FLOAT32, INT32, UINT8, Buffer, Expr, apply, index_value, literal, where
from intarsia.kernels.index import Index, constant, flatten
from intarsia.kernels.lowering.builder import LazyTensor, Lowerer, Point, ProgramBuilder, stored_tensor
from intarsia.kernels.lowering.movement import reshape, transpose
from intarsia.kernels.lowering.normalization import per_channel
from intarsia.kernels.lowering.products import convolve, multiply
from intarsia.kernels.lowering.reductions import combine, mean
from intarsia.kernels.quantised import as_int32, centred, dequantise, narrowable, quantise
from intarsia.layout.order import row_major

_INT8_ACTIVATIONS = 4  # MatMulNBits' accuracy level


def _operand(builder: ProgramBuilder, name: str) -> LazyTensor:
    """NumPy holds a 4-bit integer in a byte. Signed ones are all moved up by 8, which their differences do not show."""
    known = builder.region.types[name]
    if known.element.name not in ("int4", "uint4") or name not in builder.region.constants:
        return builder.tensor(name)
    flip = 8 * (known.element.name == "int4")
    if not known.extents:
        return LazyTensor((), INT32, lambda _: literal(int(builder.region.constants[name]) + flip, INT32))
    buffer = Buffer("constant", UINT8, volume(known.extents), name)
    stored = stored_tensor(buffer, known.extents, row_major(len(known.extents)))
    return stored.map(lambda byte: apply("and", apply("xor", byte.to(INT32), flip), 15))


def _parameter(
    builder: ProgramBuilder, name: str, shape: Extents, axis: int, block: int = 0, default: int = 0
) -> Callable[[Point], Expr]:
    """A scale or zero point at each point of a tensor: one for all, for each place along an axis, or for each block."""
    if not name:
        return lambda _: literal(default, INT32)
    tensor = _operand(builder, name)
    if volume(tensor.shape) == 1:
        return lambda _: tensor.first
    axis %= max(len(shape), 1)
    if block and tensor.shape == (*shape[:axis], ceiling(shape[axis], block), *shape[axis + 1 :]):
        return lambda point: tensor.at(*point[:axis], point[axis] // block, *point[axis + 1 :])
    if not block and tensor.shape == shape[axis : axis + 1]:
        return lambda point: tensor.at(point[axis])
    raise UnsupportedError("a scale or zero point is not for a whole tensor, one of its axes, or blocks")


def _require_float32(builder: ProgramBuilder, *names: str) -> None:
    if any(builder.region.types[name].element != FLOAT32 for name in names):
        raise UnsupportedError("no generated kernel quantises in any type but float32")


def _real(builder: ProgramBuilder, name: str, scale: str, zero: str, axis: int = 0, block: int = 0) -> LazyTensor:
    """Without a scale, it stays an integer."""
    levels, middle = _operand(builder, name), 8 * (builder.region.types[name].element.name == "int4")
    zeros = _parameter(builder, zero, levels.shape, axis, block, middle)
    if not scale:
        return LazyTensor(levels.shape, INT32, lambda point: centred(levels.at(*point), zeros(point)))
    scales = _parameter(builder, scale, levels.shape, axis, block)
    return LazyTensor(levels.shape, FLOAT32, lambda point: dequantise(levels.at(*point), zeros(point), scales(point)))


def _rounded(
    builder: ProgramBuilder, node: Node, source: LazyTensor, scale: str, zero: str, axis: int = 0, block: int = 0
) -> LazyTensor:
    _require_float32(builder, scale)
    dtype: DType = builder.region.types[node.outputs[0]].element
    if dtype.itemsize > 2:
        raise UnsupportedError("no generated kernel quantises to more than 16 bits")
    scales, zeros = (_parameter(builder, name, source.shape, axis, block) for name in (scale, zero))
    return builder.result(node, lambda point: quantise(source.at(*point), zeros(point), scales(point), dtype))


def _quantize_linear(builder: ProgramBuilder, node: Node) -> LazyTensor:
    _require_float32(builder, node.inputs[0])
    if node.attr("precision", 0) > 1:
        raise UnsupportedError("no generated kernel quantises in any type but float32")
    source, blocks = builder.tensor(node.inputs[0]), (node.attr("axis", 1), node.attr("block_size", 0))
    return _rounded(builder, node, source, node.inputs[1], node.operand(2), *blocks)


def _dequantize_linear(builder: ProgramBuilder, node: Node) -> LazyTensor:
    name, scale, zero = map(node.operand, range(3))
    real = _real(builder, name, scale, zero, node.attr("axis", 1), node.attr("block_size", 0))
    return builder.result(node, real.element)


def _dynamic_quantize_linear(builder: ProgramBuilder, node: Node) -> list[LazyTensor]:
    source = builder.tensor(node.inputs[0])
    if node.inputs[0] not in builder.region.inputs:
        source = builder.store(source)
    ordered = transpose(source, builder.natural_order(len(source.shape)))
    lines = reshape(ordered, (volume(ordered.shape[:-1]), volume(ordered.shape[-1:])))

    def either_sign(point: Point) -> Expr:
        return lines.at(point[0], point[2]) * index_value(point[1] * -2 + 1).to(FLOAT32)

    def peaks(tensor: LazyTensor, axis: int) -> LazyTensor:
        folded = builder.fold("larger", tensor, [axis])
        return stored_tensor(builder.buffer_for(folded, row_major(3)), folded.shape, row_major(3))

    # The least value is the greatest of the negated ones, so one pass over the lines finds both.
    ends = peaks(peaks(LazyTensor((lines.shape[0], 2, lines.shape[1]), FLOAT32, either_sign), 2), 0)
    above, below = (apply("larger", ends.at(constant(0), constant(side), constant(0)), 0) for side in (0, 1))
    scale = where(apply("eq", above + below, 0), above.like(1), (above + below) / 255)
    zero = quantise(below, literal(0, INT32), scale, UINT8)
    return [
        builder.result(node, lambda point: quantise(source.at(*point), zero, scale, UINT8)),
        LazyTensor((), FLOAT32, lambda _: scale),
        LazyTensor((), UINT8, lambda _: zero),
    ]


def _matmul_integer(builder: ProgramBuilder, node: Node) -> LazyTensor:
    left, right = (
        _real(builder, node.inputs[0], "", node.operand(2), -2),
        _real(builder, node.inputs[1], "", node.operand(3), -1),
    )
    return multiply(builder, node, left, right)


def _conv_integer(builder: ProgramBuilder, node: Node) -> LazyTensor:
    image, filters = (_real(builder, node.inputs[side], "", node.operand(side + 2)) for side in (0, 1))
    return convolve(builder, node, image, filters)


def _qlinear_matmul(builder: ProgramBuilder, node: Node) -> LazyTensor:
    x = node.inputs
    product = multiply(builder, node, _real(builder, x[0], x[1], x[2], -2), _real(builder, x[3], x[4], x[5], -1))
    return _rounded(builder, node, product, x[6], x[7], -2)


def _qlinear_conv(builder: ProgramBuilder, node: Node) -> LazyTensor:
    x = node.inputs
    result = convolve(builder, node, _real(builder, x[0], x[1], x[2]), _real(builder, x[3], x[4], x[5]))
    if bias := builder.optional(node, 8):
        first, second = (_parameter(builder, x[at], bias.shape, 0) for at in (1, 4))
        real = LazyTensor(
            bias.shape, FLOAT32, lambda point: bias.at(*point).to(FLOAT32) * (first(point) * second(point))
        )
        result = combine(operator.add, result, per_channel(real, len(result.shape)))
    return _rounded(builder, node, result, x[6], x[7])


def _qlinear_pointwise(function: Callable[[Expr, Expr], Expr]) -> Lowerer:
    def lowerer(builder: ProgramBuilder, node: Node) -> LazyTensor:
        x = list(map(node.operand, range(8)))
        left, right = _real(builder, x[0], x[1], x[2]), _real(builder, x[3], x[4], x[5])
        result = builder.result(node, lambda point: function(left.broadcast(point), right.broadcast(point)))
        return _rounded(builder, node, result, x[6], x[7])

    return lowerer


def _qlinear_global_average_pool(builder: ProgramBuilder, node: Node) -> LazyTensor:
    x = node.inputs
    source = _real(builder, x[0], x[1], x[2])
    axes = range(1, len(source.shape) - 1) if node.attr("channels_last", 0) else range(2, len(source.shape))
    return _rounded(builder, node, mean(builder, source, axes), x[3], x[4])


def _packed_rows(tensor: LazyTensor, rows: int, length: int, bits: int) -> Callable[[Index, Index], Expr]:
    """Reads rows of `length` levels, whose neighbours share a byte, low bits first."""
    per_byte = 8 // bits
    shape = (rows, fixed(ceiling(length, per_byte)))
    if tensor.dtype != UINT8 or volume(tensor.shape) != volume(shape):
        raise UnsupportedError("the weights or zero points of MatMulNBits are not packed bytes of the stated shape")
    flat = reshape(tensor, (volume(shape),))

    def level(row: Index, place: Index) -> Expr:
        byte = as_int32(flat.at(flatten((row, place // per_byte), shape)))
        shift = index_value(place % per_byte * bits).to(INT32)
        return byte if bits == 8 else apply("and", apply("shift_right", byte, shift), 2**bits - 1)

    return level


def _matmul_nbits(builder: ProgramBuilder, node: Node) -> LazyTensor:
    """Without a left operand it gives the weights, a row for each column, so that a library can multiply them."""
    weights = _blocked_weights(builder, node)
    if not node.inputs[0]:
        return builder.result(node, lambda point: weights.at(*point[::-1]))
    if (left := builder.tensor(node.inputs[0])).shape[-1] != weights.shape[0]:
        raise UnsupportedError("the operands of MatMulNBits do not have the stated shapes")
    if node.attr("accuracy_level", 0) == _INT8_ACTIVATIONS:
        left = left.map(narrowable)
    product = multiply(builder, node, left, LazyTensor(weights.shape, left.dtype, weights.element))
    return combine(operator.add, product, bias) if (bias := builder.optional(node, 5)) else product


def _blocked_weights(builder: ProgramBuilder, node: Node) -> LazyTensor:
    depth, columns, block, bits = node.attr("K"), node.attr("N"), node.attr("block_size"), node.attr("bits", 4)
    known = {"K", "N", "block_size", "bits", "accuracy_level"}
    if node.operand(4) or bits not in (2, 4, 8) or any(node.attr(name) for name in node.attributes.keys() - known):
        raise UnsupportedError("no generated kernel for this form of MatMulNBits")
    packed, scales = (builder.tensor(name) for name in node.inputs[1:3])
    blocks = fixed(ceiling(depth, block))
    if volume(scales.shape) != columns * blocks:
        raise UnsupportedError("the operands of MatMulNBits do not have the stated shapes")
    levels, scales = _packed_rows(packed, columns, blocks * block, bits), reshape(scales, (columns, blocks))
    given = builder.optional(node, 3)
    zeros = _packed_rows(given, columns, blocks, bits) if given else lambda *_: literal(2 ** (bits - 1), INT32)

    def weight(point: Point) -> Expr:
        place, column = point
        return dequantise(levels(column, place), zeros(column, place // block), scales.at(column, place // block))

    return LazyTensor((depth, columns), scales.dtype, weight)


POINTWISE: dict[str, Lowerer] = {
    "QuantizeLinear": _quantize_linear,
    "DequantizeLinear": _dequantize_linear,
    "com.microsoft.QLinearAdd": _qlinear_pointwise(operator.add),
    "com.microsoft.QLinearMul": _qlinear_pointwise(operator.mul),
}
REDUCTIONS: dict[str, Lowerer] = {
    "DynamicQuantizeLinear": _dynamic_quantize_linear,
    "com.microsoft.QLinearGlobalAveragePool": _qlinear_global_average_pool,
}
PRODUCTS: dict[str, Lowerer] = {
    "MatMulInteger": _matmul_integer,
    "QLinearMatMul": _qlinear_matmul,
    "com.microsoft.MatMulNBits": _matmul_nbits,
}
LOWERERS = {**POINTWISE, **REDUCTIONS, **PRODUCTS, "ConvInteger": _conv_integer, "QLinearConv": _qlinear_conv}
