"""Lowers the ops that work on a number's bits, and the inverse error function, which JAX's random numbers need."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from statistics import NormalDist

import numpy as np
from numpy.polynomial import Chebyshev

from intarsia.frontend.stablehlo.exact import is_nan
from intarsia.frontend.stablehlo.program import Op, UnsupportedOpError
from intarsia.frontend.stablehlo.tensors import BOOL, INT64, UINT64, Builder, Tensor
from intarsia.graph.ir import HALF_TYPES, Array, DType, float_limits, is_float

_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_ERF_INV_FITS = {_FLOAT32: (26, 4.1), _FLOAT64: (76, 6.1)}  # the degree, and the root's value next to 1


def _shifted(b: Builder, x: Tensor, amount: Tensor | int, direction: str = "RIGHT") -> Tensor:
    return b.apply("BitShift", x, amount, direction=direction)


def _unsigned(b: Builder, x: Tensor) -> Tensor:
    """Its bits, in a type that ONNX Runtime can shift."""
    if x.dtype == BOOL:
        raise UnsupportedOpError("of booleans")
    return b.cast(b.cast(x, np.dtype(f"u{x.dtype.itemsize}")), UINT64 if x.dtype.itemsize == 8 else np.dtype("u4"))


def _shift(direction: str, b: Builder, _: Op, x: Tensor, amount: Tensor) -> Tensor:
    """A shift by the whole width or more leaves no bit."""
    width = 8 * x.dtype.itemsize
    if amount.scalar is not None and 0 <= amount.scalar < width:
        return b.cast(_shifted(b, _unsigned(b, x), amount.scalar, direction), x.dtype)
    steps = _unsigned(b, amount)
    moved = _shifted(b, _unsigned(b, x), b.apply("BitwiseAnd", steps, width - 1), direction)
    return b.where(b.apply("Less", steps, width, dtype=BOOL), b.cast(moved, x.dtype), b.constant(0, x.dtype))


def _arithmetic_shift(b: Builder, op: Op, x: Tensor, amount: Tensor) -> Tensor:
    negative = b.apply("Less", b.cast(x, np.dtype(f"i{x.dtype.itemsize}")), 0, dtype=BOOL)
    fill = b.apply("Sub", 0, b.cast(negative, x.dtype))
    return b.apply("BitwiseXor", _shift("RIGHT", b, op, b.apply("BitwiseXor", x, fill), amount), fill)


def _ones(b: Builder, bits: Tensor) -> Tensor:
    width = 8 * bits.dtype.itemsize
    for span in (1 << n for n in range(width.bit_length() - 1)):
        mask = (2**width - 1) // (2**span + 1)
        bits = b.apply("Add", *(b.apply("BitwiseAnd", each, mask) for each in (bits, _shifted(b, bits, span))))
    return bits


def _leading_zeros(b: Builder, _: Op, x: Tensor) -> Tensor:
    bits, width = _unsigned(b, x), 8 * x.dtype.itemsize
    for span in (1 << n for n in range(width.bit_length() - 1)):
        bits = b.apply("BitwiseOr", bits, _shifted(b, bits, span))
    return b.cast(b.apply("Sub", width, _ones(b, bits)), x.dtype)


def _units(b: Builder, dtype: DType, exponent: Tensor) -> Tensor:
    """What the last bit is worth at each value of the exponent's field."""
    info = float_limits(dtype)
    powers = np.clip(np.arange(1 << info.nexp), 1, (1 << info.nexp) - 2) + info.minexp - 1 - info.nmant
    return b.take(b.constant(np.ldexp(1.0, powers), _FLOAT64), exponent, 0)


def _float_of(b: Builder, x: Tensor, dtype: DType) -> Tensor:
    """ONNX has no such op in the opset that is written, so the fields are multiplied out. A NaN loses its payload."""
    info, bits = float_limits(dtype), _unsigned(b, x)
    fraction = b.cast(b.apply("BitwiseAnd", bits, (1 << info.nmant) - 1), _FLOAT64)
    exponent = b.cast(b.apply("BitwiseAnd", _shifted(b, bits, info.nmant), (1 << info.nexp) - 1), INT64)
    hidden = b.apply("Mul", b.cast(b.apply("Greater", exponent, 0, dtype=BOOL), _FLOAT64), 2.0**info.nmant)
    size = b.apply("Mul", b.apply("Add", fraction, hidden), _units(b, dtype, exponent))
    special = b.where(b.apply("Greater", fraction, 0, dtype=BOOL), *(b.constant(n, _FLOAT64) for n in (np.nan, np.inf)))
    size = b.where(b.apply("Equal", exponent, (1 << info.nexp) - 1, dtype=BOOL), special, size)
    sign = b.apply("Sub", 1, b.apply("Mul", b.cast(_shifted(b, bits, info.bits - 1), _FLOAT64), 2))
    return b.cast(b.apply("Mul", size, sign), dtype)


def _fields(b: Builder, x: Tensor) -> tuple[Tensor, Tensor]:
    """Whether a float's sign bit is set, and its other bits. Every NaN counts as the positive, quiet one."""
    info, wide = float_limits(x.dtype), b.cast(x, _FLOAT64)
    top, finite = (1 << info.nexp) - 1, b.apply("Less", b.apply("Abs", wide), math.inf, dtype=BOOL)
    size = b.where(finite, b.apply("Abs", wide), b.constant(0, _FLOAT64))
    # The logarithm gives the exponent, or the one above it.
    power = b.apply("Mul", b.apply("Log", b.apply("Max", size, float(info.tiny))), 1 / math.log(2))
    guess = b.apply("Min", b.cast(b.apply("Add", power, 1.5 - info.minexp), INT64), top - 1)
    over = b.apply("Less", b.apply("Div", size, _units(b, x.dtype, guess)), 2.0**info.nmant, dtype=BOOL)
    exponent = b.apply("Max", b.apply("Sub", guess, b.cast(over, INT64)), 1)
    digits = b.cast(b.apply("Div", size, _units(b, x.dtype, exponent)), INT64)
    bits = b.apply("Add", b.apply("Mul", b.apply("Sub", exponent, 1), 1 << info.nmant), digits)
    special = b.apply("Add", b.apply("Mul", b.cast(is_nan(b, wide), INT64), 1 << (info.nmant - 1)), top << info.nmant)
    negative = b.apply("Less", b.apply("Add", wide, b.apply("Reciprocal", wide)), 0, dtype=BOOL)
    return negative, b.where(finite, bits, special)


def order_key(b: Builder, x: Tensor) -> Tensor:
    """An int64 that is ordered as the values are. Floats are in total order, with -0 before 0 and NaN last."""
    if is_float(x.dtype):
        negative, bits = _fields(b, x)
        return b.where(negative, b.apply("Sub", -1, bits), bits)
    return b.apply("BitwiseXor", b.cast(x, INT64), -(2**63)) if x.dtype == UINT64 else b.cast(x, INT64)


def _bitcast(b: Builder, op: Op, x: Tensor) -> Tensor:
    dtype = op.results[0].dtype
    assert dtype is not None
    if dtype == x.dtype:
        return x
    if dtype.itemsize != x.dtype.itemsize or BOOL in (dtype, x.dtype):
        raise UnsupportedOpError("between types of different widths")
    if is_float(x.dtype):
        negative, bits = _fields(b, x)
        sign = b.apply("Mul", b.cast(negative, INT64), -(1 << (8 * dtype.itemsize - 1)))
        x = b.cast(b.apply("Add", bits, sign), np.dtype(f"i{dtype.itemsize}"))
    return _float_of(b, x, dtype) if is_float(dtype) else b.cast(x, dtype)


def _erf_inv_ratio(roots: Array) -> Array:
    """erfinv(x) / x is a smooth function of the root of -log(1 - x * x)."""

    def ratio(w: float) -> float:
        x = math.sqrt(-math.expm1(-w))
        y = -NormalDist().inv_cdf(math.exp(-w) / (1 + x) / 2) / math.sqrt(2)
        # A step of Newton's method restores the digits that a probability near one half lacks.
        return (y - (math.erf(y) - x) * math.exp(y * y) * math.sqrt(math.pi) / 2 if x < 0.5 else y) / x

    return np.array([ratio(root * root) for root in roots])


def _erf_inv(b: Builder, _: Op, given: Tensor) -> Tensor:
    x = b.cast(given, _FLOAT32) if given.dtype in HALF_TYPES else given
    degree, last = _ERF_INV_FITS[x.dtype]
    first, *others = np.asarray(Chebyshev.interpolate(_erf_inv_ratio, degree, [0, last]).coef, float).tolist()
    rest = b.apply("Mul", b.apply("Sub", 1, x), b.apply("Add", x, 1))
    u = b.apply("Sub", b.apply("Mul", b.apply("Sqrt", b.apply("Abs", b.apply("Log", rest))), 2 / last), 1)
    twice, newer = b.apply("Add", u, u), b.constant(0, x.dtype)
    older = newer
    for coefficient in reversed(others):  # Clenshaw's recurrence
        newer, older = b.apply("Sub", b.apply("Add", b.apply("Mul", twice, newer), coefficient), older), newer
    ratio = b.apply("Sub", b.apply("Add", b.apply("Mul", u, newer), first), older)
    ratio = b.where(b.apply("Equal", rest, 0, dtype=BOOL), b.constant(math.inf, x.dtype), ratio)
    return b.cast(b.apply("Mul", x, ratio), given.dtype)


LOWERERS: dict[str, Callable[..., Tensor]] = {
    "chlo.erf_inv": _erf_inv,
    "stablehlo.bitcast_convert": _bitcast,
    "stablehlo.count_leading_zeros": _leading_zeros,
    "stablehlo.popcnt": lambda b, _, x: b.cast(_ones(b, _unsigned(b, x)), x.dtype),
    "stablehlo.shift_left": partial(_shift, "LEFT"),
    "stablehlo.shift_right_arithmetic": _arithmetic_shift,
    "stablehlo.shift_right_logical": partial(_shift, "RIGHT"),
}
