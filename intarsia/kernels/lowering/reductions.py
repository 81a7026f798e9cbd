"""Ops that fold whole axes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Node, is_float
from intarsia.graph.sizes import lowest, volume
from intarsia.kernels.expr import Expr, Fold, apply, where
from intarsia.kernels.index import constant
from intarsia.kernels.lowering.builder import LazyTensor, Lowerer, Point, ProgramBuilder, require_broadcast
from intarsia.kernels.lowering.elementwise import absolute
from intarsia.kernels.lowering.movement import reshape

Reducer = Callable[[ProgramBuilder, LazyTensor, Sequence[int]], LazyTensor]

_GOLDEN_RATIO = 0.618
_NEARLY_EQUAL = 2**-8  # as a share of the values' size


def combine(function: Callable[..., Expr], first: LazyTensor, *others: LazyTensor) -> LazyTensor:
    """A pointwise function of a tensor and of others that broadcast to it."""
    require_broadcast(first.shape, *others)
    return LazyTensor(
        first.shape, first.dtype, lambda point: function(first.at(*point), *(item.broadcast(point) for item in others))
    )


def mean(builder: ProgramBuilder, source: LazyTensor, axes: Sequence[int]) -> LazyTensor:
    count = volume(source.shape[axis] for axis in axes)
    if lowest(count) == 0:
        raise UnsupportedError("the mean of nothing is not defined")
    return builder.fold("add", source, axes).map(lambda total: total / total.like(count))


def centre_of(builder: ProgramBuilder, source: LazyTensor, axes: Sequence[int]) -> LazyTensor:
    """A mean that is exact for a constant row, where a normalisation would magnify any error in it.

    If two of a row's values nearly agree, it is summed as differences from one of them. Any other row is summed as it
    is, since one value may be far from the rest. The two lie off the corners, the centre and the diagonal, where
    unusual values often agree.
    """
    shares = {axis: number * _GOLDEN_RATIO for number, axis in enumerate(axes, 1)}

    def probe(point: Point, shift: float) -> Expr:
        parts = {axis: int((share + shift) % 1 * 1024) for axis, share in shares.items()}
        places = {axis: constant(source.shape[axis] * part // 1024) for axis, part in parts.items()}
        return source.at(*(places.get(axis, index) for axis, index in enumerate(point)))

    def pivot(point: Point) -> Expr:
        one, other = probe(point, 0), probe(point, 0.5)
        return where(absolute(one - other) < absolute(one) * _NEARLY_EQUAL, one, 0)

    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(source.shape))
    pivots = builder.reduction(LazyTensor(shape, source.dtype, pivot))
    return combine(operator.add, mean(builder, combine(operator.sub, source, pivots), axes), pivots)


def _log_sum_exp(builder: ProgramBuilder, source: LazyTensor, axes: Sequence[int]) -> LazyTensor:
    shift = builder.fold("larger", source, axes).map(lambda peak: where(absolute(peak) < math.inf, peak, 0))
    total = builder.fold("add", combine(lambda x, peak: apply("exp", x - peak), source, shift), axes)
    return combine(lambda value, peak: apply("log", value) + peak, total, shift)


def _plain(
    fold: Fold, before: Callable[[Expr], Expr] = lambda x: x, after: Callable[[Expr], Expr] = lambda x: x
) -> Reducer:
    return lambda builder, source, axes: builder.fold(fold, source.map(before), axes).map(after)


def _reduce_op(reducer: Reducer, floats_only: bool = False) -> Lowerer:
    def lowerer(builder: ProgramBuilder, node: Node) -> LazyTensor:
        source = builder.tensor(node.inputs[0])
        if floats_only and not is_float(source.dtype):
            raise UnsupportedError(f"no generated kernel for {node.kind} on integers")
        rank = len(source.shape)
        axes = [axis % rank for axis in builder.parameter(node, 1, "axes", [])]
        if not axes and not node.attr("noop_with_empty_axes", 0):
            axes = list(range(rank))
        return reshape(reducer(builder, source, axes), builder.result_shape(node))

    return lowerer


def _reduce_mean(builder: ProgramBuilder, node: Node) -> LazyTensor | Sequence[LazyTensor]:
    """A mean that is then subtracted is the first step of a normalisation that the model spells out."""
    readers = [builder.region.nodes[index].op for index in builder.region.consumers.get(node.outputs[0], ())]
    return _reduce_op(centre_of if "Sub" in readers else mean, floats_only=True)(builder, node)


def _global_pool(reducer: Reducer) -> Lowerer:
    def lowerer(builder: ProgramBuilder, node: Node) -> LazyTensor:
        source = builder.tensor(node.inputs[0])
        return reducer(builder, source, range(2, len(source.shape)))

    return lowerer


LOWERERS: dict[str, Lowerer] = {
    "ReduceSum": _reduce_op(_plain("add")),
    "ReduceProd": _reduce_op(_plain("mul")),
    "ReduceMax": _reduce_op(_plain("max")),
    "ReduceMin": _reduce_op(_plain("min")),
    "ReduceMean": _reduce_mean,
    "ReduceSumSquare": _reduce_op(_plain("add", lambda x: x * x)),
    "ReduceL1": _reduce_op(_plain("add", absolute)),
    "ReduceL2": _reduce_op(_plain("add", lambda x: x * x, lambda x: apply("sqrt", x)), floats_only=True),
    "ReduceLogSum": _reduce_op(_plain("add", after=lambda x: apply("log", x)), floats_only=True),
    "ReduceLogSumExp": _reduce_op(_log_sum_exp, floats_only=True),
    "GlobalAveragePool": _global_pool(mean),
    "GlobalMaxPool": _global_pool(_plain("max")),
}
