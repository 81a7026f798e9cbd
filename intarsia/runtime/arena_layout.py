"""Decides where in the arena a program's values and workspaces lie."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from intarsia.graph.sizes import Extent, typical
from intarsia.runtime.arena import Allocation, place
from intarsia.runtime.engine import aligned
from intarsia.runtime.program import DeviceProgram


@dataclass(frozen=True)
class ArenaLayout:
    """Offsets in bytes."""

    values: Mapping[int, int]
    workspaces: Sequence[int]  # of each step
    status: int
    size: int


def lay_out(
    program: DeviceProgram,
    born: Mapping[int, int],
    ends: Sequence[int],
    status_bytes: int,
    apart: Collection[int] = (),
    capacity: Callable[[Extent], int] = typical,
) -> ArenaLayout:
    """`born` has the step from which each value is in the arena. `ends` has, for each step, the last that may run
    beside it: whatever the step touches stays intact until then. The values in `apart` share their addresses with none.
    `capacity` gives the bytes to set aside for a size that varies.
    """
    steps = program.steps

    def nbytes(value: int) -> int:
        return max(program.values[value].nbytes, 1) if value in apart else capacity(program.values[value].size_in_bytes)

    born = {**born, **dict.fromkeys(apart, -1)}
    needed_until = dict.fromkeys([*program.outputs, *apart], len(steps))
    for step, end in zip(steps, ends, strict=True):
        needed_until |= {value: max(end, needed_until.get(value, 0)) for value in step.inputs + step.outputs}
    adjacent = {value: step.outputs for step in steps if step.kernel.adjacent_outputs for value in step.outputs}
    groups = {
        group: list(itertools.accumulate((aligned(nbytes(value)) for value in group), initial=0))
        for group in (adjacent.get(value, (value,)) for value in born)
    }
    blocks = [
        Allocation(starts[-1], born[group[0]], max(needed_until[v] for v in group)) for group, starts in groups.items()
    ]
    workspaces = [
        Allocation(capacity(step.kernel.workspace_bytes), number, ends[number]) for number, step in enumerate(steps)
    ]
    (status, *offsets), size = place([Allocation(status_bytes, -1, len(steps)), *workspaces, *blocks])
    values = {
        value: offset + start
        for (group, starts), offset in zip(groups.items(), offsets[len(steps) :], strict=True)
        for value, start in zip(group, starts, strict=False)
    }
    return ArenaLayout(values, offsets[: len(steps)], status, size)
