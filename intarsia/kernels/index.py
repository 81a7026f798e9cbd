"""Integer index arithmetic. Every index knows its bounds, which lets the divisions of a Reshape cancel.

An `Index` is a sum of atoms times constants. The operand of a `Quotient` or `Remainder` is never negative, so C's
truncating operators give the right result.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from intarsia.kernels.terms import Term, walk


class Atom(Term):
    @property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value."""
        raise NotImplementedError

    @property
    def index(self) -> Index:
        low, high = self.bounds
        return constant(low) if low == high else Index(((self, 1),), 0)


@dataclass(frozen=True, eq=False)
class Axis(Atom):
    """A loop variable that runs from 0 to `extent` - 1. Make one with `new_axis`."""

    extent: int
    identity: object

    @property
    def bounds(self) -> tuple[int, int]:
        return 0, max(self.extent - 1, 0)

    @cached_property
    def free(self) -> frozenset[Term]:
        return frozenset({self})


def new_axis(extent: int) -> Axis:
    return Axis(extent, object())


def new_axes(shape: Iterable[int]) -> tuple[Axis, ...]:
    return tuple(new_axis(extent) for extent in shape)


def indices_of(axes: Iterable[Axis]) -> tuple[Index, ...]:
    return tuple(axis.index for axis in axes)


@dataclass(frozen=True, eq=False)
class _Derived(Atom):
    operand: Index

    @property
    def children(self) -> tuple[Term, ...]:
        return (self.operand,)


@dataclass(frozen=True, eq=False)
class Quotient(_Derived):
    divisor: int

    @property
    def bounds(self) -> tuple[int, int]:
        low, high = self.operand.bounds
        return low // self.divisor, high // self.divisor

    def rebuild(self, children: tuple[Any, ...]) -> Term:
        return _as_index(children[0]) // self.divisor


@dataclass(frozen=True, eq=False)
class Remainder(_Derived):
    divisor: int

    @property
    def bounds(self) -> tuple[int, int]:
        return 0, self.divisor - 1

    def rebuild(self, children: tuple[Any, ...]) -> Term:
        return _as_index(children[0]) % self.divisor


@dataclass(frozen=True, eq=False)
class Clamp(_Derived):
    low: int
    high: int

    @property
    def bounds(self) -> tuple[int, int]:
        return self.low, self.high

    def rebuild(self, children: tuple[Any, ...]) -> Term:
        return _as_index(children[0]).clamp(self.low, self.high)


@dataclass(frozen=True, eq=False)
class Index(Term):
    terms: tuple[tuple[Atom, int], ...]
    offset: int

    @property
    def children(self) -> tuple[Term, ...]:
        return tuple(atom for atom, _ in self.terms)

    def rebuild(self, children: tuple[Any, ...]) -> Term:
        return dot([_as_index(child) for child in children], [factor for _, factor in self.terms]) + self.offset

    @cached_property
    def bounds(self) -> tuple[int, int]:
        spans = [sorted(bound * factor for bound in atom.bounds) for atom, factor in self.terms]
        return self.offset + sum(low for low, _ in spans), self.offset + sum(high for _, high in spans)

    @property
    def linear(self) -> bool:
        return all(isinstance(atom, Axis) for atom, _ in self.terms)

    def factor(self, axis: Axis) -> int:
        return next((factor for atom, factor in self.terms if atom is axis), 0)

    def stride(self, axis: Axis) -> int | None:
        """How far one step along the axis moves it, or None if that varies."""
        if any(atom is not axis and axis in atom.free for atom, _ in self.terms):
            return None
        return self.factor(axis)

    def __add__(self, other: Index | int) -> Index:
        other = _as_index(other)
        return _sum(self.terms + other.terms, self.offset + other.offset)

    def __sub__(self, other: Index | int) -> Index:
        return self + _as_index(other) * -1

    def __mul__(self, scale: int) -> Index:
        return _sum([(atom, factor * scale) for atom, factor in self.terms], self.offset * scale)

    def __floordiv__(self, divisor: int) -> Index:
        return self._divide(divisor)[0]

    def __mod__(self, divisor: int) -> Index:
        return self._divide(divisor)[1]

    def clamp(self, low: int, high: int) -> Index:
        least, greatest = self.bounds
        if low <= least and greatest <= high:
            return self
        return Clamp(self, min(max(least, low), high), max(min(greatest, high), low)).index

    def _peel(self, divisor: int) -> tuple[Index, Index]:
        """Write it as `whole * divisor + rest`, where the least value of `rest` is in [0, divisor)."""
        rest = _sum([(atom, factor) for atom, factor in self.terms if factor % divisor], self.offset)
        carry = rest.bounds[0] // divisor
        whole = _sum([(atom, factor // divisor) for atom, factor in self.terms if factor % divisor == 0], carry)
        return whole, rest - carry * divisor

    def _divide(self, divisor: int) -> tuple[Index, Index]:
        whole, rest = self._peel(divisor)
        if rest.bounds[1] < divisor:
            return whole, rest
        for common in sorted({math.gcd(factor, divisor) for _, factor in rest.terms} - {1}, reverse=True):
            coarse, fine = rest._peel(common)
            if fine.bounds[1] < common:
                quotient, remainder = coarse._divide(divisor // common)
                return whole + quotient, remainder * common + fine
        atom = rest.terms[0][0]
        if rest is atom.index and isinstance(atom, Quotient):
            return whole + atom.operand // (atom.divisor * divisor), Remainder(rest, divisor).index
        if rest is atom.index and isinstance(atom, Remainder) and atom.divisor % divisor == 0:
            return whole + atom.operand // divisor % (atom.divisor // divisor), atom.operand % divisor
        return whole + Quotient(rest, divisor).index, Remainder(rest, divisor).index


def constant(value: int) -> Index:
    return Index((), int(value))


def _as_index(value: Index | Atom | int) -> Index:
    if isinstance(value, Index):
        return value
    return value.index if isinstance(value, Atom) else constant(value)


def _sum(terms: Iterable[tuple[Atom, int]], offset: int) -> Index:
    factors: dict[Atom, int] = {}
    for atom, factor in terms:
        factors[atom] = factors.get(atom, 0) + int(factor)
    kept = sorted((term for term in factors.items() if term[1]), key=lambda term: (-abs(term[1]), term[0].serial))
    return Index(tuple(kept), int(offset))


def dot(indices: Sequence[Index], factors: Sequence[int]) -> Index:
    """A weighted sum, in which the digits of a number that was taken apart are joined again."""
    pairs = list(zip(indices, factors, strict=True))
    terms = [(atom, own * factor) for index, factor in pairs for atom, own in index.terms]
    total = _sum(terms, sum(index.offset * factor for index, factor in pairs))
    while True:
        joined = (
            total + (atom.operand - atom.operand // atom.divisor * atom.divisor - atom.index) * factor
            for atom, factor in total.terms
            if isinstance(atom, Remainder)
        )
        simpler = next((option for option in joined if _divisions(option) < _divisions(total)), None)
        if simpler is None:
            return total
        total = simpler


def _divisions(index: Index) -> int:
    return sum(isinstance(term, Quotient | Remainder) for term in walk(index))


def flatten(indices: Sequence[Index], shape: Sequence[int]) -> Index:
    return dot(indices, [math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def unflatten(position: Index, shape: Sequence[int]) -> tuple[Index, ...]:
    """The row-major coordinates of a position that lies within the shape."""
    digits = []
    for axis, extent in enumerate(shape):
        digit = position // math.prod(shape[axis + 1 :])
        leading = math.prod(shape[:axis]) == 1
        digits.append(digit if leading and extent > 1 else digit % extent)
    return tuple(digits)


def remaining(axes: Sequence[Axis], replaced: dict[Axis, Index]) -> tuple[Axis, ...]:
    return tuple(axis for axis in axes if axis not in replaced and axis.extent > 1)


def invert(number: Index, count: int, value: Index) -> dict[Axis, Index] | None:
    """If `number` takes each value in [0, count) once as its axes run, the axes at which it equals `value`."""
    digits: dict[Axis, Index] = {}
    place = 1
    for axis, factor in reversed(number.terms):
        if not isinstance(axis, Axis) or factor != place:
            return None
        digits[axis] = value // place % axis.extent
        place *= axis.extent
    return digits if place == count and not number.offset else None
