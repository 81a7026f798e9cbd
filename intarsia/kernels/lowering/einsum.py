"""Einsum, as matrix products of its operands from left to right."""

from __future__ import annotations

import operator
from collections.abc import Mapping

from intarsia.graph.ir import Node
from intarsia.graph.shapes import einsum_labels
from intarsia.graph.sizes import Extent, volume
from intarsia.kernels.expr import Expr
from intarsia.kernels.index import constant
from intarsia.kernels.lowering.builder import LazyTensor, Lowerer, Point, ProgramBuilder
from intarsia.kernels.lowering.movement import reshape
from intarsia.kernels.lowering.reductions import combine


def _arranged(tensor: LazyTensor, labels: str, wanted: str, sizes: Mapping[str, Extent]) -> LazyTensor:
    """With an axis for each wanted label. A label that it has twice takes the diagonal."""

    def element(point: Point) -> Expr:
        axes = zip(labels, tensor.shape, strict=True)
        return tensor.at(*(constant(0) if extent == 1 else point[wanted.index(label)] for label, extent in axes))

    return LazyTensor(tuple(sizes[label] for label in wanted), tensor.dtype, element)


def _einsum(builder: ProgramBuilder, node: Node) -> LazyTensor:
    terms, result, sizes = einsum_labels(builder.region, node)

    def among(labels: str, others: str, present: bool = True) -> str:
        return "".join(label for label in dict.fromkeys(labels) if (label in others) == present)

    def summed(tensor: LazyTensor, labels: str, needed: str) -> tuple[LazyTensor, str]:
        kept, lost = among(labels, needed), among(labels, needed, False)
        tensor = _arranged(tensor, labels, kept + lost, sizes)
        if lost:
            sums = builder.fold("add", tensor, range(len(kept), len(tensor.shape)))
            tensor = reshape(sums, tensor.shape[: len(kept)])
        return tensor, kept

    def matrices(tensor: LazyTensor, labels: str, batch: str, *sides: str) -> LazyTensor:
        shape = (*(sizes[label] for label in batch), *(volume(sizes[label] for label in side) for side in sides))
        return reshape(_arranged(tensor, labels, batch + "".join(sides), sizes), shape)

    first, *others = builder.operands(node)
    left, ours = summed(first, terms[0], "".join(terms[1:]) + result)
    for number, operand in enumerate(others, 1):
        later = "".join(terms[number + 1 :]) + result
        right, theirs = summed(operand, terms[number], ours + later)
        batch, depth = among(among(ours, theirs), later), among(ours, later, False)
        rows, columns = among(ours, theirs, False), among(theirs, ours, False)
        labels = batch + rows + columns
        if depth:
            sides = matrices(left, ours, batch, rows, depth), matrices(right, theirs, batch, depth, columns)
            left = reshape(builder.matrix_product(*sides), tuple(sizes[label] for label in labels))
        else:
            left = combine(operator.mul, _arranged(left, ours, labels, sizes), _arranged(right, theirs, labels, sizes))
        ours = labels
    return _arranged(left, ours, result, sizes)


LOWERERS: dict[str, Lowerer] = {"Einsum": _einsum}
