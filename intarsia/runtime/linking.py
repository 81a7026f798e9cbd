"""Links a program: where its values lie, and what each step is given. An executor and exported C both run the result.

Nothing here touches memory. Sizes stay formulas, and a place is the number of a block.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from intarsia.graph.sizes import Extent, typical
from intarsia.runtime.arena import Allocation, Stacking, stack
from intarsia.runtime.engine import StreamSlot, aligned
from intarsia.runtime.program import DeviceProgram
from intarsia.runtime.streams import assign_streams

STATUS_BYTES = 4  # for each step, in block 0


class LinkedSegment(NamedTuple):
    steps: list[int]
    uploads: list[int]  # the values that come from the host
    slots: list[StreamSlot]


@dataclass(frozen=True)
class LinkedProgram:
    program: DeviceProgram
    segments: list[LinkedSegment]
    blocks: list[Extent]  # the bytes of the status words, then of each step's workspace, then of the values
    stacking: Stacking
    places: dict[int, int]  # the block of each value in the arena
    lent: list[int]  # the inputs and outputs that are used where the caller has them
    lives: list[tuple[int, int]]  # the first and the last step that needs each block

    def addresses(self, blocks: Sequence[int]) -> dict[int, int]:
        """Of the values in the arena, given those of the blocks."""
        return {value: blocks[block] for value, block in self.places.items()}

    def outliving(self, step: int) -> list[int]:
        """The values in the arena that later steps need, once this one has run."""
        return [value for value, block in self.places.items() if self.lives[block][0] <= step < self.lives[block][1]]

    def operands(
        self, number: int, blocks: Sequence[int], values: Mapping[int, int], size_table: int
    ) -> tuple[list[int], list[int], int, int]:
        """What `DeviceStep.bind` takes for one step, given the addresses of everything."""
        step = self.program.steps[number]
        inputs = [values[value] for value in step.inputs] + [size_table] * bool(step.kernel.sizes)
        return inputs, [values[value] for value in step.outputs], blocks[1 + number], blocks[0] + number * STATUS_BYTES


def link(
    program: DeviceProgram,
    runs: Sequence[list[int]],
    least_lent_bytes: int | None,
    resident: Collection[int] = (),
    side_by_side: bool = False,
) -> LinkedProgram:
    """`runs` has each run of consecutive device steps. `resident` values lie in a session's own memory."""
    steps, types = program.steps, program.values
    born: dict[int, int] = {}
    ends = list(range(len(steps)))  # for each step, the last that may run beside it
    segments = []
    for numbers in runs:
        made = {value: number for number in reversed(numbers) for value in steps[number].outputs}
        read = dict.fromkeys(value for number in numbers for value in steps[number].inputs)
        uploads = [value for value in read if value not in made and value not in born]
        born = dict.fromkeys(uploads, numbers[0]) | made | born  # several steps may each write a part
        slots = [StreamSlot(0)] * len(numbers)
        if side_by_side:
            streams = assign_streams([steps[number] for number in numbers])
            slots, ends[numbers[0] : numbers[-1] + 1] = streams.slots, [numbers[last] for last in streams.horizons]
        segments.append(LinkedSegment(numbers, uploads, slots))
    lent = list(resident)
    if least_lent_bytes is not None:
        hosts = {value for segment in segments for value in segment.uploads}.difference(program.inputs)
        outer = {*program.inputs, *program.outputs}.intersection(born) - hosts
        lent += [value for value in sorted(outer) if types[value].ranged or types[value].nbytes >= least_lent_bytes]
    needed_until = dict.fromkeys(program.outputs, len(steps))
    for step, end in zip(steps, ends, strict=True):
        needed_until |= {value: max(end, needed_until.get(value, 0)) for value in step.inputs + step.outputs}
    blocks: list[Extent] = [STATUS_BYTES * len(steps), *(step.kernel.workspace_bytes for step in steps)]
    lives, places = [(-1, len(steps)), *enumerate(ends)], dict[int, int]()
    adjacent = {value: step.outputs for step in steps if step.kernel.adjacent_outputs for value in step.outputs}
    apart = set(lent)
    members = [[number] for number in range(len(blocks))]  # the blocks that are stacked as one
    for group in dict.fromkeys(adjacent.get(value, (value,)) for value in born if value not in apart):
        members.append(list(range(len(blocks), len(blocks) + len(group))))
        places |= dict(zip(group, members[-1], strict=True))
        blocks += [types[value].size_in_bytes for value in group]
        lives.append((born[group[0]], max(needed_until[value] for value in group)))
    sizes = (sum(aligned(typical(blocks[number])) for number in together) for together in members)
    block_lives = [life for together, life in zip(members, lives, strict=True) for _ in together]
    stacking: list[tuple[int, Sequence[int]]] = []
    for number, below in stack([Allocation(nbytes, *life) for nbytes, life in zip(sizes, lives, strict=True)]):
        stacking.append((members[number][0], [members[lower][-1] for lower in below]))
        stacking += [(upper, [lower]) for lower, upper in itertools.pairwise(members[number])]
    return LinkedProgram(program, segments, blocks, stacking, places, lent, block_lives)
