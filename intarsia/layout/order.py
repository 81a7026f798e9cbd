"""A memory order lists a tensor's axes from the slowest-varying to the fastest. Tensors are always dense."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from intarsia.graph.sizes import Extent

E = TypeVar("E", bound=Extent)

Order = tuple[int, ...]

Layouts = Mapping[str, Order]
"""The orders of a region's inputs and outputs, by tensor name. A tensor that is not listed is row-major."""


def row_major(rank: int) -> Order:
    return tuple(range(rank))


def channels_last(rank: int) -> Order:
    return (0, *range(2, rank), 1)


def inverse(order: Order) -> Order:
    """The permutation that takes an array with its axes in this order back to its own."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def laid_out(array: Any, order: Order | None) -> Any:
    """The same values and shape, lying in this order. It is copied only if it lies otherwise."""
    if not order or array.transpose(order).flags.c_contiguous:
        return array
    return array.transpose(order).copy(order="C").transpose(inverse(order))


def order_of(layouts: Layouts, name: str, rank: int) -> Order:
    return layouts.get(name, row_major(rank))


def strides(shape: Sequence[E], order: Order) -> tuple[E | int, ...]:
    """The distance between neighbours along each axis, in elements."""
    result: list[Any] = [0] * len(shape)
    step: Any = 1
    for axis in reversed(order):
        result[axis] = step
        step *= shape[axis]
    return tuple(result)


def moves_data(shape: Sequence[int], order: Order) -> bool:
    """Whether the order differs from row-major in memory. Axes of size 1 can stand anywhere."""
    long_axes = [axis for axis in order if shape[axis] > 1]
    return 0 not in shape and long_axes != sorted(long_axes)


def order_name(order: Order) -> str:
    if order == row_major(len(order)):
        return "row_major"
    return "channels_last" if order == channels_last(len(order)) else "permuted"
