"""Runs a session's steps on state that stays in its buffers, at a cost that does not grow with the tensors' number.

The tensors of a cache have few distinct shapes. One tensor stands for each group of equal shape, and nothing is done
for the others.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from intarsia.graph.sizes import Extents
from intarsia.graph.types import Array
from intarsia.layout.order import inverse
from intarsia.runtime.arrays import checked_inputs
from intarsia.runtime.formulas import Sizes, size_function
from intarsia.runtime.guards import Shapes, SizeMatcher
from intarsia.runtime.loading import LoadedProgram
from intarsia.runtime.manifest import Manifest, StatePair, Variant
from intarsia.runtime.program import DeviceProgram
from intarsia.runtime.state import StateBuffers, appended_in_place, positions


class ResidentRun(NamedTuple):
    program: LoadedProgram
    inputs: list[Any]
    sizes: Sizes
    grown: Shapes  # of each group afterwards


class ResidentState:
    """One for each plan. `shapes` always has a shape for each group."""

    def __init__(self, manifest: Manifest, programs: Sequence[object]) -> None:
        found = [
            (variant, variant.program, loaded, appended_in_place(manifest, variant.program))
            for variant, loaded in zip(manifest.variants, programs, strict=False)
            if isinstance(variant.program, DeviceProgram) and isinstance(loaded, LoadedProgram)
        ]
        self._orders = max((orders for *_, orders in found), key=len, default={})
        found = [each for each in found if self._orders and self._orders == each[3]]
        places = {pair: positions(manifest, pair) for pair in self._orders}

        def extents(variant: Variant, program: DeviceProgram, pair: StatePair) -> tuple[Extents, Extents]:
            before, after = places[pair]
            stored = program.values[program.outputs[after]]
            return variant.guard.shapes[before], stored.transposed(inverse(self._orders[pair])).extents

        groups: dict[object, list[StatePair]] = {}
        for pair in self._orders:
            key = pair.axis, pair.capacity, *(extents(variant, program, pair) for variant, program, *_ in found)
            groups.setdefault(key, []).append(pair)
        self._groups = list(groups.values())
        self.leaders = [group[0] for group in self._groups]
        inputs, outputs = ({ends[side] for ends in places.values()} for side in (0, 1))
        self._inputs = {name: known for n, (name, known) in enumerate(manifest.inputs.items()) if n not in inputs}
        self._defaults = {name: manifest.constants[name] for name in manifest.optional if name in self._inputs}
        self._types = manifest.inputs
        self.outputs = [name for n, name in enumerate(manifest.result_names) if n not in outputs]
        self.others = [pair for pair in manifest.state if pair not in self._orders]
        self._variants: list[tuple[SizeMatcher, LoadedProgram, list[Callable[[Sizes], tuple[int, ...]]]]] = []
        for variant, program, loaded, _ in found:
            ends = [extents(variant, program, pair) for pair in self.leaders]
            given = (shape for n, shape in enumerate(variant.guard.shapes) if n not in inputs)
            matcher = SizeMatcher(replace(variant.guard, shapes=(*given, *(before for before, _ in ends))))
            grow = [size_function(after) for _, after in ends]
            self._variants.append((matcher, loaded.with_resident(list(places.values())), grow))

    def shapes_of(self, state: Mapping[str, Array]) -> Shapes | None:
        """None if nothing can be resident."""
        found = [{state[pair.input].shape for pair in group} for group in self._groups]
        return tuple(each.pop() for each in found) if found and all(len(each) == 1 for each in found) else None

    def select(self, inputs: Mapping[str, Any], shapes: Shapes) -> ResidentRun | None:
        """None if no variant that works in place takes these sizes."""
        arrays = checked_inputs(self._inputs, {**self._defaults, **inputs}, "cpu")
        given = (*(array.shape for array in arrays), *shapes)
        for matcher, program, grow in self._variants:
            if (sizes := matcher.match(given)) is not None:
                return ResidentRun(program, arrays, sizes, tuple(work_out(sizes) for work_out in grow))
        return None

    def store(self, state: Mapping[str, Array], shapes: Shapes) -> StateBuffers:
        def longest_bytes(pair: StatePair) -> int:
            array = state[pair.input]
            return (
                math.prod(pair.longest if n == pair.axis else size for n, size in enumerate(array.shape))
                * array.itemsize
            )

        buffers = StateBuffers(map(longest_bytes, self._orders))
        for name, view in self.arrays(buffers, shapes).items():
            view[...] = state[name]
        return buffers

    def arrays(self, stored: StateBuffers, shapes: Shapes) -> dict[str, Array]:
        """Views of the buffers, by the inputs' names."""
        shape_of = {pair: shape for group, shape in zip(self._groups, shapes, strict=True) for pair in group}
        views = {}
        for (pair, order), buffer in zip(self._orders.items(), stored.buffers, strict=True):
            view = np.ndarray([shape_of[pair][axis] for axis in order], self._types[pair.input].element, buffer)
            views[pair.input] = view.transpose(inverse(order))
        return views
