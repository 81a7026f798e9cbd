"""Folds the integer arithmetic that a model does on its tensors' shapes, where those hold run-time sizes."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from intarsia.errors import UnsupportedError
from intarsia.graph.ir import RESHAPE_OPS, Array, Graph, ValueType
from intarsia.graph.session import evaluate
from intarsia.graph.sizes import Extent, at_most, greater, highest, lesser, lowest, volume

_MOST_ELEMENTS = 64
_RESHAPES = (*RESHAPE_OPS, "Cast", "Identity")
_SELECTIONS = ("Expand", "Slice", "Tile", "Transpose")


def _quotient(dividend: Extent, divisor: Extent) -> Extent:
    """ONNX rounds toward zero."""
    return abs(dividend) // abs(divisor) * (1 if (dividend < 0) == (divisor < 0) else -1)


def _remainder(dividend: Extent, divisor: Extent) -> Extent:
    if not (at_most(0, dividend) and at_most(1, divisor)):
        raise UnsupportedError("the sign of a remainder depends on a size")
    return dividend % divisor


_POINTWISE: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _quotient,
    "Mod": _remainder,
    "Neg": operator.neg,
    "Abs": abs,
    "Min": lambda *values: functools.reduce(lesser, values),
    "Max": lambda *values: functools.reduce(greater, values),
    "Equal": lambda a, b: a == b or not (at_most(a + 1, b) or at_most(b + 1, a) or a < b or a > b),
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "Where": lambda condition, a, b: a if condition else b,
}


def folded_sizes(single: Graph) -> Array | None:
    """The result of a graph of one node, as an array of numbers and sizes, if it is small and follows from shapes."""
    (node,) = single.nodes
    result = single.types[node.writes[0]]
    if len(node.writes) > 1 or not result.static or result.ranged or result.element.kind not in "ib":
        return None
    if math.prod(result.dims) > _MOST_ELEMENTS or (node.kind == "Cast" and result.element.kind == "b"):
        return None
    try:
        values = _compute(single, result)
    except (UnsupportedError, ZeroDivisionError):
        return None
    if values is None:
        return None
    limits = np.iinfo(result.element if result.element.kind == "i" else np.int8)
    values = np.array(values, object).reshape(result.dims)
    return values if all(limits.min <= lowest(n) and highest(n) <= limits.max for n in values.flat) else None


def _compute(single: Graph, result: ValueType) -> Any:
    (node,) = single.nodes
    if node.kind in ("Shape", "Size") and (operand := single.types[node.inputs[0]]).static:
        sizes = operand.extents[node.attr("start", 0) : node.attr("end")]
        return list(sizes) if node.op == "Shape" else volume(sizes)
    if single.inputs or any(value.size > _MOST_ELEMENTS for value in single.constants.values()):
        return None
    operands = [single.contents(name) for name in node.reads]
    if node.kind in _POINTWISE:
        return np.frompyfunc(_POINTWISE[node.kind], len(operands), 1)(*operands)
    if node.kind == "Concat":
        return np.concatenate(operands, node.attr("axis"))
    if any(single.types[name].contents for name in node.reads[1:]):
        return None
    if node.kind in _RESHAPES:
        return operands[0]
    if node.kind == "Gather":
        return np.take(operands[0], single.constants[node.inputs[1]], node.attr("axis", 0))
    if node.kind == "ReduceProd" and math.prod(result.dims) == 1:
        return volume(operands[0].flat)
    if node.kind in _SELECTIONS:
        places = np.arange(operands[0].size, dtype=result.element).reshape(operands[0].shape)
        (chosen,) = evaluate(replace(single, constants={**single.constants, node.inputs[0]: places}), {}).values()
        return operands[0].reshape(-1)[chosen]
    return None
