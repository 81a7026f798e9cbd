"""Builds ONNX expressions, simplifying as it goes.

StableHLO spells out every broadcast, and JAX keeps images channels last. So broadcasts, and the transposes around
windowed ops, are pushed past elementwise ops until they cancel. Equal expressions are one object, which is what lets
`idioms` see that two operands are the same.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import helper

from intarsia.graph.ir import BFLOAT16, Array, DType, Shape, is_float
from intarsia.layout.order import inverse

INT64: DType = np.dtype(np.int64)
UINT64: DType = np.dtype(np.uint64)
BOOL: DType = np.dtype(bool)

_SHARED_CONSTANT_SIZE = 64
# ONNX or its runtime lacks these ops for some of these integers, so they work in a wider one.
_WIDE_OPS = frozenset(
    {"ArgMax", "ArgMin", "CumSum", "MatMul", "Max", "Min", "Neg", "Pad", "Where"} | {"ReduceMax", "ReduceMin"}
)
_WIDER: dict[DType, DType] = {
    **dict.fromkeys(map(np.dtype, ("int8", "uint8", "int16", "uint16")), np.dtype(np.int32)),
    **dict.fromkeys((np.dtype(np.uint32), UINT64), INT64),
}
_ON_SCALARS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Sqrt": np.sqrt,
    "Greater": np.greater,
    "Less": np.less,
    "Cast": np.asarray,
}


@dataclass(eq=False, repr=False)
class Tensor:
    op: str  # ONNX's, or "" for an input or a constant
    operands: tuple[Tensor, ...]
    attributes: dict[str, Any]
    dtype: DType
    shape: Shape
    scope: str  # the StableHLO value that it was made for
    value: Array | None = None
    name: str = ""  # set when it is exactly that value
    metadata: dict[str, str] = field(default_factory=dict)
    results: int = 0  # how many it has, if it stands for an op with several
    position: int | None = None  # which of its operand's results it is
    of_image: bool = False  # a Transpose that only undoes the move to channels first

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def compact(self) -> Tensor:
        """Before its broadcast."""
        return self.operands[0] if self.op == "Expand" else self

    @property
    def scalar(self) -> Any:
        """The number that fills it, or None."""
        value = self.compact.value
        return value.item() if value is not None and value.size == 1 else None


@dataclass(frozen=True)
class Body:
    """The attribute of a Loop or an If. The outer tensors that it reads are the op's operands too."""

    builder: Builder
    prefix: str  # of its names, which must differ from all others
    inputs: list[Tensor]
    captured: dict[Tensor, Tensor]  # the outer tensor for each
    outputs: list[Tensor]


class Builder:
    def __init__(self, scope: str = "") -> None:
        self.tensors: list[Tensor] = []  # each after its operands
        self.scope = scope
        self._known: dict[object, Tensor] = {}

    def new(self, op: str, operands: Sequence[Tensor], dtype: DType, shape: Sequence[int], **attributes: Any) -> Tensor:
        """Never shared with an equal one."""
        self.tensors.append(Tensor(op, tuple(operands), attributes, dtype, tuple(shape), self.scope))
        return self.tensors[-1]

    def node(
        self, op: str, operands: Sequence[Tensor], dtype: DType, shape: Sequence[int], **attributes: Any
    ) -> Tensor:
        if op.endswith(("Max", "Min")) and operands[0].dtype == UINT64:
            # With the top bit flipped, signed integers keep the order of the unsigned ones.
            def flipped(x: Tensor) -> Tensor:
                return self.apply("BitwiseXor", self.cast(x, INT64), -(2**63))

            signed = [flipped(each) if each.dtype == UINT64 else each for each in operands]
            result = self.node(op, signed, INT64, shape, **attributes)
            return self.cast(flipped(result), dtype) if dtype == UINT64 else result
        if op in _WIDE_OPS and any(each.dtype in _WIDER for each in operands):
            wide = [self.cast(each, _WIDER.get(each.dtype, each.dtype)) for each in operands]
            return self.cast(self.node(op, wide, _WIDER.get(dtype, dtype), shape, **attributes), dtype)
        key = (op, *operands, repr(attributes))
        if key not in self._known:
            self._known[key] = self.new(op, operands, dtype, shape, **attributes)
        return self._known[key]

    def results(self, node: Tensor, types: Sequence[tuple[DType, Sequence[int]]]) -> list[Tensor]:
        """Of an op that has several. Each is reshaped, since ONNX infers no shape for what leaves a loop."""
        node.results = len(types)
        parts = [self.new("Identity", [node], dtype, shape) for dtype, shape in types]
        for position, part in enumerate(parts):
            part.position = position
        shaped = [self.new("Reshape", [x, self.constant(x.shape)], x.dtype, x.shape, allowzero=1) for x in parts]
        return [self.new("Identity", [x], x.dtype, x.shape) for x in shaped]

    def constant(self, value: Any, dtype: DType = INT64) -> Tensor:
        array = np.asarray(value, dtype)
        key = (dtype, array.shape, array.tobytes()) if array.size <= _SHARED_CONSTANT_SIZE else object()
        if key not in self._known:
            self._known[key] = self.new("", (), dtype, array.shape)
            self._known[key].value = array
        return self._known[key]

    def iota(self, shape: Sequence[int], axis: int, dtype: DType = INT64) -> Tensor:
        limits = [self.constant(each) for each in (0, shape[axis], 1)]
        line = self.cast(self.node("Range", limits, INT64, [shape[axis]]), dtype)
        return self.expand(self.reshape(line, [shape[axis], *[1] * (len(shape) - axis - 1)]), shape)

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if x.shape == tuple(shape):
            return x
        if x.op == "Reshape":
            return self.reshape(x.operands[0], shape)
        if x.value is not None:
            return self.constant(x.value.reshape(shape), x.dtype)
        if x.scalar is not None:
            return self.expand(self.constant(x.scalar, x.dtype), shape)
        zeros = {"allowzero": 1} if 0 in shape else {}
        return self.node("Reshape", [x, self.constant(shape)], x.dtype, shape, **zeros)

    def transpose(self, x: Tensor, order: Sequence[int], of_image: bool = False) -> Tensor:
        shape = [x.shape[axis] for axis in order]
        if x.op == "Transpose":
            return self.transpose(x.operands[0], [x.attributes["perm"][axis] for axis in order], of_image)
        if x.op == "Expand":
            return self.expand(self.transpose(self.with_rank(x.compact, x.rank), order), shape)
        long_axes = [axis for axis in order if x.shape[axis] != 1]
        if long_axes == sorted(long_axes):
            return self.reshape(x, shape)
        result = self.node("Transpose", [x], x.dtype, shape, perm=list(order))
        result.of_image |= of_image
        return result

    def with_rank(self, x: Tensor, rank: int) -> Tensor:
        return self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def expand(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """As NumPy broadcasts."""
        x = x.compact
        if x.shape == tuple(shape):
            return x
        if x.op == "Reshape" and x.shape == (1,) * (x.rank - x.operands[0].rank) + x.operands[0].shape:
            x = x.operands[0]
        if x.scalar is not None:
            x = self.reshape(x, ())
        return self.node("Expand", [x, self.constant(shape)], x.dtype, shape)

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        return x if x.dtype == dtype else self.apply("Cast", x, dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype))

    def apply(self, op: str, *given: Tensor | float, dtype: DType | None = None, **attributes: Any) -> Tensor:
        """An elementwise op. A number takes the type of the last tensor, and so by default does the result."""
        own = [each.dtype for each in given if isinstance(each, Tensor)][-1]
        operands = [each if isinstance(each, Tensor) else self.constant(each, own) for each in given]
        dtype = own if dtype is None else dtype
        shape = np.broadcast_shapes(*(each.shape for each in operands))
        operands = [each.compact for each in operands]
        if op in _ON_SCALARS and all(each.scalar is not None for each in operands):
            with np.errstate(all="ignore"):
                value = np.asarray(_ON_SCALARS[op](*(each.value for each in operands))).astype(dtype)
            return self.expand(self.constant(value, dtype), shape)
        if image := next((each for each in operands if each.of_image and each.shape == shape), None):
            order = image.attributes["perm"]
            if all(each.attributes.get("perm") == order or each.shape != shape for each in operands):
                moved = [self._channels_first(each, order) for each in operands]
                return self.transpose(self.apply(op, *moved, dtype=dtype, **attributes), order, of_image=True)
        compact = np.broadcast_shapes(*(each.shape for each in operands))
        return self.expand(self.node(op, operands, dtype, compact, **attributes), shape)

    def _channels_first(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return x if not x.rank else self.transpose(self.with_rank(x, len(order)), inverse(tuple(order)))

    def reduce(self, op: str, x: Tensor, axes: Sequence[int]) -> Tensor:
        """The reduced axes stay, with size 1."""
        if not axes:
            return x
        if x.of_image:
            order = x.attributes["perm"]
            return self.transpose(self.reduce(op, x.operands[0], [order[axis] for axis in axes]), order, of_image=True)
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return self.node(op, [x, self.constant(sorted(axes))], x.dtype, shape)

    def clip(self, x: Tensor, low: float, high: float) -> Tensor:
        bounds = [self.constant(each, x.dtype) for each in (low, high)]
        return self.node("Clip", [x, *bounds], x.dtype, x.shape)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        first = parts[0]
        if len(parts) == 1:
            return first
        if first.of_image and all(each.attributes.get("perm") == first.attributes["perm"] for each in parts):
            order = first.attributes["perm"]
            return self.transpose(self.concat([each.operands[0] for each in parts], order[axis]), order, of_image=True)
        shape = [sum(each.shape[axis] for each in parts) if at == axis else n for at, n in enumerate(first.shape)]
        return self.node("Concat", parts, first.dtype, shape, axis=axis)

    def slice(self, x: Tensor, ranges: Sequence[range]) -> Tensor:
        cut = {axis: each for axis, each in enumerate(ranges) if each != range(x.shape[axis])}
        if not cut:
            return x
        stops = [each.stop if each.stop >= 0 else -x.shape[axis] - 1 for axis, each in cut.items()]
        lists = ([each.start for each in cut.values()], stops, list(cut), [each.step for each in cut.values()])
        return self.node("Slice", [x, *map(self.constant, lists)], x.dtype, list(map(len, ranges)))

    def take(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        shape = x.shape[:axis] + indices.shape + x.shape[axis + 1 :]
        return self.node("Gather", [x, indices], x.dtype, shape, axis=axis)

    def where(self, condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
        if condition.scalar is not None:
            return self.expand(
                yes if condition.scalar else no, np.broadcast_shapes(condition.shape, yes.shape, no.shape)
            )
        if yes.dtype == BOOL:  # which ONNX Runtime's Where lacks
            otherwise = self.apply("And", self.apply("Not", condition), no)
            return self.apply("Or", self.apply("And", condition, yes), otherwise)
        return self.apply("Where", condition, yes, no)


def epsilon_of(dtype: DType) -> float:
    return 2**-7 if dtype == BFLOAT16 else float(np.finfo(dtype).eps)


def extreme(dtype: DType, sign: int) -> float:
    """The greatest value of a type, or with a negative sign the least."""
    if is_float(dtype):
        return sign * math.inf
    return sign > 0 if dtype == BOOL else np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min
