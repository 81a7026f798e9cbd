"""Integer index arithmetic. Every index knows its bounds, which lets the divisions of a Reshape cancel.

An `Index` is a sum of atoms times constants. The operand of a `Quotient` or `Remainder` is never negative, so C's
truncating operators give the right result. A constant may be a run-time size, in which case only what holds throughout
its range is used.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from intarsia.graph.sizes import Extent, Size, at_most, common_factor, exact_quotient, lesser, lowest, magnitude, volume
from intarsia.kernels.terms import Term, walk


class Atom(Term):
    @property
    def bounds(self) -> tuple[Extent, Extent]:
        """The least and the greatest value."""
        raise NotImplementedError

    @property
    def index(self) -> Index:
        low, high = self.bounds
        return constant(low) if low == high else Index(((self, 1),), 0)


@dataclass(frozen=True, eq=False)
class Axis(Atom):
    """A loop variable that runs from 0 to `extent` - 1. Make one with `new_axis`."""

    extent: Extent
    identity: object

    @property
    def bounds(self) -> tuple[Extent, Extent]:
        return 0, 0 if self.extent == 0 else self.extent - 1

    @cached_property
    def free(self) -> frozenset[Term]:
        return frozenset({self})


def new_axis(extent: Extent) -> Axis:
    return Axis(extent, object())


def new_axes(shape: Iterable[Extent]) -> tuple[Axis, ...]:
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
    divisor: Extent

    @property
    def bounds(self) -> tuple[Extent, Extent]:
        low, high = self.operand.bounds
        if not isinstance(self.divisor, Size):
            return low // self.divisor, high // self.divisor
        count = exact_quotient(high + 1, self.divisor)
        return 0, high // max(lowest(self.divisor), 1) if count is None else count - 1

    def rebuild(self, children: tuple[Any, ...]) -> Term:
        return _as_index(children[0]) // self.divisor


@dataclass(frozen=True, eq=False)
class Remainder(_Derived):
    divisor: Extent

    @property
    def bounds(self) -> tuple[Extent, Extent]:
        return 0, self.divisor - 1

    def rebuild(self, children: tuple[Any, ...]) -> Term:
        return _as_index(children[0]) % self.divisor


@dataclass(frozen=True, eq=False)
class Clamp(_Derived):
    low: Extent
    high: Extent

    @property
    def bounds(self) -> tuple[Extent, Extent]:
        return self.low, self.high

    def rebuild(self, children: tuple[Any, ...]) -> Term:
        return _as_index(children[0]).clamp(self.low, self.high)


@dataclass(frozen=True, eq=False)
class Index(Term):
    terms: tuple[tuple[Atom, Extent], ...]
    offset: Extent

    @property
    def children(self) -> tuple[Term, ...]:
        return tuple(atom for atom, _ in self.terms)

    def rebuild(self, children: tuple[Any, ...]) -> Term:
        return dot([_as_index(child) for child in children], [factor for _, factor in self.terms]) + self.offset

    @cached_property
    def bounds(self) -> tuple[Extent, Extent]:
        low = high = self.offset
        for atom, factor in self.terms:
            least, greatest = atom.bounds
            falling = lesser(factor, 0) * (greatest - least)
            low, high = low + least * factor + falling, high + greatest * factor - falling
        return low, high

    @property
    def linear(self) -> bool:
        return all(isinstance(atom, Axis) for atom, _ in self.terms)

    def factor(self, axis: Axis) -> Extent:
        return next((factor for atom, factor in self.terms if atom is axis), 0)

    def stride(self, axis: Axis) -> Extent | None:
        """How far one step along the axis moves it, or None if that varies."""
        if any(atom is not axis and axis in atom.free for atom, _ in self.terms):
            return None
        return self.factor(axis)

    def __add__(self, other: Index | Extent) -> Index:
        other = _as_index(other)
        return _sum(self.terms + other.terms, self.offset + other.offset)

    def __sub__(self, other: Index | Extent) -> Index:
        return self + _as_index(other) * -1

    def __mul__(self, scale: Extent) -> Index:
        return _sum([(atom, factor * scale) for atom, factor in self.terms], self.offset * scale)

    def __floordiv__(self, divisor: Extent) -> Index:
        return self._divide(divisor)[0]

    def __mod__(self, divisor: Extent) -> Index:
        return self._divide(divisor)[1]

    def clamp(self, low: Extent, high: Extent) -> Index:
        least, greatest = self.bounds
        if at_most(low, least) and at_most(greatest, high):
            return self
        if any(isinstance(bound, Size) for bound in (low, high, least, greatest)):
            return Clamp(self, low, high).index
        return Clamp(self, min(max(least, low), high), max(min(greatest, high), low)).index

    def _peel(self, divisor: Extent) -> tuple[Index, Index]:
        """Write it as `whole * divisor + rest`, where the least value of `rest` is small and not negative."""
        parts = [(atom, factor, exact_quotient(factor, divisor)) for atom, factor in self.terms]
        rest = _sum([(atom, factor) for atom, factor, quotient in parts if quotient is None], self.offset)
        least = rest.bounds[0]
        if (carry := exact_quotient(least, divisor)) is None:
            carry = min(lowest(least), 0) if isinstance(divisor, Size) else least // divisor
        whole = _sum([(atom, quotient) for atom, _, quotient in parts if quotient is not None], carry)
        return whole, rest - carry * divisor

    def _divide(self, divisor: Extent) -> tuple[Index, Index]:
        whole, rest = self._peel(divisor)
        if at_most(rest.bounds[1] + 1, divisor):
            return whole, rest
        commons = dict.fromkeys(common_factor(factor, divisor) for _, factor in rest.terms)
        for common in sorted((each for each in commons if each != 1), key=magnitude, reverse=True):
            coarse, fine = rest._peel(common)
            if at_most(fine.bounds[1] + 1, common):
                quotient, remainder = coarse._divide(divisor // common)
                return whole + quotient, remainder * common + fine
        atom = rest.terms[0][0] if rest.terms else None
        if isinstance(atom, Quotient) and rest is atom.index:
            return whole + atom.operand // (atom.divisor * divisor), Remainder(rest, divisor).index
        if isinstance(atom, Remainder) and rest is atom.index and (count := exact_quotient(atom.divisor, divisor)):
            return whole + atom.operand // divisor % count, atom.operand % divisor
        return whole + Quotient(rest, divisor).index, Remainder(rest, divisor).index


def constant(value: Extent) -> Index:
    return Index((), _plain(value))


def _plain(value: Extent) -> Extent:
    """NumPy's integers would be interned apart from Python's."""
    return value if isinstance(value, Size) else int(value)


def _as_index(value: Index | Atom | Extent) -> Index:
    if isinstance(value, Index):
        return value
    return value.index if isinstance(value, Atom) else constant(value)


def _sum(terms: Iterable[tuple[Atom, Extent]], offset: Extent) -> Index:
    factors: dict[Atom, Extent] = {}
    for atom, factor in terms:
        factors[atom] = factors.get(atom, 0) + _plain(factor)
    kept = sorted((term for term in factors.items() if term[1]), key=lambda term: (-magnitude(term[1]), term[0].serial))
    return Index(tuple(kept), _plain(offset))


def dot(indices: Sequence[Index], factors: Sequence[Extent]) -> Index:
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


def flatten(indices: Sequence[Index], shape: Sequence[Extent]) -> Index:
    return dot(indices, [volume(shape[axis + 1 :]) for axis in range(len(shape))])


def unflatten(position: Index, shape: Sequence[Extent]) -> tuple[Index, ...]:
    """The row-major coordinates of a position that lies within the shape."""
    digits = []
    for axis, extent in enumerate(shape):
        digit = position // volume(shape[axis + 1 :])
        leading = volume(shape[:axis]) == 1
        digits.append(digit if leading and extent != 1 else digit % extent)
    return tuple(digits)


def remaining(axes: Sequence[Axis], replaced: dict[Axis, Index]) -> tuple[Axis, ...]:
    return tuple(axis for axis in axes if axis not in replaced and axis.extent != 1)


def invert(number: Index, count: Extent, value: Index) -> dict[Axis, Index] | None:
    """If `number` takes each value in [0, count) once as its axes run, the axes at which it equals `value`."""
    digits: dict[Axis, Index] = {}
    place: Extent = 1
    for axis, factor in reversed(number.terms):
        if not isinstance(axis, Axis) or factor != place:
            return None
        digits[axis] = value // place % axis.extent
        place *= axis.extent
    return digits if place == count and not number.offset else None
