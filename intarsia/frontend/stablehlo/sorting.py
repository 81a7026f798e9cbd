"""Lowers `sort` and `top_k` to TopK on integer keys, which is stable and has no doubts about NaN."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from intarsia.frontend.stablehlo import bits, elementwise, movement
from intarsia.frontend.stablehlo.program import Block, Op, UnsupportedOpError
from intarsia.frontend.stablehlo.tensors import BOOL, INT64, Builder, Tensor
from intarsia.graph.ir import is_float

_IN_COMPARATORS = {
    **elementwise.LOWERERS,
    **bits.LOWERERS,
    "stablehlo.constant": movement.LOWERERS["stablehlo.constant"],
}
_REFUSAL = "whose comparator is not one comparison of a key of each element"


def _ranking(b: Builder, key: Tensor, axis: int, count: int, largest: bool) -> Tensor:
    shape = [count if at == axis else size for at, size in enumerate(key.shape)]
    if 0 in shape:
        return b.expand(b.constant(0), shape)
    top = b.new("TopK", [key, b.constant([count])], INT64, shape, axis=axis, largest=int(largest))
    return b.results(top, [(INT64, shape)] * 2)[1]


def _taken(b: Builder, x: Tensor, places: Tensor, axis: int) -> Tensor:
    return b.node("GatherElements", [x, places], x.dtype, places.shape, axis=axis)


def _compared(b: Builder, comparator: Block, first: Sequence[Tensor], second: Sequence[Tensor]) -> list[Tensor]:
    """The two sides of the comparator's last comparison, for whole tensors."""
    known = dict(zip(comparator.arguments, (x for pair in zip(first, second, strict=True) for x in pair), strict=True))
    for op in comparator.ops[:-1]:
        if op.name not in _IN_COMPARATORS or not known.keys() >= set(op.operands):
            raise UnsupportedOpError(_REFUSAL)
        known[op.results[0]] = _IN_COMPARATORS[op.name](b, op, *(known[value] for value in op.operands))
    return [known[value] for value in comparator.ops[-2].operands]


def _sort(b: Builder, op: Op, *operands: Tensor) -> list[Tensor]:
    (comparator,), shape = op.blocks, operands[0].shape
    last = comparator.ops[-2:][0]
    direction = elementwise.enum_value(last.attributes.get("comparison_direction", ""))
    if direction not in ("LT", "GT") or comparator.ops[-1].operands != last.results:
        raise UnsupportedOpError(_REFUSAL)
    # Equal expressions are one object, so this shows that each side is the same function of its own element alone.
    some, others = ([b.new("", (), x.dtype, shape) for x in operands] for _ in range(2))
    sides, swapped = _compared(b, comparator, operands, some), _compared(b, comparator, others, operands)
    if sides[0] is not swapped[1] and sides[1] is not swapped[0]:
        raise UnsupportedOpError(_REFUSAL)
    ours_first = sides[0] is swapped[1]
    key = b.expand(sides[0 if ours_first else 1], shape)
    if is_float(key.dtype) and not elementwise.is_total(last):
        key = b.where(b.apply("Equal", key, 0, dtype=BOOL), b.constant(0, key.dtype), key)
    axis = op.attributes.get("dimension", -1) % len(shape)
    places = _ranking(b, bits.order_key(b, key), axis, shape[axis], largest=(direction == "GT") == ours_first)
    return [_taken(b, x, places, axis) for x in operands]


def _top_k(b: Builder, op: Op, x: Tensor) -> list[Tensor]:
    places, dtype = _ranking(b, bits.order_key(b, x), x.rank - 1, op.attributes["k"], True), op.results[1].dtype
    return [_taken(b, x, places, x.rank - 1), b.cast(places, dtype or INT64)]


LOWERERS: dict[str, Callable[..., list[Tensor]]] = {"stablehlo.sort": _sort, "chlo.top_k": _top_k}
