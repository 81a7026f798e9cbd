"""Decides which of a plan's variants takes a run, and at which sizes."""

from __future__ import annotations

from dataclasses import dataclass

from intarsia.graph.sizes import Size, multiple_of, symbols_of
from intarsia.graph.types import Shape
from intarsia.runtime.formulas import Sizes, size_function, typical_sizes

Shapes = tuple[Shape, ...]
"""The shape of each of the model's inputs."""


@dataclass(frozen=True)
class SizeGuard:
    """The sizes of the inputs that a variant takes. Each symbol has a range, and some axis is a multiple of it."""

    shapes: tuple[tuple[int | Size, ...], ...]
    headroom: int | Size = 0  # must not be negative; it bounds a band's product of sizes


class SizeMatcher:
    def __init__(self, guard: SizeGuard) -> None:
        self._ranks = list(map(len, guard.shapes))
        axes = [extent for shape in guard.shapes for extent in shape]
        symbols = symbols_of(axes)
        self._sources = [(symbol, *multiple_of(symbol, axes)) for symbol in symbols]
        self._table = typical_sizes(symbols)
        self._expected = size_function([guard.headroom, *axes])

    def match(self, shapes: Shapes) -> Sizes | None:
        """None if the guard does not admit these shapes."""
        if list(map(len, shapes)) != self._ranks:
            return None
        axes, sizes = tuple(size for shape in shapes for size in shape), list(self._table)
        for symbol, place, step in self._sources:
            sizes[symbol.number] = size = axes[place] // step
            if not symbol.low <= size <= symbol.high:
                return None
        expected = self._expected(tuple(sizes))
        return tuple(sizes) if expected[0] >= 0 and expected[1:] == axes else None
