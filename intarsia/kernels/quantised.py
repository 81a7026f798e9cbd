"""Quantised values as expressions. A backend may recognise them and multiply the integers, or just print them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from intarsia.graph.ir import DType
from intarsia.kernels.expr import FLOAT32, INT8, INT32, UINT8, Const, Expr, Load, Operation, apply, literal
from intarsia.kernels.terms import find

_BITS_OF_ZERO = int(np.float32(1.5 * 2**23).view(np.int32))
_BYTES = {INT8: "signed_byte", UINT8: "unsigned_byte"}


def as_int32(value: Expr) -> Expr:
    """A value that `quantise` has just made needs no trip through its narrow type."""
    match value:
        case Const():
            return literal(value.value, INT32)
        case Operation(name="fitted", operands=(wide,)):
            return wide
    return value.to(INT32)


def centred(level: Expr, zero: Expr) -> Expr:
    return Operation(INT32, "centre", (as_int32(level), as_int32(zero)))


def dequantise(level: Expr, zero: Expr, scale: Expr) -> Expr:
    return apply("mul", centred(level, zero).to(FLOAT32), scale)


def quantise(value: Expr, zero: Expr, scale: Expr, dtype: DType) -> Expr:
    """Ties go to even, and NaN becomes the least level, as in ONNX Runtime."""
    limits, zero = np.iinfo(dtype), as_int32(zero)
    # A result that was just computed has rounding errors of its own, so a reciprocal's last bit cannot matter.
    if isinstance(scale, Const) and 2**-100 < scale.value < 2**100 and _follows_a_product(value):
        steps = value * (1 / scale.value)
    else:
        steps = value / scale
    # A compiler cannot see through a rounded product. With a limit that it could see, it would branch on it.
    least = apply("mul", zero.to(FLOAT32), -1) + limits.min
    # Adding 1.5 * 2^23 leaves the rounded integer in the low bits, and the bits of any larger float are larger.
    bits = Operation(INT32, "float_bits", (apply("larger", steps, least) + 1.5 * 2**23,))
    level = apply("smaller", bits + (zero - _BITS_OF_ZERO), limits.max)
    return Operation(dtype, "fitted", (apply(_BYTES[dtype], level) if dtype in _BYTES else level,))


def _follows_a_product(value: Expr) -> bool:
    """Products, windows and other sums leave their totals in scratch memory."""
    return any(item.buffer.role == "scratch" for item in find(Load, value))


def narrowable(value: Expr) -> Expr:
    """Marks an activation that the model allows a product to round to eight bits."""
    return apply("narrowable", value)


@dataclass(frozen=True)
class QuantisedValue:
    """`(level - zero) * scale`. A level is an int32 that fits in `bits`."""

    level: Expr
    zero: Expr
    scale: Expr | None  # None for an integer
    bits: int
    signed: bool

    @staticmethod
    def of(value: Expr) -> QuantisedValue | None:
        scale = None
        match value:
            case Operation(name="mul", operands=(Operation(name="cast", operands=(inner,)), factor)):
                value, scale = inner, factor
        if not (isinstance(value, Operation) and value.name == "centre"):
            return None
        level, zero = value.operands
        match level:
            case Operation(name="cast", operands=(stored,)) if stored.dtype in (INT8, UINT8):
                return QuantisedValue(level, zero, scale, 8, stored.dtype == INT8)
            case Operation(name="and", operands=(_, Const(value=3 | 15 as mask))):
                return QuantisedValue(level, zero, scale, mask.bit_length(), False)
            case Operation(name="signed_byte" | "unsigned_byte" as name):
                return QuantisedValue(level, zero, scale, 8, name == "signed_byte")
        return None

    @property
    def stored(self) -> Expr:
        """The level in its own type, where it was read from memory."""
        match self.level:
            case Operation(name="cast", operands=(narrow,)):
                return narrow
        return self.level

    @property
    def parameters(self) -> frozenset[object]:
        """The axes on which its scale and zero point depend."""
        return self.zero.free | (self.scale.free if self.scale else frozenset())

    def with_sign(self, signed: bool) -> QuantisedValue:
        """The same value, with levels that fit in a byte of that signedness."""
        if signed == self.signed or self.bits < 8:
            return self
        shift = -128 if signed else 128
        zero = literal(self.zero.value + shift, INT32) if isinstance(self.zero, Const) else self.zero + shift
        return QuantisedValue(self.level + shift, zero, self.scale, 8, signed)
