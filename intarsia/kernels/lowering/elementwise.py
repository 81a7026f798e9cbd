"""Ops whose result at a point needs only their operands at that point, after broadcasting."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from intarsia.errors import UnsupportedError
from intarsia.graph.ir import Node
from intarsia.kernels.expr import BOOL, FLOAT32, FLOAT64, Const, Expr, Operation, apply, literal, multiply_add, where
from intarsia.kernels.lowering.builder import LazyTensor, Lowerer, Point, ProgramBuilder
from intarsia.kernels.printer import ROUNDINGS

_MAX_UNROLLED_POWER = 8
_LONGEST_CHAIN = 16


def _pointwise(function: Callable[..., Expr]) -> Lowerer:
    """`function` takes the node, then one value for each operand."""

    def lowerer(builder: ProgramBuilder, node: Node) -> LazyTensor:
        operands = builder.operands(node)
        if "broadcast" in node.attributes:
            raise UnsupportedError("broadcasting by attribute predates opset 7")
        return builder.result(node, lambda point: function(node, *(item.broadcast(point) for item in operands)))

    return lowerer


def _direct(name: str) -> Lowerer:
    return _pointwise(lambda _, *values: apply(name, *values))


def _fold(name: str, values: Sequence[Expr]) -> Expr:
    """From the left, as the reference adds. Many values form a tree, since expressions are walked by recursion."""
    half = len(values) - 1 if len(values) <= _LONGEST_CHAIN else len(values) // 2
    return apply(name, _fold(name, values[:half]), _fold(name, values[half:])) if half else values[0]


def _variadic(name: str) -> Lowerer:
    return _pointwise(lambda _, *values: _fold(name, values))


def _real(function: Callable[[Expr], Expr]) -> Lowerer:
    """A function on floats. The few that also take integers go through float64."""
    return _pointwise(lambda _, x: function(x) if x.dtype.kind == "f" else function(x.to(FLOAT64)).to(x.dtype))


def _library(name: str) -> Lowerer:
    return _real(lambda x: apply(name, x))


def absolute(x: Expr) -> Expr:
    return apply("fabs", x) if x.dtype.kind == "f" else where(x < 0, -x, x)


def clip(x: Expr, low: Expr | float | None, high: Expr | float | None) -> Expr:
    # Written so that a NaN fails both tests and passes through.
    if low is not None:
        x = where(x < low, x.like(low), x)
    return x if high is None else where(x > high, x.like(high), x)


def _softplus(x: Expr) -> Expr:
    return clip(x, 0, None) + apply("log1p", apply("exp_nonpositive", -absolute(x)))


def sigmoid(x: Expr) -> Expr:
    tail = apply("exp_nonpositive", -absolute(x))
    return where(x < 0, tail, 1) / (tail + 1)


def _hard_sigmoid(x: Expr, slope: float, offset: float) -> Expr:
    return clip(multiply_add(x, slope, offset), 0, 1)


def _erf(x: Expr) -> Expr:
    # GELU divides by a constant first. Erf is smooth, so a multiplication's last bit cannot matter.
    if isinstance(x, Operation) and x.name == "div" and isinstance(divisor := x.operands[1], Const) and divisor.value:
        x = x.operands[0] * (1 / divisor.value)
    return apply("erf", x)


def _gelu(node: Node, x: Expr) -> Expr:
    if node.attr("approximate", "none") == "tanh":
        return x * 0.5 * (apply("tanh", multiply_add(x * x * x, 0.044715, x) * math.sqrt(2 / math.pi)) + 1)
    return x * 0.5 * (apply("erf", x * math.sqrt(0.5)) + 1)


def _selu(node: Node, x: Expr) -> Expr:
    below = (apply("exp", x) - 1) * node.attr("alpha", 1.67326319217681884765625)
    return where(x > 0, x, below) * float(node.attr("gamma", 1.05070102214813232421875))


def _is_infinite(node: Node, x: Expr) -> Expr:
    signs = [math.inf] * node.attr("detect_positive", 1) + [-math.inf] * node.attr("detect_negative", 1)
    none: Expr = literal(False, BOOL)
    return functools.reduce(lambda found, sign: apply("or", found, apply("eq", x, sign)), signs, none)


def power(base: Expr, exponent: Expr) -> Expr:
    if isinstance(exponent, Const) and exponent.value in range(1, _MAX_UNROLLED_POWER + 1):
        lower = exponent.like(exponent.value - 1)
        return base if exponent.value == 1 else apply("mul", power(base, lower), base)
    if base.dtype == exponent.dtype == FLOAT32:
        return apply("pow", base, exponent)
    return apply("pow", base.to(FLOAT64), exponent.to(FLOAT64)).to(base.dtype)


def _divide(builder: ProgramBuilder, node: Node) -> LazyTensor:
    """Div and Mod. The processor traps on an integer divided by 0, and on the least one divided by -1."""
    message = f"node {node.name!r} divides by zero: tensor {node.inputs[1]!r} holds a 0"

    def integers(x: Expr, y: Expr) -> Expr:
        divisor = y
        if not isinstance(y, Const) or y.value == 0:
            divisor = builder.checked(apply("not", apply("eq", y, 0)), y, 1, message)
        if y.dtype.kind == "u":
            return apply("div" if node.op == "Div" else "rem", x, divisor)
        negates = apply("eq", divisor, -1)
        divisor = where(negates, y.like(1), divisor)
        return where(negates, -x, x / divisor) if node.op == "Div" else apply("rem", x, divisor)

    def element(_: Node, x: Expr, y: Expr) -> Expr:
        if x.dtype.kind == "f" and node.op == "Div":
            return x / y
        result = apply("fmod", x, y) if x.dtype.kind == "f" else integers(x, y)
        if node.op == "Div" or node.attr("fmod", 0):
            return result
        if x.dtype.kind == "f":
            raise UnsupportedError("Mod on floats needs fmod=1")
        wrong_sign = apply("and", apply("xor", result < 0, y < 0), apply("not", apply("eq", result, 0)))
        return where(wrong_sign, result + y, result)

    lowered = _pointwise(element)(builder, node)
    assert isinstance(lowered, LazyTensor)
    return lowered


def _lower_clip(builder: ProgramBuilder, node: Node) -> LazyTensor:
    source = builder.tensor(node.inputs[0])
    low, high = builder.optional(node, 1), builder.optional(node, 2)

    def bound(tensor: LazyTensor | None, attribute: str, sign: int) -> Expr | float | None:
        if tensor is not None:
            return tensor.first
        if source.dtype.kind != "f" or source.dtype.itemsize < 4:
            return node.attr(attribute)  # type: ignore[no-any-return]
        return node.attr(attribute, sign * float(np.finfo(source.dtype).max))  # type: ignore[no-any-return]

    return builder.result(node, lambda point: clip(source.at(*point), bound(low, "min", -1), bound(high, "max", 1)))


def _cast(builder: ProgramBuilder, node: Node) -> LazyTensor:
    source = builder.tensor(node.inputs[0])
    dtype = builder.region.types[node.outputs[0]].element
    rounding = ROUNDINGS.get(dtype) if node.op == "Cast" else None

    def element(point: Point) -> Expr:
        value = source.at(*point).to(dtype)
        return apply(rounding, value) if rounding else value

    return builder.result(node, element)


def _bit_shift(node: Node, x: Expr, amount: Expr) -> Expr:
    """A shift by the whole width, or by less than 0, is undefined in C. Here it leaves only copies of the sign."""
    width, left = 8 * x.dtype.itemsize, node.attr("direction") == "LEFT"
    steps = apply("and", amount, width - 1)
    beyond = x.like(0) if left or x.dtype.kind == "u" else apply("shift_right", x, width - 1)
    return where(apply("eq", steps, amount), apply("shift_left" if left else "shift_right", x, steps), beyond)


def _dropout(builder: ProgramBuilder, node: Node) -> LazyTensor:
    if builder.parameter(node, 2, default=False):
        raise UnsupportedError("Dropout is in training mode")
    return builder.tensor(node.inputs[0])


LOWERERS: dict[str, Lowerer] = {
    **{op: _library(op.lower()) for op in ("Exp", "Log", "Sqrt", "Tanh", "Sin", "Cos", "Floor", "Ceil")},
    **{op: _direct(op.lower()) for op in ("Add", "Sub", "Mul", "Neg", "And", "Or", "Xor", "Not")},
    **{f"Bitwise{op}": _direct(op.lower()) for op in ("And", "Or", "Xor")},
    "BitwiseNot": _pointwise(lambda _, x: apply("xor", x, literal(-1, x.dtype))),
    "BitShift": _pointwise(_bit_shift),
    "Round": _library("rint"),
    "Erf": _real(_erf),
    "Reciprocal": _real(lambda x: x.like(1) / x),
    "Sigmoid": _real(sigmoid),
    "Softplus": _real(_softplus),
    "Softsign": _real(lambda x: x / (absolute(x) + 1)),
    "Mish": _real(lambda x: x * apply("tanh", _softplus(x))),
    "HardSwish": _real(lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5)),
    "HardSigmoid": _pointwise(lambda node, x: _hard_sigmoid(x, node.attr("alpha", 0.2), node.attr("beta", 0.5))),
    "Abs": _pointwise(lambda _, x: absolute(x)),
    "Sign": _pointwise(lambda _, x: where(x > 0, x.like(1), where(x < 0, -x.like(1), x))),
    "Relu": _pointwise(lambda _, x: clip(x, 0, None)),
    "LeakyRelu": _pointwise(lambda node, x: where(x < 0, x * node.attr("alpha", 0.01), x)),
    "PRelu": _pointwise(lambda _, x, slope: where(x < 0, x * slope, x)),
    "Elu": _pointwise(lambda node, x: where(x < 0, (apply("exp", x) - 1) * node.attr("alpha", 1.0), x)),
    "Selu": _pointwise(_selu),
    "Gelu": _pointwise(_gelu),
    "IsNaN": _pointwise(lambda _, x: apply("not", apply("eq", x, x))),
    "IsInf": _pointwise(_is_infinite),
    "Identity": _pointwise(lambda _, x: x),
    "Pow": _pointwise(lambda _, base, exponent: power(base, exponent)),
    "Div": _divide,
    "Mod": _divide,
    "Sum": _variadic("add"),
    "Max": _variadic("max"),
    "Min": _variadic("min"),
    "Mean": _pointwise(lambda _, *values: _fold("add", values) / len(values)),
    "Equal": _direct("eq"),
    "Less": _direct("lt"),
    "LessOrEqual": _direct("le"),
    "Greater": _pointwise(lambda _, x, y: apply("lt", y, x)),
    "GreaterOrEqual": _pointwise(lambda _, x, y: apply("le", y, x)),
    "Where": _pointwise(lambda _, condition, x, y: where(condition, x, y)),
    "Clip": _lower_clip,
    "Cast": _cast,
    "CastLike": _cast,
    "Dropout": _dropout,
}
