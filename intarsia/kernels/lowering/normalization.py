"""Softmax and the normalisations."""

from __future__ import annotations

from collections.abc import Sequence

from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Node
from intarsia.kernels.expr import Expr, apply, multiply_add, where
from intarsia.kernels.lowering.builder import LazyTensor, Lowerer, ProgramBuilder
from intarsia.kernels.lowering.movement import reshape
from intarsia.kernels.lowering.reductions import centre_of, combine, mean


def _softmax(builder: ProgramBuilder, node: Node) -> LazyTensor:
    source = builder.tensor(node.inputs[0])
    rank = len(source.shape)
    # Before opset 13, the axis and all after it form one row.
    axes = [node.attr("axis", -1) % rank] if node.version >= 13 else range(node.attr("axis", 1) % rank, rank)
    shifted = combine(lambda x, peak: x - peak, source, builder.fold("larger", source, axes))
    powers = shifted.map(lambda x: apply("exp_nonpositive", x))
    if node.op == "Softmax":
        return combine(lambda x, row: x * (row.like(1) / row), powers, builder.fold("add", powers, axes))
    # Summed with the rest, the peak's own 1 would swallow the small terms that make up its logarithm.
    rest = builder.fold("add", combine(lambda power, x: where(x < 0, power, 0), powers, shifted), axes)
    peaks = builder.fold("add", shifted.map(lambda x: where(x < 0, x.like(0), x + 1)), axes)
    return combine(lambda x, small, ones: x - apply("log1p", small + (ones - 1)), shifted, rest, peaks)


def _inverse_root(value: Expr, node: Node) -> Expr:
    return value.like(1) / apply("sqrt", value + node.attr("epsilon", 1e-5))


def _standardize(
    builder: ProgramBuilder, node: Node, source: LazyTensor, axes: Sequence[int]
) -> tuple[LazyTensor, LazyTensor, LazyTensor]:
    """The tensor at zero mean and unit variance, its mean, and its inverse deviation."""
    centre = centre_of(builder, source, axes)
    centred = combine(lambda x, middle: x - middle, source, centre)
    inverse = mean(builder, centred.map(lambda x: x * x), axes).map(lambda variance: _inverse_root(variance, node))
    return combine(lambda x, scale: x * scale, centred, inverse), centre, inverse


def _affine(source: LazyTensor, scale: LazyTensor, bias: LazyTensor | None) -> LazyTensor:
    if bias is None:
        return combine(lambda x, factor: x * factor.to(x.dtype), source, scale)
    return combine(lambda x, factor, shift: multiply_add(x, factor.to(x.dtype), shift.to(x.dtype)), source, scale, bias)


def per_channel(vector: LazyTensor, rank: int) -> LazyTensor:
    return reshape(vector, (*vector.shape, *[1] * (rank - 1 - len(vector.shape))))


def _trailing_axes(node: Node, source: LazyTensor) -> range:
    return range(node.attr("axis", -1) % len(source.shape), len(source.shape))


def _layer_normalization(builder: ProgramBuilder, node: Node) -> list[LazyTensor]:
    source = builder.tensor(node.inputs[0])
    standard, centre, inverse = _standardize(builder, node, source, _trailing_axes(node, source))
    return [_affine(standard, builder.tensor(node.inputs[1]), builder.optional(node, 2)), centre, inverse]


def _rms_normalization(builder: ProgramBuilder, node: Node) -> LazyTensor:
    source, scale = builder.operands(node)
    squares = mean(builder, source.map(lambda x: x * x), _trailing_axes(node, source))
    return _affine(combine(lambda x, square: x * _inverse_root(square, node), source, squares), scale, None)


def _group_normalization(builder: ProgramBuilder, node: Node) -> LazyTensor:
    source, scale, bias = builder.operands(node)
    items, channels, *space = source.shape
    groups = node.attr("num_groups", channels)
    if scale.shape != (channels,):
        raise UnsupportedError("GroupNormalization with one scale for each group is deprecated")
    if groups == channels:
        standard = _standardize(builder, node, source, range(2, len(source.shape)))[0]
    else:
        grouped = reshape(source, (items, groups, channels // groups, *space))
        standard = reshape(_standardize(builder, node, grouped, range(2, len(grouped.shape)))[0], source.shape)
    return _affine(standard, per_channel(scale, len(source.shape)), per_channel(bias, len(source.shape)))


def _batch_normalization(builder: ProgramBuilder, node: Node) -> LazyTensor:
    source, scale, bias, centre, variance = builder.operands(node)
    if node.attr("training_mode", 0) or len(node.writes) > 1:
        raise UnsupportedError("BatchNormalization is in training mode")
    rank = len(source.shape)
    factor = builder.store(
        combine(lambda gain, spread: gain * _inverse_root(spread.to(gain.dtype), node), scale, variance)
    )
    centred = combine(lambda x, middle: x - middle.to(x.dtype), source, per_channel(centre, rank))
    return _affine(centred, per_channel(factor, rank), per_channel(bias, rank))


LOWERERS: dict[str, Lowerer] = {
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "LayerNormalization": _layer_normalization,
    "RMSNormalization": _rms_normalization,
    "InstanceNormalization": _group_normalization,
    "GroupNormalization": _group_normalization,
    "BatchNormalization": _batch_normalization,
}
