"""How a session's state starts and where it lies. Sessions in Python and in exported C both follow this."""

from __future__ import annotations

import mmap
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from intarsia.graph.sizes import Size, lowest
from intarsia.layout.order import Order, row_major
from intarsia.runtime.manifest import Manifest, StatePair
from intarsia.runtime.program import DeviceProgram


def first_shape(manifest: Manifest, pair: StatePair) -> list[tuple[int, str | None, int]]:
    """For each axis of a new state: a size, and any other input and axis that override it, as for a batch."""
    kept, shapes = {each.input for each in manifest.state}, {}
    sources: dict[object, tuple[str | None, int]] = {}  # by an axis's name, and by its size if that has a range
    for (name, declared), tuned in zip(manifest.inputs.items(), manifest.variants[-1].guard.shapes, strict=True):
        shapes[name] = list(zip(declared.shape or tuned, tuned, strict=True))
        for axis, keys in enumerate(() if name in kept else shapes[name]):
            sources |= {key: (name, axis) for key in keys if isinstance(key, str | Size)}
    return [
        (0, None, 0) if axis == pair.axis else (lowest(size), *sources.get(label, sources.get(size, (None, 0))))
        for axis, (label, size) in enumerate(shapes[pair.input])
    ]


def positions(manifest: Manifest, pair: StatePair) -> tuple[int, int]:
    return list(manifest.inputs).index(pair.input), manifest.outputs.index(pair.output)


def appended_in_place(manifest: Manifest, program: DeviceProgram) -> dict[StatePair, Order]:
    """The pairs whose output may be written where the input lies, with their memory order."""
    appends = {(step.inputs[n], step.outputs[m]) for step in program.steps for n, m in step.kernel.appends}
    found = {}
    for pair in manifest.state:
        before, after = positions(manifest, pair)
        old, new = program.inputs[before], program.outputs[after]
        orders = {program.orders.get(v) or row_major(len(program.values[v].shape or ())) for v in (old, new)}
        alone = old not in program.outputs and program.outputs.count(new) == 1
        shared = sum(each.output == pair.output for each in manifest.state) > 1
        if pair.axis is not None and (old, new) in appends and len(orders) == 1 and alone and not shared:
            found[pair] = orders.pop()
    return found


class StateBuffers:
    """Addresses for the longest state. Memory is taken only as it fills, so nothing ever has to move."""

    def __init__(self, sizes: Iterable[int]) -> None:
        self.buffers = []
        for nbytes in sizes:
            mapping = mmap.mmap(-1, max(nbytes, 1), flags=mmap.MAP_PRIVATE)
            with suppress(AttributeError, OSError):  # a huge page for each tensor would dwarf a short conversation
                mapping.madvise(mmap.MADV_NOHUGEPAGE)
            self.buffers.append(np.frombuffer(mapping, np.uint8))
        self.addresses = np.array([each.ctypes.data for each in self.buffers], np.uintp).repeat(2)  # in, then out
