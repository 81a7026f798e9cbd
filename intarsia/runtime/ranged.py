"""What an executor must work out again when a run has other sizes than the last."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable

import numpy as np

from intarsia.errors import UnsuitedLengthError
from intarsia.graph.sizes import Extent, Extents, Size, highest, symbols_of
from intarsia.graph.types import Array, Shape
from intarsia.runtime.formulas import Sizes, size_function
from intarsia.runtime.program import DeviceProgram

_HEADROOM = 1.5  # when one block is outgrown, so that laying out again is rare


class Capacities:
    """The bytes that are set aside for each block whose size varies. They follow the requests seen, so a wide
    range costs no memory until it is used.
    """

    def __init__(self, blocks: Iterable[Extent]) -> None:
        self._bytes = {block: block.typical for block in blocks if isinstance(block, Size)}
        self._needed = size_function(self._bytes)

    def __call__(self, block: Extent) -> int:
        return self._bytes[block] if isinstance(block, Size) else block

    def grow(self, sizes: Sizes) -> bool:
        """Make room for a run at these sizes. True if the arena must be laid out again."""
        needed = self._needed(sizes)
        if not any(map(operator.gt, needed, self._bytes.values())):
            return False
        for block, nbytes in zip(self._bytes, needed, strict=True):
            self._bytes[block] = max(self._bytes[block], min(int(nbytes * _HEADROOM), highest(block)))
        return True


class RangedValues:
    """The shapes of the values that Python handles, and the contents of those that were folded from sizes."""

    def __init__(self, program: DeviceProgram, handled: Collection[int]) -> None:
        types = {value: known for value in handled if (known := program.values[value]).static and known.ranged}
        self._folded = [(v, known, size_function(known.contents)) for v, known in types.items() if known.contents]
        groups: dict[Extents, list[int]] = {}  # a cache has many tensors of one shape
        for value, known in types.items():
            groups.setdefault(known.extents, []).append(value)
        self._groups = [(size_function(extents), values) for extents, values in groups.items()]

    def at(self, sizes: Sizes) -> tuple[dict[int, Shape], dict[int, Array]]:
        shapes = {value: shape for work_out, values in self._groups for shape in [work_out(sizes)] for value in values}
        folded = {v: np.array(work_out(sizes), t.element).reshape(t.dims) for v, t, work_out in self._folded}
        return shapes, folded


class ComputedLengths:
    """The sizes that one step computes, and that later steps use."""

    def __init__(self, program: DeviceProgram, step: int) -> None:
        self.step = step
        held = ((value, symbols_of(program.values[value].lengths)) for value in program.steps[step].outputs)
        self.holders = [(value, symbols) for value, symbols in held if symbols and set(symbols) & set(program.symbols)]
        new = {symbol for _, symbols in self.holders for symbol in symbols}
        self.outputs = [v for v in program.outputs if new and new & set(symbols_of(program.values[v].shape or ()))]

    def among(self, sizes: Sizes, read: Callable[[int], Array]) -> Sizes:
        known = dict(enumerate(sizes))
        for value, symbols in self.holders:
            for symbol, length in zip(symbols, read(value).tolist(), strict=True):
                if not symbol.low <= length <= symbol.high:
                    raise UnsuitedLengthError(
                        f"the model computes a length of {length}, and its kernels take {symbol.low}..{symbol.high}"
                    )
                known[symbol.number] = length
        return tuple(known.get(number, 0) for number in range(max(known) + 1))
