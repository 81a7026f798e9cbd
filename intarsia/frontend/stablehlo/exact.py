"""Spells out the ops whose nearest ONNX op gives another answer than XLA on some values.

Until the whole module is lowered, each is one tensor, so that idioms such as softmax and GELU can still be recognised.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from intarsia.frontend.stablehlo.tensors import BOOL, INT64, Builder, Tensor
from intarsia.graph.ir import HALF_TYPES, Array, is_float

_FLOAT32 = np.dtype(np.float32)
_LAST_ERFC = 26.5  # beyond it, erfc is below the least normal float64


def spell_out(b: Builder) -> None:
    """Each such tensor becomes the last op of its spelling, so it keeps its name and its readers."""
    ordered: list[Tensor] = []
    for tensor in b.tensors:
        if tensor.op in _SPELLINGS and is_float(tensor.operands[0].dtype):
            own = Builder(tensor.scope)
            last = _SPELLINGS[tensor.op](own, tensor, tensor.operands[0])
            tensor.op, tensor.operands, tensor.attributes = last.op, last.operands, last.attributes
            ordered += own.tensors
            for part in own.tensors:
                part.metadata = dict(tensor.metadata)
        ordered.append(tensor)
    b.tensors = ordered


def is_nan(b: Builder, x: Tensor) -> Tensor:
    return b.apply("IsNaN", x, dtype=BOOL)


def _logistic(b: Builder, _: Tensor, x: Tensor) -> Tensor:
    """ONNX Runtime's Sigmoid has no correct digits below 1e-7."""
    return b.apply("Div", 1, b.apply("Add", 1, b.apply("Exp", b.apply("Neg", x))))


def _erfc_exponent(u: Array) -> Array:
    """With t = (u + 1) / 2 = 2 / (2 + x), erfc(x) is t * exp(f(u) - x * x) for this f, which is smooth."""
    return np.array([math.log(math.erfc(x) * (2 + x) / 2) + x * x for x in 4 / (u + 1) - 2])


def _erfc(b: Builder, tensor: Tensor, x: Tensor) -> Tensor:
    """1 - Erf would lose the tail."""
    x = b.cast(x, _FLOAT32) if x.dtype in HALF_TYPES else x
    degree, domain = 10 if x.dtype == _FLOAT32 else 24, [4 / (2 + _LAST_ERFC) - 1, 1]
    fit = Chebyshev.interpolate(_erfc_exponent, degree, domain).convert(kind=Polynomial)
    t = b.apply("Div", 2, b.apply("Add", b.apply("Abs", x), 2))
    u, total = b.apply("Sub", b.apply("Add", t, t), 1), b.constant(fit.coef[-1], x.dtype)
    for coefficient in fit.coef[-2::-1]:
        total = b.apply("Add", b.apply("Mul", total, u), coefficient)
    tail = b.apply("Mul", t, b.apply("Exp", b.apply("Sub", total, b.apply("Mul", x, x))))
    return b.cast(b.where(b.apply("Less", x, 0, dtype=BOOL), b.apply("Sub", 2, tail), tail), tensor.dtype)


def _again(b: Builder, tensor: Tensor, x: Tensor) -> Tensor:
    """The same op on another first operand."""
    dtype = x.dtype if is_float(tensor.dtype) else tensor.dtype
    return b.node(tensor.op, [x, *tensor.operands[1:]], dtype, tensor.shape, **tensor.attributes)


def _extreme(b: Builder, tensor: Tensor, x: Tensor) -> Tensor:
    """ONNX Runtime may pass over a NaN. In XLA it is the greatest value, and the least."""
    mark = -1 if tensor.op == "ReduceMin" else 1
    others = b.constant(0, _FLOAT32)
    if tensor.op == "MaxPool":  # which also turns minus infinity into the least finite number
        others = b.where(b.apply("Equal", x, -math.inf, dtype=BOOL), b.constant(-1, _FLOAT32), others)
    marks, result = _again(b, tensor, b.where(is_nan(b, x), b.constant(mark, _FLOAT32), others)), _again(b, tensor, x)
    if tensor.op == "MaxPool":
        result = b.where(b.apply("Equal", marks, -1, dtype=BOOL), b.constant(-math.inf, x.dtype), result)
    return b.where(b.apply("Equal", marks, mark, dtype=BOOL), b.constant(math.nan, x.dtype), result)


def _position(b: Builder, tensor: Tensor, x: Tensor) -> Tensor:
    """That of the first NaN, if there is one."""
    marks = b.cast(is_nan(b, x), _FLOAT32)
    most = b.reshape(b.reduce("ReduceMax", marks, [tensor.attributes["axis"]]), tensor.shape)
    first = b.node("ArgMax", [marks], INT64, tensor.shape, **tensor.attributes)
    return b.where(b.apply("Greater", most, 0, dtype=BOOL), first, _again(b, tensor, x))


_SPELLINGS: dict[str, Callable[[Builder, Tensor, Tensor], Tensor]] = {
    "Erfc": _erfc,
    "Sigmoid": _logistic,
    **dict.fromkeys(("MaxPool", "ReduceMax", "ReduceMin"), _extreme),
    **dict.fromkeys(("ArgMax", "ArgMin"), _position),
}
