"""Ops that fold a sliding window."""

from __future__ import annotations

from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Node
from intarsia.kernels.expr import Expr, Fold, Within, apply, literal, reduce
from intarsia.kernels.geometry import Window
from intarsia.kernels.index import indices_of, new_axes, new_axis
from intarsia.kernels.lowering.builder import LazyTensor, Lowerer, Point, ProgramBuilder
from intarsia.kernels.lowering.elementwise import power
from intarsia.kernels.lowering.reductions import combine


def _pool(builder: ProgramBuilder, node: Node, fold: Fold) -> tuple[LazyTensor, Window]:
    source = builder.tensor(node.inputs[0])
    window = Window.of(node, source.shape[2:], builder.result_shape(node)[2:], node.attr("kernel_shape"))
    return builder.pool(fold, source, window), window


def _average_pool(builder: ProgramBuilder, node: Node) -> LazyTensor:
    totals, window = _pool(builder, node, "add")
    if node.attr("count_include_pad", 0) and node.attr("ceil_mode", 0) and max(window.dilations) > 1:
        raise UnsupportedError("ONNX's text and its test cases disagree on how a dilated, overhanging window counts")

    def count(point: Point) -> Expr:
        taps = new_axes(window.kernel)
        position = window.position(point, indices_of(taps))
        tests = window.inside(position)
        if node.attr("count_include_pad", 0):
            # What `ceil_mode` adds beyond the padding never counts.
            tests = [
                Within(t.index, -a, t.high + b) for t, a, b in zip(tests, window.before, window.after, strict=True)
            ]
        return reduce("add", taps, literal(1, totals.dtype), tests)

    counts = builder.store(LazyTensor(window.result, totals.dtype, count))
    return combine(lambda total, cells: total * (cells.like(1) / cells), totals, counts)


def _local_response_normalization(builder: ProgramBuilder, node: Node) -> LazyTensor:
    source, size = builder.tensor(node.inputs[0]), node.attr("size")
    beta = node.attr("beta", 0.75)

    def squares(point: Point) -> Expr:
        tap = new_axis(size)
        channel = point[1] + tap.index - (size - 1) // 2
        value = source.at(point[0], channel, *point[2:])
        return reduce("add", [tap], value * value, [Within(channel, 0, source.shape[1])])

    def normalize(x: Expr, total: Expr) -> Expr:
        base = total * (node.attr("alpha", 1e-4) / size) + node.attr("bias", 1.0)
        # Square roots vectorise, and this is the default exponent.
        return x / (apply("sqrt", base * apply("sqrt", base)) if beta == 0.75 else power(base, base.like(beta)))

    return combine(normalize, source, builder.reduction(builder.result(node, squares)))


LOWERERS: dict[str, Lowerer] = {
    "MaxPool": lambda builder, node: _pool(builder, node, "max")[0],
    "AveragePool": _average_pool,
    "LRN": _local_response_normalization,
}
