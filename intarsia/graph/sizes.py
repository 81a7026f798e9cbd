"""Sizes that are known only at run time.

A `Size` is a polynomial in *symbols*, each of which has a range. It is kept in a normal form, so `==` tells whether two
sizes are always equal, and one that cannot vary is a plain `int`. An order such as `<` is answered only if it holds,
or fails, throughout the ranges; otherwise it raises `UnsupportedError`, so code that was written for fixed sizes
refuses a ranged tensor and never guesses.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TypeAlias

from intarsia.errors import UnsupportedError

Extent: TypeAlias = "int | Size"
Extents: TypeAlias = "tuple[int | Size, ...]"
Assignment: TypeAlias = "Mapping[Symbol, int]"  # a symbol that is left out has its typical value

_MOST_CORNER_SYMBOLS = 6


@dataclass(frozen=True)
class Symbol:
    number: int  # its place in the table of sizes that a kernel is given
    low: int
    high: int
    typical: int  # where kernels are timed
    label: str = field(default="", compare=False)  # the model's name for it, which no kernel or key may hold
    step: int = field(default=1, compare=False)  # the dimension of that name is this many times the symbol

    @property
    def size(self) -> Extent:
        return self.low if self.low == self.high else Size((((self,), 1),))

    def at(self, point: Assignment) -> int:
        return point.get(self, self.typical)

    def __str__(self) -> str:
        return f"n{self.number}"


@dataclass(frozen=True)
class _Floor:
    """Its numerator is never negative, so C's division agrees."""

    numerator: Size
    divisor: int

    @property
    def low(self) -> int:
        return lowest(self.numerator) // self.divisor

    @property
    def high(self) -> int:
        return highest(self.numerator) // self.divisor

    def at(self, point: Assignment) -> int:
        return self.numerator.at(point) // self.divisor

    def __str__(self) -> str:
        return f"({self.numerator} / {self.divisor})"


@dataclass(frozen=True)
class _Excess:
    """The operand where that is positive, and otherwise 0."""

    operand: Size
    low = 0

    @property
    def high(self) -> int:
        return highest(self.operand)

    def at(self, point: Assignment) -> int:
        return max(self.operand.at(point), 0)

    def __str__(self) -> str:
        return f"max({self.operand}, 0)"


_Factor = Symbol | _Floor | _Excess
_Monomial = tuple[_Factor, ...]


@dataclass(frozen=True, eq=False)
class Size:
    terms: tuple[tuple[_Monomial, int], ...]  # highest degree first

    @cached_property
    def _text(self) -> str:
        parts = [
            " * ".join([*map(str, factors), *[str(scale)] * (scale != 1 or not factors)])
            for factors, scale in self.terms
        ]
        plain = len(parts) == 1 and len(self.terms[0][0]) == 1 and self.terms[0][1] == 1
        return parts[0] if plain else f"({' + '.join(parts)})".replace("+ -", "- ")

    def __str__(self) -> str:
        """An expression of C and of the plan's manifest, in which `/` rounds down."""
        return self._text

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self._text == other._text and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self._text)

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(_symbols_of(factor) for factors, _ in self.terms for factor in factors))

    @cached_property
    def typical(self) -> int:
        return self.at({})

    def at(self, point: Assignment) -> int:
        return sum(scale * math.prod(factor.at(point) for factor in factors) for factors, scale in self.terms)

    def __add__(self, other: Extent) -> Extent:
        return _normal([*self.terms, *_terms(other)]) if other else self

    def __mul__(self, other: Extent) -> Extent:
        if other == 1:
            return self
        return _normal((left + right, a * b) for left, a in self.terms for right, b in _terms(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Extent:
        return self * -1

    def __sub__(self, other: Extent) -> Extent:
        return self + -other

    def __rsub__(self, other: int) -> Extent:
        return -self + other

    def __abs__(self) -> Extent:
        return self if self >= 0 else -self

    def __floordiv__(self, divisor: Extent) -> Extent:
        if isinstance(divisor, Size):
            return _required(exact_quotient(self, divisor))
        if divisor < 0:
            return -self // -divisor
        whole = _normal((factors, scale // divisor) for factors, scale in self.terms)
        rest = _normal((factors, scale % divisor) for factors, scale in self.terms)
        return whole if isinstance(rest, int) else whole + _floor(rest, divisor)

    def __rfloordiv__(self, dividend: int) -> Extent:
        return _required(exact_quotient(dividend, self))

    def __mod__(self, divisor: Extent) -> Extent:
        return self - self // divisor * divisor

    def __rmod__(self, dividend: int) -> Extent:
        return dividend - dividend // self * self

    def __le__(self, other: Extent) -> bool:
        return _decided(self, other)

    def __ge__(self, other: Extent) -> bool:
        return _decided(other, self)

    def __lt__(self, other: Extent) -> bool:
        return _decided(self + 1, other)

    def __gt__(self, other: Extent) -> bool:
        return _decided(other + 1, self)


def _terms(value: Extent) -> tuple[tuple[_Monomial, int], ...]:
    return value.terms if isinstance(value, Size) else (((), int(value)),)


def _normal(terms: Iterable[tuple[_Monomial, int]]) -> Extent:
    scales: dict[_Monomial, int] = {}
    for factors, scale in terms:
        key = tuple(sorted(factors, key=str))
        scales[key] = scales.get(key, 0) + scale
    kept = sorted((term for term in scales.items() if term[1]), key=lambda term: (-len(term[0]), *map(str, term[0])))
    return Size(tuple(kept)) if kept and kept[0][0] else scales.get((), 0)


def _of(factor: _Floor | _Excess) -> Extent:
    return factor.low if factor.low == factor.high else Size((((factor,), 1),))


def _symbols_of(factor: _Factor) -> frozenset[Symbol]:
    if isinstance(factor, Symbol):
        return frozenset({factor})
    return (factor.numerator if isinstance(factor, _Floor) else factor.operand).symbols


def _floor(numerator: Size, divisor: int) -> Extent:
    """Nested divisions become one, so that two ways of halving an image twice give equal sizes."""
    common = math.gcd(divisor, *(scale for factors, scale in numerator.terms if factors))
    if common > 1:
        return _normal((factors, scale // common) for factors, scale in numerator.terms) // (divisor // common)
    for factors, scale in numerator.terms:
        if scale == 1 and len(factors) == 1 and isinstance(inner := factors[0], _Floor):
            others = numerator - Size(((factors, 1),))
            return (inner.numerator + others * inner.divisor) // (inner.divisor * divisor)
    return _of(_Floor(numerator, divisor))


def _required(quotient: Extent | None) -> Extent:
    if quotient is None:
        raise UnsupportedError("it divides by a size that is known only at run time")
    return quotient


def _decided(left: Extent, right: Extent) -> bool:
    if not (holds := at_most(left, right)) and not at_most(right + 1, left):
        raise UnsupportedError("its form depends on a size that is known only at run time")
    return holds


def exact_quotient(dividend: Extent, divisor: Extent) -> Extent | None:
    """None unless the divisor is a factor of the dividend."""
    if isinstance(dividend, int) and isinstance(divisor, int):
        return None if not divisor or dividend % divisor else dividend // divisor
    leading, leading_scale = _terms(divisor)[0]
    total: Extent = 0
    while dividend != 0:
        factors, scale = _terms(dividend)[0]
        if not leading_scale or scale % leading_scale or Counter(leading) - Counter(factors):
            return None
        part = _normal([(tuple((Counter(factors) - Counter(leading)).elements()), scale // leading_scale)])
        total, dividend = total + part, dividend - part * divisor
    return total


def lowest(value: Extent) -> int:
    """No value in the ranges is lower."""
    return _lowest(value) if isinstance(value, Size) else value


def highest(value: Extent) -> int:
    return -lowest(-value)


@lru_cache(1 << 14)
def _lowest(size: Size) -> int:
    # Counted from each factor's least value, the terms of `a * b - b` no longer cancel.
    shifted: Counter[_Monomial] = Counter()
    for factors, scale in size.terms:
        for kept in itertools.product((True, False), repeat=len(factors)):
            lows = (factor.low for factor, keep in zip(factors, kept, strict=True) if not keep)
            shifted[tuple(itertools.compress(factors, kept))] += scale * math.prod(lows)
    bound = shifted.pop((), 0)
    bound += sum(min(scale, 0) * math.prod(f.high - f.low for f in factors) for factors, scale in shifted.items())
    for factors, scale in size.terms:
        if len(factors) == 1 and isinstance(floor := factors[0], _Floor):
            # A quotient is tied to its numerator, from which less than the divisor was dropped.
            rest, dropped = size - Size(((factors, scale),)), (floor.divisor - 1) * (scale > 0)
            tied = lowest(rest * floor.divisor + (floor.numerator - dropped) * scale)
            return max(bound, -(-tied // floor.divisor))
    return bound


def at_most(left: Extent, right: Extent) -> bool:
    """Whether `left <= right` is known to hold throughout the ranges."""
    return left <= right if isinstance(left, int) and isinstance(right, int) else lowest(right - left) >= 0


def greater(first: Extent, second: Extent) -> Extent:
    if at_most(first, second) or at_most(second, first):
        return second if at_most(first, second) else first
    first, second = sorted((first, second), key=str)
    difference = second - first
    assert isinstance(difference, Size)
    return first + _of(_Excess(difference))


def lesser(first: Extent, second: Extent) -> Extent:
    return first + second - greater(first, second)


def magnitude(value: Extent) -> int:
    return max(-lowest(value), highest(value))


def ceiling(count: Extent, divisor: int) -> Extent:
    return (count + (divisor - 1)) // divisor


def volume(extents: Iterable[Extent]) -> Extent:
    total: Extent = 1
    for extent in extents:
        total = total * extent
    return total


def common_factor(first: Extent, second: Extent) -> Extent:
    """A factor of both, and the greatest if they are numbers or the first divides the second."""
    if isinstance(first, Size) and at_most(0, first) and exact_quotient(second, first) is not None:
        return first
    return math.gcd(*(scale for _, scale in _terms(first) + _terms(second)))


def typical(value: Extent) -> int:
    return value.typical if isinstance(value, Size) else value


def value_at(value: Extent, point: Assignment) -> int:
    return value.at(point) if isinstance(value, Size) else value


def fixed(value: Extent) -> int:
    if isinstance(value, Size):
        raise UnsupportedError("it needs a fixed size where one is known only at run time")
    return value


def symbols_of(values: Iterable[object]) -> list[Symbol]:
    found = {symbol for value in values if isinstance(value, Size) for symbol in value.symbols}
    return sorted(found, key=lambda symbol: symbol.number)


def multiple_of(symbol: Symbol, axes: Iterable[Extent]) -> tuple[int, int]:
    """The place of the axis that is the symbol times the least number, and that number."""
    factors = enumerate(exact_quotient(axis, symbol.size) for axis in axes)
    return min((factor, place) for place, factor in factors if isinstance(factor, int) and factor > 0)[::-1]


def probes(values: Iterable[Extent]) -> Iterator[Assignment]:
    """Points at which sizes that can differ are likely to: the typical one, its neighbours, and the corners."""
    symbols = symbols_of(values)[:_MOST_CORNER_SYMBOLS]
    yield {symbol: symbol.typical for symbol in symbols}
    for corner in itertools.product(*((symbol.high, symbol.low) for symbol in symbols)):
        yield dict(zip(symbols, corner, strict=True))
    for step in range(1, 8):
        yield {symbol: max(symbol.high - step * (1 + symbol.number), symbol.low) for symbol in symbols}
