"""Lowers reductions, over whole axes and over windows."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from intarsia.frontend.stablehlo.elementwise import arithmetic, enum_value
from intarsia.frontend.stablehlo.movement import pad
from intarsia.frontend.stablehlo.products import window_padding
from intarsia.frontend.stablehlo.program import Op, UnsupportedOpError
from intarsia.frontend.stablehlo.tensors import BOOL, INT64, Builder, Tensor, extreme
from intarsia.graph.ir import is_float
from intarsia.layout.order import inverse

_REDUCTIONS = {"add": "ReduceSum", "multiply": "ReduceProd", "maximum": "ReduceMax", "minimum": "ReduceMin"}
_ON_BOOLEANS = {"or": "maximum", "add": "maximum", "and": "minimum", "multiply": "minimum"}
_ARG_REDUCER = ["compare", "compare", "or", "compare", "compare", "and", "or", "select", "select", "return"]
_ARG_DIRECTIONS = {"GT NE EQ LT": "Max", "LT NE EQ LT": "Min"}


def _reducer(op: Op) -> str:
    """The one op that its body applies."""
    body = op.blocks[0]
    first, dtype = body.ops[0], op.operands[0].dtype
    plain = len(body.ops) == 2 and {*first.operands} == {*body.arguments} and body.ops[1].operands == first.results
    name = first.name.removeprefix("stablehlo.")
    name = _ON_BOOLEANS.get(name, name) if dtype == BOOL else name
    if not plain or name not in _REDUCTIONS or op.results[0].dtype != dtype:
        raise UnsupportedOpError("whose body is not one sum, product, maximum or minimum in its operand's type")
    return name


def _is_neutral(name: str, start: Tensor) -> bool:
    neutral = {"add": 0, "multiply": 1, "maximum": extreme(start.dtype, -1), "minimum": extreme(start.dtype, 1)}
    return bool(start.scalar == neutral[name])


def _integer_sum(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    wide = b.cast(x, INT64)
    if x.dtype.itemsize < 8:
        return b.reduce("ReduceSum", wide, axes)
    low = b.apply("BitwiseAnd", wide, 2**32 - 1)
    high = b.reduce("ReduceSum", b.apply("Div", b.apply("Sub", wide, low), 2**32), axes)
    return b.apply("Add", b.apply("Mul", high, 2**32), b.reduce("ReduceSum", low, axes))


def _integer_product(b: Builder, x: Tensor, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        while (size := x.shape[axis]) != 1:
            ones = [(size % 2 if size else 2) * (at == axis) for at in range(x.rank)]
            x = pad(b, x, b.constant(1, x.dtype), [0] * x.rank, ones)
            halves = ([range(n)[k::2] if at == axis else range(n) for at, n in enumerate(x.shape)] for k in (0, 1))
            x = b.apply("Mul", *(b.slice(x, half) for half in halves))
    return x


# ONNX Runtime reduces integers in float64, which rounds and saturates where XLA wraps around.
_OF_INTEGERS = {"add": _integer_sum, "multiply": _integer_product}


def _reduce(b: Builder, op: Op, *operands: Tensor) -> Tensor | list[Tensor]:
    if len(operands) == 4:
        return _arg_reduce(b, op, *operands)
    name, (x, start) = _reducer(op), operands
    numbers = b.cast(x, np.dtype(np.int32)) if x.dtype == BOOL else x
    if x.dtype.kind in "iu" and name in _OF_INTEGERS:
        result = _OF_INTEGERS[name](b, x, op.attributes["dimensions"])
    else:
        result = b.reduce(_REDUCTIONS[name], numbers, op.attributes["dimensions"])
    result = b.reshape(b.cast(result, x.dtype), op.results[0].shape)
    return result if _is_neutral(name, start) else arithmetic(b, name, result, start)


def _arg_reduce(b: Builder, op: Op, x: Tensor, positions: Tensor, start: Tensor, _: Tensor) -> list[Tensor]:
    """JAX's argmax and argmin."""
    ops, axes, shape = op.blocks[0].ops, op.attributes["dimensions"], op.results[0].shape
    directions = (each.attributes.get("comparison_direction") for each in ops)
    kind = _ARG_DIRECTIONS.get(" ".join(map(enum_value, filter(None, directions))))
    spelled = [each.name.removeprefix("stablehlo.") for each in ops] == _ARG_REDUCER and len(axes) == 1
    if not (kind and spelled and _is_neutral(f"{kind.lower()}imum", start)) or positions is not b.iota(
        x.shape, axes[0], positions.dtype
    ):
        raise UnsupportedOpError("of several operands, other than argmax and argmin")
    numbers = b.cast(x, np.dtype(np.int32)) if x.dtype == BOOL else x
    best = b.reshape(b.cast(b.reduce(f"Reduce{kind}", numbers, axes), x.dtype), shape)
    return [best, b.cast(b.node(f"Arg{kind}", [numbers], INT64, shape, axis=axes[0], keepdims=0), positions.dtype)]


def _reduce_window(b: Builder, op: Op, *operands: Tensor) -> Tensor:
    name, (x, start), shape = _reducer(op), operands, op.results[0].shape
    window, (low, high) = op.attributes["window_dimensions"], window_padding(op, x.rank)
    strides, dilations, spread = (
        op.attributes.get(key) or [1] * x.rank for key in ("window_strides", "window_dilations", "base_dilations")
    )
    if name == "multiply" or not _is_neutral(name, start):
        raise UnsupportedOpError("that is a product, or does not start from its neutral value")
    settings = list(zip(window, strides, dilations, spread, low, high, strict=True))
    moving = [axis for axis, each in enumerate(settings) if each != (1, 1, 1, 1, 0, 0)]
    if not moving:
        return x
    size = x.shape[moving[0]]
    running = [(size, 1, 1, 1, size - 1, 0), (size, 1, 1, 1, 0, size - 1)]
    if name == "add" and len(moving) == 1 and settings[moving[0]] in running:
        return b.node("CumSum", [x, b.constant(moving[0])], x.dtype, shape, reverse=running.index(settings[moving[0]]))
    if len(moving) > 3 or not is_float(x.dtype):
        raise UnsupportedOpError("of integers, or over more than three axes")
    if max(spread) > 1 or not all(0 <= edge < size for edge, size in zip(low + high, window * 2, strict=True)):
        x, low, high = pad(b, x, start, low, high, [step - 1 for step in spread]), [0] * x.rank, [0] * x.rank
    still = [axis for axis in range(x.rank) if axis not in moving]
    leading = [x.shape[axis] for axis in still] if len(still) == 2 else [1, math.prod(x.shape[a] for a in still)]

    def spatial(values: list[int] | tuple[int, ...]) -> list[int]:
        return [values[axis] for axis in moving]

    def pool(kind: str, image: Tensor, **more: int) -> Tensor:
        geometry = {"kernel_shape": spatial(window), "strides": spatial(strides), "pads": spatial(low) + spatial(high)}
        geometry |= {"dilations": spatial(dilations)} if max(dilations) > 1 else {}
        return b.node(kind, [image], x.dtype, leading + spatial(shape), **geometry, **more)

    image = b.reshape(b.transpose(x, still + moving), leading + spatial(x.shape))
    if name == "add":
        pooled = b.apply("Mul", pool("AveragePool", image, count_include_pad=1), math.prod(window))
    else:
        pooled = pool("MaxPool", image) if name == "maximum" else b.apply("Neg", pool("MaxPool", b.apply("Neg", image)))
    result = b.reshape(pooled, [shape[axis] for axis in still + moving])
    return b.transpose(result, inverse((*still, *moving)), of_image=True)


LOWERERS: dict[str, Callable[..., Tensor | list[Tensor]]] = {
    "stablehlo.reduce": _reduce,
    "stablehlo.reduce_window": _reduce_window,
}
