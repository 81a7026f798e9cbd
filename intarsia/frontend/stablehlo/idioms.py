"""Puts back together what JAX spells as many small ops, so that kernels, runtimes and the sharding search see it whole.

A pattern is a tuple of an op and its operands, a name that binds a tensor, or a number that must fill one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from intarsia.frontend.stablehlo.tensors import Builder, Tensor, epsilon_of
from intarsia.graph.ir import is_float

Pattern = tuple[Any, ...] | str | float
Bound = dict[str, Tensor]

_COMMUTATIVE = ("Add", "Mul", "Max")


def _matches(pattern: Pattern, tensor: Tensor, bound: Bound) -> Iterator[Bound]:
    if isinstance(pattern, str):
        if bound.get(pattern, tensor) is tensor:
            yield {**bound, pattern: tensor}
    elif not isinstance(pattern, tuple):
        rounding = max(epsilon_of(tensor.dtype), 1e-7) if is_float(tensor.dtype) else 0
        if not tensor.rank and tensor.scalar is not None and math.isclose(tensor.scalar, pattern, rel_tol=rounding):
            yield bound
    elif tensor.op == pattern[0] and len(tensor.operands) == len(pattern) - 1:
        for operands in (tensor.operands, tensor.operands[::-1])[: 1 + (tensor.op in _COMMUTATIVE)]:
            found = [bound]
            for part, operand in zip(pattern[1:], operands, strict=True):
                found = [more for each in found for more in _matches(part, operand, each)]
            yield from found


def _numbers(tensor: Tensor) -> list[int]:
    assert tensor.value is not None
    return list(tensor.value.tolist())


def _mean(b: Builder, x: Tensor, axes: Tensor, count: Tensor) -> Tensor | None:
    suits = count.scalar == math.prod(x.shape[axis] for axis in _numbers(axes))
    return b.reduce("ReduceMean", x, _numbers(axes)) if suits else None


def _reshaped_mean(b: Builder, shape: Tensor, **bound: Tensor) -> Tensor | None:
    mean = _mean(b, **bound)
    return mean and b.reshape(mean, _numbers(shape))


def _pooled_mean(b: Builder, pooled: Tensor, count: Tensor) -> Tensor | None:
    return pooled if pooled.op == "AveragePool" and count.scalar else None


def _along_one_axis(op: str) -> Callable[..., Tensor | None]:
    def build(b: Builder, x: Tensor, axes: Tensor) -> Tensor | None:
        return b.node(op, [x], x.dtype, x.shape, axis=_numbers(axes)[0]) if axes.shape == (1,) else None

    return build


def _layer_norm(b: Builder, x: Tensor, axes: Tensor, epsilon: Tensor) -> Tensor | None:
    if _numbers(axes) != [x.rank - 1] or epsilon.scalar is None or x.dtype == np.float64:
        return None
    ones = b.constant(np.ones(x.shape[-1]), x.dtype)
    return b.node("LayerNormalization", [x, ones], x.dtype, x.shape, axis=-1, epsilon=float(epsilon.scalar))


def _scaled(b: Builder, normal: Tensor, scale: Tensor) -> Tensor | None:
    if normal.op != "LayerNormalization" or len(normal.operands) > 2 or scale.shape != normal.shape[-1:]:
        return None
    x, ones = normal.operands
    plain = ones.value is not None and (ones.value == 1).all()
    return b.node(normal.op, [x, scale], x.dtype, x.shape, **normal.attributes) if plain else None


def _shifted(b: Builder, normal: Tensor, bias: Tensor) -> Tensor | None:
    if normal.op != "LayerNormalization" or len(normal.operands) > 2 or bias.shape != normal.shape[-1:]:
        return None
    return b.node(normal.op, [*normal.operands, bias], normal.dtype, normal.shape, **normal.attributes)


_SHIFTED = ("Sub", "x", ("ReduceMax", "x", "axes"))
_TOTAL = ("ReduceSum", ("Exp", _SHIFTED), "axes")
_CENTRED = ("Sub", "x", ("ReduceMean", "x", "axes"))
_DEVIATION = ("Sqrt", ("Add", ("ReduceMean", ("Mul", _CENTRED, _CENTRED), "axes"), "epsilon"))
_CUBIC = ("Add", "x", ("Mul", 0.044715, ("Mul", ("Mul", "x", "x"), "x")))
_ERFC = ("Erfc", ("Mul", ("Neg", "x"), math.sqrt(0.5)))

_IDIOMS: list[tuple[Pattern, Callable[..., Tensor | None]]] = [
    (("Max", "x", 0), lambda b, x: b.apply("Relu", x)),
    (
        ("Mul", "x", ("Mul", 0.5, ("Add", 1, ("Tanh", ("Mul", math.sqrt(2 / math.pi), _CUBIC))))),
        lambda b, x: b.apply("Gelu", x, approximate="tanh"),
    ),
    (("Mul", ("Mul", 0.5, "x"), _ERFC), lambda b, x: b.apply("Gelu", x)),
    (("Div", ("ReduceSum", "x", "axes"), "count"), _mean),
    (("Div", ("Reshape", ("ReduceSum", "x", "axes"), "shape"), "count"), _reshaped_mean),
    (("Div", ("Mul", "pooled", "count"), "count"), _pooled_mean),
    (("Div", ("Exp", _SHIFTED), _TOTAL), _along_one_axis("Softmax")),
    (("Sub", _SHIFTED, ("Log", _TOTAL)), _along_one_axis("LogSoftmax")),
    (("Div", _CENTRED, _DEVIATION), _layer_norm),
    (("Mul", _CENTRED, ("Reciprocal", _DEVIATION)), _layer_norm),
    (("Mul", "normal", "scale"), _scaled),
    (("Add", "normal", "bias"), _shifted),
]


def simplify(b: Builder, tensor: Tensor) -> Tensor:
    """The idiom that ends in this tensor, or the tensor itself."""
    if tensor.of_image:
        return b.transpose(simplify(b, tensor.operands[0]), tensor.attributes["perm"], of_image=True)
    if is_float(tensor.dtype):
        for pattern, build in _IDIOMS:
            for bound in _matches(pattern, tensor.compact, {}):
                if whole := build(b, **bound):
                    return b.expand(whole, tensor.shape)
    return tensor
