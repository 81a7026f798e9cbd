"""Lowers the ops that work on each element alone."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from intarsia.frontend.stablehlo.bits import order_key
from intarsia.frontend.stablehlo.exact import is_nan
from intarsia.frontend.stablehlo.idioms import simplify
from intarsia.frontend.stablehlo.program import Op
from intarsia.frontend.stablehlo.tensors import BOOL, Builder, Tensor, epsilon_of, extreme
from intarsia.graph.ir import HALF_TYPES, DType, is_float

_SAME = {
    "abs": "Abs",
    "ceil": "Ceil",
    "cosine": "Cos",
    "exponential": "Exp",
    "floor": "Floor",
    "log": "Log",
    "logistic": "Sigmoid",
    "negate": "Neg",
    "power": "Pow",
    "round_nearest_even": "Round",
    "sign": "Sign",
    "sine": "Sin",
    "sqrt": "Sqrt",
    "tan": "Tan",
    "tanh": "Tanh",
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
    "and": "BitwiseAnd",
    "or": "BitwiseOr",
    "xor": "BitwiseXor",
    "not": "BitwiseNot",
}
_ON_BOOLEANS = {"Add": "Or", "Max": "Or", "Mul": "And", "Min": "And"}
_CHLO = ("acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "erf", "erfc", "sinh", "tan")
_COMPARISONS = {
    "EQ": "Equal",
    "NE": "Equal",
    "LT": "Less",
    "LE": "LessOrEqual",
    "GT": "Greater",
    "GE": "GreaterOrEqual",
}


def arithmetic(b: Builder, name: str, *operands: Tensor) -> Tensor:
    """By StableHLO's name for it."""
    op, dtype = _SAME[name], operands[0].dtype
    if op in ("Max", "Min"):
        for x, other in (operands, operands[::-1]):
            if other.scalar == extreme(dtype, -1 if op == "Max" else 1) and other.shape in ((), x.shape):
                return x
    if op in ("Div", "Pow") and dtype.kind in "iu":
        return (_quotient if op == "Div" else _integer_power)(b, *operands)
    if dtype == BOOL:
        op = _ON_BOOLEANS.get(op, op.removeprefix("Bitwise"))
    return simplify(b, b.apply(op, *operands))


def enum_value(attribute: str) -> str:
    """`#stablehlo<comparison_direction GE>` gives GE."""
    return attribute.removesuffix(">").rpartition(" ")[2]


def is_total(comparison: Op) -> bool:
    return enum_value(comparison.attributes.get("compare_type", "")) == "TOTALORDER"


def _compare(b: Builder, op: Op, *operands: Tensor) -> Tensor:
    if is_total(op):
        operands = tuple(order_key(b, each) for each in operands)
    direction = enum_value(op.attributes["comparison_direction"])
    numbers = (b.cast(each, np.dtype(np.int32)) if each.dtype == BOOL else each for each in operands)
    result = b.apply(_COMPARISONS[direction], *numbers, dtype=BOOL)
    return b.apply("Not", result) if direction == "NE" else result


def _clamp(b: Builder, _: Op, low: Tensor, x: Tensor, high: Tensor) -> Tensor:
    return arithmetic(b, "minimum", arithmetic(b, "maximum", x, low), high)


def _near_zero(b: Builder, x: Tensor, plain: Tensor, second: float, third: float) -> Tensor:
    """Where adding 1 would lose the digits of x, three terms of the series keep them."""
    series = b.apply("Mul", x, b.apply("Add", 1, b.apply("Mul", x, b.apply("Add", second, b.apply("Mul", x, third)))))
    small = b.apply("Less", b.apply("Abs", x), epsilon_of(x.dtype) ** 0.25, dtype=BOOL)
    return b.where(small, series, plain)


def _round_away(b: Builder, _: Op, x: Tensor) -> Tensor:
    size = b.apply("Abs", x)
    whole = b.apply("Floor", size)
    carry = b.apply("GreaterOrEqual", b.apply("Sub", size, whole), 0.5, dtype=BOOL)
    return b.apply("Mul", b.apply("Sign", x), b.apply("Add", whole, b.cast(carry, x.dtype)))


def _convert(b: Builder, op: Op, x: Tensor) -> Tensor:
    (result,) = op.results
    assert result.dtype is not None
    return (
        _saturated(b, x, result.dtype) if is_float(x.dtype) and result.dtype.kind in "iu" else b.cast(x, result.dtype)
    )


def _saturated(b: Builder, x: Tensor, dtype: DType) -> Tensor:
    """A float beyond the integer type gives that type's nearest end, and NaN gives 0."""
    x, limits = b.cast(x, np.dtype(np.float32)) if x.dtype in HALF_TYPES else x, np.iinfo(dtype)
    over = b.apply("GreaterOrEqual", x, float(limits.max + 1), dtype=BOOL)  # a power of two, so a float holds it
    inside = b.where(b.apply("Or", over, is_nan(b, x)), b.constant(0, x.dtype), b.apply("Max", x, float(limits.min)))
    return b.where(over, b.constant(limits.max, dtype), b.cast(inside, dtype))


def _integer_power(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """By squaring, since Pow would pass through a float. XLA too reads only the exponent's sign and six low bits."""
    if x.dtype.kind == "u":
        signed = np.dtype(f"i{x.dtype.itemsize}")
        return b.cast(_integer_power(b, b.cast(x, signed), b.cast(y, signed)), x.dtype)
    result, square = b.constant(1, x.dtype), x
    for bit in range(6):
        unset = b.apply("Equal", b.apply("BitwiseAnd", y, 1 << bit), 0, dtype=BOOL)
        result, square = b.where(unset, result, b.apply("Mul", result, square)), b.apply("Mul", square, square)
    whole = b.apply("Equal", b.apply("Abs", x), 1, dtype=BOOL)
    negative = b.apply("Less", y, 0, dtype=BOOL)
    fraction = b.apply("And", negative, b.apply("Not", whole))
    return b.where(fraction, b.constant(0, x.dtype), result)


def _quotient(b: Builder, x: Tensor, y: Tensor) -> Tensor:
    """Of integers. It never fails: dividing by zero sets every bit, and the least integer over -1 is itself."""
    if y.compact.value is not None and not np.isin(y.compact.value, (0, -1)).any():
        return b.apply("Div", x, y)
    one, by_zero = b.constant(1, x.dtype), b.apply("Equal", y, 0, dtype=BOOL)
    if x.dtype.kind == "i":
        by_minus_one = b.apply("Equal", y, -1, dtype=BOOL)
        x, y = b.where(by_minus_one, b.apply("Neg", x), x), b.where(by_minus_one, one, y)
    all_bits = b.constant(np.invert(np.zeros((), x.dtype)), x.dtype)
    return b.where(by_zero, all_bits, b.apply("Div", x, b.where(by_zero, one, y)))


def _same(name: str, b: Builder, _: Op, *operands: Tensor) -> Tensor:
    return arithmetic(b, name, *operands)


def _chlo(name: str, b: Builder, _: Op, x: Tensor) -> Tensor:
    return b.apply(name.capitalize(), x)


def _remainder(b: Builder, _: Op, x: Tensor, y: Tensor) -> Tensor:
    if is_float(x.dtype):
        return b.apply("Mod", x, y, fmod=1)
    return b.apply("Sub", x, b.apply("Mul", _quotient(b, x, y), y))  # Mod would pass through a float


LOWERERS: dict[str, Callable[..., Tensor]] = {
    **{f"stablehlo.{name}": partial(_same, name) for name in _SAME},
    **{f"chlo.{name}": partial(_chlo, name) for name in _CHLO},
    "chlo.square": lambda b, _, x: b.apply("Mul", x, x),
    "stablehlo.cbrt": lambda b, _, x: b.apply("Mul", b.apply("Sign", x), b.apply("Pow", b.apply("Abs", x), 1 / 3)),
    "stablehlo.clamp": _clamp,
    "stablehlo.compare": _compare,
    "stablehlo.convert": _convert,
    "stablehlo.exponential_minus_one": lambda b, _, x: _near_zero(
        b, x, b.apply("Sub", b.apply("Exp", x), 1), 1 / 2, 1 / 6
    ),
    "stablehlo.is_finite": lambda b, _, x: b.apply("Less", b.apply("Abs", x), math.inf, dtype=BOOL),
    "stablehlo.log_plus_one": lambda b, _, x: _near_zero(b, x, b.apply("Log", b.apply("Add", x, 1)), -1 / 2, 1 / 3),
    "stablehlo.remainder": _remainder,
    "stablehlo.round_nearest_afz": _round_away,
    "stablehlo.rsqrt": lambda b, _, x: b.apply("Reciprocal", b.apply("Sqrt", x)),
    "stablehlo.select": lambda b, _, *operands: b.where(*operands),
}
