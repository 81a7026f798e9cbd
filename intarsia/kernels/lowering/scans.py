"""Ops that search or accumulate along an axis."""

from __future__ import annotations

from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Node
from intarsia.graph.sizes import highest, lowest
from intarsia.kernels.expr import INT64, Expr, Within, apply, branch, index_value, literal, reduce, where
from intarsia.kernels.index import new_axis
from intarsia.kernels.lowering.builder import LazyTensor, Lowerer, Point, ProgramBuilder
from intarsia.kernels.lowering.movement import reshape, with_index

_RADIX = 8


def _arg_extreme(builder: ProgramBuilder, node: Node) -> LazyTensor:
    """A NaN counts as the extreme, as it does in a maximum."""
    source = builder.tensor(node.inputs[0])
    axis, last = node.attr("axis", 0) % len(source.shape), node.attr("select_last_index", 0)
    if lowest(source.shape[axis]) == 0:
        raise UnsupportedError(f"{node.kind} searches an empty axis")
    extremes = builder.fold("max" if node.op == "ArgMax" else "min", source, [axis])

    def place(point: Point) -> Expr:
        x = source.at(*point)
        found = apply("or", apply("eq", x, extremes.broadcast(point)), apply("not", apply("eq", x, x)))
        return where(found, index_value(point[axis]), 0 if last else highest(source.shape[axis]))

    places = builder.fold("max" if last else "min", LazyTensor(source.shape, INT64, place), [axis])
    return reshape(places, builder.result_shape(node))


def _cumulative_sum(builder: ProgramBuilder, node: Node) -> LazyTensor:
    """Each pass adds a few of the last pass's sums, ever further apart, so no point waits for its neighbour."""
    sums = source = builder.tensor(node.inputs[0])
    axis, backward = builder.parameter(node, 1) % len(source.shape), 1 if node.attr("reverse", 0) else -1
    length, distance = source.shape[axis], 1

    def widened(sums: LazyTensor, distance: int) -> LazyTensor:
        def element(point: Point) -> Expr:
            tap = new_axis(min(_RADIX, -(-highest(length) // distance)))
            place = point[axis] + tap.index * (distance * backward)
            return reduce("add", [tap], sums.at(*with_index(point, axis, place)), [Within(place, 0, length)])

        return builder.store(LazyTensor(sums.shape, sums.dtype, element))

    while distance < highest(length):
        sums, distance = widened(sums, distance), distance * _RADIX

    def exclusive(point: Point) -> Expr:
        place = point[axis] + backward
        return branch([Within(place, 0, length)], sums.at(*with_index(point, axis, place)), literal(0, sums.dtype))

    return builder.result(node, exclusive) if node.attr("exclusive", 0) else sums


LOWERERS: dict[str, Lowerer] = {"ArgMax": _arg_extreme, "ArgMin": _arg_extreme, "CumSum": _cumulative_sum}
